"""A run of whole lines, with the shape, time and numbers of each worked out in bulk."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from domain.curves import Floats, Ints
from ingest.formats.text.clock import Clock, local_seconds
from ingest.formats.text.decorations import plain
from ingest.formats.text.layouts import LineLayout
from ingest.formats.text.masking import masked_lines
from ingest.formats.text.numbers import numbers_at
from ingest.formats.text.patterns import match_line, pattern_layout
from ingest.formats.text.shapes import BLANK, MAX_LINE, SHAPES, Shape, as_row, parts_of, shapes_of
from ingest.formats.text.stamps import Stamp
from ingest.formats.text.tables import column_names

_STEP_LIMIT = 2.0**53


class Block:
    """`data` ends with a line break.

    Arrays have an item a line. `columns` names those of the file's latest table, and is updated
    here. `openings` is the wording of the file's first lines.
    """

    def __init__(
        self,
        data: bytes,
        patterns: Sequence[re.Pattern[str]],
        columns: list[str],
        openings: Sequence[int],
    ) -> None:
        self.data = data
        self.buffer = np.frombuffer(data, np.uint8)
        pieces = masked_lines(data)
        kind_of, shapes = _described(pieces, openings, bool(columns))
        # Whether a byte ends the line, which none does at a seam.
        broken = np.ones(len(pieces), np.bool_)
        if any(shape.seams for shape in shapes):
            parts = [parts_of(masked, shapes[kind_of[masked]].seams) for masked in pieces]
            pieces = list(chain.from_iterable(parts))
            broken = np.zeros(len(pieces), np.bool_)
            broken[np.cumsum(list(map(len, parts))) - 1] = True
            kind_of, shapes = _described(pieces, openings, bool(columns))
        self.shapes, self.masked = shapes, pieces
        # Indexes `shapes`.
        self.kinds: Ints = np.fromiter(map(kind_of.__getitem__, pieces), np.int64, len(pieces))
        lengths = np.fromiter(map(len, pieces), np.int64, len(pieces))
        self.ends: Ints = (lengths + broken).cumsum() - broken
        self.starts: Ints = self.ends - lengths
        self.breaks = np.where(broken, self.buffer[self.ends], ord("\r"))
        self.overlong = np.flatnonzero(lengths > MAX_LINE)
        self._blank_torn_lines()
        if any(shape.spelled for shape in shapes):
            self._spell_out(pieces)
        if columns or any(shape.heading for shape in shapes):
            self._read_tables(pieces, columns)
        self.values: dict[LineLayout, Floats] = {}
        self.rows = np.zeros(len(pieces), np.int64)  # a record's row in the values of its layout
        self._read_numbers(self._match(patterns) if patterns else {})

    def __len__(self) -> int:
        return len(self.kinds)

    def raw(self, line: int) -> bytes:
        return self.data[self.starts.item(line) : self.ends.item(line)]

    def where(self, test: Callable[[Shape], object]) -> NDArray[np.bool_]:
        """Whether each line's shape passes a test."""
        return np.fromiter(map(bool, map(test, self.shapes)), np.bool_)[self.kinds]

    def _blank_torn_lines(self) -> None:
        """A hole may have cut a number or its unit short, unless a separator came just before."""
        if len(holes := np.flatnonzero(self.breaks == 0)):
            whole = np.isin(self.buffer[self.ends[holes] - 1], list(b" |)]}"))
            self.kinds[holes[~whole]] = self._add(BLANK)

    def _read_tables(self, pieces: list[bytes], columns: list[str]) -> None:
        """Give each row the shape that the heading above it calls for."""
        variants: dict[int, int] = {}
        for line in np.flatnonzero(
            self.where(lambda shape: shape.heading or (shape.text and not shape.layout))
        ).tolist():
            kind = int(self.kinds[line])
            if (
                self.shapes[kind].heading
                and (names := column_names(plain(self.raw(line)))) != columns
            ):
                columns[:], variants = names, {}
            if columns and kind not in variants:
                row = as_row(self.shapes[kind], pieces[line], columns)
                variants[kind] = self._add(row) if row else kind
            self.kinds[line] = variants.get(kind, kind)

    def _add(self, shape: Shape) -> int:
        self.shapes.append(shape)
        return len(self.shapes) - 1

    def _spell_out(self, pieces: list[bytes]) -> None:
        """Give lines whose names hold digits (`loss_0`, `top5`) a shape for each spelling."""
        variants: dict[bytes, int] = {}
        for line in np.flatnonzero(self.where(lambda shape: shape.spelled)).tolist():
            raw, variant = self.raw(line), bytearray(pieces[line])
            for start, end in self.shapes[self.kinds[line]].spelled:
                variant[start:end] = raw[start:end]
            if (key := bytes(variant)) not in variants:
                variants[key] = self._add(SHAPES[key])
            self.kinds[line] = variants[key]

    def _match(self, patterns: Sequence[re.Pattern[str]]) -> dict[LineLayout, list[list[float]]]:
        """Let the user's patterns take the lines that they match, and return what they read."""
        read: dict[LineLayout, list[list[float]]] = {}
        variants: dict[tuple[int, LineLayout], int] = {}
        for line, kind in enumerate(self.kinds.tolist()):
            if (shape := self.shapes[kind]) is BLANK:
                continue
            text = plain(self.raw(line))
            for index, pattern in enumerate(patterns):
                if numbers := match_line(pattern, text):
                    layout = pattern_layout(index, tuple(numbers))
                    if (kind, layout) not in variants:
                        variants[kind, layout] = self._add(
                            Shape(True, layout, label=shape.label, stamps=shape.stamps)
                        )
                    self.kinds[line] = variants[kind, layout]
                    read.setdefault(layout, []).append(list(numbers.values()))
                    break
        return read

    def _read_numbers(self, matched: dict[LineLayout, list[list[float]]]) -> None:
        groups: dict[LineLayout, list[int]] = {}
        for kind, shape in enumerate(self.shapes):
            if shape.layout:
                groups.setdefault(shape.layout, []).append(kind)
        group_of, member = np.full(len(self.shapes), -1), np.zeros(len(self.shapes), np.int64)
        for group, kinds in enumerate(groups.values()):
            group_of[kinds], member[kinds] = group, range(len(kinds))
        self.groups: Ints = group_of[self.kinds]  # equal for lines of one layout
        self.steps, self.epochs = np.full(len(self), np.nan), np.zeros(len(self))
        for (layout, kinds), lines in zip(
            groups.items(), _lines_by_group(self.groups, len(groups)), strict=True
        ):
            if not len(lines):
                continue
            self.rows[lines] = np.arange(len(lines))
            values = (
                np.array(matched[layout])
                if layout in matched
                else self._numbers(lines, kinds, member[self.kinds[lines]])
            )
            self.values[layout] = values
            if layout.step is not None:
                steps = np.floor(
                    np.minimum(values[:, layout.step], _STEP_LIMIT) * layout.step_factor + 1e-6
                )
                self.steps[lines] = np.where((steps >= 0) & (steps < _STEP_LIMIT), steps, np.nan)
            if layout.epoch is not None:
                self.epochs[lines] = values[:, layout.epoch]

    def _numbers(self, lines: Ints, kinds: list[int], which: Ints) -> Floats:
        table = np.array([self.shapes[kind].numbers for kind in kinds], np.float64)
        spans, constants = table[:, :, :2].astype(np.int64), table[:, :, 2]
        # NaN and infinity have no digits, and so no place.
        placed, grouped = spans[:, :, 0] != spans[:, :, 1], table[:, :, 3] > 0
        in_order = np.maximum.accumulate(spans.reshape(len(kinds), -1), 1)
        spans = (in_order[which] + self.starts[lines, None]).reshape(-1, 2)
        separated = grouped[which].ravel() if grouped.any() else None
        if placed.all():
            return numbers_at(self.data, spans, separated).reshape(len(lines), -1)
        values, wanted = constants[which], placed[which]
        separated = None if separated is None else separated[wanted.ravel()]
        values[wanted] = numbers_at(self.data, spans[wanted.ravel()], separated)
        return values

    def read_times(self, clock: Clock) -> Floats:
        """The time printed on each line, or NaN."""
        times = np.full(len(self), np.nan)
        lines, stamps, which, parts = self._stamps(0)
        if len(lines):
            inner = np.full(len(self), np.nan)
            if any(len(shape.stamps) > 1 for shape in self.shapes):
                both, _, _, local = self._stamps(1)
                inner[both] = local_seconds(local)
            times[lines] = clock.convert(lines, stamps, which, parts, inner[lines])
        return times

    def _stamps(self, nth: int) -> tuple[Ints, list[Stamp], Ints, Floats]:
        numbering: dict[Stamp, int] = {}
        found = [shape.stamps[nth] if len(shape.stamps) > nth else None for shape in self.shapes]
        spelling = np.array(
            [numbering.setdefault(item[1], len(numbering)) if item else -1 for item in found]
        )[self.kinds]
        lines = np.flatnonzero(spelling >= 0)
        starts = (
            self.starts[lines]
            + np.array([item[0] if item else 0 for item in found])[self.kinds[lines]]
        )
        which, parts = spelling[lines], np.zeros((len(lines), 5))
        for stamp, rows in zip(numbering, _lines_by_group(which, len(numbering)), strict=True):
            parts[rows] = stamp.read(self.data, starts[rows])
        return lines, list(numbering), which, parts

    def streak_ends(self, lines: Ints) -> Ints:
        """For each of `lines`, the index after the last that merely goes on with its steps."""
        plain_record = [
            shape.layout is not None
            and shape.layout.role == "train"
            and not shape.messages
            and not shape.bar
            and not shape.layout.drawn_twice
            for shape in self.shapes
        ]
        groups, steps, epochs = self.groups[lines], self.steps[lines], self.epochs[lines]
        follows = (
            np.array(plain_record)[self.kinds[lines[1:]]]
            & (groups[1:] == groups[:-1])
            & (steps[1:] > steps[:-1])
            & (epochs[1:] >= epochs[:-1])
        )
        if any(shape.layout and shape.label[1] for shape in self.shapes):
            pairs = np.flatnonzero(follows)
            follows[pairs] = self._same_labels(lines[pairs], lines[pairs + 1])
        stops = np.append(np.flatnonzero(~follows) + 1, len(lines))
        return stops[stops.searchsorted(np.arange(len(lines)), "right")]

    def _same_labels(self, lines: Ints, others: Ints) -> NDArray[np.bool_]:
        labels = np.array([shape.label if shape.layout else (0, 0) for shape in self.shapes])
        own, theirs = (labels[self.kinds[of]] + self.starts[of, None] for of in (lines, others))
        lengths = own[:, 1] - own[:, 0]
        same = lengths == theirs[:, 1] - theirs[:, 0]
        for offset in range(int(lengths.max(initial=0))):
            letters = (self.buffer.take(of[:, 0] + offset, mode="clip") for of in (own, theirs))
            same &= (offset >= lengths) | np.equal(*letters)
        return same


def _described(
    pieces: list[bytes], openings: Sequence[int], in_table: bool
) -> tuple[dict[bytes, int], list[Shape]]:
    """The distinct shapes of some masked lines, and each line's place among them."""
    distinct = list(dict.fromkeys(pieces))
    described = shapes_of(distinct, openings, in_table)
    places = {shape: place for place, shape in enumerate(dict.fromkeys(described))}
    return dict(zip(distinct, map(places.__getitem__, described), strict=True)), list(places)


def _lines_by_group(groups: Ints, size: int) -> list[Ints]:
    if size <= 4:
        return [np.flatnonzero(groups == group) for group in range(size)]
    order = np.argsort(groups, kind="stable")
    return np.split(order, np.searchsorted(groups[order], np.arange(size)))[1:]
