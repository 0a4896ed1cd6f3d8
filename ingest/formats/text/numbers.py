"""Reads the numbers at known places in some bytes, many at a time."""

from __future__ import annotations

import math
import re

import numpy as np
from numpy.typing import NDArray

from domain.curves import Floats, Ints
from ingest.formats.text.arrow_use import ARROW, kernels
from ingest.formats.text.decorations import plain

BULK = 60  # numbers. Python reads fewer as soon as NumPy or Arrow does.
_SAVED_BY_ARROW = 3e-7  # seconds a number
_WIDEST = 32  # bytes; a double has 17 digits


def number_in(raw: bytes) -> float:
    """The number in some bytes, whatever separators or colour codes it holds; else NaN."""
    try:
        return float(raw.replace(b",", b""))
    except ValueError:
        found = re.search(
            r"-?[\d.]*\d(?:[eE][-+]?\d+)?$", plain(raw).replace(",", "").replace(" ", "")
        )
        return float(found[0]) if found and found[0].count(".") < 2 else math.nan


def numbers_at(data: bytes, spans: Ints, grouped: NDArray[np.bool_] | None = None) -> Floats:
    """`spans` has a start and an end a row, in order, and none overlaps the next.

    The `grouped` ones have thousands separators.
    """
    if grouped is None or not grouped.any():
        return _ungrouped(data, spans)
    values = np.empty(len(spans))
    values[~grouped] = _ungrouped(data, spans[~grouped])
    values[grouped] = _one_by_one(data, spans[grouped])
    return values


def _ungrouped(data: bytes, spans: Ints) -> Floats:
    values = None
    if len(spans) >= BULK:
        read = _by_arrow if ARROW.pays_for(len(spans) * _SAVED_BY_ARROW) else _by_numpy
        values = read(data, spans)
    return _one_by_one(data, spans) if values is None else values


def _one_by_one(data: bytes, spans: Ints) -> Floats:
    texts = [data[start:end].replace(b",", b"") for start, end in spans.tolist()]
    try:
        return np.array([*map(float, texts)])
    except ValueError:
        return np.array([*map(number_in, texts)])


def _by_numpy(data: bytes, spans: Ints) -> Floats | None:
    """As strings of one width, which are padded with NULs. None if some are no plain numbers."""
    starts, lengths = spans[:, 0], spans[:, 1] - spans[:, 0]
    if not 0 < (width := int(lengths.max())) <= _WIDEST:
        return None
    texts = windows(data + bytes(width), width)[starts]
    texts *= np.arange(width) < lengths[:, None]
    try:
        with np.errstate(over="ignore"):
            return texts.view(f"S{width}").ravel().astype(np.float64)
    except ValueError:
        return None


def _by_arrow(data: bytes, spans: Ints) -> Floats | None:
    """In place, as a string array that is null between them. None if some are no plain numbers."""
    import pyarrow as pa

    pc = kernels()
    every_other = b"\x55" * (len(spans) // 4 + 1)
    buffers = [pa.py_buffer(part) for part in (every_other, spans.ravel(), data)]
    try:
        texts = pa.Array.from_buffers(pa.large_string(), spans.size - 1, buffers)
        numbers = pc.call_function("cast", [texts], pc.CastOptions.safe(pa.float64()))
    except pa.ArrowInvalid:
        return None
    return np.frombuffer(numbers.buffers()[1], np.float64, len(numbers))[::2]


def windows(data: bytes | NDArray[np.uint8], width: int) -> NDArray[np.uint8]:
    """A view whose row N is the bytes from offset N on."""
    return np.ndarray((len(data) - width + 1, width), np.uint8, data, strides=(1, 1))
