"""The named rules of grouping, and the links and vetoes that they give."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, Literal, NamedTuple, TypeVar

from msgspec import Struct

from domain.evidence import Evidence, Reason, Strength
from domain.logs import Line, Mark, SegmentId
from domain.segments import Segment

T = TypeVar("T")

Relation = Literal["one attempt", "one run", "fork", "stage", "apart", "offer"]

MOST_POINTERS = 3  # a reason for 640 ranks need not list them all


class EvidenceRule(NamedTuple):
    relation: Relation
    strength: Strength
    sentence: str  # with fields for `claim` to fill


# docs/grouping.md lists these, and a test holds the two together.
RULES = {
    "tracker_folder": EvidenceRule(
        "one attempt", "stated", "Its files lie in the folder of one tracker run."
    ),
    "same_job": EvidenceRule("one attempt", "stated", "Its files give the same job or run id."),
    "named_version": EvidenceRule(
        "one attempt", "stated", "Its progress bar names the folder {folder} of its records."
    ),
    "same_records": EvidenceRule(
        "one attempt", "inferred", "Its files hold the same values at the same steps and times."
    ),
    "rotated": EvidenceRule(
        "one attempt", "inferred", "One file goes on where its rotated part stops."
    ),
    "two_writers": EvidenceRule(
        "one attempt", "inferred", "Two processes write its file, so the step keeps going back."
    ),
    "streams": EvidenceRule(
        "one attempt", "inferred", "Its files are named as the streams or ranks of one launch."
    ),
    "same_steps": EvidenceRule(
        "one attempt",
        "inferred",
        "Its files lie together, in different formats, and cover the same steps.",
    ),
    "stepless_output": EvidenceRule(
        "one attempt",
        "inferred",
        "This output logs no step, and was written beside the attempt's records as it ran.",
    ),
    "validations": EvidenceRule(
        "one attempt",
        "inferred",
        "This file holds only validations, and lies beside the folder's only training log.",
    ),
    "side_log": EvidenceRule(
        "one attempt",
        "inferred",
        "This log lies among the attempt's records, and began with it or tells of the same saves.",
    ),
    "empty_records": EvidenceRule(
        "one attempt", "inferred", "This file holds no record, and was opened while it ran."
    ),
    "merged": EvidenceRule("one run", "stated", "Somebody merged two runs here."),
    "same_save_folder": EvidenceRule(
        "one run", "stated", "It saves to {folder}, as an earlier attempt did."
    ),
    "same_run_id": EvidenceRule("one run", "stated", "It has the run id {id} of an earlier one."),
    "requeued": EvidenceRule("one run", "stated", "It is another launch of job {id}."),
    "loads_checkpoint": EvidenceRule(
        "one run", "stated", "It resumed from {folder}, where an earlier attempt saved."
    ),
    "same_file": EvidenceRule(
        "one run", "inferred", "It follows the attempt before it in the same {place}."
    ),
    "same_default_folder": EvidenceRule(
        "one run",
        "inferred",
        "Its log is named like an earlier one beside it, and both save to {folder}.",
    ),
    "same_history": EvidenceRule(
        "one run", "stated", "Its trainer state repeats the history of an earlier attempt's."
    ),
    "steps_join": EvidenceRule(
        "one run",
        "inferred",
        "It begins at step {step:,}, which an earlier attempt reached, and {sign}.",
    ),
    "like_name": EvidenceRule(
        "one run", "guessed", "It logged no step, and only this run's logs are named like its own."
    ),
    "fork": EvidenceRule(
        "fork", "inferred", "It took another run's checkpoint {where}, and {while_parent}."
    ),
    "next_stage": EvidenceRule(
        "stage", "inferred", "It counts its steps anew after a launch that reached its end."
    ),
    "starts_from_weights": EvidenceRule(
        "stage", "stated", "It counts its steps anew, from the weights in {folder}."
    ),
    "split": EvidenceRule("apart", "stated", "Somebody split it from another run."),
    "detached": EvidenceRule("apart", "stated", "Somebody pulled it out of another attempt."),
    "other_job": EvidenceRule("apart", "stated", "The two have different job or tracker ids."),
    "other_records": EvidenceRule(
        "apart", "stated", "Each has a log of its own, and the two logs differ."
    ),
    "other_save_folder": EvidenceRule(
        "apart", "stated", "It saves to {folder}, and the launch that it resembles does not."
    ),
    "other_model": EvidenceRule("apart", "stated", "The two train models of different sizes."),
    "other_setting": EvidenceRule("apart", "stated", "It starts afresh with another {setting}."),
    "other_run_id": EvidenceRule("apart", "stated", "It starts afresh under another run id."),
    "same_time": EvidenceRule("apart", "stated", "The two trained at the same time."),
    "after_finish": EvidenceRule(
        "apart", "inferred", "It starts afresh after the other had reached its end."
    ),
    "might_continue": EvidenceRule(
        "offer",
        "guessed",
        "One begins at step {step:,}, where its loss joins up with the other's, but {doubt}.",
    ),
    "might_restart": EvidenceRule(
        "offer",
        "guessed",
        "One starts afresh after the other stopped, under a like name and with a like first loss.",
    ),
}


class Pointer(NamedTuple):
    """A place in a log: a mark's position, the first line that holds some words, or the file."""

    segment: SegmentId
    position: int | None = None
    words: str = ""


def at_mark(segment: Segment, mark: Mark) -> Pointer:
    return Pointer(segment.id, mark.position, mark.text)


class Claim(Struct, frozen=True):
    """What one rule says. It costs no look at the stored lines until `reason_for` is asked."""

    rule: str
    text: str
    pointers: tuple[Pointer, ...] = ()

    @property
    def relation(self) -> Relation:
        return RULES[self.rule].relation

    @property
    def strength(self) -> Strength:
        return RULES[self.rule].strength


def claim(rule: str, *places: Pointer | Segment | None, **fields: object) -> Claim:
    pointers = (Pointer(p.id) if isinstance(p, Segment) else p for p in places if p is not None)
    return Claim(rule, RULES[rule].sentence.format(**fields), tuple(dict.fromkeys(pointers)))


@dataclass(frozen=True, eq=False)
class Link(Generic[T]):
    """Evidence that `later` belongs with `earlier`."""

    earlier: T
    later: T
    claim: Claim


@dataclass(frozen=True, eq=False)
class Veto(Generic[T]):
    """Evidence that two are apart. Nothing may then join the groups that hold them."""

    earlier: T
    later: T
    claim: Claim


def condensed(claims: Iterable[Claim]) -> tuple[Claim, ...]:
    """One claim for each thing said, with the first few places that say it."""
    places: dict[tuple[str, str], dict[Pointer, None]] = {}
    for one in claims:
        places.setdefault((one.rule, one.text), {}).update(dict.fromkeys(one.pointers))
    return tuple(
        Claim(rule, text, tuple(pointers)[:MOST_POINTERS])
        for (rule, text), pointers in places.items()
    )


def reason_for(one: Claim, segments: Mapping[SegmentId, Segment]) -> Reason:
    """A claim with its pointers turned into files and lines."""
    evidence = (_evidence(p, segments[p.segment]) for p in one.pointers if p.segment in segments)
    return Reason(
        text=one.text, strength=one.strength, rule=one.rule, evidence=tuple(dict.fromkeys(evidence))
    )


def _evidence(pointer: Pointer, segment: Segment) -> Evidence:
    whole_file = pointer.position is None and not pointer.words
    line = None if whole_file else _line_at(pointer, segment.lines())
    if line is None:
        return Evidence(segment.source.path, 0, pointer.words)
    return Evidence(segment.source.path, line.number, line.text.strip())


def _line_at(pointer: Pointer, lines: Sequence[Line]) -> Line | None:
    exact = next((line for line in lines if line.position == pointer.position), None)
    if exact or not pointer.words:
        return exact
    return next((line for line in lines if pointer.words in line.text), None)
