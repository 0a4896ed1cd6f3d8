"""The evidence behind a run's grouping, endings and status, for `why` and for every "Why?"."""

from __future__ import annotations

from msgspec import Struct

from domain.evidence import Evidence, Reason
from domain.runs import Attempt, Run
from render import words


class Explanation(Struct, frozen=True):
    """One conclusion, and what it rests on."""

    claim: str
    reasons: tuple[Reason, ...]


def place(evidence: Evidence) -> str:
    """Where to look: "train.log:1402", or the file alone."""
    return f"{evidence.path}:{evidence.line}" if evidence.line else evidence.path


def why_status(run: Run) -> Explanation:
    reason = run.status_why or Reason(text=run.status_reason, strength="guessed")
    return Explanation(f"Status: {run.status}", (reason,))


def why_ending(attempt: Attempt) -> Explanation | None:
    """None while the attempt may still be running."""
    exit_ = attempt.exit
    if exit_.ending is None:
        return None
    text = "Its last lines say so." if exit_.evidence else "Its logs do not say why it ended."
    reason = exit_.why or Reason(text=text, strength="guessed", evidence=exit_.evidence)
    return Explanation(f"Attempt {attempt.number} ended: {words.name(exit_.ending)}", (reason,))


def why_attempt(attempt: Attempt) -> Explanation:
    """Why its files are one launch, and why that belongs to its run."""
    files = tuple(Evidence(path, 0, "") for path in attempt.paths)
    alone = Reason(
        text="It is the first launch found, in these files.", strength="stated", evidence=files
    )
    steps = words.steps(attempt.first_step, attempt.last_step)
    return Explanation(f"Attempt {attempt.number}, {steps}", attempt.grouping or (alone,))


def why_run(run: Run) -> Explanation | None:
    """Why it is a fork, a stage or apart from a look-alike. None where nothing needs saying."""
    if not run.grouping:
        return None
    if run.parent:
        return Explanation(f"Forked from {run.parent}", run.grouping)
    if run.follows:
        return Explanation(f"A later stage after {run.follows}", run.grouping)
    return Explanation("A run of its own", run.grouping)


def why_offers(run: Run) -> list[Explanation]:
    return [
        Explanation(f"It might be one run with {offer.run}", (offer.why,))
        for offer in run.merge_offers
    ]


def explanations(run: Run) -> list[Explanation]:
    """All of them: the status, the run as a whole, then each attempt and its ending."""
    found = [why_status(run), why_run(run), *why_offers(run)]
    for attempt in run.attempts:
        found += [why_attempt(attempt), why_ending(attempt)]
    return [each for each in found if each]
