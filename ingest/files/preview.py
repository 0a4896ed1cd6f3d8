"""A few lines of a file that gave no points, for a person to write a pattern against."""

from __future__ import annotations

import re
from functools import cache

from domain.secrets import mask_line
from ingest.files import encodings

LINES = 12
WIDTH = 400
_CONTROL = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|[\x00-\x08\x0b-\x1f\x7f\ufeff]")
_ZEROS = bytes.maketrans(b"123456789", b"0" * 9)
_NUMBER = re.compile(r"0[0.,]*(?:e[-+]?0+)?")  # once every digit is 0


def shown(line: str, width: int) -> str:
    """A line without colour codes or secrets.

    It is cut after masking, so that half a secret cannot slip through.
    """
    return mask_line(_CONTROL.sub("", line[: width * 8]))[:width].rstrip()


def _shape(zeroed: str) -> str:
    """A line with a bare 0 for each number, however it is signed and padded."""
    *before, last = _NUMBER.split(zeroed)
    return "0".join([*(part.rstrip("-+ \t\xa0") for part in before), last])


def preview(
    opening: bytes, latest: bytes, encoding: str, earlier: tuple[str, ...]
) -> tuple[str, ...]:
    """Lines whose shape repeats with other numbers come first, since records look so."""
    text = encodings.decode(opening, encoding, True).data + b"\n"
    if not latest or latest not in opening:
        text += b"\n".join(encodings.decode(latest, encoding, True).data.splitlines()[1:])
    lines = list(
        dict.fromkeys([*earlier, *filter(str.strip, text.decode(errors="replace").splitlines())])
    )
    shapes: dict[str, list[int]] = {}
    shape_of = cache(lambda zeroed: _shape(zeroed.decode()))
    for index, line in enumerate(lines):
        shapes.setdefault(shape_of(line[:WIDTH].encode().translate(_ZEROS)), []).append(index)
    ranked = sorted(shapes.items(), key=lambda shape: -len(shape[1]) * min(shape[0].count("0"), 4))
    chosen = [index for _, indexes in ranked for index in indexes[: LINES // 2]][:LINES]
    return tuple(dict.fromkeys(shown(lines[index], WIDTH) for index in sorted(chosen)))
