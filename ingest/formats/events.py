"""TensorBoard event files, from PyTorch, tensorboardX, TensorFlow 1 and 2, Keras and JAX."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import PurePosixPath

import msgspec
import numpy as np

from domain.curves import Curve, Ints
from domain.logs import Mark
from ingest.formats.base import Context, Format, Parsed
from ingest.formats.cycles import cycle_at_start
from ingest.formats.frameworks import framework_of
from ingest.formats.names import is_evaluation, words
from ingest.formats.protobuf import Malformed
from ingest.formats.scalars import FEW, ScalarDecoder, grouped
from ingest.formats.segments import Batch, Lane, Segmenter, merged
from ingest.formats.settings import MAX_SETTINGS, setting_marks
from ingest.formats.state import restore, stored
from ingest.formats.summaries import Event, read_event
from ingest.formats.tables import label
from ingest.formats.tfrecords import (
    HEADER,
    MAX_RECORD,
    frames,
    intact,
    intact_rows,
    length_at,
    padded,
    unaligned,
)

# Bytes decoded at once: the arrays of a larger slice fall out of the processor's cache.
_SLICE = 4 << 20
_SLICE_A_TAG = 16 << 10  # but each tag costs a few calls a slice, so many tags need a larger one
_LARGEST_SLICE = 4 * MAX_RECORD
_BREAK = 64 << 10
_SMALL = 1024  # a longer record that holds nothing of use is not worth its checksum
_FILE_NAME = re.compile(r"tfevents\.\d+\.(.+?)(?:\.\d+){0,2}(?:\.v2)?")
_TELLTALES = {"train/epoch": "hf-trainer"}
# Hugging Face logs it once, at the end of training. `train_runtime` may be in any record.
_FINISH = "train/total_flos"
# Their entries need no prefix.
_CONFIG_TAGS = frozenset({"args", "config", "hparams", "hyperparameters", "cfg"})


class _State(msgspec.Struct, omit_defaults=True):
    lanes: dict[str, Lane] = {}
    skip: int = 0  # bytes left of a record that is being passed over
    lost: bool = False
    # Where the present launch logged its first point, and its first of a training metric.
    first_point: int | None = None
    first_record: int | None = None
    settings: int = 0
    framework: str | None = None


@dataclass
class _Found:
    """What one read has given so far."""

    curves: defaultdict[str, list[Curve]] = field(default_factory=lambda: defaultdict(list))
    others: list[tuple[int, Event]] = field(default_factory=list)
    damage: list[int] = field(default_factory=list)


def _recognise(head: bytes, context: Context) -> bool | None:
    if len(head) < HEADER:
        return None if not head[4:8].strip(b"\0") else False
    if "tfevents" in PurePosixPath(context.path).name and b"\0" in head:
        return True  # even if its first record is damaged
    # A TFRecord dataset has the same framing, but its records do not begin with a time.
    return length_at(head, 0) is not None and (
        None if len(head) == HEADER else head[HEADER] == 0x09
    )


def _in_validation_folder(path: PurePosixPath) -> bool:
    """Keras's `validation/` and PyTorch's `Loss_val/` hold the same tags as training does."""
    said = words(path.parent.name)
    return bool(said) and is_evaluation(said[-1]) and (len(said) == 1 or "loss" in said)


def _time_of(event: Event) -> float | None:
    return event.time if math.isfinite(event.time) else None


def _begins_training(event: Event) -> bool:
    """Whether it holds the arguments that a Hugging Face Trainer writes at each `train()`."""
    arguments = event.texts.get("args")
    return isinstance(arguments, dict) and "output_dir" in arguments


def _first_position(curves: Iterable[Curve], after: int) -> int | None:
    later = (curve.positions[curve.positions.searchsorted(after, "right") :] for curve in curves)
    return min((int(positions[0]) for positions in later if len(positions)), default=None)


class _Parser:
    def __init__(self, state: bytes, context: Context) -> None:
        self._state = restore(state, _State)
        self._decoder = ScalarDecoder()
        path = PurePosixPath(context.path)
        host = _FILE_NAME.fullmatch(path.name.partition("out.")[2] or path.name)
        facts = {"hosts": host[1]} if host else {}
        self._segmenter = Segmenter(
            self._state.lanes, context, evaluation=_in_validation_folder(path), facts=facts
        )

    def state(self) -> bytes:
        return stored(self._state)

    def feed(self, data: bytes, position: int, last: bool) -> Parsed:
        state, found = self._state, _Found()
        at, view, in_cycle = state.skip, memoryview(data), len(data) > 8 * _BREAK
        while at + HEADER <= len(data):
            ahead = view[at : at + _LARGEST_SLICE]
            if cycle := cycle_at_start(ahead, position + at, self._decoder.template_of):
                for tag, curve in cycle.curves:
                    found.curves[tag].append(curve)
                at, in_cycle, state.lost = at + cycle.size, True, False
                continue
            size = min(max(_SLICE, _SLICE_A_TAG * len(self._decoder)), _LARGEST_SLICE)
            # A cycle often goes on after a short break, such as an evaluation.
            size, in_cycle = _BREAK if in_cycle else size, False
            end = self._read(view[at : at + size], position + at, found)
            if not (end := end or self._read(ahead, position + at, found)):
                break
            at += end
        state.skip = max(0, at - len(data))
        # One chunk for all: a few points stored apart have no outline, which slows wide charts.
        batch = self._batch(found)
        self._segmenter.framework = state.framework
        return Parsed(min(at, len(data)), self._segmenter.cut(batch))

    def _read(self, data: memoryview, position: int, found: _Found) -> int:
        records = frames(data, self._state.lost)
        self._state.lost = records.lost
        found.damage += [position + at for at in records.losses]
        odd = records.starts
        if len(odd) >= FEW:
            order, bounds = grouped(records.lengths)
            starts = records.starts.take(order)
            groups = [
                (starts[low:high], int(records.lengths[order[low]]))
                for low, high in pairwise(bounds)
            ]
            odd = np.concatenate(
                [
                    self._read_alike(data, position, starts, length, found)
                    for starts, length in groups
                ]
            )
        self._read_singly(data, position, sorted(odd.tolist()), found)
        return records.end

    def _read_alike(
        self, data: memoryview, position: int, starts: Ints, length: int, found: _Found
    ) -> Ints:
        """Decode records of one length together, and return the starts of those that cannot be."""
        if len(starts) <= FEW:
            return starts
        width = padded(length)
        # The last one's padding may lie past the end.
        room = len(starts) - int(starts[-1] + HEADER + width > len(data))
        starts, broken = starts[:room], starts[room:]
        rows = unaligned(data, f"V{width}")[HEADER:][starts].view(np.uint8).reshape(-1, width)
        if (good := intact_rows(rows, length)) is not None:
            rows, starts, broken = rows[good], starts[good], np.append(broken, starts[~good])
        curves, odd = self._decoder.decode(rows, length, starts + position)
        for tag, curve in curves:
            found.curves[tag].append(curve)
        return np.concatenate([odd - position, broken])

    def _read_singly(
        self, data: memoryview, position: int, starts: list[int], found: _Found
    ) -> None:
        points = defaultdict(list)
        for start in starts:
            length = length_at(data, start) or 0
            record = bytes(data[start + HEADER : start + HEADER + length])
            try:
                event = read_event(record)
            except Malformed:
                found.damage.append(position + start)
                continue
            useful = event.scalars or event.texts or event.hparams
            if (useful or length <= _SMALL) and not intact(data, start, length):
                found.damage.append(position + start)
                continue
            for tag, offset, dtype in event.scalars:
                value = np.frombuffer(record, dtype, 1, offset).item()
                points[tag].append((event.step, value, event.time, position + start))
            if not event.plain:
                found.others.append((position + start, event))
        for tag, rows in points.items():
            found.curves[tag].append(Curve.of(*zip(*rows, strict=True)))

    def _batch(self, found: _Found) -> Batch:
        state = self._state
        named = defaultdict[str, list[Curve]](list)
        for tag, pieces in found.curves.items():
            named[label(tag)] += pieces
        batch = Batch({tag: merged(pieces) for tag, pieces in named.items()})
        self._note_first_points(batch, after=-1)
        state.framework = state.framework or framework_of(batch.curves, _TELLTALES)
        batch.marks = [Mark(at, "gap", text="a damaged record") for at in found.damage]
        for position, event in found.others:
            if event.opens_file or self._trains_again(position, event):
                batch.launches.append(position)
                batch.marks.append(Mark(position, "launch", time=_time_of(event)))
                state.first_point = state.first_record = None
                self._note_first_points(batch, after=position)
            batch.marks += self._marks(position, event)
        if (curve := batch.curves.get(_FINISH)) is not None:
            ends = zip(
                curve.positions.tolist(), curve.steps.tolist(), curve.times.tolist(), strict=True
            )
            batch.marks += [Mark(position, "finish", step, time) for position, step, time in ends]
        batch.marks.sort(key=lambda mark: mark.position)
        return batch

    def _note_first_points(self, batch: Batch, after: int) -> None:
        state = self._state
        if state.first_point is None:
            state.first_point = _first_position(batch.curves.values(), after)
        if state.first_record is None:
            training = (curve for tag, curve in batch.curves.items() if self._segmenter.trains(tag))
            state.first_record = _first_position(training, after)

    def _trains_again(self, position: int, event: Event) -> bool:
        """A notebook that calls an interrupted Trainer again goes on in the same file."""
        first = self._state.first_record
        return first is not None and first < position and _begins_training(event)

    def _marks(self, position: int, event: Event) -> list[Mark]:
        state = self._state
        if event.checkpoint is not None:
            return [Mark(position, "save", event.step, _time_of(event), text=event.checkpoint)]
        config = dict(event.hparams)
        # Text that comes once training is under way is a generated sample.
        if state.first_point is None or position < state.first_point or _begins_training(event):
            for tag, entries in event.texts.items():
                config |= (
                    entries
                    if tag.lower() in _CONFIG_TAGS and isinstance(entries, dict)
                    else {tag: entries}
                )
        if state.settings >= MAX_SETTINGS:
            return []
        state.settings += len(config)
        return setting_marks(config, position)


EVENTS = Format("tensorboard", "TensorBoard event files", "binary", _recognise, _Parser)
