"""Finds in a line's bytes what was found in a tidied copy. Both have the same runs of digits."""

from __future__ import annotations

import math
import re
from bisect import bisect_left
from collections.abc import Iterable
from functools import cached_property, lru_cache
from typing import NamedTuple

from ingest.formats.text.decorations import ESCAPE
from ingest.formats.text.layouts import LineLayout
from ingest.formats.text.pairs import Span
from ingest.formats.text.records import read_layout

_RUN = re.compile(r"[0-9]+")
_RAW_DIGITS = re.compile(rb"[0-9]+")
_RAW_RUN = re.compile(rf"{ESCAPE}|([0-9]+)".encode())


# Where a number starts and ends, in bytes from the start of its line; its value if it is NaN or
# infinity, which have no digits and so no place; and whether it has thousands separators.
Number = tuple[int, int, float, bool]


class _Anchor(NamedTuple):
    """Where something is, by the runs of digits that it covers."""

    runs: range
    lead: int  # characters before its first digit
    constant: float
    grouped: bool


class LinePlan(NamedTuple):
    """How to read every line that differs from one only in its widths."""

    layout: LineLayout
    numbers: tuple[_Anchor, ...]
    in_names: tuple[int, ...]  # the runs of digits that are part of a name


class _Tidied:
    def __init__(self, text: str) -> None:
        self.text = text
        self.starts = [found.start() for found in _RUN.finditer(text)]

    def runs(self, start: int, end: int) -> range:
        return range(bisect_left(self.starts, start), bisect_left(self.starts, end))

    def anchor(self, span: Span) -> _Anchor:
        spelling = self.text[span[0] : span[1]]
        if runs := self.runs(*span):
            return _Anchor(runs, self.starts[runs[0]] - span[0], 0.0, "," in spelling)
        infinite = spelling.lstrip("-").lower() in ("inf", "infinity")
        return _Anchor(runs, 0, float(spelling) if infinite else math.nan, False)

    def runs_in(self, name: str) -> set[int]:
        runs: set[int] = set()
        at = -len(name)
        while (at := self.text.find(name, at + len(name))) >= 0:
            runs.update(self.runs(at, at + len(name)))
        return runs


@lru_cache(maxsize=2048)
def plan_of(narrow: str) -> LinePlan | None:
    """The plan of a line whose numbers are one digit wide; None if it is no record."""
    if (reading := read_layout(narrow)) is None:
        return None
    (layout, spans), tidied = reading, _Tidied(narrow)
    names = (field.name.removeprefix("val/") for field in layout.fields if "0" in field.name)
    in_names = {run for name in names for run in tidied.runs_in(name)}
    return LinePlan(_shared(layout), tuple(map(tidied.anchor, spans)), tuple(sorted(in_names)))


@lru_cache(maxsize=2048)
def _shared(layout: LineLayout) -> LineLayout:
    """One object for equal layouts, since comparing two takes as long as reading a record."""
    return layout


class Locator:
    """`text` is `masked` as a terminal would show it."""

    def __init__(self, masked: bytes, text: str) -> None:
        self._masked, self._text = masked, text

    @cached_property
    def _runs(self) -> list[Span]:
        if b"\x1b" not in self._masked:
            return [*map(re.Match.span, _RAW_DIGITS.finditer(self._masked))]
        return [found.span() for found in _RAW_RUN.finditer(self._masked) if found[1]]

    def span(self, span: Span) -> Span:
        """Of the text's span, as much as reaches to its last digit; empty if it has none."""
        if span[0] == span[1]:
            return 0, 0
        return self.numbers([_Tidied(self._text[: span[1]]).anchor(span)])[0][:2]

    def numbers(self, anchors: Iterable[_Anchor]) -> tuple[Number, ...]:
        runs = self._runs
        return tuple(
            (max(0, runs[covered[0]][0] - lead), runs[covered[-1]][1], 0.0, grouped)
            if covered and covered[-1] < len(runs)
            else (0, 0, math.nan if covered else constant, False)
            for covered, lead, constant, grouped in anchors
        )

    def runs(self, indexes: tuple[int, ...]) -> tuple[Span, ...]:
        return tuple(self._runs[index] for index in indexes if index < len(self._runs))
