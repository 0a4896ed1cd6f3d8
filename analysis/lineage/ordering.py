"""The order of a run's launches."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence

from analysis.lineage.features import Launch, file_of
from analysis.lineage.paths import file_order

Files = Sequence[list[Launch]]


def in_order(launches: Sequence[Launch]) -> list[Launch]:
    """By time where every file tells it; or else by the numbers in like names; or else by step.

    The launches of one file keep their order.
    """
    if len(launches) < 2:
        return list(launches)
    by_file: dict[Hashable, list[Launch]] = defaultdict(list)
    for launch in sorted(launches, key=lambda launch: file_order(launch.main)):
        by_file[file_of(launch.main)].append(launch)
    files = list(by_file.values())
    stepping = [file for file in files if any(launch.curves for launch in file)]
    # A tracker's folders are named by date.
    if all(any(x.period or x.path.tracker_id for x in file) for file in stepping):
        keys = _by_time(files)
    elif _numbered_in_turn(stepping):
        return [launch for file in files for launch in file]
    else:
        keys = _by_step(files)
    return sorted(keys, key=keys.__getitem__)


def _by_time(files: Files) -> dict[Launch, float]:
    """A launch with no date follows the one named before it."""
    keys = {}
    key = -math.inf
    for file in files:
        key = next((launch.period[0] for launch in file if launch.period), key)
        for launch in file:
            keys[launch] = key = max(key, launch.period[0]) if launch.period else key
    return keys


def _opening_step(file: list[Launch]) -> int | None:
    first = next((launch for launch in file if launch.curves), None)
    if first is None:
        return None
    return first.first_step if first.midway else 0


def _numbered_in_turn(files: Files) -> bool:
    """Whether the names differ only in their numbers, and count up from the earliest step."""
    steps = [_opening_step(file) or 0 for file in files]
    alike = len({file[0].path.template for file in files}) == 1
    return alike and steps[0] == min(steps)


def _by_step(files: Files) -> dict[Launch, float]:
    """What a path held earlier comes before what it holds now, whatever their steps."""
    keys: dict[Launch, float] = {}
    latest: dict[str, float] = {}
    key = -math.inf
    for file in files:
        step, path = _opening_step(file), file[0].main.source.path
        key = key if step is None else step
        latest[path] = max(key, latest.get(path, -math.inf))
        keys.update(dict.fromkeys(file, latest[path]))
    return keys
