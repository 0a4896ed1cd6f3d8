"""Looks at one checkpoint folder and tells which checkpoints in it are whole.

It never loads one.
"""

from __future__ import annotations

import fnmatch
import json
import os
import re
import zipfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from msgspec import Struct

from analysis.checkpoints.layouts import ASIDE, KEPT, SINGLE_COPY, Layout, layout_named, shelves

_ENTRIES = 200_000  # read of one folder: 200 checkpoints of a thousand files each
# A larger trainer_state.json is judged by its end, since each checkpoint holds the run's whole
# history.
_PARSED = 1 << 18
_UNNUMBERED = Layout("own", "")
_ONE_FILE_A_RANK = ("metaseq", "fairseq")
_TWINS = ("olmo", "nemo", "lightning", "torchtitan", "nemo-rl")  # may save one step under two names


class Sought(Struct, frozen=True):
    """What to look for, besides the layouts that anybody would recognise."""

    framework: str | None = None
    layouts: Collection[Layout] = ()  # home-made ones
    names: Collection[str] = ()  # of checkpoints whose name holds no step

    def layout(self, name: str) -> Layout | None:
        home_made = (each for each in self.layouts if each.step(name) is not None)
        return layout_named(name, self.framework) or next(home_made, None)


@dataclass(frozen=True)
class Entry:
    """A file or folder that is a checkpoint, or one rank's share of it."""

    path: str
    whole: bool
    modified: float | None = None  # when its save ended
    touched: int = 0  # when anything in it was last added or removed, in nanoseconds
    shards: int = 0
    weights: bool = True


class Found(Struct, frozen=True):
    path: str
    whole: bool
    modified: float | None = None


class SetAside(Struct, frozen=True):
    """A checkpoint that a recipe has moved."""

    step: int
    path: str
    attempt: int | None  # the run's latest when it was moved


class Survey(Struct, frozen=True):
    folder: str
    by_step: Mapping[int, Found] = {}
    by_name: Mapping[str, Found] = {}  # of the names sought
    set_aside: Sequence[SetAside] = ()
    entries: Mapping[str, Entry] = {}  # by path, for the next survey


def survey(folder: str, sought: Sought, earlier: Survey | None) -> Survey:
    """Raises OSError if the folder cannot be listed."""
    entries = _Entries(earlier.entries if earlier else {})
    by_step, by_name = _look(Path(folder), sought, entries)
    copies = Sought(sought.framework, [*sought.layouts, SINGLE_COPY])
    for kept in filter(os.path.isdir, shelves(folder, KEPT)):
        # A protected copy stands for its checkpoint, and outlives it.
        protected, _ = _look(Path(kept), copies, entries)
        by_step |= {step: found for step, found in protected.items() if found.whole}
    return Survey(folder, by_step, by_name, list(_set_aside(folder, sought)), entries.seen)


class _Entries:
    """Looks inside a checkpoint only if it has changed since it was found whole."""

    def __init__(self, known: Mapping[str, Entry]) -> None:
        self._known = known
        self.seen: dict[str, Entry] = {}

    def get(self, path: Path, layout: Layout) -> Entry:
        try:
            entry = self._read(path, layout)
        except PermissionError:
            raise  # it cannot be seen, which does not make it incomplete
        except (OSError, ValueError, RecursionError):
            entry = Entry(str(path), whole=False)
        self.seen[entry.path] = entry
        return entry

    def _read(self, path: Path, layout: Layout) -> Entry:
        stamp = path / layout.stamp
        modified = (stamp if stamp.exists() else path).stat().st_mtime
        touched = path.stat().st_mtime_ns
        known = self._known.get(str(path))
        if known and known.whole and (known.modified, known.touched) == (modified, touched):
            return known
        names = _names(path) if path.is_dir() else []
        shards = len(fnmatch.filter(names, layout.shards)) + (layout.key in _ONE_FILE_A_RANK)
        weights = any(_has(path, names, glob) for glob in layout.weights)
        return Entry(str(path), _is_whole(path, names, layout), modified, touched, shards, weights)


def _look(
    folder: Path, sought: Sought, entries: _Entries
) -> tuple[dict[int, Found], dict[str, Found]]:
    saves: dict[Layout, dict[int, list[Entry]]] = {}
    by_name = {}
    for name in sorted(_names(folder)):
        layout = sought.layout(name)
        if layout and (step := layout.step(name)) is not None:
            entry = entries.get(folder / name, layout)
            saves.setdefault(layout, {}).setdefault(step, []).append(entry)
        elif name in sought.names:
            entry = entries.get(folder / name, _UNNUMBERED)
            by_name[name] = Found(entry.path, entry.whole, entry.modified)
    by_step: dict[int, Found] = {}
    for layout, of_layout in saves.items():
        for step, found in _judged(of_layout, layout, _tracked_step(folder, layout)):
            if found.whole or step not in by_step:
                by_step[step] = found
    return by_step, by_name


def _judged(
    saves: Mapping[int, list[Entry]], layout: Layout, tracked: int | None
) -> Iterator[tuple[int, Found]]:
    """Each step's checkpoint, held against the tracker file and its neighbours."""
    steps = sorted(saves)
    shards = [sum(entry.shards for entry in saves[step]) for step in steps]
    # A copy of the logs alone has no weights anywhere, and says nothing against the originals.
    weighed = any(entry.weights for group in saves.values() for entry in group)
    for index, step in enumerate(steps):
        best = max(saves[step], key=lambda entry: entry.whole)
        signs = (
            best.whole if layout.key in _TWINS else all(entry.whole for entry in saves[step]),
            best.weights or not weighed,
            not _fewer(shards, index),
            tracked is None or step <= tracked,
        )
        modified = max(entry.modified or 0 for entry in saves[step]) or None
        yield step, Found(best.path, all(signs), modified)


def _fewer(shards: list[int], index: int) -> bool:
    """Whether a checkpoint has fewer shards than both neighbours, which a new job size has not."""
    neighbours = shards[max(0, index - 1) : index] + shards[index + 1 : index + 2]
    return bool(neighbours) and shards[index] < min(neighbours)


def _set_aside(folder: str, sought: Sought) -> Iterator[SetAside]:
    for shelf in filter(os.path.isdir, shelves(folder, ASIDE)):
        for batch in sorted(filter(Path.is_dir, Path(shelf).iterdir())):
            number = re.search("attempt-([0-9]{1,9})", batch.name)
            for name in _names(batch):
                layout = sought.layout(name)
                if layout and (step := layout.step(name)) is not None:
                    yield SetAside(step, str(batch / name), int(number[1]) if number else None)


def _names(folder: Path) -> list[str]:
    with os.scandir(folder) as listing:
        return [entry.name for entry in islice(listing, _ENTRIES)]


def _tracked_step(folder: Path, layout: Layout) -> int | None:
    for name in layout.trackers:
        if (tracker := folder / name).is_file():
            with tracker.open("rb") as file:
                if number := re.search(rb"[0-9]{1,18}", file.read(100)):
                    return int(number[0])
    return None


def _has(path: Path, names: list[str], glob: str) -> bool:
    return any(path.glob(glob)) if "/" in glob else bool(fnmatch.filter(names, glob))


def _is_whole(path: Path, names: list[str], layout: Layout) -> bool:
    if layout.unfinished and re.search(layout.unfinished, path.name):
        return False
    sets = layout.whole_with
    if sets and not any(all(_has(path, names, glob) for glob in globs) for globs in sets):
        return False
    if layout.key == "hf":
        return _is_whole_json(path / "trainer_state.json")
    if layout.key == "megatron" and "common.pt" in names:  # torch_dist, whose .metadata is not last
        return "metadata.json" in names
    if layout.key == "nemo" and Path(f"{str(path).removesuffix('.ckpt')}-unfinished").exists():
        return False
    # OLMo-core; OLMo can use its shards, beside a YAML config.
    if layout.key == "olmo" and "model_and_optim" in names and "config.yaml" not in names:
        last = (".metadata.json", "train/rank0.pt", "model_and_optim/.metadata")
        return all((path / name).is_file() for name in last)
    return bool(names) or _is_whole_file(path)


def _is_whole_json(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        if path.stat().st_size > _PARSED:
            file.seek(-8, os.SEEK_END)
            if file.read().rstrip().endswith(b"\n}"):  # only the outermost brace is not indented
                return True
            file.seek(0)
        return isinstance(json.loads(file.read(1 << 27)), dict)


def _is_whole_file(path: Path) -> bool:
    """torch.save writes a zip archive, whose directory comes last.

    Of anything else, only emptiness shows.
    """
    if not path.is_file():
        return False
    with path.open("rb") as file:
        head = file.read(4)
        return zipfile.is_zipfile(file) if head == b"PK\x03\x04" else bool(head.strip(b"\0"))
