"""What reading a log gives: sources, their cursors, and chunks of points, marks and lines."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from msgspec import Struct

from domain.curves import Curve, Ints

MarkKind = Literal[
    "launch",  # a launch banner
    "resume",  # a checkpoint was loaded: `step` if printed, `text` its path
    "fresh",  # the launch says that it starts from scratch
    # Before any step: a line that only "training" or a "launcher" prints, as `key` says.
    "trainer",
    "save_begin",
    # A checkpoint was saved: `step`, `text` its path, `seconds` how long it took. `key` is "staged"
    # where it was only copied to memory, to be written out while training goes on.
    "save",
    "delete",  # the checkpoint of `step` was removed
    "eval",  # an evaluation ran at `step`, for `seconds` if printed
    # The job says that training reached its end; with `CLEAN_EXIT`, only that it exited cleanly.
    "finish",
    "exit",  # the process ended; `text` is its exit status
    "setting",  # one config entry, `key` and `text`, with secrets masked
    "fact",  # `key` is a field of `Facts`, and `text` its value
    "rank_host",  # the rank `key` runs on the host `text`
    "gap",  # bytes that could not be read; `text` says why
]
CLEAN_EXIT = "exit"  # the key of such a finish mark


class Mark(Struct, frozen=True, gc=False):
    """Something a log said that is not a number on a curve."""

    position: int
    kind: MarkKind
    step: int | None = None  # as printed, or else that of the latest record
    time: float | None = None  # as printed, or else the latest printed before it
    key: str = ""
    text: str = ""
    seconds: float | None = None


class Line(Struct, frozen=True, gc=False):
    """A line that holds no metric, kept so that it outlives the log. Secrets are masked."""

    position: int
    number: int
    text: str  # without colour codes, but with its rank or host prefix
    time: float | None = None  # as printed, or else the latest printed before it


@dataclass(frozen=True)
class Facts:
    """What a launch tells about itself, under one name whatever the framework calls it."""

    job_id: str | None = None
    # A tracker's id or an experiment name that stays the same across resumes.
    run_id: str | None = None
    run_name: str | None = None  # as the user named it to a tracker
    # The first rank to print a record. Where others follow, the segment has `of_rank` columns.
    rank: int | None = None
    log_version: int | None = None  # the N of the `version_N` folder that Lightning logs to
    save_dir: str | None = None
    load_dir: str | None = None
    model: str | None = None
    hosts: tuple[str, ...] = ()  # each "hosts" mark adds names, separated by commas
    devices: int | None = None
    device_name: str | None = None
    device_memory: float | None = None  # GiB
    peak_tflops: float | None = None
    parameters: float | None = None
    layers: int | None = None
    hidden: int | None = None
    seq_len: int | None = None
    batch_size: int | None = None  # global, in sequences
    peak_lr: float | None = None
    warmup_steps: int | None = None
    total_steps: int | None = None
    save_interval: int | None = None
    keep_checkpoints: int | None = None
    # Whether `tokens_per_sec` counts one device; "true" or "false".
    tokens_per_device: bool | None = None
    # Whether logged TFLOPS include recomputation, which makes them HFU.
    recompute: bool | None = None


class StepRule(Struct, frozen=True):
    """How steps are inferred where records carry none.

    Their stored step is the count of training records so far.
    """

    scale: float = 1.0
    offset: float = 0.0
    least: int = 0
    basis: str = ""  # for people: "the logging interval"

    def apply(self, counts: Ints) -> Ints:
        return np.maximum(np.rint(counts * self.scale + self.offset).astype(np.int64), self.least)


class SegmentId(NamedTuple):
    """A place in a source. It names the segment that holds it, however the source is cut later."""

    source: int
    start: int
    lane: str = ""  # the run's own name, in a file that holds several side by side


@dataclass(frozen=True)
class SegmentHeader:
    """What a reader believes about a segment so far.

    Each chunk replaces it, and it is applied on read.
    """

    start: int  # the position of its first record or line
    lane: str = ""
    framework: str | None = None
    step_rule: StepRule | None = None
    # Added to printed times: the zone, a missing year, the start of an elapsed time.
    clock_offset: float = 0.0
    # False where times only count from the launch, so they give durations but no dates
    wall_clock: bool = True
    first_time: float | None = None  # as printed, on any line
    last_time: float | None = None
    last_record: int | None = None  # the position of the latest training record


class Column(Struct, frozen=True, eq=False):
    """New points under one logged name, with steps, times and values as printed."""

    name: str
    curve: Curve
    metric: str | None = None  # its canonical name, if it has one
    scale: float = 1.0  # to the canonical unit
    # Of a segment's columns that claim one metric, the highest gets it; the rest keep their logged
    # names.
    rank: int = 0


class SegmentChunk(Struct, frozen=True, eq=False):
    """What one read adds to one segment."""

    header: SegmentHeader
    columns: Sequence[Column] = ()
    marks: Sequence[Mark] = ()
    lines: Sequence[Line] = ()
    dropped_lines: Sequence[int] = ()  # positions of earlier lines that are no longer kept


class Cursor(Struct, frozen=True):
    """How far a source has been read."""

    offset: int = 0
    head_hash: bytes = b""
    tail_hash: bytes = b""  # of the 4 KB before the offset
    state: bytes = b""  # the reader's and the parser's own


SourceState = Literal[
    "reading",
    "skipped",  # not a log, or not understood; `problem` says why
    "copy",  # the same bytes as another source
    "replaced",  # its path now holds something else
    "gone",  # deleted from a folder that can be seen
    "unreachable",
]


class Source(Struct, frozen=True):
    """A file being read, local or remote."""

    id: int
    path: str  # absolute, or a URL without its password
    root: str = ""  # the PATH under which it was found
    cluster: str | None = None
    format: str | None = None
    state: SourceState = "reading"
    problem: str | None = None
    preview: tuple[str, ...] = ()  # a few masked lines of a file that gave no points
    size: int = 0
    modified: float | None = None
    cursor: Cursor = Cursor()
    cumulative: bool = False  # it repeats the kept steps of every launch so far


class Chunk(Struct, frozen=True, eq=False):
    """One read of one source.

    It is stored whole or not at all, and first removes what the last provisional one added.
    """

    source: Source
    segments: Sequence[SegmentChunk] = ()
    provisional: bool = False  # from an unterminated last line, which the cursor has not passed
    # The source is being read again from its start: forget what it gave before.
    restart: bool = False


class Problem(Struct, frozen=True):
    """Why a path, or part of one, could not be read."""

    path: str
    message: str
