"""Parquet parts: immutable files of points, exactly as the logs gave them."""

from __future__ import annotations

import io
import os
import threading
import zlib
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct

from domain.curves import EMPTY, Curve
from domain.errors import StoreError

GROUP_ROWS = 1 << 16  # the unit of reading: 2 MB in memory, and about a millisecond to decode
CACHE_ROWS = 1 << 21  # 64 MB
# The first rows of a store that is thrown away are never written: importing Parquet's code alone
# takes a tenth of a usual `check`.
HELD_ROWS = 1 << 20
_LATEST_MS = 2.0**52  # later times are no dates, and would not survive the trip through a float


class DamagedPart(StoreError):
    """A part is gone, or its bytes are not the ones written."""


class Stretch(Struct, frozen=True, eq=False):
    """Consecutive points under one logged name."""

    source: int
    name: str
    curve: Curve


def as_stored(curves: Sequence[Curve]) -> list[Curve]:
    """Times are kept to the millisecond. A live round brings hundreds of tiny curves at once."""
    ms = np.concatenate([EMPTY.times, *(curve.times for curve in curves)])
    with np.errstate(all="ignore"):
        np.rint(np.multiply(ms, 1000, out=ms), out=ms)
    ms[(ms >= _LATEST_MS) | (ms <= -_LATEST_MS)] = np.nan
    times = np.divide(ms, 1000, out=ms)
    spans = pairwise(accumulate(map(len, curves), initial=0))
    return [
        Curve(curve.steps, curve.values, times[start:stop], curve.positions)
        for curve, (start, stop) in zip(curves, spans, strict=True)
    ]


def to_arrow(values: np.ndarray[Any, Any], valid: np.ndarray[Any, Any] | None = None) -> Any:
    """An Arrow view of an array.

    `pyarrow.array` would import pandas, which takes longer than most reads.
    """
    import pyarrow as pa

    bitmap = (
        None
        if valid is None or valid.all()
        else pa.py_buffer(np.packbits(valid, bitorder="little"))
    )
    data = pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [bitmap, data])


def _strings(texts: Sequence[str]) -> Any:
    import pyarrow as pa

    encoded = [text.encode() for text in texts]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    return pa.Array.from_buffers(
        pa.string(), len(texts), [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    )


def _column(table: Any, name: str, dtype: type) -> np.ndarray[Any, Any]:
    array = table[name].chunk(0) if table[name].num_chunks == 1 else table[name].combine_chunks()
    bitmap, data = array.buffers()
    values: np.ndarray[Any, Any] = np.frombuffer(data, dtype, len(array), array.offset * 8)
    if not array.null_count:
        return values
    valid = np.unpackbits(np.frombuffer(bitmap, np.uint8), bitorder="little")[
        array.offset : array.offset + len(array)
    ]
    return np.where(valid, values, np.nan)


def _table(stretches: Sequence[Stretch], points: Curve) -> Any:
    import pyarrow as pa

    sizes = [len(stretch.curve) for stretch in stretches]
    names = {
        name: code for code, name in enumerate(dict.fromkeys(stretch.name for stretch in stretches))
    }
    codes = np.repeat(np.array([names[stretch.name] for stretch in stretches], np.int32), sizes)
    ms = points.times * 1000
    untimed = np.isnan(ms)
    ms[untimed] = 0
    columns = {
        "source": to_arrow(
            np.repeat(np.array([stretch.source for stretch in stretches], np.int32), sizes)
        ),
        "name": pa.DictionaryArray.from_arrays(to_arrow(codes), _strings(list(names)), safe=False),
        "position": to_arrow(points.positions),
        "step": to_arrow(points.steps),
        "time_ms": to_arrow(np.rint(ms, out=ms).astype(np.int64), ~untimed),
        "value": to_arrow(points.values),
    }
    return pa.Table.from_arrays([columns[name] for name in _schema().names], schema=_schema())


@cache
def _schema() -> Any:
    import pyarrow as pa

    counters = dict.fromkeys(("position", "step", "time_ms"), pa.int64())
    types = {
        "source": pa.int32(),
        "name": pa.dictionary(pa.int32(), pa.string()),
        **counters,
        "value": pa.float64(),
    }
    return pa.schema(
        [pa.field(name, kind, nullable=name == "time_ms") for name, kind in types.items()]
    )


def _writer(file: io.BytesIO) -> Any:
    import pyarrow.parquet as pq

    return pq.ParquetWriter(
        file,
        _schema(),
        compression="zstd",
        use_dictionary=["name"],
        # `source` seldom changes, so it packs as small without an encoding, in a third of the time.
        column_encoding=dict.fromkeys(("position", "step", "time_ms"), "DELTA_BINARY_PACKED")
        | {"value": "BYTE_STREAM_SPLIT"},
        write_statistics=False,
        write_page_checksum=True,
        write_batch_size=GROUP_ROWS // 8,
        store_schema=False,
    )


def _groups(stretches: Sequence[Stretch]) -> Iterator[list[Stretch]]:
    """The stretches, cut into row groups.

    Written one by one, these stay in the processor's cache.
    """
    group: list[Stretch] = []
    room = GROUP_ROWS
    for stretch in stretches:
        source, name, rest = stretch.source, stretch.name, stretch.curve
        while (size := len(rest.steps)) > room:
            yield [*group, Stretch(source, name, rest[:room])] if room else group
            rest, group, room = rest[room:], [], GROUP_ROWS
        group.append(Stretch(source, name, rest))
        room -= size
    yield group


class Encoded(NamedTuple):
    data: bytes
    groups: list[Curve]  # of a small part, which is about to be analysed


def encode(stretches: Sequence[Stretch]) -> Encoded:
    small, kept = sum(len(stretch.curve) for stretch in stretches) <= 4 * GROUP_ROWS, []
    with io.BytesIO() as file:
        with _writer(file) as writer:
            for group in _groups(stretches):
                points = Curve.join([stretch.curve for stretch in group])
                writer.write_table(_table(group, points))
                if small:
                    kept.append(points)
        return Encoded(file.getvalue(), kept)


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class Parts:
    """The parts folder, with the row groups used last kept in memory."""

    def __init__(self, store: Path, *, durable: bool = True) -> None:
        """A store that is not `durable` is thrown away by the one process that sees it."""
        self.folder = store / "parts"
        self._durable = durable
        self._cache: OrderedDict[tuple[int, int], Curve] = OrderedDict()
        self._cached_rows = 0
        self._held: dict[int, Curve] = {}  # parts that are in memory only
        self._lock = threading.Lock()

    def path(self, part: int) -> Path:
        return self.folder / f"{part:010d}.parquet"

    def on_disk(self) -> set[int]:
        return {int(path.stem) for path in self.folder.glob("[0-9]" * 10 + ".parquet")}

    def write(self, part: int, stretches: Sequence[Stretch], encoded: Encoded | None = None) -> int:
        """Write a part under an unused id, and return its checksum."""
        if not self._durable and self._hold(part, stretches):
            return 0
        created, (data, groups) = False, encoded or encode(stretches)
        try:
            self.folder.mkdir(mode=0o700, exist_ok=True)
            with self.path(part).open("xb") as target:
                created = True
                target.write(data)
            if self._durable:
                sync(self.path(part))
                sync(self.folder)
        except OSError as error:
            if created:
                self.discard(part)
            raise StoreError(f"Cannot write to the store {self.folder.parent}: {error}") from error
        for number, points in enumerate(groups):
            self._remember((part, number), points)
        return zlib.crc32(data)

    def _hold(self, part: int, stretches: Sequence[Stretch]) -> bool:
        rows = sum(len(stretch.curve) for stretch in stretches)
        if fits := rows + sum(map(len, self._held.values())) <= HELD_ROWS:
            self._held[part] = Curve.join([stretch.curve for stretch in stretches])
        return fits

    def read(self, part: int, row: int, count: int) -> Curve:
        """Rows that lie within one row group."""
        if part in self._held:
            return self._held[part][row : row + count]
        key, start = (part, row // GROUP_ROWS), row % GROUP_ROWS
        with self._lock:
            if (points := self._cache.get(key)) is not None:
                self._cache.move_to_end(key)
        if points is None:
            points = self._decode(*key)
            self._remember(key, points)
        if start + count > len(points.steps):
            raise DamagedPart("it holds fewer points than were written")
        return points[start : start + count]

    def verify(self, part: int, checksum: int) -> None:
        """Raises `DamagedPart` unless the file on disk is the one that was written."""
        try:
            found = zlib.crc32(self.path(part).read_bytes())
        except FileNotFoundError as error:
            raise DamagedPart("the file is missing") from error
        except OSError as error:
            raise StoreError(f"Cannot read {self.path(part)}: {error.strerror}") from error
        if found != checksum:
            raise DamagedPart("its checksum does not match")

    def discard(self, part: int) -> None:
        self.path(part).unlink(missing_ok=True)
        self._uncache(part)

    def _uncache(self, part: int) -> None:
        with self._lock:
            for key in [key for key in self._cache if key[0] == part]:
                self._cached_rows -= len(self._cache.pop(key))

    def _load(self, part: int, group: int, columns: list[str]) -> Any:
        import pyarrow as pa
        import pyarrow.parquet as pq

        try:
            with pa.OSFile(str(self.path(part))) as file:
                return pq.ParquetFile(file, page_checksum_verification=True).read_row_group(
                    group, columns, use_threads=False
                )
        except FileNotFoundError as error:
            raise DamagedPart("the file is missing") from error
        except (pa.ArrowException, OSError) as error:
            # The machine's trouble, which may pass.
            if getattr(error, "errno", None) or isinstance(error, MemoryError):
                raise StoreError(f"Cannot read {self.path(part)}: {error}") from error
            raise DamagedPart(str(error).strip().partition("\n")[0]) from error

    def _decode(self, part: int, group: int) -> Curve:
        table = self._load(part, group, ["position", "step", "time_ms", "value"])
        return Curve(
            _column(table, "step", np.int64),
            _column(table, "value", np.float64),
            _column(table, "time_ms", np.int64) / 1000,
            _column(table, "position", np.int64),
        )

    def _remember(self, key: tuple[int, int], points: Curve) -> None:
        with self._lock:
            if key not in self._cache:
                self._cache[key] = points
                self._cached_rows += len(points)
            while self._cached_rows > CACHE_ROWS or len(self._cache) > 1024:
                self._cached_rows -= len(self._cache.popitem(last=False)[1])
