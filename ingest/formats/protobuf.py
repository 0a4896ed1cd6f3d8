"""Protobuf's wire format: enough to walk a message without its schema's library."""

from __future__ import annotations

from msgspec import Struct

VARINT, FIXED64, BYTES, FIXED32 = 0, 1, 2, 5


class Malformed(ValueError):
    """Bytes that are no protobuf message."""


class Field(Struct, frozen=True, gc=False):
    number: int
    wire: int
    start: int  # of its payload
    end: int


def varint(data: bytes, at: int) -> tuple[int, int]:
    """A number, and where it ends."""
    if at < len(data) and data[at] < 0x80:
        return data[at], at + 1
    value = 0
    for shift, byte in enumerate(data[at : at + 10]):
        value |= (byte & 0x7F) << 7 * shift
        if byte < 0x80:
            return value & 0xFFFF_FFFF_FFFF_FFFF, at + shift + 1
    raise Malformed


class Message:
    """One message's fields by number. An absent field reads as its default."""

    def __init__(self, data: bytes, at: int = 0, stop: int | None = None) -> None:
        self.data, stop = data, len(data) if stop is None else stop
        self.fields: list[Field] = []
        self._first: dict[int, Field] = {}  # by key, which holds the number and the wire type
        while at < stop:
            # Nearly every key takes one byte.
            key, start = (data[at], at + 1) if data[at] < 0x80 else varint(data, at)
            wire = key & 7
            if wire == BYTES:
                size, start = varint(data, start)
                at = start + size
            elif wire == VARINT:
                at = varint(data, start)[1]
            elif wire in (FIXED64, FIXED32):
                at = start + (8 if wire == FIXED64 else 4)
            else:
                raise Malformed
            self.fields.append(field := Field(key >> 3, wire, start, at))
            self._first.setdefault(key, field)
        if at > stop:
            raise Malformed

    def field(self, number: int, wire: int = BYTES) -> Field | None:
        return self._first.get(number << 3 | wire)

    def every(self, number: int) -> list[Field]:
        return [field for field in self.fields if field.number == number and field.wire == BYTES]

    def children(self, number: int) -> list[Message]:
        return [Message(self.data, field.start, field.end) for field in self.every(number)]

    def child(self, number: int) -> Message:
        field = self.field(number)
        return Message(self.data, field.start, field.end) if field else _EMPTY

    def texts(self, number: int) -> list[str]:
        return [
            self.data[field.start : field.end].decode(errors="replace")
            for field in self.every(number)
        ]

    def text(self, number: int) -> str:
        field = self.field(number)
        return self.data[field.start : field.end].decode(errors="replace") if field else ""

    def integer(self, number: int) -> int:
        field = self.field(number, VARINT)
        value = varint(self.data, field.start)[0] if field else 0
        return value - (value >> 63 << 64)


_EMPTY = Message(b"")
