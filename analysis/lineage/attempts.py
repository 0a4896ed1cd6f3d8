"""Which segments one launch wrote: its streams, its ranks, its event file and its rotated parts."""

from __future__ import annotations

import posixpath
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import combinations, groupby, pairwise
from typing import NamedTuple, Self

import numpy as np

from analysis.detectors.arrays import median
from analysis.lineage.companions import host_of, stepless_outputs
from analysis.lineage.evidence import Claim, Link, Pointer, claim
from analysis.lineage.features import (
    LAG_SECONDS,
    OPENINGS,
    SAME_MOMENT_SECONDS,
    Clocks,
    Launch,
    file_of,
    is_text,
    overlap,
    spacing,
    whole_zones,
)
from analysis.lineage.paths import file_order, is_within, natural, where
from analysis.lineage.resolve import Resolver
from analysis.lineage.same_records import (
    FEW_POINTS,
    agree,
    common_outcome,
    distance,
    lookalikes,
    start_together,
    written_twice,
)
from domain.curves import between
from domain.metrics import is_validation_file
from domain.segments import Segment

MANY_RANKS = 32  # beyond these, each file is compared with its neighbour by name only
MOST_PAIRS = 10_000  # of unpaired logs and record files that `same_steps` compares
DRIFT_RECORDS = 5  # by which two processes that write one file may lag each other
STUTTERS = 10  # in a row: no job relaunches that often, each time a few records further on
LEVEL_POINTS = 16
LIKE_LEVEL = 0.1  # a smoothed loss lies within this share of the raw one
_BY_RECORDS = ("same_records", "same_steps")

Files = dict[Hashable, list[Segment]]


class _AttemptTraits:
    def __init__(self, segment: Segment) -> None:
        self.files = {file_of(segment)} if segment.trains else set()
        self.jobs = {segment.facts.job_id} - {None}
        self.trackers = {where(segment).tracker_id} - {None}
        # In each format, the training log that goes furthest. A tracker's copy of the output may
        # have lost lines, so it is a format of its own.
        copied = is_text(segment) and where(segment).tracker_folder
        self.logs = {"copy" if copied else segment.source.format: segment} if segment.trains else {}

    def absorb(self, other: Self) -> None:
        self.files |= other.files
        self.jobs |= other.jobs
        self.trackers |= other.trackers
        for format_, log in other.logs.items():
            mine = self.logs.get(format_, log)
            self.logs[format_] = log if log.last_step > mine.last_step else mine

    def objection(self, other: Self, reason: Claim) -> Claim | None:
        two_launches = reason.rule != "two_writers" and not self.files.isdisjoint(other.files)
        if two_launches:
            return claim("other_records", *reason.pointers)
        if reason.rule not in _BY_RECORDS:
            return None
        ids = (self.jobs, other.jobs), (self.trackers, other.trackers)
        if any(mine and theirs and mine.isdisjoint(theirs) for mine, theirs in ids):
            return claim("other_job", *reason.pointers)
        only_cumulative = all(s.source.cumulative for t in (self, other) for s in t.logs.values())
        for format_ in sorted(self.logs.keys() & other.logs.keys(), key=str):
            mine, theirs = self.logs[format_], other.logs[format_]
            if _rivals(mine, theirs, reason, only_cumulative=only_cumulative):
                return claim("other_records", mine, theirs)
        return None


def _rivals(a: Segment, b: Segment, reason: Claim, *, only_cumulative: bool) -> bool:
    """Whether two logs of one format cannot both be of one launch."""
    beside = where(a).launch_folder == where(b).launch_folder
    if a.source.cumulative:
        # Those of one folder may be from either side of a resume, which another log will show.
        lengthened = len({a.facts.total_steps, b.facts.total_steps} - {None}) > 1
        if only_cumulative and beside and lengthened:
            return True
        return (only_cumulative or not beside) and not agree(a, b, at_end=True)
    if {a.id, b.id} == {pointer.segment for pointer in reason.pointers}:
        return False
    # A job with one seed prints the same losses at every launch.
    mine, theirs = a.record_period, b.record_period
    if mine and theirs and overlap(mine, theirs) < -LAG_SECONDS and start_together(a, b):
        return True
    ranks_or_parts = beside and where(a).stem == where(b).stem
    return not (ranks_or_parts or written_twice(a, b))


def launches_of(segments: Sequence[Segment]) -> tuple[list[Launch], list[Link[Segment]]]:
    """The launches, and the links that made them."""
    ordered = sorted(segments, key=file_order)
    sets = Resolver(ordered, _AttemptTraits)
    files: Files = defaultdict(list)
    for segment in ordered:
        files[file_of(segment)].append(segment)
    homes = list(_homes_with_members(ordered))

    for file in files.values():
        sets.weigh(_two_writers(file))
    # Each rule builds on the groups that the stronger ones before it have made.
    for home in homes:
        if home.rule != "streams":
            _join_records(sets, home)
    sets.weigh(_named_versions(ordered))
    for a, b in sorted(lookalikes(ordered), key=lambda pair: distance(*pair)):
        if not sets.together(a, b) and written_twice(a, b):
            sets.join(Link(a, b, claim("same_records", a, b)))
    sets.weigh(_rotations(ordered, files))
    for home in homes:
        if home.rule == "streams":
            _join_records(sets, home)
    sets.weigh(_same_steps(sets.groups()))
    for home in homes:
        if home.rule == "tracker_folder":
            sets.weigh(_counted_copies(home, sets))
        _join_companions(sets, home, files)
    clocks = Clocks(sets.groups())
    sets.weigh(stepless_outputs([Launch(list(group), clocks) for group in sets.groups()]))

    launches = [Launch(list(group), clocks) for group in sets.groups()]
    holder = {segment: launch for launch in launches for segment in launch.segments}
    for link in sets.links:
        holder[link.later].claims.append(link.claim)
    return launches, sets.links


class _Home(NamedTuple):
    """Files that share a name which the files of one launch would share."""

    rule: str
    members: list[Segment]

    def link(self, a: Segment, b: Segment) -> Link[Segment]:
        stated = self.rule == "same_job"
        ids = (s.facts.job_id or s.facts.run_id or "" if stated else "" for s in (a, b))
        pointers = (Pointer(s.id, words=words) for s, words in zip((a, b), ids, strict=True))
        return Link(a, b, claim(self.rule, *pointers))


def _shared_names(segment: Segment) -> Iterator[tuple[str, Hashable]]:
    path, facts = where(segment), segment.facts
    if path.tracker_folder:
        yield "tracker_folder", path.tracker_folder
    yield "streams", (path.launch_folder, path.stem, path.events, segment.id.lane)
    if facts.job_id:
        yield "same_job", ("job", segment.source.cluster, facts.job_id)
    if facts.run_id:
        yield "same_job", ("run", path.launch_folder, facts.run_id)
    job_numbers = [number for _, number in natural(path.stem) if number >= 10_000]
    if job_numbers and not path.events:  # logs/out/123.log with logs/err/123.log
        yield "streams", (path.run_folder, path.stem)


def _homes_with_members(segments: Sequence[Segment]) -> Iterator[_Home]:
    named: dict[tuple[str, Hashable], list[Segment]] = defaultdict(list)
    for segment in segments:
        for name in _shared_names(segment):
            named[name].append(segment)
    homes = [_Home(rule, members) for (rule, _), members in named.items()]
    streams = _beside_only_log(filter(is_text, segments), _is_nameless)
    homes += [_Home("streams", members) for members in streams]
    validations = _beside_only_log((s for s in segments if not where(s).events), _holds_validations)
    homes += [_Home("validations", members) for members in validations]
    return (home for home in homes if home.members[0].id.source != home.members[-1].id.source)


def _beside_only_log(
    segments: Iterable[Segment], belongs: Callable[[Segment], bool]
) -> Iterator[list[Segment]]:
    """For each folder with just one training log: that log, and the files that belong with it."""
    folders = defaultdict(list)
    for segment in segments:
        folders[where(segment).launch_folder].append(segment)
    for found in folders.values():
        if len(logs := {s.id.source for s in found if s.trains}) == 1:
            yield [s for s in found if s.id.source in logs or belongs(s)]


def _is_nameless(segment: Segment) -> bool:
    """As "stderr.txt" is."""
    return not where(segment).stem


def _holds_validations(segment: Segment) -> bool:
    return "val_loss" in segment.series and is_validation_file(where(segment).file)


def _join_records(sets: Resolver[Segment], home: _Home) -> None:
    """Join those of a home's training logs that were written side by side."""
    stepping = sorted((s for s in home.members if s.trains), key=lambda s: s.first_step)
    # A tracker may count steps of its own, so only the folder can tell.
    one_launch = home.rule == "tracker_folder" and len(set(map(file_of, stepping))) == len(stepping)
    has_rank_zero = any(not where(s).rank for s in home.members)
    for a, b in combinations(stepping, 2) if len(stepping) <= MANY_RANKS else pairwise(stepping):
        if not sets.together(a, b) and (one_launch or _side_by_side(a, b, has_rank_zero)):
            sets.join(home.link(a, b))


def _counted_copies(home: _Home, sets: Resolver[Segment]) -> list[Link[Segment]]:
    """A tracker's copy of the output is no training of its own for a few losses with no step."""
    records = [s for s in home.members if s.trains and not is_text(s)]
    counted = (s for s in home.members if s.trains and is_text(s) and s.header.step_rule)
    alone = [s for s in counted if len(sets[s]) == 1]
    return [home.link(records[-1], alone[0])] if records and len(alone) == 1 else []


def _side_by_side(a: Segment, b: Segment, has_rank_zero: bool) -> bool:
    here, there = where(a), where(b)
    ranks = here.rank != there.rank
    if here.file == there.file or (ranks and not has_rank_zero):
        return False
    complementary = common_outcome(a, b) is None  # one has the loss, the other the speed
    if not (a.period and b.period):
        return (complementary or ranks) and not here.events and start_together(a, b)
    shorter = min(a.period[1] - a.period[0], b.period[1] - b.period[0])
    if overlap(a.period, b.period) < shorter / 2:
        return False
    if complementary:
        return True
    # One allocation may hold several experiments, each with a folder of its own.
    one_save_folder = a.facts.save_dir is not None and a.facts.save_dir == b.facts.save_dir
    one_experiment = here.launch_folder == there.launch_folder or one_save_folder
    return start_together(a, b) and (ranks or (here.stem == there.stem and one_experiment))


def _join_companions(sets: Resolver[Segment], home: _Home, files: Files) -> None:
    """Give each of a home's segments that hold no training record to a launch."""
    # The files that hold training records set the launches, or else the one with most points does.
    leaders = {s.id.source for s in home.members if s.trains}
    leaders = leaders or {max(home.members, key=lambda s: (len(s.lead), len(s.marks))).id.source}
    hosts = [s for s in home.members if s.id.source in leaders]
    for guest in home.members:
        if guest.id.source in leaders or any(s.trains for s in sets[guest]):
            continue
        # What one path held at different times are different launches, unless a rotation cut one.
        opens = bool(guest.kinds & OPENINGS)
        beside = [host for host in hosts if not (opens and where(host).file == where(guest).file)]
        if beside and (host := host_of(guest, beside, files[file_of(guest)])):
            sets.join(home.link(host, guest))


def _two_writers(file: Sequence[Segment]) -> Iterator[Link[Segment]]:
    """Where two processes append the same steps to one file, the step keeps going back a little."""
    if len(file) <= STUTTERS or not file[0].trains:
        return
    drift = DRIFT_RECORDS * (file[0].interval or 1)

    def stutters(pair: tuple[Segment, Segment]) -> bool:
        before, after = pair
        if not (before.trains and after.trains) or after.kinds & OPENINGS:
            return False
        goes_on = after.first_step > before.first_step
        return goes_on and abs(before.last_step - after.first_step) <= drift

    for stuttering, group in groupby(pairwise(file), key=stutters):
        pairs = list(group)
        brief = sum(len(after.lead) <= DRIFT_RECORDS for _, after in pairs)
        if stuttering and brief >= STUTTERS:
            yield from (Link(a, b, claim("two_writers", a)) for a, b in pairs)


def _named_versions(segments: Sequence[Segment]) -> Iterator[Link[Segment]]:
    """Lightning's bar shows v_num=3 for the launch that records into version_3."""
    by_folder: dict[str, list[Segment]] = defaultdict(list)
    for segment in segments:
        if not is_text(segment):
            by_folder[posixpath.basename(where(segment).launch_folder)].append(segment)
    for log in segments:
        if log.facts.log_version is None:
            continue
        folder = f"version_{log.facts.log_version}"
        below = [s for s in by_folder[folder] if _lies_below(s, log)]
        # Each experiment counts its own versions, so among several only the records can tell.
        if len({where(records).launch_folder for records in below}) == 1:
            for records in below:
                yield Link(log, records, claim("named_version", log, records, folder=folder))


def _lies_below(records: Segment, log: Segment) -> bool:
    return is_within(where(records).run_folder, where(log).run_folder)


def _rotations(segments: Sequence[Segment], files: Files) -> Iterator[Link[Segment]]:
    by_path: dict[Hashable, list[Segment]] = defaultdict(list)
    for segment in segments:
        if segment.trains:
            by_path[where(segment).file, segment.id.lane].append(segment)
    for parts in by_path.values():
        if parts[0].id.source == parts[-1].id.source:
            continue
        for after in parts:
            if files[file_of(after)][0] is after and not after.kinds & OPENINGS:
                before = next((part for part in reversed(parts) if _goes_on(part, after)), None)
                if before:
                    yield Link(before, after, claim("rotated", before, after))


def _goes_on(before: Segment, after: Segment) -> bool:
    """Whether one file simply goes on where another stops."""
    gap = after.first_step - before.last_step
    usual = max(before.interval or 0, after.interval or 0) or gap
    # A line may be lost in the rotation.
    if before.id.source == after.id.source or not 0 < gap <= 2 * usual:
        return False
    if before.period and after.period:
        pace = (before.period[1] - before.period[0]) / len(before.lead)
        return after.period[0] - before.period[1] <= max(LAG_SECONDS, 5 * pace)
    return True


def _same_steps(groups: Sequence[list[Segment]]) -> Iterator[Link[Segment]]:
    """A text log and a record file whose values differ, as when one of them is smoothed.

    Each must be the other's only match.
    """
    logs: dict[Hashable, list[Segment]] = defaultdict(list)
    records: dict[Hashable, list[Segment]] = defaultdict(list)
    for group in groups:
        training = [segment for segment in group if segment.trains]
        if len({is_text(segment) for segment in training}) == 1:
            longest = max(training, key=lambda segment: segment.last_step)
            (logs if is_text(longest) else records)[longest.source.root].append(longest)
    for root, own in logs.items():
        if len(own) * len(records[root]) > MOST_PAIRS:
            continue
        pairs = [(a, b) for a in own for b in records[root] if _cover_same_steps(a, b)]
        matched = [segment for pair in pairs for segment in pair]
        for a, b in pairs:
            if matched.count(a) == matched.count(b) == 1:
                yield Link(a, b, claim("same_steps", a, b))


def _cover_same_steps(log: Segment, records: Segment) -> bool:
    one_run_id = log.facts.run_id is not None and log.facts.run_id == records.facts.run_id
    if not (one_run_id or _lies_below(records, log)):
        return False
    if len(log.lead) < FEW_POINTS and _opened_together(log, records):
        return True  # its few records may be summaries, numbered by epoch
    slack = max(spacing(log), spacing(records))
    end_together = slack > 0 and abs(log.last_step - records.last_step) <= slack
    same_range = end_together and start_together(log, records)
    mine, theirs = log.record_period, records.record_period
    if not (mine and theirs):
        return same_range and (one_run_id or _like_level(log, records))
    if same_range:  # the sparser may log its first record much later
        step = max(log.first_step, records.first_step)
        mine, theirs = (_time_at(log, step), mine[1]), (_time_at(records, step), theirs[1])
    zone = whole_zones(mine[1] - theirs[1]) if same_range else 0.0
    lags = [abs(a - b - zone) for a, b in zip(mine, theirs, strict=True)]
    at_once = max(lags) <= min(LAG_SECONDS, max(5, (mine[1] - mine[0]) / 4))
    return at_once and (one_run_id or start_together(log, records))


def _opened_together(a: Segment, b: Segment) -> bool:
    if not (a.period and b.period):
        return False
    lag = a.period[0] - b.period[0]
    return abs(lag - whole_zones(lag)) <= SAME_MOMENT_SECONDS


def _time_at(segment: Segment, step: int) -> float:
    """When it logged the first record from a step on, or else its last."""
    index = min(segment.lead.search(step), len(segment.lead) - 1)
    return float(segment.lead.read(index, index + 1).times[0])


def _like_level(a: Segment, b: Segment) -> bool:
    """Whether their last finite values lie at one level."""
    if (metric := common_outcome(a, b)) is None:
        return False
    sparse, dense = sorted((a.series[metric], b.series[metric]), key=len)
    points = sparse.read(-LEVEL_POINTS)
    if not np.isfinite(points.values).any():
        points = sparse.read(0, LEVEL_POINTS)  # it ended in NaN, as all such runs do
    points = points[np.isfinite(points.values)]
    others = between(dense, int(points.steps[0]) - 1, int(points.steps[-1])) if points else points
    if not len(others := others[np.isfinite(others.values)]):
        return False
    mine = median(points.values)
    theirs = median(np.interp(points.steps, others.steps, others.values))
    return abs(mine - theirs) <= LIKE_LEVEL * max(abs(mine), abs(theirs))
