"""Chooses the lines of a segment that outlive the log: its first, its last, and its errors."""

from __future__ import annotations

import re
import zlib
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from msgspec import Struct, field

from domain.hints import Patterns
from ingest.formats.text.decorations import message_start

HEAD = 200
TAIL = 200
SURE, POSSIBLE = 1, 0
# The earliest and the latest errors kept, by strength. Both, as a file with no steps cannot tell
# which were survived.
_ROOM = {SURE: (60, 90), POSSIBLE: (30, 40)}
_COPIES = 8  # of one error: enough to tell one rank from all
_NEW_EPISODE = 600.0  # seconds, or the lines below, after which the same error is news again
_NEW_EPISODE_LINES = 20_000
# Lines around a sure error's first copy: the frames above it, the rest of its message below.
_BEFORE, _AFTER = 8, 3
_ROOT_CAUSE_AFTER = 8  # torchrun's summary names the host and the signal on the next lines
_ROOT_CAUSE = -1
# Errors kept from before the last step, since buffered steps can be written after the crash.
_EARLIER = 30

_SURE = (
    r"(?:Error|Exception|Interrupt|Exit)(?::|\s*$)|\berror:|\bERROR\b|\bFatal |what\(\):"
    r"|Root Cause|NCCL WARN|Watchdog caught|\bXid\b|NVRM|\bECC\b|CANCELLED|DUE TO"
    r"|[Oo]ut of memory|oom[-_]kill|OOMKilled|Segmentation fault|core dumped|Bus error|\bHangup\b"
    r"|Assertion\b|\bKilled\b|No space left|quota exceeded|Stale file|fallen off|found NaN"
    r"|is not finite|terminate called"
)
_POSSIBLE = (
    r"error|exception|fatal|abort|assert|traceback|killed|killing|signal|\bsig[a-z]{3,4}\b"
    r"|segfault|\boom\b|timeout\b|timed out|time limit|walltime|cancel|preempt|interrupt|quota"
    r"|\bnan\b|exiting|exit ?code|exited|exits |\bhost +:|fail|terminat|refused|reset by"
    r"|closed by|requeue|evict|continuing training|training continues"
)
SIGNS = f"(?-i:{_SURE})|{_POSSIBLE}"  # for `chatter`
_ERRORS = Patterns([_POSSIBLE, _SURE])  # by strength
HINTS = frozenset(_ERRORS.hints)  # every error holds one
_FRAME = re.compile(
    r"\s*(?:File \"|frame #|raise |except |class |Exception raised from)|.*(?:Warning: |\.{4} )"
)
_VARYING = re.compile(r"0x\w+|\S*/\S*|\S*0\S*|\W+")


def alarm_of(words: str, lowered: str) -> tuple[int, int] | None:
    """How surely a line reports an error, and a key that the other ranks' copies share."""
    if not (strengths := _ERRORS.possible(lowered)):
        return None
    words = words[:600]
    sure = SURE in strengths and _ERRORS[SURE].search(words)
    if not sure and not (POSSIBLE in strengths and _ERRORS[POSSIBLE].search(lowered, 0, 600)):
        return None
    if "Root Cause" in words:
        return SURE, _ROOT_CAUSE
    words = words[message_start(words) :]
    if _FRAME.match(words) and not (sure and "Warning: " in words):
        return None
    key = zlib.crc32(_VARYING.sub("", words[:300])[:100].encode())
    return SURE if sure and "Warning: " not in words else POSSIBLE, key


class Alarm(NamedTuple):
    at: int  # among the lines given with it
    strength: int
    key: int
    time: float  # NaN if unknown
    after_record: int  # the position of the training record before it, or -1


class _Error(Struct, array_like=True):
    key: int
    time: float
    seen: int  # how many lines of the segment came before it
    positions: list[int]
    copies: int = 1
    owed: int = 0  # lines after it that are still to be kept


class ExcerptPicker(Struct, array_like=True):
    seen: int = 0
    head_end: int = -1  # the position of the last line of the head
    tail: list[int] = []
    # By strength.
    errors: tuple[list[_Error], list[_Error]] = field(default_factory=lambda: ([], []))
    earlier: list[int] = []
    after_record: int = -1  # the position of the training record before `errors`
    last_record: int = -1
    # By kind, the position of the line that gave a mark which people will ask the evidence for.
    cited: dict[str, int] = {}

    def held(self) -> set[int]:
        """The positions kept for now, which leaves out the head: that is kept for good."""
        held = {
            *self.tail,
            *self.earlier,
            *self.cited.values(),
            *(at for errors in self.errors for error in errors for at in error.positions),
        }
        return {position for position in held if position > self.head_end}

    def take(self, positions: Sequence[int], alarms: Iterable[Alarm]) -> Sequence[int]:
        """Take in the next lines, and return those that join the head."""
        head = positions[: max(0, HEAD - self.seen)]
        self.head_end = head[-1] if head else self.head_end
        for errors in self.errors:
            for error in errors:
                if error.owed:
                    error.positions += positions[: error.owed]
                    error.owed = max(0, error.owed - len(positions))
        for alarm in alarms:
            self._note(alarm, positions)
        self.tail = [*self.tail, *positions[-TAIL:]][-TAIL:]
        self.seen += len(positions)
        return head

    def _note(self, alarm: Alarm, positions: Sequence[int]) -> None:
        index, position, seen = alarm.at, positions[alarm.at], self.seen + alarm.at
        if alarm.after_record != self.after_record:
            self.after_record = alarm.after_record
            sure = [at for error in self.errors[SURE] for at in error.positions[:1]]
            self.earlier = sure[:_EARLIER] or self.earlier
            self.errors = ([], [])
        errors = self.errors[alarm.strength]
        same = next((error for error in reversed(errors) if error.key == alarm.key), None)
        if (
            same
            and not alarm.time - same.time > _NEW_EPISODE
            and seen - same.seen < _NEW_EPISODE_LINES
        ):
            if same.copies < _COPIES:
                same.copies += 1
                same.positions.append(position)
            return
        error = _Error(alarm.key, alarm.time, seen, [position])
        if alarm.strength == SURE:
            wanted = _ROOT_CAUSE_AFTER if alarm.key == _ROOT_CAUSE else _AFTER
            after = positions[index + 1 : index + 1 + wanted]
            before = [*self.tail[-_BEFORE:], *positions[max(0, index - _BEFORE) : index]]
            error.positions += [*before[-_BEFORE:], *after]
            error.owed = wanted - len(after)
        errors.append(error)
        first, last = _ROOM[alarm.strength]
        if len(errors) > first + last:
            del errors[first]
