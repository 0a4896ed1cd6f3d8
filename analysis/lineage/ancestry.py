"""Which attempt each attempt of a run went on from, and so which steps are kept."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from analysis.lineage.curves import step_at
from domain.history import AttemptLog


class Origin(NamedTuple):
    parent: int | None = None  # an attempt's number
    resume_step: int | None = None  # the parent's last step that still counts


def origin_of(attempt: AttemptLog, earlier: Sequence[AttemptLog]) -> Origin:
    stated = _stated_resume_step(attempt)
    if attempt.first_step is None:
        limit = stated
    elif stated is not None:
        # A framework may say "resuming at 1000" and then run step 1000 again.
        limit = min(stated, attempt.first_step - 1)
    elif attempt.first_step <= (attempt.interval or 1) or _says_fresh(attempt):
        limit = None
    else:
        limit = attempt.first_step - 1
    if limit is None:
        return Origin()
    parent = _parent(earlier, limit, stated)
    if parent is None:
        return Origin(None, stated)
    return Origin(parent.number, _last_step_by(parent, limit) if stated is None else limit)


def _says_fresh(attempt: AttemptLog) -> bool:
    return any(mark.kind == "fresh" for mark in attempt.marks)


def _stated_resume_step(attempt: AttemptLog) -> int | None:
    """The step that its log says it resumed from, if its first record bears that out."""
    resumes = (mark.step for mark in reversed(attempt.marks) if mark.kind == "resume")
    stated = next(filter(None, resumes), None)
    if stated is None or attempt.first_step is None:
        return stated
    interval = attempt.interval or attempt.first_step
    return stated if 0 <= attempt.first_step - stated <= 2 * interval else None


def _parent(earlier: Sequence[AttemptLog], limit: int, stated: int | None) -> AttemptLog | None:
    """The latest that saved the checkpoint; or else that reached it; or else that began before."""
    began = reached = None
    for attempt in reversed(earlier):
        if attempt.first_step is None or attempt.first_step > limit:
            continue
        if stated in attempt.saved_steps:
            return attempt
        began = began or attempt
        if reached is None and _reached(attempt, limit):
            reached = attempt
            if stated is None:
                break
    return reached or began


def _reached(attempt: AttemptLog, step: int) -> bool:
    """Whether it got to a step, allowing for two records that died in a buffer."""
    return (attempt.last_step or 0) + 2 * (attempt.interval or 1) > step


def _last_step_by(parent: AttemptLog, limit: int) -> int:
    """Its last record or save up to a step: a checkpoint may lie between two records."""
    logged = step_at(parent.lead, max(0, parent.lead.search(limit + 1) - 1))
    # A launch may run again the very step at which its checkpoint was saved.
    return max([logged, *(min(step, limit) for step in parent.saved_steps if step <= limit + 1)])


def kept_limits(attempts: Sequence[AttemptLog]) -> dict[int, int | None]:
    """The ancestry of the latest attempt that logged a step, each with its last kept step."""
    attempt = next((a for a in reversed(attempts) if a.first_step is not None), None)
    limits: dict[int, int | None] = {}
    limit: int | None = None
    while attempt is not None:
        limits[attempt.number] = limit
        if attempt.parent is None or attempt.resume_step is None:
            break
        limit = attempt.resume_step if limit is None else min(limit, attempt.resume_step)
        attempt = attempts[attempt.parent - 1]
    return limits
