"""Gives lines their shapes: every digit becomes 0, and so does each letter of an address.

The partly filled cell of a progress bar becomes a full one.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from domain.curves import Ints
from ingest.formats.text.numbers import windows

# A progress bar redraws itself after the middle two, and a hole ends a line too.
BREAKS = b"\n\r\b\0"
_SHORTEST, _LONGEST = 4, 16  # digits of an address, after its 0x
_NCCL_HEX = ((b"busId ", b"I"), (b"opCount ", b"C"))  # which have no 0x, and the rarest letter
_SHORT_BLOCK = 64 << 10  # bytes, which Python searches sooner than NumPy
_HEX = np.array([byte in b"0123456789abcdef" for byte in range(256)])
_ALPHANUMERIC = np.array([bytes([byte]).isalnum() for byte in range(256)])
_ZERO = np.uint8(ord("0"))

Bytes = NDArray[np.uint8]


def masked_lines(data: bytes) -> list[bytes]:
    """The shape of each line. `data` ends with a line break."""
    raw = np.frombuffer(data, np.uint8)
    padded = np.zeros(len(data) + _LONGEST + 1, np.uint8)
    masked = padded[: len(data)]
    # Arithmetic on whole vectors is several times as fast as `bytes.translate`.
    np.subtract(raw, _ZERO, out=masked)
    masked *= masked < 10
    np.subtract(raw, masked, out=masked)
    for byte in BREAKS[1:]:
        if byte in data:
            masked[raw == byte] = ord("\n")
    if _may_hold(data, b"0x", b"x"):
        starts = _ends_of(b"0x", b"x", raw)
        # An index before the start reads the last byte instead, which is a line break.
        _mask_hex(padded, starts[~_ALPHANUMERIC[raw[starts - 3]]], _SHORTEST)
    for text, letter in _NCCL_HEX:
        if _may_hold(data, text, letter):
            _mask_hex(padded, _ends_of(text, letter, raw), 1)
    if b"\x96" in data:
        _fill_cells(masked)
    lines = masked.tobytes().split(b"\n")
    lines.pop()
    return lines


def _fill_cells(masked: Bytes) -> None:
    """From █ to ▏, the eight blocks differ only in the last three bits of their UTF-8."""
    first, second, third = masked[:-2], masked[1:-1], masked[2:]
    is_block = (first == 0xE2) & (second == 0x96) & (third & 0xF8 == 0x88)
    third -= (third & 7) * is_block


def _may_hold(data: bytes, text: bytes, letter: bytes) -> bool:
    return letter in data and (len(data) > _SHORT_BLOCK or text in data)


def _ends_of(text: bytes, letter: bytes, raw: Bytes) -> Ints:
    """The offset after each place where a text stands. It is looked for by one of its letters."""
    starts = np.flatnonzero(raw == letter[0]) - text.index(letter)
    starts = starts[(starts >= 0) & (starts <= len(raw) - len(text))]
    for offset, byte in enumerate(text):
        if not len(starts):
            break
        starts = starts[raw[starts + offset] == byte]
    return starts + len(text)


def _mask_hex(padded: Bytes, starts: Ints, shortest: int) -> None:
    if not len(starts):
        return
    lengths = _HEX.take(windows(padded, _LONGEST + 1)[starts]).argmin(1)
    whole = (lengths >= shortest) & ~_ALPHANUMERIC[padded[starts + lengths]]
    starts, lengths = starts[whole], lengths[whole]
    for offset in range(int(lengths.max(initial=0))):
        padded[starts[lengths > offset] + offset] = _ZERO
