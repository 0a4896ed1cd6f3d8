"""Why runsitter believes something: every conclusion has a strength and a reason."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from msgspec import Struct

# A guess never reassures, and only what is stated may move a file or stop a job.
Strength = Literal[
    "stated",  # a person, the job, the scheduler or the disk says so
    "inferred",  # independent signs agree
    "guessed",  # one weak sign
]
STRENGTHS: tuple[Strength, ...] = ("stated", "inferred", "guessed")  # strongest first


class Evidence(Struct, frozen=True):
    """A line of a log. With a `line` of 0 it points at the whole file."""

    path: str
    line: int
    text: str


@dataclass(frozen=True, kw_only=True)
class Reason:
    text: str  # one sentence, for people
    strength: Strength
    rule: str = ""  # the name of the rule that gave it, as the docs list it
    evidence: tuple[Evidence, ...] = ()
