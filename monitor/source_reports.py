"""What was read from each file, and what could not be."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence

import msgspec
from msgspec import Struct

from domain.logs import Problem, Source
from domain.segments import Segment
from ingest.follow.cursors import Bookmark
from store.catalog import Catalog
from store.mirror import Mirror
from store.parts import Parts
from store.records import StoredRun
from store.upkeep import damaged_parts, gaps

NO_RECORDS = "No line holds a step and named numbers. If one should, add a pattern to the config."


class SourceReport(Struct, frozen=True):
    source: Source
    points: int = 0
    records: int = 0  # of the metric that it logs at each training step
    framework: str | None = None
    attempts: tuple[tuple[str, int], ...] = ()  # run and number
    gaps: tuple[str, ...] = ()
    reason: str | None = None  # why it gave nothing, or not all


def _placements(runs: Mapping[str, StoredRun]) -> dict[int, dict[tuple[str, int], None]]:
    found: dict[int, dict[tuple[str, int], None]] = defaultdict(dict)
    for name, stored in sorted(runs.items()):
        for number, members in enumerate(stored.layout, 1):
            for member in members:
                found[member.segment.source][name, number] = None
    return found


def _reason(source: Source, placed: bool, has_points: bool) -> str | None:
    if source.problem or placed:
        return source.problem
    if source.state == "skipped":
        return Bookmark.of(source.cursor).reason or "It is not a log."
    if source.state == "copy":
        return "It is a copy of another file."
    return (
        "It is empty."
        if not source.size
        else "Its run is being worked out."
        if has_points
        else NO_RECORDS
    )


def source_reports(mirror: Mirror, runs: Mapping[str, StoredRun]) -> list[SourceReport]:
    placed = _placements(runs)
    segments: dict[int, list[Segment]] = defaultdict(list)
    for segment in mirror.segments.values():
        segments[segment.id.source].append(segment)
    reports = []
    for source in sorted(mirror.sources.values(), key=lambda source: (source.path, source.id)):
        own = segments[source.id]
        points = sum(len(series) for segment in own for series in segment.series.values())
        reports.append(
            SourceReport(
                source,
                points,
                sum(len(segment.lead) for segment in own),
                next(
                    (segment.header.framework for segment in own if segment.header.framework), None
                ),
                tuple(placed[source.id]),
                tuple(
                    mark.text
                    for segment in own
                    if "gap" in segment.kinds
                    for mark in segment.marks
                    if mark.kind == "gap"
                ),
                _reason(source, bool(placed[source.id]), bool(points)),
            )
        )
    return reports


def save_root_problems(catalog: Catalog, problems: Sequence[Problem]) -> None:
    if (encoded := msgspec.msgpack.encode(problems)) != (
        catalog.state("problems") or msgspec.msgpack.encode([])
    ):
        catalog.set_state("problems", encoded)


def problems_of(
    catalog: Catalog, parts: Parts, sources: Sequence[Source], runs: Mapping[str, StoredRun]
) -> list[Problem]:
    """What deserves a warning.

    A file that is plainly no log does, only if it was named on its own.
    """
    stored = catalog.state("problems")
    problems = msgspec.msgpack.decode(stored, type=list[Problem]) if stored else []
    placed, holes = _placements(runs), gaps(catalog)
    for source in sources:
        if source.state in ("replaced", "gone") and not source.problem:
            continue
        named = source.path == source.root and source.state != "copy"
        if (source.problem and source.state != "copy") or (named and source.id not in placed):
            problems.append(
                Problem(source.path, _reason(source, source.id in placed, False) or NO_RECORDS)
            )
        if found := holes.get(source.id):
            problems.append(
                Problem(
                    source.path,
                    found[0].rstrip(".")
                    + (f" (and {len(found) - 1} more gaps)." if found[1:] else "."),
                )
            )
    return list(dict.fromkeys([*problems, *damaged_parts(catalog, parts)]))
