"""A line's shape is its bytes with every digit made 0.

Lines of one shape are understood once, and then read in bulk.
"""

from __future__ import annotations

import re
import zlib
from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache
from itertools import compress, islice, pairwise

from msgspec import Struct
from msgspec.structs import replace

from domain.hints import Hints
from ingest.formats.text import chatter
from ingest.formats.text.arrow_use import ARROW
from ingest.formats.text.decorations import (
    find_bar,
    label_span,
    message_start,
    own_words,
    plain,
    prefix_length,
    rank_span,
    words_after,
)
from ingest.formats.text.dumps import is_dump
from ingest.formats.text.excerpts import HINTS as ERROR_HINTS
from ingest.formats.text.excerpts import alarm_of
from ingest.formats.text.glued_lines import between_bars, between_records
from ingest.formats.text.layouts import LineLayout
from ingest.formats.text.locator import LinePlan, Locator, Number, plan_of
from ingest.formats.text.messages import HINTS as MESSAGE_HINTS
from ingest.formats.text.messages import MESSAGES, find_messages, only_names_host
from ingest.formats.text.pairs import Span
from ingest.formats.text.rank_reports import Report, find_report
from ingest.formats.text.records import may_hold_record
from ingest.formats.text.source_code import MAY_BE_CODE, NOT_CODE, bounds_code, may_be_code
from ingest.formats.text.stamps import Stamp, find_stamps
from ingest.formats.text.tables import MAX_HEADING, column_names, read_row

MAX_LINE = 1 << 20  # bytes. A longer line is passed over and reported.
OPENING_LINES = 4  # whose wording is noted. Later ones may well be printed at every evaluation too.
MAX_RECORD = 128 << 10  # bytes of a line in which a record is looked for
MAX_MESSAGE = 2000
_CACHE_BYTES = 16 << 20
_SAMPLE = 30  # lines
_DESCRIBING_SECONDS = 5e-5  # a line
_HINTS = Hints([*MESSAGE_HINTS, *ERROR_HINTS])
_WIDE = re.compile(r"0(?<![\w,]0)0+")
_ROUNDED_RATE = re.compile(r"/lr:(?=0\.000(?![0e]))")  # older verl prints any rate as 0.000
_FILLING = re.compile(r"%\|[█ ]{1,300}\|")  # of a progress bar
_SPACES = re.compile(r"   +")
# What stands before the training loop's bar.
_LOOP_BAR = re.compile(r"[\W0]*(?:(?:train|step|iter)\w*\W*)?", re.IGNORECASE)
_REMARK = re.compile(r" ?(?! ).{0,40}?[A-Za-z]{4}")
_NOT_A_RECORD = ("resume", "load", "save", "save_begin", "finish")
_VERB = re.compile(r"sav|wr[io]t|\S+ ->|load|resum|restor|continu|complete|finish|done")


class Shape(Struct, eq=False, gc=False):
    """What the lines of one shape hold. It is shared, and never changed once described."""

    text: bool = False  # it has words that are worth keeping, unless it proves to be a record
    layout: LineLayout | None = None
    numbers: tuple[Number, ...] = ()
    # Digits in names, which must be put back before the shape can be understood.
    spelled: tuple[Span, ...] = ()
    label: Span = (0, 0)
    rank: Span = (0, 0)  # the digits of the rank that printed a training record
    stamps: tuple[tuple[int, Stamp], ...] = ()
    messages: tuple[int, ...] = ()
    dump: bool = False
    start: int = 0  # of a dump's own words, in the line as a terminal would show it
    names_host: bool = False  # it says which host a rank is on, and nothing else
    # The count and total of what may be the training loop's progress bar.
    bar: tuple[Span, Span] | None = None
    # How surely it is an error, and a key that its repeats share.
    alarm: tuple[int, int] | None = None
    wording: int = 0  # equal for lines of mere words that differ only in their digits
    heading: bool = False  # it names the columns of a table
    source: int = NOT_CODE
    report: Report | None = None
    clipped: bool = False  # it is a record, and longer than is read
    seams: tuple[int, ...] = ()  # where it must be cut, as it holds several lines

    @property
    def speaks(self) -> bool:
        """Whether its lines may change what is known of the launch."""
        if self.layout or self.messages or self.dump or self.bar or self.source:
            return True
        return self.report is not None and self.report.lists_ranks


BLANK = Shape()


class _Shapes(dict[bytes, Shape]):
    size = 0

    def __missing__(self, masked: bytes) -> Shape:
        if self.size > _CACHE_BYTES:
            self.clear()
            self.size = 0
        self.size += len(masked) + 500
        shape = self[masked] = _describe_whole(masked) if len(masked) <= MAX_LINE else BLANK
        return shape


SHAPES = _Shapes()


def shapes_of(lines: Sequence[bytes], openings: Collection[int], in_table: bool) -> list[Shape]:
    """The shapes of a block's distinct lines. Of many new ones, the chatter shares a few shapes.

    That loses what sets such lines apart: their wording, which matters for the file's `openings`,
    and their cells, which matter in a table.
    """
    shapes = list(map(SHAPES.get, lines))
    new = [at for at, shape in enumerate(shapes) if shape is None]
    if not in_table and _worth_sifting([lines[at] for at in new]):
        wanted = {*openings, *map(zlib.crc32, _first_filled(lines))}
        for at in compress(new, chatter.is_chatter([lines[at] for at in new])):
            masked = lines[at]
            if len(masked) < MAX_RECORD and zlib.crc32(masked) not in wanted:
                shapes[at] = _chatter(find_stamps(masked, anywhere=False))
    described = [shape or SHAPES[masked] for masked, shape in zip(lines, shapes, strict=True)]
    if not in_table and any(shape.heading for shape in described):
        return shapes_of(lines, openings, in_table=True)
    return described


def _worth_sifting(new: Sequence[bytes]) -> bool:
    """Whether enough of these lines are chatter, going by a sample. Few of a config dump's are."""
    if len(new) < chatter.WORTH_SIFTING:
        return False
    sample = [SHAPES[masked] for masked in new[:: len(new) // _SAMPLE or 1]]
    idle = len(new) * sum(not (shape.speaks or shape.alarm) for shape in sample) / len(sample)
    return idle >= chatter.WORTH_SIFTING and ARROW.pays_for(idle * _DESCRIBING_SECONDS)


def _first_filled(lines: Sequence[bytes]) -> Iterator[bytes]:
    return islice((masked for masked in lines if SHAPES[masked] is not BLANK), OPENING_LINES)


@lru_cache(maxsize=256)
def _chatter(stamps: tuple[tuple[int, Stamp], ...]) -> Shape:
    return Shape(text=True, stamps=stamps)


def parts_of(masked: bytes, seams: tuple[int, ...]) -> list[bytes]:
    return [masked[start:end] for start, end in pairwise((0, *seams, len(masked)))]


def as_row(shape: Shape, masked: bytes, names: list[str]) -> Shape | None:
    """The shape of a line under a table's heading; None if it is no row."""
    if shape.layout or len(masked) > 2 * MAX_HEADING or not (reading := read_row(masked, names)):
        return None
    numbers = [
        (start, end, 0.0, b"," in masked[start:end])
        if b"0" in masked[start:end]
        else (0, 0, float(masked[start:end]), False)
        for start, end in reading[1]
    ]
    return replace(shape, layout=reading[0], numbers=tuple(numbers), dump=False, wording=0)


def _describe_whole(masked: bytes) -> Shape:
    if seams := between_bars(masked):
        return Shape(seams=seams)
    shape = _describe(masked[:MAX_RECORD])
    layout = shape.layout
    if layout and layout.role == "train" and layout.step is not None:
        seams = between_records(masked[:MAX_RECORD], shape.numbers[layout.step][0])
        parts = (_describe(part).layout for part in parts_of(masked[:MAX_RECORD], seams))
        if seams and all(
            part and part.role == "train" and part.track == layout.track for part in parts
        ):
            return Shape(seams=seams)
    return shape


def _describe(masked: bytes) -> Shape:
    text = plain(masked)
    prefix = prefix_length(text)
    if not text[prefix:].strip():
        return BLANK
    lowered, bar = text.lower().rstrip(), find_bar(text)
    words = words_after(text, prefix, bar)
    hints = _HINTS.found_in(lowered[:MAX_MESSAGE])
    messages = find_messages(words[:MAX_MESSAGE], hints) if hints else ()
    # The words after a long bar lie beyond what was searched for hints.
    may_be_error = not ERROR_HINTS.isdisjoint(hints) or len(text) - len(words) > MAX_MESSAGE // 2
    locator = Locator(masked, text)
    report = None if messages else find_report(text, prefix, locator.span)
    plan = None if report else _plan(text, lowered, words, messages)
    layout = plan.layout if plan else None
    role = layout.role if layout else None
    shape = Shape(
        text=bool(words.strip(" []0:") if bar else words.strip()),
        stamps=find_stamps(masked, anywhere=role == "train"),
        messages=messages,
        alarm=alarm_of(words, lowered) if may_be_error else None,
        source=bounds_code(words),
        report=report,
    )
    if bar:
        _add_bar(shape, bar, locator, prefix)
    if plan:
        _add_record(shape, plan, locator, text)
        shape.clipped |= len(masked) == MAX_RECORD
    if plan or messages:
        shape.names_host = not plan and only_names_host(messages)
        shape.source = shape.source or _doubt(words, layout, messages)
    if plan or messages or shape.bar:
        shape.label = locator.span(label_span(text))
    elif not report:
        _add_words(shape, masked, text, lowered, after_bar=bool(bar))
    if role in (None, "entry", "header"):
        shape.start = message_start(text)
        shape.dump = is_dump(text[shape.start :])
    return shape


def _plan(text: str, lowered: str, words: str, messages: tuple[int, ...]) -> LinePlan | None:
    if not may_hold_record(lowered):
        return None
    if "/lr:" in text:
        text = _ROUNDED_RATE.sub("/lr (rounded):", text)
    if "%|" in text:
        text = _FILLING.sub("%||", text)
    # With every number one digit wide, lines that differ only in their widths share a plan.
    plan = plan_of(_SPACES.sub("  ", _WIDE.sub("0", text)))
    if plan and not plan.layout.framework and _only_mentions(plan.layout, messages, words):
        return None
    return plan


def _add_bar(shape: Shape, bar: re.Match[str], locator: Locator, prefix: int) -> None:
    if bar["total"] and _LOOP_BAR.fullmatch(bar.string, prefix, bar.start()):
        shape.bar = locator.span(bar.span("count")), locator.span(bar.span("total"))


def _add_record(shape: Shape, plan: LinePlan, locator: Locator, text: str) -> None:
    shape.layout, shape.clipped = plan.layout, plan.layout.clipped
    shape.numbers = locator.numbers(plan.numbers)
    shape.spelled = locator.runs(plan.in_names)
    if plan.layout.role == "train":
        shape.rank = locator.span(rank_span(text))


def _add_words(shape: Shape, masked: bytes, text: str, lowered: str, *, after_bar: bool) -> None:
    """Note a table's heading, or else the wording."""
    if len(text) <= MAX_HEADING and "loss" in lowered and column_names(text):
        shape.heading = True
    elif not (after_bar or shape.alarm):
        shape.wording = zlib.crc32(masked)


def is_remark(masked: bytes) -> bool:
    """Whether a line says something by itself. An indented one is part of something longer."""
    words = own_words(plain(masked))
    return _REMARK.match(words, message_start(words)) is not None


def _doubt(words: str, layout: LineLayout | None, messages: tuple[int, ...]) -> int:
    """A framework's own line is believed wherever it stands."""
    home_made = any(MESSAGES[row].generic for row in messages) or (layout and not layout.framework)
    return MAY_BE_CODE if home_made and may_be_code(words, layout) else NOT_CODE


def _only_mentions(layout: LineLayout, messages: tuple[int, ...], words: str) -> bool:
    """Whether the numbers belong to a message, as in "saved at step 10, loss 3.2"."""
    if not any(MESSAGES[row].action in _NOT_A_RECORD for row in messages):
        return False
    lowered = words.lower()
    verb = _VERB.search(lowered)
    record_comes_first = verb is not None and "loss" in lowered[: verb.start()]
    return not (layout.role in ("train", "eval") and record_comes_first)
