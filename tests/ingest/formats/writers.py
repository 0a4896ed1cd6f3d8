"""Writes the binary formats, independently of the readers."""

import io
import json
import struct
import zlib

import pyarrow as pa
import pyarrow.parquet as pq

T0 = 1_700_000_000.0


def varint(number):
    number &= 2**64 - 1
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, value):
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    if isinstance(value, float):
        return varint(number << 3 | 1) + struct.pack("<d", value)
    value = value.encode() if isinstance(value, str) else value
    return varint(number << 3 | 2) + varint(len(value)) + value


def _shifted(crc):
    for _ in range(8):
        crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
    return crc


_CRC = [_shifted(byte) for byte in range(256)]


def _masked_crc(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc = _CRC[(crc ^ byte) & 255] ^ crc >> 8
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)


def header(length):
    return struct.pack("<Q", length) + _masked_crc(struct.pack("<Q", length))


def framed(record):
    return header(len(record)) + record + _masked_crc(record)


def event(step, *values, start=T0):
    return framed(
        field(1, start + step)
        + (field(2, step) if step else b"")
        + field(5, b"".join(field(1, v) for v in values))
    )


def simple(tag, value):
    return field(1, tag) + b"\x15" + struct.pack("<f", value)


def _plugin(name, content=b""):
    return field(9, field(1, field(1, name) + field(2, content)))


def tensor(tag, value, dtype=1, number=4):
    content = struct.pack({1: "<f", 2: "<d", 9: "<q"}[dtype], value)
    return (
        field(1, tag)
        + field(8, field(1, dtype) + field(2, b"") + field(number, content))
        + _plugin("scalars")
    )


def text(tag, words):
    return (
        field(1, f"{tag}/text_summary") + field(8, field(1, 7) + field(8, words)) + _plugin("text")
    )


def histogram(tag, size):
    return field(1, tag) + field(5, bytes(size))


def hparams(**entries):
    pairs = (
        field(1, field(1, key) + field(2, field(3 if isinstance(v, str) else 2, v)))
        for key, v in entries.items()
    )
    return field(1, "_hparams_/session_start_info") + _plugin("hparams", field(3, b"".join(pairs)))


VERSION = framed(field(1, T0) + field(3, "brain.Event:2"))


def _items(entries):
    return b"".join(
        field(1, field(1, key) + field(16, json.dumps(value))) for key, value in entries.items()
    )


def wandb_history(entries):
    return field(2, _items(entries))


def wandb_summary(entries):
    return field(3, _items(entries))


def wandb_run(run_id, config):
    return field(17, field(1, run_id) + field(4, _items(config)) + field(13, "node-1"))


def wandb_output(line):
    return field(13, field(3, line))


def wandb_exit(code):
    return field(18, field(1, code) if code else b"")


def wandb_file(records):
    data = bytearray(b":W&B\xe1\xbe\x00")
    for record in records:
        first = True
        while first or record:
            if (room := -len(data) % 32768 or 32768) < 7:
                data += bytes(room)
                continue
            piece, record = record[: room - 7], record[room - 7 :]
            kind = (1 if not record else 2) if first else (3 if record else 4)
            data += struct.pack("<IHB", zlib.crc32(bytes([kind]) + piece), len(piece), kind) + piece
            first = False
    return bytes(data)


def parquet(columns):
    pq.write_table(pa.table(columns), buffer := io.BytesIO())
    return buffer.getvalue()
