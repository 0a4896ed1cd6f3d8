"""Rules out, in bulk, the lines that are only chatter: no record, message, setting or error.

One pattern holds a sign of everything that `shapes` looks for, and RE2 runs it over many lines at
once. It may let any line through, but a line that it rules out must mean nothing to `shapes`.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cache

import numpy as np

from ingest.formats.text import dumps, excerpts, rank_reports, records, source_code
from ingest.formats.text.arrow_use import kernels
from ingest.formats.text.decorations import ESCAPE
from ingest.formats.text.messages import MESSAGES
from ingest.formats.text.styles import STYLES

# Fewer lines than this are understood one by one sooner than RE2 has compiled the pattern.
WORTH_SIFTING = 400

_DECORATIONS = (
    r"[\x00-\x08\x0b-\x1f\x7f]|\xc2\xa0|\xe2\x80[\x87\x8b\xaf]|\xef\xbb\xbf"  # read as spaces
    r"|%\s?\||0(?:it|batch|steps?) \["  # a progress bar
    r"|(?:^|[:|]|0[\])]|/0+|\[pod/\S+|[0z] |std(?:out|err) [fp])\s*$|^[^!-~]*$"  # only a label
    r"|[\x80-\xff]\s*$"
)


@cache
def _signs() -> str:
    hints = {message.hint for message in MESSAGES} | {style.hint.lower() for style in STYLES}
    patterns = (
        *map(re.escape, sorted(hints)),
        _DECORATIONS,
        *(module.SIGNS for module in (dumps, excerpts, rank_reports, records, source_code)),
    )
    return "|".join(patterns)


def is_chatter(lines: Sequence[bytes]) -> list[bool]:
    """Whether each line, given by its shape, surely holds nothing but words and a time."""
    import pyarrow as pa

    pc = kernels()
    # As binary, so that a byte that is no UTF-8 is no error. `pa.array` would import pandas.
    data = b"".join(lines)
    offsets = np.cumsum([0, *map(len, lines)], dtype=np.int64)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data)]
    text = pa.Array.from_buffers(pa.large_binary(), len(lines), buffers)
    if b"\x1b" in data:
        uncoloured = pc.ReplaceSubstringOptions(ESCAPE, "")
        text = pc.call_function("replace_substring_regex", [text], uncoloured)
    signs = pc.MatchSubstringOptions(f"(?i){_signs()}")
    has_sign = pc.call_function("match_substring_regex", [text], signs).to_pylist()
    return [not found for found in has_sign]
