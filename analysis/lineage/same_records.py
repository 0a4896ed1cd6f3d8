"""Whether two segments hold the same records, judged by their loss or reward."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from analysis.lineage.features import (
    FLUSH_SECONDS,
    LAG_SECONDS,
    OPENINGS,
    is_text,
    overlap,
    spacing,
    whole_zones,
)
from analysis.lineage.paths import shared_depth, where
from analysis.lineage.save_folders import declared_folder, differ, save_folders
from domain.curves import EMPTY, Curve, Floats, Series, between
from domain.segments import HEAD_POINTS, Segment

PRINTED = 1.1e-3  # a loss printed with three decimals is this close to the one in an event file
PROBE_POINTS = 16
ODD_POINTS = 1 / 8  # may differ between formats: Megatron's second line is a mean of two steps
CONVINCING_POINTS = 8  # experiments with one seed open alike, so distant files must share these
FEW_POINTS = 3
# In which a log that records every step meets one that records every thousandth.
EARLY_POINTS = 1024
# Logs that share one early value; beyond that, each is compared with its neighbours by path only.
MOST_ALIKE = 50
NEIGHBOURS = 3
_ROUND_INTERVALS = np.array([5, 10, 20, 25, 50, 100, 200, 250, 500, 1000])

Fingerprint = frozenset[tuple[int, int]]
# For as long as a snapshot lives.
_PRINTS: WeakKeyDictionary[Segment, Fingerprint] = WeakKeyDictionary()


def common_outcome(a: Segment, b: Segment) -> str | None:
    """The metric by which two segments can be compared."""
    return next((metric for metric in a.outcomes if metric in b.outcomes), None)


def start_together(a: Segment, b: Segment) -> bool:
    slack = max(spacing(a), spacing(b)) or max(a.first_step, b.first_step)
    return abs(a.first_step - b.first_step) <= slack


def _close(a: Floats, b: Floats) -> NDArray[np.bool_]:
    with np.errstate(invalid="ignore"):
        near = np.abs(a - b) <= PRINTED * np.minimum(1, 2 * np.abs(a))
    return near | (a == b) | (np.isnan(a) & np.isnan(b))


def shared_points(points: Curve, series: Series) -> tuple[Curve, Curve]:
    """The points of both at the steps that both have."""
    if not len(points):
        return EMPTY, EMPTY
    other = between(series, int(points.steps[0]), int(points.steps[-1]))
    if np.array_equal(points.steps, other.steps):
        return points, other
    _, here, there = np.intersect1d(points.steps, other.steps, return_indices=True)
    return points[here], other[there]


def probe(
    a: Segment, b: Segment, *, at_end: bool, points: int = PROBE_POINTS
) -> tuple[Curve, Curve]:
    """A few points of both, at the start or the end of the steps that they share."""
    if (metric := common_outcome(a, b)) is None:
        return EMPTY, EMPTY
    sparse, dense = (b, a) if (a.interval or 1) < (b.interval or 1) else (a, b)
    series = sparse.series[metric]
    start = series.search(max(a.first_step, b.first_step))
    stop = series.search(min(a.last_step, b.last_step) + 1)
    if at_end:
        start = max(start, stop - points)
    return shared_points(series.read(start, min(stop, start + points)), dense.series[metric])


def _same_clock(a: Segment, b: Segment, mine: Curve, theirs: Curve) -> bool:
    """False only where both give dates and those differ. Formats may differ by a time zone."""
    if not (a.period and b.period):
        return True
    one_format = a.source.format == b.source.format
    lags = np.abs(mine.times - theirs.times)
    if np.isnan(lags).all():
        # Only other lines are dated, and two logs of one launch would share those of its start.
        if one_format and not any(where(s).plain or where(s).stream for s in (a, b)):
            return overlap(a.period, b.period) >= -FLUSH_SECONDS  # each is named for its own job
        both_launched = one_format and "launch" in a.kinds and "launch" in b.kinds
        return not both_launched or overlap(a.period, b.period) >= -LAG_SECONDS
    lag = float(np.nanmin(lags))
    zoned = not one_format and abs(lag - whole_zones(lag)) < 5
    # A relaunch replays a step only after the launch before it has ended.
    return zoned or (lag < LAG_SECONDS and overlap(a.period, b.period) >= -2)


def _only_rounded(a: Floats, b: Floats) -> bool:
    """Whether one is the other, printed with fewer decimals."""
    for decimals in range(2, 8):
        short = [np.array_equal(values.round(decimals), values) for values in (a, b)]
        if any(short):
            return not all(short) and bool((np.abs(a - b) <= 0.51 * 10.0**-decimals).all())
    return False


def same_values(a: Segment, b: Segment, mine: Curve, theirs: Curve) -> bool:
    if not len(mine):
        return False
    if a.source.format == b.source.format and a.header.framework == b.header.framework:
        # One format prints one record the same way twice, but for the number of decimals.
        equal = np.array_equal(mine.values, theirs.values, equal_nan=True)
        return equal or (is_text(a) and _only_rounded(mine.values, theirs.values))
    return bool((~_close(mine.values, theirs.values)).sum() <= ODD_POINTS * len(mine))


def agree(a: Segment, b: Segment, *, at_end: bool, points: int = PROBE_POINTS) -> bool:
    """Whether a probe gives the same values at the same times."""
    mine, theirs = probe(a, b, at_end=at_end, points=points)
    return same_values(a, b, mine, theirs) and _same_clock(a, b, mine, theirs)


def _open_alike(a: Segment, b: Segment) -> bool:
    """For inferred steps, which may be wrong: whether the two open with the same values."""
    if (metric := common_outcome(a, b)) is None:
        return False
    mine, theirs = a.series[metric].read(0, HEAD_POINTS), b.series[metric].read(0, HEAD_POINTS)
    size = min(len(mine), len(theirs))
    mine, theirs = mine[:size], theirs[:size]
    alike = size >= 3 and bool(_close(mine.values, theirs.values).all())
    return alike and _same_clock(a, b, mine, theirs)


def same_in_order(a: Segment, b: Segment) -> bool:
    """Whether the first records of two segments of one launch are the same, steps aside."""
    if (metric := common_outcome(a, b)) is None:
        return False
    size = min(len(a.series[metric]), len(b.series[metric]), PROBE_POINTS)
    mine, theirs = (segment.series[metric].read(0, size).values for segment in (a, b))
    telling = len(set(mine.tolist())) >= min(size, 3)  # a flat curve is the same at any steps
    return telling and bool(_close(mine, theirs).all())


def _one_is_trackers_copy(a: Segment, b: Segment) -> bool:
    """Whether just one lies in a tracker's folder, where a copy of the output is kept."""
    return bool(where(a).tracker_folder) != bool(where(b).tracker_folder)


def _own_logs(a: Segment, b: Segment) -> bool:
    """For two files of one format: whether each is a job's own, however alike their records."""
    mine, theirs = declared_folder(a), declared_folder(b)
    if (mine and theirs and mine.key != theirs.key) or differ(save_folders([a]), save_folders([b])):
        return True
    if a.period:
        return False
    here, there = where(a), where(b)
    if _one_is_trackers_copy(a, b):
        return False
    if here.stem != there.stem:
        # A job's stream, such as nohup.out, repeats the log that its script keeps.
        one_repeats = here.stream != there.stream and (here.plain or there.plain)
        return bool(a.kinds & OPENINGS and b.kinds & OPENINGS) and not one_repeats
    # A sweep keeps one log under one name in each of its folders.
    parallel = here.project_folder == there.project_folder
    return parallel and here.run_folder != there.run_folder


def _share_enough(a: Segment, b: Segment) -> bool:
    shared = min(a.lead.search(b.last_step + 1), b.lead.search(a.last_step + 1))
    # A few will do where their times must agree too, or where a tracker keeps a copy.
    vouched_for = _one_is_trackers_copy(a, b) or bool(a.record_period and b.record_period)
    return shared >= (FEW_POINTS if vouched_for else CONVINCING_POINTS)


def _neighbouring_experiments(a: Segment, b: Segment) -> bool:
    """Whether, with no times to go by, one in a sibling folder shares only the other's opening."""
    if (a.record_period and b.record_period) or a.source.cumulative or b.source.cumulative:
        return False
    here, there = where(a), where(b)
    siblings = here.project_folder == there.project_folder and here.run_folder != there.run_folder
    return siblings and 2 * min(a.last_step, b.last_step) < max(a.last_step, b.last_step)


def written_twice(a: Segment, b: Segment) -> bool:
    """Whether two segments are the same records of one launch."""
    one_format = a.source.format == b.source.format
    if one_format and _own_logs(a, b):
        return False
    if (a.header.step_rule or b.header.step_rule) and _open_alike(a, b):
        return not one_format or agree(a, b, at_end=True)
    if not start_together(a, b):
        return False
    here, there = where(a), where(b)
    if a.source.cumulative != b.source.cumulative and here.run_folder == there.run_folder:
        return agree(a, b, at_end=False)  # the other's last steps may have been abandoned
    if one_format:
        beside = here.launch_folder == there.launch_folder
        if not (beside or a.last_step == b.last_step):
            return False
        if not ((beside and here.stem == there.stem) or _share_enough(a, b)):
            return False
    elif _neighbouring_experiments(a, b):
        return False
    return agree(a, b, at_end=False) and agree(a, b, at_end=True)


def distance(a: Segment, b: Segment) -> tuple[float, ...]:
    """A sort key for look-alikes: the nearest folders, then the closest last values and steps.

    Of cumulative files the oldest come first, so that those from before a rollback stay with the
    launch that saved them.
    """
    mismatch = 0.0
    if a.source.format != b.source.format:
        mine, theirs = probe(a, b, at_end=True)
        with np.errstate(all="ignore"):
            gaps = np.nan_to_num(np.abs(mine.values - theirs.values))
            mismatch = float(gaps.mean()) if len(gaps) else PRINTED
        if len(mine) and _only_rounded(mine.values, theirs.values):
            mismatch = 0.0
    written = max((s.source.modified or 0) * s.source.cumulative for s in (a, b))
    depth = shared_depth(where(a).launch_folder, where(b).launch_folder)
    return -depth, mismatch, written, abs(a.last_step - b.last_step)


def parting(a: Segment, b: Segment) -> int | None:
    """The first step at which `b` differs from `a` or goes beyond it, if it repeats `a` till then.

    None where it repeats only the first few records, as another training with one seed does.
    """
    # The gradient norm is stored with more digits than the loss.
    pairs = [(a.lead, b.lead)]
    if "grad_norm" in a.series and "grad_norm" in b.series:
        pairs.append((a.series["grad_norm"], b.series["grad_norm"]))
    shared = min(_shared_length(mine, theirs) for mine, theirs in pairs)
    if shared < min(CONVINCING_POINTS, *(len(mine) for mine, _ in pairs)):
        return None
    return int(b.lead.read(min(shared, len(b.lead) - 1), shared + 1).steps[0])


def _shared_length(a: Series, b: Series) -> int:
    """How many values two series open with alike, if they never meet again once they part."""
    low, high = 0, min(len(a), len(b))
    while low < high:
        middle = (low + high) // 2
        here, there = a.read(middle, middle + 1), b.read(middle, middle + 1)
        if np.array_equal(here.values, there.values, equal_nan=True):
            low = middle + 1
        else:
            high = middle
    return low


def _fingerprint(segment: Segment) -> Fingerprint:
    """Its values at the first few steps and at the first round ones, on a coarse grid."""
    keys: list[tuple[int, float]] = []
    for metric in segment.outcomes:
        curve = segment.series[metric].read(0, EARLY_POINTS)
        curve = curve[np.abs(curve.values) < 1e12]
        is_round = curve.steps % _ROUND_INTERVALS[:, None] == 0
        picked = (is_round & (is_round.cumsum(axis=1) <= 2)).any(axis=0)
        picked[:4] = True
        keys += zip(curve.steps[picked].tolist(), curve.values[picked].tolist(), strict=True)
        keys += [(-3, value) for value in curve.values[2:3].tolist()]  # by order, not by step
    # Two overlapping grids, so that values which differ by rounding share a cell.
    return frozenset(
        (step, int(value / (2 * PRINTED)) + shift) for step, value in keys for shift in (0, 1)
    )


def lookalikes(segments: Sequence[Segment]) -> Iterator[tuple[Segment, Segment]]:
    """Pairs from different files that share early values, found without trying every pair."""
    judged = [segment for segment in segments if segment.outcomes]
    if len({segment.id.source for segment in judged}) < 2:
        return
    _PRINTS.update((segment, _fingerprint(segment)) for segment in judged if segment not in _PRINTS)
    prints = [_PRINTS[segment] for segment in judged]
    folders = [folder.key if (folder := declared_folder(s)) else None for s in judged]
    # Most look-alikes are runs of a sweep, and `written_twice` would refuse each for its folder.
    formats = [segment.source.format for segment in judged]
    pairs = (
        (i, j)
        for i, j in _pairs_sharing_a_cell(prints)
        if formats[i] != formats[j] or folders[i] in (None, folders[j]) or folders[j] is None
    )
    for i, j in sorted(pairs):
        a, b = judged[i], judged[j]
        # One value in common is chance, unless one of the two has logged little else.
        enough = min(3, len(a.head), len(b.head)) if a.interval == b.interval else 1
        shared_steps = {step for step, _ in prints[i] & prints[j]}
        if a.id.source != b.id.source and len(shared_steps) >= enough:
            yield a, b


def _pairs_sharing_a_cell(prints: Sequence[Fingerprint]) -> set[tuple[int, int]]:
    cells: dict[tuple[int, int], list[int]] = defaultdict(list)
    for index, keys in enumerate(prints):
        for key in keys:
            cells[key].append(index)
    pairs: set[tuple[int, int]] = set()
    for cell in set(map(tuple, cells.values())):
        reach = MOST_ALIKE if len(cell) <= MOST_ALIKE else NEIGHBOURS
        pairs.update((i, j) for at, i in enumerate(cell) for j in cell[at + 1 : at + reach])
    return pairs
