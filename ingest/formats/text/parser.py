"""The format of last resort: any text file, read a block of whole lines at a time."""

from __future__ import annotations

import re

from domain.metrics import is_validation_file
from ingest.formats.base import Context, Format, Parsed
from ingest.formats.text.block import Block
from ingest.formats.text.masking import BREAKS
from ingest.formats.text.patterns import compile_pattern
from ingest.formats.text.reading import FileRead
from ingest.formats.text.segmenter import LONG_LINE, BlockSegmenter
from ingest.formats.text.shapes import MAX_LINE
from ingest.formats.text.stored_state import decode_state, encode_state

# Bytes worked on at once: enough to spread NumPy's overhead, and the working memory stays small.
BLOCK = 2 << 20
_BREAK = re.compile(b"[" + BREAKS + b"]")
_LONG_HOLE = bytes(4096)  # skipped at once, where a shorter one is read as empty lines
_HOLE = re.compile(b"\0*")


class TextParser:
    def __init__(self, state: bytes, context: Context) -> None:
        self._state = decode_state(state)
        self._context = context
        self._patterns = [compile_pattern(pattern) for pattern in context.options.patterns]
        self._signatures = [
            re.compile(signature.pattern) for signature in context.options.signatures
        ]

    def feed(self, data: bytes, position: int, last: bool) -> Parsed:
        state, reading = self._state, FileRead(self._state, self._context, self._signatures)
        done = 0
        while done < len(data):
            if state.in_long_line:
                done = found.start() if (found := _BREAK.search(data, done)) else len(data)
                state.in_long_line = found is None
            elif state.in_hole and data[done] == 0:
                done = found.end() if (found := _HOLE.match(data, done)) else done
            elif end := _block_end(data, done):
                self._read(reading, data[done:end], position + done)
                done = end
            elif len(data) - done > MAX_LINE:
                reading.gap(position + done, LONG_LINE, state.time)
                state.in_long_line, state.in_hole = True, False
            elif last:
                self._read(reading, data[done:] + b"\n", position + done)
                done = len(data)
            else:
                break
        validations = is_validation_file(self._context.path.rpartition("/")[2])
        return Parsed(done, [each.chunk(of_validations=validations) for each in reading.additions])

    def _read(self, reading: FileRead, lines: bytes, position: int) -> None:
        block = Block(lines, self._patterns, self._state.columns, self._state.openings)
        BlockSegmenter(reading, block, position).run()

    def state(self) -> bytes:
        return encode_state(self._state)


def _block_end(data: bytes, start: int) -> int:
    """Where a block ends: after its last line break, or a long hole's first byte; 0 if nowhere."""
    stop, end = start + BLOCK, 0
    first = data.find(0, start, stop)
    if first >= 0 and (hole := data.find(_LONG_HOLE, first, stop)) >= 0:
        return hole + 1
    for byte in BREAKS:
        end = max(end, data.rfind(byte, max(start, end), stop) + 1)
    return end


def _recognise(head: bytes, context: Context) -> bool:
    return True


TEXT = Format("text", "Text log", "text", _recognise, TextParser)
