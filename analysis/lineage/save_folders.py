"""The folders that a launch saves to and loads from, and whether two launches mean the same."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache

from msgspec import Struct

from analysis.checkpoints.layouts import KEPT, is_file, layout_named
from analysis.lineage.evidence import Pointer, at_mark
from analysis.lineage.paths import folder_name, run_folder_of, where, without_launch_folders
from domain.segments import Segment

# The name of one checkpoint among several in a folder, where no framework's layout fits.
_ONE_CHECKPOINT = re.compile(
    r"\d+|(?:\w+[-_])?(?:step|iter\w*|epoch|ckpt|checkpoint)[-_=]?\d+\w*"
    r"|(?:(?:checkpoint|ckpt|model)[-_])?(?:best|last|latest|final)(?:[-_](?:model|checkpoint))?",
    re.I,
)
_CHECKPOINTS = re.compile(r"/(?:checkpoints?|ckpts?)$")


class Folder(Struct, frozen=True, dict=True):
    path: str  # as the log gives it
    beside: str  # the log's run folder: a relative path means something only there
    pointer: Pointer
    on_disk: bool = False  # where a file was found, which after a copy is not where it was saved

    @cached_property
    def absolute(self) -> bool:
        return posixpath.isabs(self.path) or "://" in self.path

    @cached_property
    def key(self) -> str:
        """Equal keys are the same folder."""
        return self.path if self.absolute else f"{self.beside}//{self.path}"

    @property
    def name(self) -> str:
        """What it says of the experiment: "llama" for /x/llama/checkpoints, and "" for "out"."""
        return folder_name(run_folder_of(self.path))

    @property
    def names_experiment(self) -> bool:
        """As /x/llama/checkpoints does, but not /x/output, or nanoGPT's own out-shakespeare."""
        own = posixpath.basename(_CHECKPOINTS.sub("", self.path))
        return bool(own) and own == self.name and not own.startswith(("out-", "out_"))

    def keys_upward(self) -> Iterator[str]:
        """Its own key, and those of the folders above it."""
        key = self.key
        while key.strip("/") and not key.endswith("/"):
            yield key
            key = key.rpartition("/")[0]


def _tidy(path: str) -> str:
    return path.rstrip("/") if "://" in path else posixpath.normpath(path.replace("\\", "/"))


@lru_cache(maxsize=1 << 14)
def folder_holding(checkpoint: str) -> str | None:
    """The save folder, from the path of a checkpoint or of a file in one; None if it has none."""
    parts = _tidy(checkpoint).split("/")
    for depth in range(min(3, len(parts)), 0, -1):  # a shard lies up to two levels down
        if layout_named(parts[-depth]):
            del parts[-depth:]
            break
    else:
        if is_file(parts[-1]):
            parts.pop()
        if parts and _ONE_CHECKPOINT.fullmatch(parts[-1]):
            parts.pop()
    folder = "/".join(parts[:-1] if parts[-1:] == [KEPT] else parts)
    return None if folder in ("", ".") else folder


def declared_folder(segment: Segment) -> Folder | None:
    """The save folder that its settings name."""
    if not (path := segment.facts.save_dir):
        return None
    pointer = Pointer(segment.id, words=path)
    return Folder(_tidy(path), where(segment).run_folder, pointer, segment.source.cumulative)


def _folder_of_mark(segment: Segment, kinds: Sequence[str]) -> Folder | None:
    if segment.kinds.isdisjoint(kinds):
        return None
    mark = next((m for m in segment.marks if m.kind in kinds and m.text), None)
    if mark is None or (path := folder_holding(mark.text)) is None:
        return None
    return Folder(
        path, where(segment).run_folder, at_mark(segment, mark), segment.source.cumulative
    )


def save_folders(segments: Sequence[Segment]) -> list[Folder]:
    """Every way in which a launch's settings and save messages name its folder."""
    found: dict[str, Folder] = {}
    for segment in segments:
        for folder in (declared_folder(segment), _folder_of_mark(segment, ("save", "save_begin"))):
            if folder:
                found.setdefault(folder.key, folder)
    return list(found.values())


def load_folder(segments: Sequence[Segment]) -> Folder | None:
    """The folder that holds the checkpoint which a launch loaded."""
    for segment in segments:
        if folder := _folder_of_mark(segment, ("resume",)):
            return folder
    for segment in segments:
        if (loaded := segment.facts.load_dir) and (path := folder_holding(loaded)):
            return Folder(path, where(segment).run_folder, Pointer(segment.id, words=loaded))
    return None


def may_be_same(a: Folder, b: Folder, *, across_launches: bool = False) -> bool:
    """False only where the paths rule it out.

    With `across_launches`, dates and version numbers in them do not count.
    """
    paths = [_CHECKPOINTS.sub("", a.path), _CHECKPOINTS.sub("", b.path)]
    if across_launches:
        paths = [without_launch_folders(path) for path in paths]
    if paths[0] == paths[1]:
        return True
    if a.on_disk != b.on_disk:
        return posixpath.basename(a.path) == posixpath.basename(b.path)
    if a.absolute == b.absolute:
        return False
    whole, tail = (a.path, b.path) if a.absolute else (b.path, a.path)
    return whole.endswith("/" + tail.lstrip("./~"))


def differ(
    mine: Sequence[Folder], theirs: Sequence[Folder], *, across_launches: bool = False
) -> bool:
    """Whether both are known, and cannot be the same."""
    pairs = [(a, b) for a in mine for b in theirs]
    return bool(pairs) and not any(
        may_be_same(a, b, across_launches=across_launches) for a, b in pairs
    )
