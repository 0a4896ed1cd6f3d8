"""Did training reach its end? Everything that needs to know asks `reached_end`."""

from __future__ import annotations

from collections.abc import Sequence

from domain.evidence import Reason
from domain.history import AttemptLog
from domain.logs import CLEAN_EXIT, Mark

NEAR_END = 0.95  # of the total: the last few steps may not be logged
OVERSHOOT = 1.02  # of the total: an epoch may end, or an inferred step be off, a little past it
REFRAIN = 3  # a "closing" line that comes at this many steps is part of every record


def reached_end(
    *,
    marks: Sequence[Mark],
    last_step: int | None,
    total_steps: int | None,
    first_step: int | None = None,
    over: bool = False,
) -> Reason | None:
    """Why a launch is known to have trained to its end; None if it is not.

    `over` says that the launch is known to have stopped, which lets it be one step short.
    """
    if (closing := closing_mark(marks, last_step)) is not None:
        if closing.key != CLEAN_EXIT:
            text = "Its log says that training reached its end."
            return Reason(text=text, strength="stated", rule="closing_line")
        if not steps_left(last_step, total_steps):
            text = "Its process exited with no error, and no steps are known to be left."
            return Reason(text=text, strength="inferred", rule="clean_exit")
    if last_step is None or not total_steps or last_step > OVERSHOOT * total_steps + 1:
        return None  # a total that training has gone past was not its total
    # Some loops count from zero, so their last step is one short.
    final = total_steps - 1 if first_step == 0 or over else total_steps
    # The last step is often saved or evaluated though it is not logged.
    closed = (m.step in (final, total_steps) for m in marks if m.kind in ("save", "eval"))
    if last_step >= final or any(closed):
        text = f"It reached the last of its {total_steps:,} steps."
        return Reason(text=text, strength="inferred", rule="last_step")
    return None


def attempt_reached_end(attempt: AttemptLog) -> Reason | None:
    return reached_end(
        marks=attempt.marks,
        first_step=attempt.first_step,
        last_step=attempt.last_step,
        total_steps=attempt.facts.total_steps,
    )


def steps_left(last_step: int | None, total_steps: int | None) -> bool:
    """Whether a launch is known to be well short of its total."""
    if not total_steps:
        return False
    return (last_step or 0) < NEAR_END * total_steps


def closing_mark(marks: Sequence[Mark], last_step: int | None) -> Mark | None:
    """The log's word that training is over, unless a later step overrules it."""
    said = [mark for mark in marks if mark.kind == "finish"]
    if len({mark.step for mark in said} - {None}) >= REFRAIN:
        return None
    standing = [mark for mark in said if not overruled(mark, last_step)]
    # The framework's own line says more than an exit status.
    return max(reversed(standing), key=lambda mark: mark.key != CLEAN_EXIT, default=None)


def overruled(mark: Mark, last_step: int | None) -> bool:
    return mark.step is not None and last_step is not None and mark.step < last_step
