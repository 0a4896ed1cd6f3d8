"""What one TensorBoard event holds, and where in its bytes.

The field numbers are those of event.proto and summary.proto.
"""

from __future__ import annotations

import json
import math
import struct
from collections.abc import Iterator
from typing import NamedTuple

from msgspec import Struct

from ingest.formats.protobuf import FIXED32, FIXED64, VARINT, Field, Message

# TensorProto: each dtype's NumPy name, and the field that holds it when `tensor_content` does not.
_DTYPES = {1: ("<f4", 5), 2: ("<f8", 6), 3: ("<i4", 0), 9: ("<i8", 0), 19: ("<f2", 0)}
_STRING = 7
_CHECKPOINT = 3  # a SessionLog's status
_TEXT_SUFFIX = "/text_summary"  # added by PyTorch


class Scalar(NamedTuple):
    tag: str
    offset: int
    dtype: str


class Event(Struct, frozen=True):
    time_field: Field | None
    step_field: Field | None
    time: float
    step: int
    scalars: list[Scalar] = []
    texts: dict[str, object] = {}
    hparams: dict[str, object] = {}
    opens_file: bool = False
    checkpoint: str | None = None

    @property
    def plain(self) -> bool:
        """Whether it holds scalars and nothing else."""
        return bool(self.scalars) and not (
            self.texts or self.hparams or self.opens_file or self.checkpoint
        )


def read_event(record: bytes) -> Event:
    """Raises `Malformed` for bytes that are no event."""
    message = Message(record)
    clock = message.field(1, FIXED64)
    session = message.child(7)
    event = Event(
        clock,
        message.field(2, VARINT),
        struct.unpack_from("<d", record, clock.start)[0] if clock else math.nan,
        message.integer(2),
        opens_file=message.field(3) is not None,
        checkpoint=session.text(2) if session.integer(1) == _CHECKPOINT else None,
    )
    for value in message.child(5).children(1):
        _add(event, value)
    return event


def _add(event: Event, value: Message) -> None:
    tag = value.text(1) or value.text(7)
    if simple := value.field(2, FIXED32):
        event.scalars.append(Scalar(tag, simple.start, "<f4"))
        return
    plugin, tensor = value.child(9).child(1), value.child(8)
    if plugin.text(1) == "hparams":
        event.hparams.update(_hparams(plugin.child(2).child(3)))
    elif tensor.integer(1) == _STRING:
        if plugin.text(1) == "text" and tensor.every(8):
            event.texts[tag.removesuffix(_TEXT_SUFFIX)] = _entries(tensor.text(8))
    elif tensor.integer(1) in _DTYPES and plugin.text(1) in ("", "scalars"):
        dtype, number = _DTYPES[tensor.integer(1)]
        held = tensor.field(4) or next(
            (field for field in tensor.fields if field.number == number), None
        )
        if held and held.wire != VARINT and held.end - held.start == int(dtype[2]):
            event.scalars.append(Scalar(tag, held.start, dtype))


def _hparams(session: Message) -> Iterator[tuple[str, object]]:
    for entry in session.children(1):
        value = entry.child(2)
        if held := value.field(2, FIXED64):
            number = struct.unpack_from("<d", value.data, held.start)[0]
            yield entry.text(1), int(number) if number.is_integer() else number
        else:
            yield entry.text(1), bool(value.integer(4)) if value.field(4, VARINT) else value.text(3)


def _entries(text: str) -> object:
    """A config saved as JSON (Hugging Face) or as a Markdown table, or else the text itself.

    Megatron saves each argument as a text of its own.
    """
    if text.lstrip().startswith("{"):
        try:
            return json.loads(text)
        except (ValueError, RecursionError):
            return text
    rows = [
        line.strip().strip("|").split("|")
        for line in text.splitlines()
        if line.lstrip().startswith("|")
    ]
    return {row[0].strip(): row[1].strip() for row in rows[2:] if len(row) == 2} or text
