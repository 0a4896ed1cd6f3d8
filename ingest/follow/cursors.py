"""What is remembered about a file's bytes, to tell later whether a file still holds them."""

from __future__ import annotations

import struct
import zlib
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from hashlib import blake2b
from itertools import takewhile
from typing import NamedTuple

import msgspec

from domain.logs import Cursor, SegmentChunk
from ingest.files.content import WINDOW, Content
from ingest.files.encodings import BYTES
from ingest.files.names import checkpoint_of


class FirstPoint(NamedTuple):
    """Files with the same first point may be copies.

    Their heads prove nothing: jobs print the same long banners.
    """

    position: int
    name: str
    value: str
    # A history in a checkpoint's folder also tells of that checkpoint, so it is no mere copy.
    checkpoint: str

    @classmethod
    def of(cls, segments: Sequence[SegmentChunk], path: str) -> FirstPoint | None:
        columns = [
            column for segment in segments for column in segment.columns if len(column.curve)
        ]
        firsts = [
            (int(column.curve.positions[0]), column.name, repr(float(column.curve.values[0])))
            for column in columns
        ]
        return cls(*min(firsts), checkpoint_of(path)) if firsts else None


class Bookmark(msgspec.Struct, frozen=True, omit_defaults=True):
    """The reader's part of `Cursor.state`."""

    parser: bytes = b""
    encoding: str = BYTES
    origin: int = 0  # where the content starts, after a hole
    position: int = 0  # of the cursor as the parser counts, which is in UTF-8
    first: FirstPoint | None = None
    # Checksums at each `rung`, which can vouch for a shorter copy once the file itself is gone.
    ladder: bytes = b""
    packed: int = 0  # bytes read of a compressed file or a database, where the offset does not tell
    inode: int = 0
    stamp: tuple[int, float, int] | None = None  # of the file when it was last read to its end
    settled: bool = False  # its unterminated last line has been counted too
    # A checksum of the user's patterns and aliases, since a new one may make the file understood.
    options: int = 0
    reason: str = ""  # why it was skipped, where that deserves no warning
    copy_of: int | None = None
    judged: bool = False  # it has given a loss or a reward
    patterns: tuple[str, ...] = ()  # of its own, with which it was read

    @classmethod
    def of(cls, cursor: Cursor) -> Bookmark:
        return msgspec.msgpack.decode(cursor.state, type=cls) if cursor.state else cls()

    def encode(self) -> bytes:
        return msgspec.msgpack.encode(self)

    @property
    def _base(self) -> int:
        assert self.first
        return self.first.position * (1 if self.encoding == BYTES else 2)

    def rung(self, index: int) -> int:
        """The offset at which the ladder has a checksum."""
        return self._base + _DISTANCES[index]

    def climbed(self, before: bytes, data: bytes, offset: int, consumed: int) -> bytes:
        """The ladder once the cursor has passed `consumed` bytes of `data`.

        `data` starts at `offset`, and `before` ends there.
        """
        if not self.first:
            return self.ladder
        base, opening = self._base - offset, before + data[:_SPAN]
        reached = _DISTANCES[len(self.ladder) // 4 : bisect_right(_DISTANCES, consumed - base)]
        spans = [
            data[end - _SPAN : end] if end >= _SPAN else opening[: len(before) + end][-_SPAN:]
            for end in [base + distance for distance in reached]
        ]
        return self.ladder + _checksums(spans)

    def vouches_for(self, content: Content, length: int) -> bool:
        """Whether a shorter file has the same bytes at every rung that it reaches."""
        reached = takewhile(
            lambda rung: rung <= length, map(self.rung, range(len(self.ladder) // 4))
        )
        return self.ladder.startswith(_checksums(content.before(rung)[-_SPAN:] for rung in reached))


_SPAN = 1024  # bytes summed before a rung: a few lines
# Of the rungs from the first point. There are sixteen to each doubling: 1.4 KB of ladder for 1 GB.
_DISTANCES = [32 * steps for steps in range(1, 16)] + [
    steps * 32 << doublings for doublings in range(48) for steps in range(16, 32)
]


def _checksums(spans: Iterable[bytes]) -> bytes:
    sums = [*map(zlib.crc32, spans)]
    return struct.pack(f">{len(sums)}I", *sums)


def digest(data: bytes) -> bytes:
    return blake2b(data, digest_size=16).digest()


def matches(cursor: Cursor, head: bytes, before: bytes) -> bool:
    return not cursor.offset or (digest(head[: cursor.offset]), digest(before)) == (
        cursor.head_hash,
        cursor.tail_hash,
    )


def holds(content: Content, cursor: Cursor) -> bool:
    """Whether a file starts with the bytes that a cursor has passed."""
    return matches(cursor, content.read(0, WINDOW), content.before(cursor.offset))
