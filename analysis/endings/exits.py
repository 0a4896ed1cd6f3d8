"""An attempt's ending: its finish, or else the earliest real error after its last step."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

from analysis.endings.final_errors import first_unsurvived, last_step_time, overtaken, past_survived
from analysis.endings.findings import Finding, findings_in, unfinished_traceback
from analysis.endings.finish import closing_mark, overruled, reached_end
from analysis.endings.signatures import Weight
from analysis.endings.suspects import suspects
from domain.evidence import Evidence, Reason, Strength
from domain.history import AttemptLog, Excerpt
from domain.liveness import Rhythm, SeenError
from domain.logs import Line, Mark
from domain.options import Signature
from domain.runs import FAILURES, Ending, Exit

MOST_EVIDENCE = 4  # the deciding line, and enough others to show what followed it

# Values of `Exit.why.rule` that call for advice of their own.
HANGUP = "hangup"
KILLED_IN_SAVE = "killed_in_save"

# A later line that names the fault behind a symptom: a GPU that fell off the bus first shows as a
# CUDA error.
BEHIND: dict[Ending, tuple[Ending, ...]] = {
    "cuda_error": ("hardware", "oom"),
    "network": ("hardware",),
    "nccl_timeout": ("hardware",),
    "data_loader": ("host_oom", "disk"),
    "checkpoint": ("disk", "host_oom", "oom"),
    "cancelled": ("time_limit", "preempted", "hardware", "host_oom"),
}
# Reported late, and the effect of no hang or signal.
_MACHINE: tuple[Ending, ...] = ("hardware", "host_oom", "disk")
_INTERRUPTED = ("130", "143", "255")  # exit statuses as trackers record Ctrl-C and SIGTERM

_SIGNALLED = r"death signal|SignalException"
# What an aborted collective leads to. A rank that reads a size from one finds no data, or asks for
# exabytes.
_AFTER_HANG = (
    r"DataLoader worker \(pid|Pin memory thread|CheckpointException|DistNetworkError|EOFError"
    r"|UnpicklingError|gloo|NCCL error|what\(\)|exit (?:code|status)|more than 1EB"
)
_CHAINED = r"During handling of the above exception|was the direct cause of"
# How a process ends after an exception, whose traceback must then be somewhere.
_RAISED = r"(?:exit ?code|return code|exit status)\W{1,4}1\b"
# The scheduler's or a launcher's report that the processes which it started are dead.
_REPORTED_DEAD = (
    r"\*\*\* (?:JOB|STEP) |srun: error: |failed \(exitcode: |ChildFailedError|death signal"
    r"|SignalException|exits with return code|exited on signal|exited with non-zero status"
    r"|ProcessExitedException|ProcessRaisedException|rank \d+ exited with code"
)
_SIGHUP = r"SIGHUP|\bHangup\b|Received 1 death signal|got signal: 1\b|(?:exit ?|return )code\W+-1\b"
_SIGKILL = r"SIGKILL|\bKilled\b|(?:exit ?|return )code\W{1,5}(?:-9|137)\b|signal 9\b"
# An older Slurm says this as a job ends, also where only its file cache reached the limit.
_SURVIVABLE = r"memory limit at some point"
_SAVING = re.compile(r"\b(?:saving|about to be saved|writing)\b", re.IGNORECASE)


def exit_of(
    attempt: AttemptLog,
    signatures: Sequence[Signature] = (),
    *,
    latest: bool = True,
    rhythm: Rhythm | None = None,
) -> Exit:
    """Why an attempt ended, with the evidence.

    The ending is None where the logs show no end, and `unknown` where they show one without its
    cause. `latest` is False once a later attempt has begun. `rhythm` is the run's last one, which
    knows the errors that the attempt was seen to outlive.
    """
    excerpts = attempt.excerpts()
    survived = [e for e in rhythm.errors if e.survived] if rhythm else []
    findings = _final_findings(attempt, excerpts, signatures, survived)
    decider = _decider(findings)
    if (finish := _finish(attempt, excerpts, decider, latest)) is not None:
        return finish
    if decider is not None:
        return _blamed(attempt, excerpts, decider, findings)
    if (status := _exit_status(attempt)) is not None:
        return _exited(attempt, status)
    if cut := tuple(filter(None, map(unfinished_traceback, excerpts))):
        text = "Its log stops inside a traceback, before the error is named."
        why = Reason(text=text, strength="guessed", rule="cut_traceback", evidence=cut)
        return Exit("unknown", cut, why=why)
    if latest:
        return Exit()
    text = "A later attempt has begun, and this one's log does not say why it ended."
    return Exit("unknown", why=Reason(text=text, strength="inferred", rule="later_attempt"))


def crashed(exit: Exit) -> bool:
    """Whether the logs show a crash, with its cause or without."""
    return exit.ending in FAILURES or (exit.ending == "unknown" and bool(exit.evidence))


def closing_lines(attempt: AttemptLog) -> list[Evidence]:
    """What each file said last, after the last step: where to look when no signature matched."""
    found = []
    for excerpt in attempt.excerpts():
        lines = [line for line in _after_records(excerpt) if line.text.strip()]
        found += [Evidence(excerpt.path, line.number, line.text) for line in lines[-2:]]
    return found[:MOST_EVIDENCE]


def _after_records(excerpt: Excerpt) -> list[Line]:
    last_record = -1 if excerpt.last_record is None else excerpt.last_record
    return [line for line in excerpt.lines if line.position > last_record]


def _final_findings(
    attempt: AttemptLog,
    excerpts: Sequence[Excerpt],
    signatures: Sequence[Signature],
    survived: Sequence[SeenError],
) -> list[Finding]:
    stepped = last_step_time(attempt)
    survived = [error for error in survived if error.attempt in (attempt.id, *attempt.segments)]
    starts = [
        max(first_unsurvived(attempt, excerpt, excerpts, stepped), past_survived(excerpt, survived))
        for excerpt in excerpts
    ]
    findings = findings_in(attempt, excerpts, starts, signatures, stepped)
    decider = _decider(findings)
    cause_missing = decider is not None and decider.rule.weight >= Weight.DEATH
    if cause_missing and any(finding.says(_RAISED) for finding in findings):
        earlier = list(map(overtaken, excerpts, starts))
        return findings_in(attempt, excerpts, earlier, signatures, stepped)
    return findings


def _decider(findings: Sequence[Finding]) -> Finding | None:
    if not findings:
        return None
    findings = _without_aftermath(findings)
    orders = (i for i, finding in enumerate(findings) if finding.rule.weight is Weight.ORDER)
    up_to_order = findings[: next(orders, len(findings)) + 1]
    first = min(up_to_order, key=lambda finding: finding.rule.weight)
    if first.rule.ending == "code_error":
        first = _end_of_chain(first, findings)
    for ending in BEHIND.get(first.rule.ending, ()):
        for finding in findings:
            if finding.rule.ending == ending:
                return finding
    return first


def _without_aftermath(findings: Sequence[Finding]) -> Sequence[Finding]:
    """Where a timeout or a signal came first, the errors that it set off explain nothing."""
    first = next((finding for finding in findings if finding.rule.weight is not Weight.ECHO), None)
    if first is None or not (first.rule.weight is Weight.HANG or first.says(_SIGNALLED)):
        return findings
    return [finding for finding in findings if not _set_off_by(first, finding)]


def _set_off_by(first: Finding, finding: Finding) -> bool:
    if not _later_cause(first, finding) or finding.own or finding.rule.ending in _MACHINE:
        return False
    return first.rule.weight is not Weight.HANG or finding.says(_AFTER_HANG)


def _later_cause(first: Finding, finding: Finding) -> bool:
    """Only in one file, since the order of two files' lines is not known."""
    later = finding.excerpt is first.excerpt and finding.index > first.index
    return later and finding.rule.weight is Weight.CAUSE


def _end_of_chain(first: Finding, findings: Sequence[Finding]) -> Finding:
    """Where an exception was handled, the more telling one that its handler raised."""
    next_lines = first.excerpt.lines[first.index + 1 : first.index + 3]
    if not any(re.search(_CHAINED, line.text) for line in next_lines):
        return first
    telling = (f for f in findings if _later_cause(first, f) and f.rule.ending != "code_error")
    return next(telling, first)


def _finish(
    attempt: AttemptLog, excerpts: Sequence[Excerpt], decider: Finding | None, latest: bool
) -> Exit | None:
    """Errors after the closing line are teardown, unless they cost the final checkpoint."""
    ending = decider.rule.ending if decider else None
    if ending in ("disk", "checkpoint") or (decider and _killed_in_save(attempt, decider)):
        return None
    marks = [
        mark
        for mark in attempt.marks
        if not (_stale_finish(mark, attempt, excerpts) or _after_order(mark, decider))
    ]
    why = reached_end(
        marks=marks,
        first_step=attempt.first_step,
        last_step=attempt.last_step,
        total_steps=attempt.facts.total_steps,
        over=not latest and decider is None,
    )
    if why is None:
        return None
    if why.rule == "clean_exit" and _left_early(attempt, excerpts, decider):
        return None
    closing = closing_mark(marks, attempt.last_step)
    if closing is None or why.rule == "last_step":
        why = replace(why, evidence=_whole_file(attempt, f"step {attempt.last_step}"))
        failed = _shows_failure(excerpts, decider)
        return None if failed else Exit("finished", time=attempt.ended, why=why)
    lines = [
        Evidence(e.path, e.lines[i].number, e.lines[i].text) for e, i in _at(closing, excerpts)
    ]
    evidence = tuple(lines[:1])
    why = replace(why, evidence=evidence or _whole_file(attempt, "its closing record"))
    return Exit("finished", evidence, time=closing.time, why=why)


def _left_early(attempt: AttemptLog, excerpts: Sequence[Excerpt], decider: Finding | None) -> bool:
    """With no total to go by: a tracker records a clean exit after a crash or Ctrl-C too."""
    if attempt.facts.total_steps:
        return False
    cancelled = decider is not None and decider.rule.ending == "cancelled"
    # A Trainer that reaches its end always gives a summary.
    return cancelled or attempt.framework == "hf-trainer" or _shows_failure(excerpts, decider)


def _shows_failure(excerpts: Sequence[Excerpt], decider: Finding | None) -> bool:
    """Whether a launch that took its last step went wrong before it could say that it had ended."""
    if decider is None:
        return any(map(unfinished_traceback, excerpts))
    return decider.rule.ending in FAILURES and not decider.says(_SURVIVABLE)


def _at(mark: Mark, excerpts: Sequence[Excerpt]) -> list[tuple[Excerpt, int]]:
    """The kept lines at a mark's position, as indexes."""
    return [
        (excerpt, index)
        for excerpt in excerpts
        for index, line in enumerate(excerpt.lines)
        if line.position == mark.position
    ]


def _stale_finish(mark: Mark, attempt: AttemptLog, excerpts: Sequence[Excerpt]) -> bool:
    """Whether a closing line that names no step came before the last step."""
    if mark.kind != "finish" or mark.step is not None:
        return False
    stepped = last_step_time(attempt)
    return any(
        index < first_unsurvived(attempt, excerpt, excerpts, stepped)
        for excerpt, index in _at(mark, excerpts)
    )


def _after_order(mark: Mark, decider: Finding | None) -> bool:
    """Whether it is a closing line that a job printed because it had been told to end."""
    if mark.kind != "finish" or decider is None or decider.rule.weight is not Weight.ORDER:
        return False
    return any(index > decider.index for _, index in _at(mark, [decider.excerpt]))


def _whole_file(attempt: AttemptLog, text: str) -> tuple[Evidence, ...]:
    return tuple(Evidence(path, 0, text) for path in attempt.paths[:1])


def _exit_status(attempt: AttemptLog) -> Mark | None:
    """A tracker's record that the process exited with an error, unless a later step follows."""
    mark = next((mark for mark in reversed(attempt.marks) if mark.kind == "exit"), None)
    if mark is None or mark.text == "0" or overruled(mark, attempt.last_step):
        return None
    return mark


def _exited(attempt: AttemptLog, status: Mark) -> Exit:
    evidence = _whole_file(attempt, f"exit status {status.text}")
    text = f"Its tracker recorded the exit status {status.text}."
    why = Reason(text=text, strength="stated", rule="exit_status", evidence=evidence)
    ending: Ending = "cancelled" if status.text in _INTERRUPTED else "unknown"
    return Exit(ending, evidence, time=status.time, why=why)


def _blamed(
    attempt: AttemptLog, excerpts: Sequence[Excerpt], decider: Finding, findings: Sequence[Finding]
) -> Exit:
    """The ending that the deciding line gives, with its suspects."""
    ending, why = _explained(attempt, decider, findings)
    alike = [f.line.text for f in findings if f.rule.local and f.rule.ending == decider.rule.ending]
    after = [line.text for excerpt in excerpts for line in _after_records(excerpt)]
    hosts, ranks = suspects(decider.rule.ending, alike, after, attempt.facts)
    return Exit(ending, why.evidence, hosts, ranks, decider.line.time, why)


def _explained(
    attempt: AttemptLog, decider: Finding, findings: Sequence[Finding]
) -> tuple[Ending, Reason]:
    ending, weight = decider.rule.ending, decider.rule.weight
    strength = _strength(attempt, decider, findings)
    if weight is Weight.ORDER:
        rule, text = "order", "Its log says that it was told to end."
    elif weight >= Weight.DEATH and any(finding.says(_SIGHUP) for finding in findings):
        ending, rule = "unknown", HANGUP
        text = "It was ended by a hang-up signal (SIGHUP), as when its terminal closes."
    elif _killed_in_save(attempt, decider):
        ending, rule = "host_oom", KILLED_IN_SAVE
        text = "It was killed (SIGKILL) in the middle of a save, when host memory peaks."
    elif weight >= Weight.DEATH:
        rule, text = "death", "Its log says that a process died, and not why."
    elif decider.own:
        rule, text = "own_signature", "A line after its last step matches a configured signature."
    else:
        rule, text = "first_error", "This is the earliest error after its last step."
    evidence = _evidence(decider, findings)
    return ending, Reason(text=text, strength=strength, rule=rule, evidence=evidence)


def _strength(attempt: AttemptLog, decider: Finding, findings: Sequence[Finding]) -> Strength:
    """How sure it is that the attempt is over. A job can print a traceback and train on."""
    reported = any(f.rule.weight is Weight.ORDER or f.says(_REPORTED_DEAD) for f in findings)
    if reported or _exit_status(attempt) is not None:
        return "stated"
    signs = {finding.rule.pattern for finding in findings}
    return "inferred" if decider.rule.certain or len(signs) > 1 else "guessed"


def _killed_in_save(attempt: AttemptLog, decider: Finding) -> bool:
    """Whether SIGKILL came while the last thing that the job said was that it is saving."""
    if decider.rule.weight < Weight.DEATH or decider.rule.ending != "unknown":
        return False
    lines = decider.excerpt.lines
    if not any(re.search(_SIGKILL, line.text) for line in lines[decider.index :]):
        return False
    saves = [mark for mark in attempt.marks if mark.kind in ("save_begin", "save")]
    if not saves or overruled(saves[-1], attempt.last_step):
        return False
    if saves[-1].kind == "save_begin":
        return True
    # One part of a checkpoint may be confirmed while the next is being written.
    return any(
        _SAVING.search(line.text) for line in lines[max(0, decider.index - 2) : decider.index]
    )


def _evidence(decider: Finding, findings: Sequence[Finding]) -> tuple[Evidence, ...]:
    """The deciding line, then the first of each other kind."""
    shown = {decider.rule.pattern: decider.evidence}
    for finding in sorted(findings, key=lambda finding: finding.rule.weight):
        shown.setdefault(finding.rule.pattern, finding.evidence)
    return tuple(shown.values())[:MOST_EVIDENCE]
