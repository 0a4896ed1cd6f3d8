"""Small files beside a log, which a parser may ask for in the middle of a read."""

from __future__ import annotations

import posixpath
import threading
from collections.abc import Container

from msgspec import Struct

from ingest.files.disks import STDIN, Disk
from ingest.files.roots import parent

MAX_NEIGHBOUR = 4 << 20  # a config or a trainer's history, never a dataset
PATIENCE = 2.0  # seconds; the log itself was read a moment ago, so its disk has only just hung


class Stalled(BaseException):
    """The disk did not answer, and the read must be tried again. Parsers do not catch it."""


class Neighbours(Struct, frozen=True):
    """Gives the bytes of a small file by its path from a log's folder; None if there is none."""

    disk: Disk
    path: str  # the log's
    # The names in its folder, if known, which spare asking the disk for what is not there.
    # A worker gets them joined into one text.
    siblings: Container[str] | str | None

    def __call__(self, name: str) -> bytes | None:
        first = name.partition("/")[0]
        absent = self.siblings is not None and first != ".." and first not in self.siblings
        if self.path == STDIN or absent:
            return None
        scheme, slashes, folder = parent(self.path).rpartition("://")
        target = scheme + slashes + posixpath.normpath(posixpath.join(folder, name))
        answer: list[bytes | None] = []
        thread = threading.Thread(
            target=lambda: answer.append(_read(self.disk, target)),
            name="runsitter-neighbour",
            daemon=True,
        )
        thread.start()
        thread.join(PATIENCE)
        if not answer:
            raise Stalled
        return answer[0]


def _read(disk: Disk, path: str) -> bytes | None:
    try:
        with disk.open(path) as file:
            return file.read(0, file.stat.size) if file.stat.size <= MAX_NEIGHBOUR else None
    except (OSError, ValueError):
        return None
