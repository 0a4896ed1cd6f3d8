"""Chooses between skipping data and cutting the rate, from what this run has been through."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise, takewhile

import numpy as np
from msgspec import Struct

from analysis.advice.changes import CHANGED, data_changed, rate_change, rates_before
from analysis.advice.recipes.writer import can_skip
from analysis.advice.setbacks import nan_step
from analysis.advice.situation import Situation
from domain.curves import EMPTY
from domain.incidents import Incident
from domain.kinds import KINDS

CUT = 0.7  # OPT-175B's cuts were 10 to 33%
DEEP_CUT = 0.5  # IDEFICS-80B's second, after 0.75 had failed
# Remedies in a row; after them the cause is in the model or the numerics, and a fourth only burns
# time.
_ENOUGH = 3
# Steps to skip: a twentieth of the run so far, up to the 200 that sufficed for PaLM and GLM-130B.
_WIDTH = (20, 200)
# steps: a run that breaks this soon has met too few batches for a rare bad one to be likely
_EARLY = 100
_JUMP = 1.5  # between two logged rates: no schedule rises that fast after its first steps
_JUMP_POINTS = 50  # how long before the trouble a jump is still to blame


def _usual_lead(interval: int) -> int:
    """The gradient norm leads even a one-batch spike by a few steps, so only a longer lead than
    this shows a build-up."""
    return max(10, 2 * interval)


class Trouble(Struct, frozen=True):
    """One time that the run broke."""

    attempt: int
    start: int
    sign: int  # where it first showed
    gradual: bool = False

    @classmethod
    def of(cls, incident: Incident, interval: int) -> Trouble:
        built_up = incident.start - incident.onset > _usual_lead(interval)
        gradual = built_up or incident.cause == "creep" or KINDS[incident.kind].early_warning
        return cls(incident.attempt, incident.start, incident.onset, gradual)


class Try(Struct, frozen=True):
    """What was done about one trouble, and the trouble that came next all the same."""

    trouble: Trouble
    sequel: Trouble
    cut: float | None
    skipped: bool
    resumed: int | None

    @property
    def quick(self) -> bool:
        """A remedy that carried the run a quarter further did work, for a time."""
        return self.sequel.start <= 1.25 * self.trouble.start + _WIDTH[1]


class Remedy(Struct, frozen=True):
    why: str
    lr_factor: float | None = None
    skip: tuple[int, int] | None = None
    spent: int | None = None  # a checkpoint from which a remedy has already failed

    @property
    def exhausted(self) -> bool:
        return self.lr_factor is None and self.skip is None


def choose(situation: Situation, trouble: Trouble) -> Remedy:
    tries = _tries(situation, trouble)
    repeats = list(takewhile(lambda t: _same_step(situation, t.trouble, trouble), reversed(tries)))
    streak = list(takewhile(lambda t: t.quick, reversed(tries)))
    if len(repeats) > _ENOUGH or sum(bool(t.cut or t.skipped) for t in streak) >= _ENOUGH:
        return Remedy(
            f"The run has broken {len(streak) + 1} times in a row despite {_told(streak)}."
        )
    if repeats:
        return _at_the_same_step(situation, trouble, repeats)
    if tries:
        return _elsewhere(situation, trouble, tries[-1])
    return _first(situation, trouble)


def _first(situation: Situation, trouble: Trouble) -> Remedy:
    if remedy := _skip_known_bad_data(situation, trouble):
        return remedy
    headroom, why = _headroom(situation, trouble)
    if why := why or _why_the_rate(situation, trouble):
        return Remedy(why, lr_factor=_rounded(CUT * headroom))
    why = (
        "It came suddenly and for the first time, which points at the data; "
        "a skip costs less than a lower rate."
    )
    return Remedy(why, skip=_window(situation, trouble, 1))


def _spikes(situation: Situation) -> list[Incident]:
    return [i for i in situation.incidents if i.kind == "spike" and i.severity != "info"]


def _skip_known_bad_data(situation: Situation, trouble: Trouble) -> Remedy | None:
    """Where another incident already points at these very batches."""
    earlier = (Trouble.of(i, 1) for i in _spikes(situation) if i.attempt < trouble.attempt)
    if any(_same_step(situation, spike, trouble) for spike in earlier):
        why = (
            f"An earlier attempt spiked at the same step ({trouble.start:,}), "
            "which points at the data."
        )
        return Remedy(why, skip=_window(situation, trouble, 2))
    for fall in situation.incidents:
        junk = (fall.kind, fall.cause, fall.attempt) == ("suspicious_fall", "data", trouble.attempt)
        if junk and fall.start <= trouble.start <= fall.end + _WIDTH[0] * situation.interval:
            why = (
                f"The loss fell suspiciously at step {fall.start:,}, just before, "
                "which points at repeated or junk data."
            )
            first, _ = _skip_window(fall.start, fall.start, situation.interval, 1)
            return Remedy(why, skip=(first, _window(situation, trouble, 1)[1]))
    return None


def _why_the_rate(situation: Situation, trouble: Trouble) -> str:
    """The reason to cut the rate and not to skip data; empty if there is none."""
    if trouble.gradual or _warned_of(situation, trouble):
        return (
            "The trouble built up over many steps, "
            "which points at the learning rate and not at one batch."
        )
    if trouble.start <= _EARLY:
        return (
            "It broke in its first steps, "
            "which points at the rate, too short a warm-up or the number format."
        )
    recent = sum(
        spike.attempt <= trouble.attempt and trouble.sign / 2 < spike.end < trouble.sign
        for spike in _spikes(situation)
    )
    if recent >= 2:
        return (
            f"The run had already spiked {recent} times at other steps, "
            "which points at the learning rate."
        )
    if not can_skip(situation.job):
        return (
            "It is the first such trouble, and this framework has no way to skip data, "
            "so the rate is the thing to change."
        )
    return ""


def _warned_of(situation: Situation, trouble: Trouble) -> bool:
    """Whether an early warning had long been open when it came."""
    lead = _usual_lead(situation.interval)
    return any(
        KINDS[warning.kind].early_warning
        and warning.outcome != "abandoned"
        and warning.detected_at + lead < trouble.start <= warning.end
        for warning in situation.incidents
    )


def _at_the_same_step(situation: Situation, trouble: Trouble, repeats: Sequence[Try]) -> Remedy:
    """`repeats` are newest first."""
    skipped, cut = any(t.skipped for t in repeats), any(t.cut for t in repeats)
    broke = (
        f"The run has broken {'twice' if len(repeats) == 1 else f'{len(repeats) + 1} times'} at"
        f" about step {trouble.start:,}"
    )
    headroom, _ = _headroom(situation, trouble)
    if not skipped and len(repeats) == 1:
        why = (
            f"{broke}{', the second time at a lower rate' if cut else ''}, which points at the"
            " data."
        )
        return Remedy(why, skip=_window(situation, trouble, 2))
    if skipped and not cut:
        why = (
            f"{broke}, and changing the data did not help, so it is not those batches. Leave that"
            " change in place."
        )
        return Remedy(why, lr_factor=_rounded(CUT * headroom))
    return Remedy(
        f"{broke}{f' despite {_told(repeats)}' if skipped or cut else ''}, so change more: a wider"
        " skip and a lower rate.",
        lr_factor=_rounded((DEEP_CUT if cut else CUT) * headroom),
        skip=_window(situation, trouble, 2 * len(repeats) + 2),
        spent=repeats[0].resumed,
    )


def _elsewhere(situation: Situation, trouble: Trouble, last: Try) -> Remedy:
    first, end = _window(situation, last.trouble, 1)
    edges = (end + 1, _window(situation, last.trouble, 2)[1] + 1)
    if (
        last.skipped
        and not trouble.gradual
        and any(abs(trouble.start - edge) <= _slack(situation) for edge in edges)
    ):
        why = (
            "The trouble came back as soon as the skipped steps ended, so the bad data reaches"
            " further."
        )
        return Remedy(why, skip=(first, _window(situation, trouble, 4)[1]))
    headroom, _ = _headroom(situation, trouble)
    moved = f"The trouble was at step {last.trouble.start:,} before and is at {trouble.start:,} now"
    if last.cut:
        why = f"{moved}, so it is the rate, and the cut to {last.cut:.0%} was not enough."
        return Remedy(why, lr_factor=_rounded(DEEP_CUT * headroom), spent=last.resumed)
    tried = " Changing the data did not stop it." if last.skipped else ""
    return Remedy(
        f"{moved}, which points at the learning rate.{tried}", lr_factor=_rounded(CUT * headroom)
    )


def _tries(situation: Situation, trouble: Trouble) -> list[Try]:
    """One for each earlier attempt that broke, oldest first."""
    broken: dict[int, Trouble] = {}
    for attempt in situation.log.attempts:
        if situation.ending(attempt) == "nan":
            broken[attempt.number] = Trouble(attempt.number, nan_step(attempt), nan_step(attempt))
    for incident in situation.incidents:
        hidden_nan = (incident.kind, incident.cause) == ("frozen_loss", "nan")
        lesser = incident.attempt not in broken and (hidden_nan or _answered(situation, incident))
        if incident.kind == "divergence" or lesser:
            broken[incident.attempt] = Trouble.of(incident, situation.interval)
    history = [broken[number] for number in sorted(broken) if number < trouble.attempt]
    # Further back than this, nothing that was tried bears on the choice.
    history = history[-_ENOUGH - 1 :]
    return [_try(situation, before, after) for before, after in pairwise([*history, trouble])]


def _answered(situation: Situation, incident: Incident) -> bool:
    """Whether somebody went back because of a spike or warning, and not merely after a crash."""
    minor = incident.kind == "spike" or KINDS[incident.kind].early_warning
    if not minor or incident.outcome != "abandoned" or incident.severity == "info":
        return False
    attempt = situation.log.attempt(incident.attempt)
    after = next((a for a in situation.trained if a.number > attempt.number), None)
    return after is not None and (
        (rate_change(situation.log, attempt, after) or 1) < CHANGED or data_changed(attempt, after)
    )


def _try(situation: Situation, trouble: Trouble, sequel: Trouble) -> Try:
    before, after = situation.log.attempt(trouble.attempt), situation.log.attempt(sequel.attempt)
    change = rate_change(situation.log, before, after)
    resumes = [
        a.resume_step
        for a in situation.log.attempts[before.number : after.number]
        if a.resume_step is not None
    ]
    cut = change if change is not None and change < CHANGED else None
    return Try(trouble, sequel, cut, data_changed(before, after), min(resumes, default=None))


def _told(tries: Sequence[Try]) -> str:
    cuts = [t.cut for t in tries if t.cut]
    told = [f"cutting the rate to {np.prod(cuts):.0%}"] if cuts else []
    told += ["changing the data"] if any(t.skipped for t in tries) else []
    return " and ".join(told) or "going back each time"


def _slack(situation: Situation) -> int:
    """How far two onsets may differ and still be one batch: a detector dates each to within a point
    or two."""
    return max(5, 2 * situation.interval)


def _same_step(situation: Situation, one: Trouble, other: Trouble) -> bool:
    return min(abs(one.start - other.start), abs(one.sign - other.sign)) <= _slack(situation)


def _window(situation: Situation, trouble: Trouble, widths: int) -> tuple[int, int]:
    return _skip_window(trouble.start, trouble.sign, situation.interval, widths)


def _skip_window(start: int, sign: int, interval: int, widths: int) -> tuple[int, int]:
    """Steps to skip. It opens early, since the batch that did the harm came before the loss showed
    it."""
    width = min(max(start // 20, _WIDTH[0]), _WIDTH[1])
    return max(1, max(sign, start - width) - max(interval, width // 4)), start + widths * width


def _headroom(situation: Situation, trouble: Trouble) -> tuple[float, str]:
    """How far the peak rate is too high, with a sentence on it; (1.0, "") if nothing shows that.

    It is the highest rate that the run has borne, divided by the highest that it is set to reach.
    """
    attempt = situation.log.attempt(trouble.attempt)
    rates = rates_before(situation.log, attempt, trouble.start, _JUMP_POINTS)
    if len(rates) < 4:
        return 1.0, ""
    rises = rates.values[1:] / rates.values[:-1]
    ramp = rates.steps[1:] / np.maximum(rates.steps[:-1], 1)  # what a linear warm-up gives
    if len(jumps := np.flatnonzero(rises > _JUMP * ramp)):
        old, new, step = (
            rates.values[jumps[-1]],
            rates.values[jumps[-1] + 1 :].max(),
            rates.steps[jumps[-1] + 1],
        )
        story = (
            f"The learning rate jumped from {old:.3g} to {new:.3g} at step {step:,}: check the"
            " schedule and the job script."
        )
        return float(old / new) / CUT, story
    if not (rates.values[-1] > rates.values[-min(len(rates), 10)] and (rises[-9:] >= 1).all()):
        return 1.0, ""
    series = attempt.series.get("lr", EMPTY)
    later = series.outline(1, series.search(trouble.start)).rows["high"]
    ceiling = max(attempt.facts.peak_lr or 0.0, float(np.nanmax(later, initial=rates.values[-1])))
    borne = float(np.interp(trouble.sign, rates.steps, rates.values))
    story = (
        f"It broke at a rate of {borne:.3g} while still warming up, so the peak has to stay below"
        " that."
    )
    return borne / ceiling, story


def _rounded(factor: float) -> float:
    """To two digits, and never upwards: the new rate must stay below the one that broke the run."""
    factor = min(factor, CUT)
    unit = 10.0 ** (math.floor(math.log10(factor)) - 1)
    return float(f"{math.floor(factor / unit + 1e-6) * unit:.2g}")
