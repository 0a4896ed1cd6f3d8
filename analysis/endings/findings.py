"""The lines after an attempt's last step that match a signature and can be believed."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from msgspec import Struct

from analysis.endings.signatures import EXCEPTION, Rule, Weight, clipped, rule_for
from domain.evidence import Evidence
from domain.history import AttemptLog, Excerpt
from domain.logs import Line
from domain.options import Signature
from domain.runs import Ending

FRAMES = 60  # kept lines searched above an exception for its traceback

# Where an exception with no signature of its own was raised. Activation checkpointing matches none
# of these.
RAISED_IN: dict[Ending, str] = {
    "checkpoint": (
        r"torch/serialization\.py|distributed/checkpoint/|dist_checkpointing/"
        r"| in \w*(?:save|load)_(?:from_)?checkpoint"
    ),
    "data_loader": r"utils/data/(?:dataloader\.py|_utils/)|dataset\w*\.py.* in __getitem__",
}
_BUG = r"\b(?:Name|Attribute|Type|Import|ModuleNotFound|Syntax|UnboundLocal|NotImplemented)Error"
_TRACEBACK = r"Traceback.{1,2}\(most recent call last\)"
# On the line above a traceback.
_CAUGHT = (
    r"Exception ignored|Exception in thread|--- Logging error ---"
    r"|\bWARN(?:ING)?\b.*(?i:error|fail|exception)|(?i:retrying)"
)
_CLEANING_UP = r"in _run_finalizers"  # multiprocessing prints such an error and goes on
# The job's own word that it has dealt with an error. "Continuing training from" is a resume.
_GOES_ON = re.compile(
    r"\b(?:continu(?:e|es|ing)|carrying on|going on) (?:with )?(?:the )?training\b(?! from)"
    r"|\btraining (?:continues|goes on|will continue)\b(?! from)|\bcontinuing anyway\b"
    r"|\bskipping (?:this |the )?(?:batch|sample)\b",
    re.IGNORECASE,
)
_CANNOT = re.compile(r"(?:not|n't|unable to|failed to) +continu", re.IGNORECASE)
_LOOKS_FATAL = (
    r"Error|ERROR|FATAL|CRITICAL|NCCL WARN|NVRM|what\(\)|\bE ?\d{3}"
    r"|(?i:exception|error[: ]|fail|stop|abort|exit|termin)"
)
_AT_START = r"\b(?:ModuleNotFound|Import|Syntax)Error|can't open file"


class Finding(Struct, frozen=True):
    rule: Rule
    excerpt: Excerpt
    index: int  # of its line in the excerpt
    order: float  # its place among the findings of other files
    own: bool = False  # whether a signature of the user's found it

    @property
    def line(self) -> Line:
        return self.excerpt.lines[self.index]

    @property
    def evidence(self) -> Evidence:
        return Evidence(self.excerpt.path, self.line.number, self.line.text)

    def says(self, pattern: str) -> bool:
        return re.search(pattern, clipped(self.line.text)) is not None


def findings_in(
    attempt: AttemptLog,
    excerpts: Sequence[Excerpt],
    starts: Sequence[int],
    signatures: Sequence[Signature],
    stepped: float | None,
) -> list[Finding]:
    """In order of time. `starts` gives each excerpt's first line after the last step."""
    found: list[Finding] = []
    for excerpt, first in zip(excerpts, starts, strict=True):
        found += _not_dealt_with(list(_matches(excerpt, first, signatures, stepped)))
    found.sort(key=lambda finding: finding.order)
    died = any(finding.rule.weight is not Weight.CAUSE for finding in found)
    believed = [finding for finding in found if _believable(finding, attempt, died)]
    return _not_relaunched(believed, excerpts)


def _matches(
    excerpt: Excerpt, first: int, signatures: Sequence[Signature], stepped: float | None
) -> Iterator[Finding]:
    order = stepped or 0.0
    for index in range(first, len(excerpt.lines)):
        line = excerpt.lines[index]
        order = max(order, line.time or order)
        if (rule := _users_rule(line.text, signatures)) is not None:
            yield Finding(rule, excerpt, index, order, own=True)
        elif (rule := _rule_in_context(excerpt.lines, index)) is not None:
            yield Finding(rule, excerpt, index, order)


def _users_rule(text: str, signatures: Sequence[Signature]) -> Rule | None:
    for signature in signatures:
        if re.search(signature.pattern, clipped(text)):
            return Rule(signature.ending, Weight.CAUSE, signature.pattern, local=True, certain=True)
    return None


def _rule_in_context(lines: Sequence[Line], index: int) -> Rule | None:
    """A line's rule, with what a traceback adds: that it was caught, or where it was raised."""
    rule, text = rule_for(lines[index].text), clipped(lines[index].text)
    if rule is None or rule.weight not in (Weight.CAUSE, Weight.ECHO):
        return rule
    if not re.search(EXCEPTION, text):
        return rule
    frames = _frames_above(lines, index)
    if frames is None or re.search(_CLEANING_UP, frames):
        return None
    if rule.ending == "code_error" and not re.search(_BUG, text):
        places = (ending for ending, where in RAISED_IN.items() if re.search(where, frames))
        rule = replace(rule, ending=next(places, rule.ending))
    # PyTorch puts this prefix only on exceptions that nothing caught.
    return replace(rule, certain=bool(frames or re.search(r"\[rank\d+\]: \S", text)))


def _frames_above(lines: Sequence[Line], index: int) -> str | None:
    """An exception's traceback, a line a frame; None if it is marked as caught."""
    frames: list[str] = []
    for above in range(index - 1, max(-1, index - FRAMES), -1):
        line = lines[above]
        if re.search(_TRACEBACK, line.text):
            adjacent = above > 0 and lines[above - 1].number == line.number - 1
            if adjacent and re.search(_CAUGHT, lines[above - 1].text):
                return None
            frames.append(line.text)
            break
        if 'File "' in line.text or ".py:" in line.text:
            frames.append(line.text)
    return "\n".join(frames)


def unfinished_traceback(excerpt: Excerpt) -> Evidence | None:
    """The heading of one in which a log of records stops, before the line that names the error."""
    if excerpt.last_record is None or not excerpt.lines or excerpt.lines[-1].text[:1] != " ":
        return None
    for line in reversed(excerpt.lines[-FRAMES:]):
        if line.position <= excerpt.last_record or re.search(EXCEPTION, clipped(line.text)):
            break
        if re.search(_TRACEBACK, clipped(line.text)):
            return Evidence(excerpt.path, line.number, line.text)
    return None


def _not_dealt_with(findings: list[Finding]) -> list[Finding]:
    """Drops one file's errors up to its last word that training goes on."""
    if not findings:
        return findings
    lines = findings[0].excerpt.lines
    later = reversed(range(findings[0].index, len(lines)))
    went_on = next((index for index in later if _goes_on(lines[index].text)), -1)
    return [f for f in findings if f.index > went_on or f.own or f.rule.weight is Weight.ORDER]


def _goes_on(text: str) -> bool:
    text = clipped(text)
    if not _GOES_ON.search(text) or _CANNOT.search(text):
        return False
    return not re.search(EXCEPTION, text)  # an exception's own message may say anything


def _believable(finding: Finding, attempt: AttemptLog, died: bool) -> bool:
    """With no dead process or traceback, an error's name may be a model's sample or a setting."""
    rule = finding.rule
    beside_steps = attempt.first_step is not None and finding.excerpt.last_record is None
    if beside_steps and finding.says(_AT_START):
        return finding.line.time is not None and rule.certain
    if died or rule.certain or finding.index == len(finding.excerpt.lines) - 1:
        return True
    return rule.pattern != EXCEPTION and finding.says(_LOOKS_FATAL)


def _not_relaunched(findings: list[Finding], excerpts: Sequence[Excerpt]) -> list[Finding]:
    """Drops an error file's findings where its newest launch is well.

    That launch's records may have yet to leave their buffer.
    """
    newest = {excerpt.path: excerpt for excerpt in excerpts if excerpt.last_record is None}
    ended = {f.excerpt.path for f in findings if f.excerpt is newest.get(f.excerpt.path)}
    return [f for f in findings if f.excerpt.last_record is not None or f.excerpt.path in ended]
