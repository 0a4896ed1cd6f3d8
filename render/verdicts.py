"""Whether a run is well and what to do, in a few words, with the figures that stand beside them."""

from __future__ import annotations

import math
from datetime import tzinfo

from msgspec import Struct

from analysis.endings.status import FILE_DATE
from analysis.sweeps import diverged
from domain.advice import Advice
from domain.evidence import Evidence
from domain.incidents import Incident
from domain.kinds import RUINOUS
from domain.metrics import METRICS, SPEEDS
from domain.runs import Run
from render import theme, words

SHARES = ("height", "drop", "fall", "rise", "share")  # the evidence that is a fraction of something
_ALL_CLEAR = "No incident is open."
# Headlines for a run that is taken to be running in spite of something, by the status's rule.
_DOUBTS = {"quiet": "Silent for longer than usual", "error_but_alive": "Running after an error"}


class Verdict(Struct, frozen=True):
    colour: str
    headline: str
    detail: str
    advice: Advice | None = None
    evidence: tuple[Evidence, ...] = ()


class Fact(Struct, frozen=True):
    name: str
    value: str
    remark: str = ""


def verdict(run: Run) -> Verdict:
    colour = theme.STATUS_COLOURS[run.status]
    if run.status in ("failed", "stalled"):
        return _halted(run)
    if run.status == "unreachable":
        return Verdict(colour, "The logs cannot be read", sentence(run.status_reason))
    if run.alarms:
        alarm = run.alarms[0]
        headline = f"{words.name(alarm.kind)} since step {alarm.start:,}"
        return Verdict(
            theme.SEVERITY_COLOURS[alarm.severity], headline, sentence(alarm.summary), alarm.advice
        )
    if run.status == "running":
        return _running(run)
    scar = _scar(run)
    found = scar.summary if scar else run.unjudged.text if run.unjudged else _ALL_CLEAR
    detail = f"{sentence(run.status_reason)} {sentence(found)}".strip()
    return Verdict(colour, _status_and_step(run), detail, scar.advice if scar else None)


def to_do(run: Run) -> str:
    """The trouble and its advice in one line, for lists; empty for a run that needs nobody."""
    if run.advice:
        cause = run.attempts[-1].exit.ending if run.status == "failed" else None
        trouble = run.alarms[0].kind if run.resume and run.resume.instead and run.alarms else cause
        return f"{words.name(trouble or run.status)}: {words.instruction(run.advice)}"
    if not run.alarms:
        return ""
    alarm, others = run.alarms[0], len(run.alarms) - 1
    advice = f": {words.instruction(alarm.advice)}" if alarm.advice else ""
    return f"{words.name(alarm.kind)}{advice}" + (f" (+{others} more)" if others else "")


def _status_and_step(run: Run) -> str:
    at = "before its first step" if run.step is None else f"at step {run.step:,}"
    if run.status_why and run.status_why.rule == FILE_DATE:
        return f"Not known to be running, {at}"
    return f"{words.name(run.status)} {at}"


def _halted(run: Run) -> Verdict:
    alarm, exit_ = next(iter(run.alarms), None), run.attempts[-1].exit
    cause = f": {words.name(exit_.ending)}" if run.status == "failed" and exit_.ending else ""
    return Verdict(
        theme.STATUS_COLOURS[run.status],
        _status_and_step(run) + cause,
        f"{sentence(run.status_reason)} {sentence(alarm.summary if alarm else '')}".strip(),
        run.advice or (alarm.advice if alarm else None),
        exit_.evidence,
    )


def _running(run: Run) -> Verdict:
    """With no alarm. It is healthy only if its training metric was read lately, and judged."""
    colour, measure, status = theme.STATUS_COLOURS["running"], _measure(run), run.status_reason
    if run.headline.last is None:
        return Verdict(theme.GREY, f"Running, with no {measure} to judge yet", sentence(status))
    if not math.isfinite(newest := run.headline.last[1]):
        return Verdict(theme.AMBER, f"The newest {measure} is {words.number(newest)}", _ALL_CLEAR)
    if run.attempts[-1].last_step is None:
        return Verdict(theme.GREY, "Starting up again", sentence(status))
    if run.status_why and run.status_why.rule in _DOUBTS:
        return Verdict(theme.AMBER, _DOUBTS[run.status_why.rule], sentence(status))
    if caveat := run.unjudged:
        return Verdict(theme.GREY, "Running, but not judged", f"{caveat.text} {caveat.fix}")
    if remedy := _unproven_remedy(run):
        return Verdict(colour, "Rolled back, and well so far", _ALL_CLEAR, remedy)
    if scar := _scar(run):
        headline = f"Running, but worse since step {scar.start:,}"
        return Verdict(theme.AMBER, headline, sentence(scar.summary), scar.advice)
    return Verdict(colour, "Healthy: nothing to do", _ALL_CLEAR)


def _measure(run: Run) -> str:
    """The headline metric's name in the middle of a sentence."""
    known = METRICS.get(run.headline.metric)
    if known is None:
        return run.headline.metric
    return known.title if known.title[:2].isupper() else known.title[0].lower() + known.title[1:]


def _unproven_remedy(run: Run) -> Advice | None:
    """The advice of a trouble that was rolled back, until the run is clear of where it broke."""
    waits = [
        each.advice
        for each in run.incidents
        if each.outcome == "abandoned" and not each.false_alarm and each.advice
    ]
    return next(
        (advice for advice in reversed(waits) if (advice.wait_until or 0) > (run.step or 0)), None
    )


def _scar(run: Run) -> Incident | None:
    """The newest trouble that left the kept curve worse for good, until somebody has taken it."""
    for each in reversed(run.incidents):
        lasting = each.kind in RUINOUS and each.outcome == "lasting"
        if lasting and not each.false_alarm and each.acknowledged_by is None:
            return each
    return None


def sentence(text: str) -> str:
    return text and text[0].upper() + text[1:] + ("" if text[-1] in ".!?" else ".")


def speed(run: Run) -> Fact | None:
    """The newest value of the best measure of speed that the run has."""
    latest = {each.metric: each.value for each in run.latest}
    metric = next((name for name in SPEEDS if name in latest), None)
    if metric is None:
        return None
    known = METRICS[metric]
    value = words.compact(latest[metric]) + (
        known.unit if known.unit == "%" else f" {known.unit}".rstrip()
    )
    return Fact(
        known.title,
        value,
        "computed" if metric in ("mfu", "hfu") and run.mfu_basis not in (None, "logged") else "",
    )


def total_steps(run: Run) -> int | None:
    return next(
        (each.facts.total_steps for each in reversed(run.attempts) if each.facts.total_steps), None
    )


def vitals(run: Run, now: float, zone: tzinfo | None = None) -> list[Fact]:
    total = total_steps(run)
    lost = run.goodput.lost_steps if run.goodput else 0
    fraction = run.goodput.fraction if run.goodput else None
    facts = [
        Fact("Step", words.number(run.step), f"of {total:,}" if total else ""),
        _newest(run, now),
        speed(run),
        Fact(
            "Restarts",
            f"{len(run.attempts) - 1:,}",
            f"{words.count(lost, 'step')} lost" if lost else "",
        ),
        _last_checkpoint(run),
        None if fraction is None else Fact("Goodput", words.percent(fraction)),
        _finish(run, now, zone),
    ]
    return [fact for fact in facts if fact]


def _newest(run: Run, now: float) -> Fact | None:
    headline = run.headline
    if headline.last is None:
        return None
    age = "age unknown" if headline.time is None else words.ago(headline.time, now)
    return Fact(f"Newest {_measure(run)}", words.number(headline.last[1]), age)


def _last_checkpoint(run: Run) -> Fact | None:
    saved = next((each for each in reversed(run.checkpoints) if each.usable), None)
    if saved is None:
        return None
    remark = "inside the trouble" if run.spoilt(saved) else ""
    return Fact("Last checkpoint", f"{saved.step:,}", remark)


def _finish(run: Run, now: float, zone: tzinfo | None) -> Fact | None:
    """A run that hangs or has broken will not finish when its pace says."""
    finish = run.forecast.finish if run.forecast else None
    if finish is None or diverged(run) or run.status not in ("running", "queued"):
        return None
    return Fact("Finishes in", words.duration(finish - now), words.when(finish, zone))


def evidence_of(incident: Incident) -> list[Fact]:
    facts = [Fact("Detected at step", f"{incident.detected_at:,}")]
    if incident.first_sign is not None:
        facts.append(Fact("First sign at step", f"{incident.first_sign:,}"))
    for key, value in incident.evidence.items():
        if key.endswith("_seconds"):
            facts.append(Fact(words.name(key.removesuffix("_seconds")), words.duration(value)))
        elif key in SHARES or key.endswith("_share"):
            facts.append(Fact(words.name(key), f"{words.number(100 * value, 3)}%"))
        elif key.endswith("_steps") and key.removesuffix("_steps") in (
            "duration",
            "span",
            "period",
        ):
            facts.append(Fact(words.name(key.removesuffix("_steps")), words.count(value, "step")))
        else:
            facts.append(Fact(words.name(key), words.number(value)))
    return facts
