"""After a restart: did the remedy take?"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

from msgspec import Struct

from analysis.advice.changes import CHANGED, data_changed, rate_change
from analysis.advice.moves import Changes, go_back, nothing_to_do
from analysis.advice.remedies import Trouble, choose
from analysis.advice.rollback import before_incident, up_to
from analysis.advice.situation import Finding, Situation
from analysis.checkpoints.logged import loaded_step, saved_by
from domain.advice import Decision
from domain.history import AttemptLog
from domain.incidents import Incident, Outcome
from domain.kinds import RUINOUS

_SETTLED = 3  # rates logged by a new launch before it is judged: its first may be the saved one
_CLEAR = 20  # logged points past the old trouble, about what a detector needs to see it return
_TRAINING = ("loss", "val_loss", "skipped_steps", "reward", "val_score", "entropy", "kl")
_SAME_JOB = ("save_dir", "total_steps", "peak_lr", "batch_size", "parameters")
_GOOD_REASONS_TO_GO_BACK = ("checkpoint", "disk", "nan", "cancelled", "finished")

_NOT_NEEDED = nothing_to_do("The run got past the trouble without a cut.")
_OVER = Decision(
    action="wait",
    headline="Nothing to do now",
    why="Mend the job script, so that the next relaunch does what you mean.",
)


def on_abandoned(situation: Situation, incident: Incident) -> Decision:
    """What became of a trouble that a later attempt went back behind."""
    after = _first_behind(situation, incident) if incident.kind in RUINOUS else None
    if after is None:
        return nothing_to_do("A later attempt went back behind these steps.")
    done = _what_it_did(situation, incident, after)
    for sequel in situation.incidents:
        if sequel.kind in RUINOUS and sequel.attempt >= after.number and sequel.outcome != "healed":
            again = f"the run broke again at step {sequel.start:,}: see that incident"
            return Decision(
                action="wait", headline="Nothing to do here", why=f"{done}, and {again}."
            )
    broke = f"step {incident.start:,}, where it broke"
    until = incident.start + _CLEAR * situation.interval
    if situation.step < until and not situation.finished:
        why = f"{done}. It has yet to get clear of {broke}."
        return Decision(action="wait", why=why, wait_until=until)
    return nothing_to_do(f"{done}, and the run has passed {broke}. The remedy took.")


def _first_behind(situation: Situation, incident: Incident) -> AttemptLog | None:
    later = (attempt for attempt in situation.trained if attempt.number > incident.attempt)
    return next((attempt for attempt in later if loaded_step(attempt) < incident.start), None)


def _what_it_did(situation: Situation, incident: Incident, after: AttemptLog) -> str:
    step = loaded_step(after)
    done = f"Attempt {after.number} " + (f"went back to step {step:,}" if step else "started again")
    change = rate_change(situation.log, situation.log.attempt(incident.attempt), after)
    if change is None:
        return done
    return done + (" at the same rate" if change == 1 else f" at {change:.0%} of the rate")


class _Restart(Struct, frozen=True):
    """Two attempts that logged steps, one after the other."""

    situation: Situation
    before: AttemptLog
    after: AttemptLog

    @property
    def rate_change(self) -> float | None:
        return rate_change(self.situation.log, self.before, self.after)

    def incident(self, cause: str, summary: str, *, over: bool = False) -> Incident:
        first = self.after.first_step or 0
        outcome: Outcome = "lasting" if over or self.situation.finished else "open"
        if not self.after.keeps(first):
            outcome = "abandoned"
        return Incident(
            kind="remedy_missed",
            severity="warning",
            attempt=self.after.number,
            start=first,
            end=self.situation.step if outcome == "open" else self.after.last_step or first,
            detected_at=first,
            summary=summary,
            outcome=outcome,
            metric=self.situation.metric,
            cause=cause,
            time=self.after.started,
        )


def missed_remedies(situation: Situation) -> Iterator[Finding]:
    """Relaunches that did not do what was meant."""
    troubles = [i for i in situation.incidents if i.kind in RUINOUS and i.outcome != "healed"]
    for before, after in pairwise(situation.trained):
        if found := _missed(_Restart(situation, before, after), troubles):
            yield found


def _missed(restart: _Restart, troubles: Sequence[Incident]) -> Finding | None:
    if restart.after.parent is None:
        return _rewound(restart)
    own = (trouble for trouble in troubles if trouble.attempt == restart.before.number)
    undone = next((trouble for trouble in own if loaded_step(restart.after) < trouble.start), None)
    return (
        _abandoned_checkpoint(restart, troubles)
        or _rate_unchanged(restart, undone)
        or (None if undone else _rewound(restart))
    )


def _rate_unchanged(restart: _Restart, undone: Incident | None) -> Finding | None:
    """The config's rate fell, or a divergence called for a cut, but the logged rate did not."""
    situation, after = restart.situation, restart.after
    old, new = restart.before.facts.peak_lr, after.facts.peak_lr
    configured = new / old if old and new and new / old < CHANGED else None
    if not (configured or undone) or len(after.series.get("lr", ())) < _SETTLED:
        return None
    change = restart.rate_change
    if change is None or change < CHANGED:
        return None
    if configured:
        factor, passed = configured, False
        summary = (
            f"The config's learning rate fell from {old:.3g} to {new:.3g}, "
            f"but attempt {after.number} still logs the old one."
        )
        why = "The rate saved in the checkpoint has won over the config's."
    elif undone and (wanted := _cut_called_for(restart, undone)):
        factor, passed = wanted, situation.step > undone.start + _CLEAR * situation.interval
        summary = (
            f"Attempt {after.number} went back behind the divergence, "
            "but its learning rate has not been cut."
        )
        why = "At the old rate it is likely to break again."
    else:
        return None
    mended = (rate_change(situation.log, after, situation.latest) or 1) < CHANGED
    incident = restart.incident("rate_unchanged", summary, over=passed or mended)
    incident = replace(
        incident, metric="lr", evidence={"rate_ratio": change, "wanted_ratio": factor}
    )
    if passed:  # the run did without the cut, so nothing went wrong after all
        return Finding(replace(incident, severity="info"), _NOT_NEEDED)
    if incident.outcome != "open":
        return Finding(incident, _OVER)
    limit = min(situation.step, undone.onset - 1) if undone else situation.step
    changes = Changes(lr_factor=float(f"{factor:.2g}"), peak_lr=new if configured else None)
    decision = go_back(situation, up_to(situation, limit), why, changes, action="reduce_lr")
    return Finding(incident, decision)


def _cut_called_for(restart: _Restart, trouble: Incident) -> float | None:
    """None where another remedy may have been made instead, which is worth its chance."""
    if trouble.kind != "divergence" or data_changed(restart.before, restart.after):
        return None
    remedy = choose(restart.situation, Trouble.of(trouble, restart.situation.interval))
    return None if remedy.skip else remedy.lr_factor


def _abandoned_checkpoint(restart: _Restart, troubles: Sequence[Incident]) -> Finding | None:
    """One launch went back behind a divergence, and the next loaded a checkpoint from inside it."""
    situation, before, after = restart.situation, restart.before, restart.after
    step = loaded_step(after)
    if after.parent == before.number and step <= (before.last_step or 0) + situation.interval:
        return None
    inside = [
        trouble
        for trouble in troubles
        if trouble.attempt < before.number and loaded_step(before) < trouble.start <= step
    ]
    earlier = (attempt for attempt in situation.trained if attempt.number < before.number)
    if not inside or all((attempt.last_step or 0) < step for attempt in earlier):
        return None
    trouble = inside[-1]
    summary = (
        f"Attempt {after.number} loaded checkpoint {step:,}, "
        f"from the branch that diverged at step {trouble.start:,}."
    )
    incident = restart.incident("abandoned_checkpoint", summary)
    incident = replace(incident, severity="critical", evidence={"loaded_step": step})
    if incident.outcome != "open":
        return Finding(incident, _OVER)
    why = (
        "The diverged checkpoints were left in the folder, so a relaunch loaded the newest of "
        "them. Keep the rest of the remedy."
    )
    fallback = before_incident(situation, trouble)
    return Finding(incident, go_back(situation, fallback, why, broke_at=trouble.start))


def _rewound(restart: _Restart) -> Finding | None:
    """A launch loaded an old checkpoint or none, though the one before had saved newer ones."""
    situation, before, after = restart.situation, restart.before, restart.after
    step = loaded_step(after)
    again = step > 0 and step == loaded_step(before)
    if not (again or _requeued(restart)):
        return None
    newer = _saves_passed_over(restart)
    newest_may_have_failed = step > 0 and not again and len(newer) == 1
    if not newer or newest_may_have_failed or _went_back_on_purpose(restart):
        return None
    did = f"went back to step {step:,}{' again' * again}" if step else "started from scratch"
    summary = (
        f"Attempt {after.number} {did}, though attempt {before.number} had saved {newer[-1]:,}."
    )
    caught_up = not again and situation.step >= newer[-1]
    over = caught_up or after is not situation.latest
    incident = restart.incident("rewound" if step else "started_over", summary, over=over)
    lost = newer[-1] - step
    incident = replace(incident, evidence={"loaded_step": step, "lost_steps": lost})
    if incident.outcome != "open":
        return Finding(incident, _OVER)
    return Finding(incident, _on_rewound(situation, lost, again=again))


def _on_rewound(situation: Situation, lost: int, *, again: bool) -> Decision:
    if again:
        why = (
            "A step or a checkpoint's path was probably left in the job script, so every launch "
            "starts from there. Take it out, and submit queued jobs again, since they keep the old "
            f"script. This time it cost {situation.cost(lost)}."
        )
    else:
        why = (
            "Unless you meant that, stop the job before it saves over the newer checkpoints. "
            "Check the load folder, and the file that names the latest checkpoint. "
            f"At stake are {situation.cost(lost)}."
        )
    return Decision(action="investigate", why=why)


def _requeued(restart: _Restart) -> bool:
    """Whether a launch is the same job again, after an end that nobody chose."""
    old, new = restart.before.facts, restart.after.facts
    alike = all(getattr(old, name) == getattr(new, name) for name in _SAME_JOB)
    ending = restart.situation.ending(restart.before)
    return old.save_dir is not None and alike and ending not in (None, "unknown")


def _first_new_step(attempt: AttemptLog) -> int:
    """Some loops run, and save, the step that they loaded again, so this is not `loaded_step`."""
    return (attempt.first_step or 0) if loaded_step(attempt) else 0


def _saves_passed_over(restart: _Restart) -> list[int]:
    """A save at the very end of an attempt may not have been finished, and does not count."""
    first, last = _first_new_step(restart.after), restart.before.last_step or 0
    saves = saved_by(restart.before)
    return [save.step for save in saves if save.state == "logged" and first < save.step < last]


def _went_back_on_purpose(restart: _Restart) -> bool:
    situation, before, after = restart.situation, restart.before, restart.after
    between = situation.log.attempts[before.number - 1 : after.number - 1]
    if any(situation.ending(attempt) in _GOOD_REASONS_TO_GO_BACK for attempt in between):
        return True
    troubled = any(
        incident.attempt == before.number
        and incident.severity != "info"
        and incident.metric in _TRAINING
        and incident.end > _first_new_step(after)
        for incident in situation.incidents
    )
    return troubled or (restart.rate_change or 1) != 1 or data_changed(before, after)
