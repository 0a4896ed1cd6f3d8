"""The contract that every format keeps.

However the bytes are split, and wherever the process restarts, the result is the same.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from datetime import tzinfo
from typing import Literal, NamedTuple, Protocol

from msgspec import Struct, field

from domain.logs import SegmentChunk
from domain.options import ReadOptions


def _no_neighbour(name: str) -> None:
    return None


class Context(Struct, frozen=True):
    """What a parser may know beyond the bytes."""

    path: str  # without a compression suffix
    options: ReadOptions = field(default_factory=ReadOptions)
    zone: tzinfo | None = None  # of times printed without one; None for this machine's
    modified: float | None = None  # gives the year to times printed without one
    # The bytes of a small file, by its path from this one's folder; None if it is absent or large.
    neighbour: Callable[[str], bytes | None] = _no_neighbour
    as_text: bool = False  # somebody has applied a pattern to this very file


class Parsed(Struct, frozen=True, eq=False):
    consumed: int  # the rest is half a record, and comes again with the next read
    segments: Sequence[SegmentChunk] = ()


class NewRows(NamedTuple):
    data: bytes
    share: float  # of the database that has been read with them; 1 at its end


class Parser(Protocol):
    def feed(self, data: bytes, position: int, last: bool) -> Parsed:
        """Parse the whole records in `data`, which starts at `position`.

        Raises `LogError` if it cannot go on.

        With `last`, an unterminated line counts too. That result is provisional, and the parser is
        thrown away.
        """

    def state(self) -> bytes:
        """All that is needed to go on after the bytes consumed.

        It is stored with every read, so keep it small.
        """


class Format(Struct, frozen=True):
    name: str
    title: str
    # "text" is fed UTF-8 with no BOM, whatever the file's encoding, and "binary" the bytes as they
    # are. "whole" is rewritten, not appended to: it is fed the entire file as it is, at position 0,
    # after each change. It consumes nothing while half written, returns only the records that are
    # new since its state, and raises `Rewritten` if the file no longer starts with those it has
    # seen.
    # A "database" is fed what its `new_rows` gives.
    kind: Literal["text", "binary", "whole", "database"]
    # Whether the file's head is in this format; None where more bytes are needed to tell.
    recognise: Callable[[bytes, Context], bool | None]
    # A parser that goes on from a state, which is empty at the start. May raise `UnreadableState`.
    open: Callable[[bytes, Context], Parser]
    # Whether a file repeats the kept steps of every launch so far, and so is no launch's own log.
    cumulative: bool = False
    # Asks a database, by its path on this machine, for what is new since a state. It may raise
    # what a parser may, and `OSError` for trouble that can pass.
    new_rows: Callable[[str, bytes], NewRows] | None = None


class UnreadableState(Exception):
    """A parser cannot go on from a stored state, so its file is read again from the start."""


class Rewritten(Exception):
    """A whole-file source now holds other records."""
