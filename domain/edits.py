"""What people add to a store. The edit log only grows: a correction or an undo is another row."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from msgspec import Struct

from domain.incidents import Severity
from domain.kinds import IncidentKind
from domain.logs import SegmentId

EditKind = Literal[
    "note",  # `scope`, `step`, `cause`, `text`; `replaces` the note that it rewrites
    "action",  # what automatic recovery did, in `text`; shown as a note
    "merge",  # joins the runs of `segment` and `other`
    "split",  # the attempt of `segment` starts a run of its own
    "detach",  # `segment` was not written by the launch that it was taken for
    "rename",  # to `text`
    "hide",  # `value` 1 hides and 0 shows
    "tag",  # `text`; `value` 1 adds and 0 removes
    "acknowledge",  # the incident `subject`
    "false_alarm",  # the incident `subject`
    "planned",  # a change at `step` was meant
    "sensitivity",  # `value`
    "headline",  # the metric `text`; `value` 1 if higher is better and -1 if lower is
    "snooze",  # until the time `value`
    "plan",  # the run's plan, as JSON in `text`
    "repaired",  # the host `subject`
    "undo",  # cancels the edit `replaces`
]
# The edits after which runs are grouped or analysed again.
RESHAPING = frozenset(
    {
        "merge",
        "split",
        "detach",
        "rename",
        "sensitivity",
        "planned",
        "headline",
        "false_alarm",
        "undo",
    }
)
Scope = Literal["run", "attempt", "step"]


class Seen(Struct, frozen=True, kw_only=True):
    """An incident as it stood when a person judged it. The verdict lapses if it gets worse."""

    kind: IncidentKind
    severity: Severity
    cause: str | None = None


@dataclass(frozen=True)
class Edit:
    kind: EditKind
    segment: SegmentId | None = None
    other: SegmentId | None = None
    scope: Scope = "run"
    step: int | None = None
    cause: str | None = None
    text: str = ""
    subject: str | None = None
    value: float | None = None
    replaces: int | None = None
    author: str = ""
    time: float = 0.0
    id: int = 0  # given by the store
    seen: Seen | None = None


@dataclass(frozen=True)
class Note:
    """A note as it stands, placed on today's attempt numbers."""

    id: int  # of its edit
    attempt: int | None
    step: int | None
    cause: str | None
    text: str
    author: str
    time: float
    automatic: bool = False  # written by automatic recovery
    history: tuple[Edit, ...] = ()  # the versions that it replaced, oldest first
