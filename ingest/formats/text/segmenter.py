"""Walks the lines of a block that mean something, and cuts a new segment where a launch begins."""

from __future__ import annotations

import numpy as np

from domain.curves import Ints
from domain.logs import Mark
from domain.metrics import of_rank
from domain.secrets import mask_line
from ingest.formats.names import counts_one_device
from ingest.formats.settings import setting_marks, settings_beside
from ingest.formats.text import layouts
from ingest.formats.text.block import Block
from ingest.formats.text.block_output import BlockOutput
from ingest.formats.text.decorations import label_span, message_start, own_words, plain, rank_span
from ingest.formats.text.dumps import dump_marks, read_nested
from ingest.formats.text.excerpts import SURE
from ingest.formats.text.launch import PrintedMessage
from ingest.formats.text.layouts import LineLayout, best_claim
from ingest.formats.text.messages import MESSAGES, says_job_starts
from ingest.formats.text.numbers import number_in
from ingest.formats.text.pairs import Span
from ingest.formats.text.rank_reports import Report
from ingest.formats.text.reading import FileRead
from ingest.formats.text.records import MAX_FIELDS
from ingest.formats.text.segment import SegmentState
from ingest.formats.text.shapes import (
    BLANK,
    MAX_LINE,
    MAX_MESSAGE,
    MAX_RECORD,
    OPENING_LINES,
    Shape,
    is_remark,
)
from ingest.formats.text.source_code import MAY_BE_CODE, OPENS_CODE
from ingest.formats.text.step_tracker import LONG_SILENCE, RECENT, RESTART, Placement, Record

MAX_SETTINGS = 4000  # a segment. Megatron prints about 900.
MAX_DUMP = 1 << 17  # bytes of one line; fairseq's whole config takes about 10,000
MAX_MESSAGE_LINE = 16 << 10  # bytes; a message may come after a long progress bar
MAX_SPARE = 8000  # characters of settings held for a launch that has not yet shown itself
MAX_SPARE_LINES = 200
MAX_RANKS = 4096  # whose own measures are kept
LONG_LINE = f"a line of more than {MAX_LINE >> 20} MiB was passed over"
# The kinds of mark, and facts, whose first line in a segment is kept.
_CITED = frozenset({"resume", "fresh", "save_begin", "save", "finish", "load_dir", "save_dir"})
WIDE_RECORD = f"a record is read only up to {MAX_FIELDS:,} numbers and {MAX_RECORD >> 10} KiB"
HOLE = "NUL bytes stand where output was lost, as after a node crash"


def _tells_more(shape: Shape) -> bool:
    """Whether a record holds an evaluation or an error too, or is too wide."""
    is_error = shape.alarm is not None and shape.alarm[0] == SURE
    return shape.layout is not None and (shape.layout.evaluates or shape.clipped or is_error)


class BlockSegmenter:
    # The open segment, and the marks that this read adds to it. They are set once there is a line.
    segment: SegmentState
    marks: list[Mark]

    def __init__(self, reading: FileRead, block: Block, position: int) -> None:
        self.reading, self.block = reading, block
        self.output = BlockOutput(reading, block, position)
        self.filled = block.where(lambda shape: shape is not BLANK)
        self.ordinals = self.filled.cumsum() + reading.state.ordinal
        self.texts = (
            block.where(lambda shape: shape.text and not shape.layout).cumsum()
            + reading.state.texts
        )

    def run(self) -> None:
        block, state, output = self.block, self.reading.state, self.output
        gaps = self._gaps()
        if state.ordinal < OPENING_LINES:
            self._note_openings()
        busy = block.where(lambda shape: shape.speaks or shape.wording in state.openings)
        busy[list(gaps)] = True
        if len(started := np.flatnonzero(self.filled | busy)):
            self._enter(output.position(started[0]))
            if busy.any():
                self._walk(np.flatnonzero(busy), gaps)
            output.hand_over(len(block))
        state.time, state.newlines = output.time(-1), int(output.newlines[-1])
        state.ordinal, state.texts, state.in_hole = (
            int(self.ordinals[-1]),
            int(self.texts[-1]),
            bool(block.breaks[-1] == 0),
        )

    def _enter(self, position: int) -> None:
        addition = self.reading.addition(position)
        self.segment, self.marks = addition.segment, addition.marks

    def _note_openings(self) -> None:
        block = self.block
        for line in np.flatnonzero(self.filled & (self.ordinals <= OPENING_LINES)).tolist():
            wording = block.shapes[block.kinds.item(line)].wording
            if wording and is_remark(block.masked[line]):
                self.reading.state.openings.append(wording)

    def _gaps(self) -> dict[int, str]:
        block = self.block
        hole = block.breaks == 0
        if not (len(block.overlong) or hole.any()):
            return {}
        goes_on = np.concatenate([[self.reading.state.in_hole], hole[:-1]]) & (
            block.starts == block.ends
        )
        return dict.fromkeys(np.flatnonzero(hole & ~goes_on).tolist(), HOLE) | dict.fromkeys(
            block.overlong.tolist(), LONG_LINE
        )

    def _walk(self, lines: Ints, gaps: dict[int, str]) -> None:
        block, output = self.block, self.output
        stops = self._bulk_ends(lines, gaps).tolist()
        numbers, kinds = lines.tolist(), block.kinds[lines].tolist()
        index = 0
        while index < len(numbers):
            line, shape, stop = numbers[index], block.shapes[kinds[index]], stops[index]
            index += 1
            if line in gaps:
                self.reading.gap(output.position(line), gaps[line], output.time(line))
            if shape.names_host and self.segment.last_record is not None:
                continue  # ranks meet before the first step, but may say so again and again
            place = self._line(line, shape)
            if stop <= index + 1 or not (place and shape.layout):
                continue  # a single record is no quicker in bulk
            if self._opens_streak(line, shape, place):
                self._take_streak(lines[index:stop], shape.layout, place)
                index = stop

    def _bulk_ends(self, lines: Ints, gaps: dict[int, str]) -> Ints:
        """For each of `lines`, the index up to which those after it may be taken in bulk.

        The last two of a streak go the slow way, which leaves the track as if all had. So do a few
        more, if one of them has more to tell than its numbers.
        """
        block = self.block
        ends, epochs = block.streak_ends(lines), np.floor(block.epochs[lines])
        eventful = block.where(_tells_more)
        eventful[list(gaps)] = True
        eventful = eventful[lines]
        eventful[1:] |= epochs[1:] != epochs[:-1]
        events = eventful.cumsum()
        since = np.maximum(np.arange(len(lines)), ends - RECENT - 2)
        return np.where(events[ends - 1] == events[since], ends - 2, ends - RECENT - 1)

    def _take_streak(self, lines: Ints, layout: LineLayout, place: Placement) -> None:
        block, latest = self.block, lines[-RECENT:]
        values = block.values[layout][block.rows[latest]].tolist()
        records = zip(block.steps[latest].tolist(), values, strict=True)
        offset = self.segment.tracks.skip_ahead(place, len(lines), layout, records)
        self.output.add_streak(lines, layout, place, offset)

    def _opens_streak(self, line: int, shape: Shape, place: Placement) -> bool:
        """Whether the records that merely go on from this one can be taken in bulk."""
        segment = self.segment
        if shape.messages or (segment.many_ranks and shape.rank[1]):
            return False
        return bool(self.output.training[line]) and segment.tracks.leads(place)

    def _line(self, line: int, shape: Shape) -> Placement | None:
        """Act on one line. Returns its place if it is a record."""
        place = None
        if not (shape.source and self._is_source(shape)):
            if shape.wording in self.reading.state.openings and self._opens_again(line, shape):
                self._cut(line, announced=True)
            if shape.bar:
                self._bar(line, shape.bar)
            if shape.layout:
                place = self._record(line, shape, shape.layout)
            if shape.messages:
                self._messages(line, shape)
            if shape.report:
                self._time_of_rank(line, shape.report)
        if shape.dump and not place:
            self._dump(line, shape)
        return place

    def _is_source(self, shape: Shape) -> bool:
        """Whether a line is part of a script that the job printed, and so says nothing."""
        if shape.source != MAY_BE_CODE:
            self.segment.in_source = shape.source == OPENS_CODE
        return self.segment.in_source

    def _label(self, line: int, shape: Shape) -> str:
        start, end = shape.label
        return self.block.raw(line)[start:end].decode(errors="replace").strip() if end else ""

    def _opens_again(self, line: int, shape: Shape) -> bool:
        """Whether the file's first words come again in a way that shows a relaunch with no banner.

        They do after an error or a long silence, or if they say that a job starts.
        """
        segment = self.segment
        if shape.wording in segment.chatter:
            return False
        if self.ordinals[line] <= OPENING_LINES or not segment.tracks.trained:
            return False
        text = plain(self.block.raw(line))
        if says_job_starts(text) and not label_span(text)[1]:
            return True
        if shape.wording == self.reading.state.openings[0] and self._breaks_silence(line):
            return True
        if not segment.launch.over:
            segment.chatter = [*segment.chatter, shape.wording]
        return segment.launch.over and not segment.launch.finished

    def _breaks_silence(self, line: int) -> bool:
        before = self.output.time(line - 1) if line else self.reading.state.time
        return before is not None and bool(self.output.times[line] - before > LONG_SILENCE)

    def _cut(self, line: int, announced: bool) -> None:
        """Start a segment at a line.

        A launch that no banner `announced` has printed its settings already, so they move with it.
        """
        spare = [] if announced else self.segment.spare
        self.output.hand_over(line)
        self.reading.cut(position := self.output.position(line))
        self._enter(position)
        for message in spare:
            self._settings(dump_marks(message, position))

    def _bar(self, line: int, bar: tuple[Span, Span]) -> None:
        raw, segment = self.block.raw(line), self.segment
        done, total = number_in(raw[slice(*bar[0])]), number_in(raw[slice(*bar[1])])
        if not done <= total < 2**53:
            return
        # An evaluation's bar is nested, so it ends by moving the cursor up.
        again = not done and segment.inference.starts_again(int(total), segment.launch.over)
        if again and not segment.launch.finished and b"\x1b[A" not in raw:
            self._cut(line, announced=False)
            segment = self.segment
        segment.inference.note_bar(int(done), int(total))
        saving_at = segment.launch.saving.step if segment.launch.saving else None
        if saving_at is not None and total == segment.inference.bar_total and done > saving_at:
            position, time = self.output.position(line), self.output.time(line)
            self.marks.extend(segment.launch.moved_on(position, time))

    def _record(self, line: int, shape: Shape, layout: LineLayout) -> Placement | None:
        output, segment = self.output, self.segment
        is_new = layout.track not in segment.tracks.tracks
        if layout.priority == layouts.BARE and segment.launch.over and is_new:
            return None  # a closing summary
        record = segment.goes_on_without_loss(self._read(line, shape, layout))
        # After the Trainer's closing summary, its records are another Trainer's.
        next_stage = (
            layout.priority == layouts.COUNTED and segment.inference.finished and not is_new
        )
        place = RESTART if next_stage else segment.tracks.place(record)
        if place == RESTART:
            self._cut(line, announced=False)
            segment = self.segment
            place = segment.tracks.place(record)
        self._note_printer(line, shape, record, placed=bool(place))
        if shape.clipped:
            self.reading.gap(output.position(line), WIDE_RECORD, output.time(line))
        if not isinstance(place, Placement):
            # Another rank's copy is no more worth keeping than the record itself.
            output.text[line] &= layout.role != "train" or bool(shape.alarm) or layout.doubtful
            return None
        output.add(line, layout, place)
        output.text[line] = bool(shape.messages or (shape.alarm and shape.alarm[0] == SURE))
        self._placed(line, record, place)
        return place

    def _note_printer(self, line: int, shape: Shape, record: Record, *, placed: bool) -> None:
        """Take the framework from its surest record, and keep what each rank says of itself."""
        segment, layout = self.segment, record.layout
        surer = layout.framework and layout.priority > segment.framework[0]
        if surer and (placed or layout.role == "header"):
            segment.framework = layout.priority, layout.framework
        if shape.rank[1] and layout.framework == segment.framework[1]:
            self._of_rank(line, shape, record)

    def _read(self, line: int, shape: Shape, layout: LineLayout) -> Record:
        block = self.block
        return Record(
            layout,
            values=block.values[layout][block.rows.item(line)].tolist(),
            step=block.steps.item(line),
            label="" if layout.one_printer else self._label(line, shape),
            time=self.output.times.item(line),
            ordinal=self.ordinals.item(line),
            texts=self.texts.item(line),
            after_end=self.segment.launch.over,
        )

    def _of_rank(self, line: int, shape: Shape, record: Record) -> None:
        """Keep a rank's own measures, from the record at which a second rank shows."""
        segment, track = self.segment, self.segment.tracks.tracks.get(record.layout.track)
        if track is None:
            return
        rank = int(self.block.raw(line)[slice(*shape.rank)])
        if segment.rank is None:
            segment.rank = rank
            self._fact(line, "rank", str(rank))
        segment.many_ranks |= rank != segment.rank
        if segment.many_ranks and record.step >= 0 and rank < MAX_RANKS and shape.layout:
            step = int(record.step) + track.offset
            self.output.add_of_rank(line, shape.layout, rank, step)

    def _time_of_rank(self, line: int, report: Report) -> None:
        segment = self.segment
        if report.heading is not None:
            segment.timer = report.heading
        elif report.rank and segment.timer and segment.has_room_for(segment.timer):
            rank = int(self.block.raw(line)[slice(*report.rank)])
            if rank < MAX_RANKS:
                self.output.add_time_of_rank(line, of_rank(segment.timer, rank))

    def _placed(self, line: int, record: Record, place: Placement) -> None:
        output, segment, layout = self.output, self.segment, record.layout
        segment.in_source = False
        under_header = place.priority == layouts.BLOCK
        if under_header:
            output.times[line] = output.latest[line]
        if layout.role == "train" or (under_header and not layout.evaluates):
            self._trained(line, record, place)
        if layout.evaluates and segment.evaluated != place.step:
            segment.evaluated = place.step
            runtimes = (field.at for field in layout.fields if field.name.endswith("_runtime"))
            seconds = next((record.values[at] for at in runtimes), None)
            tracks = segment.tracks
            step = segment.progress().step if tracks.counted else place.step - tracks.surplus
            self.marks.append(
                Mark(output.position(line), "eval", step, output.time(line), seconds=seconds)
            )

    def _trained(self, line: int, record: Record, place: Placement) -> None:
        segment, output = self.segment, self.output
        position, launch = output.position(line), segment.launch
        segment.count_record(record)
        if not segment.tracks.trained:
            return
        if segment.last_record is None:
            self._first_record(line, record)
        # A total that the steps have passed was only a phase's.
        within_total = place.step <= float(launch.facts.get("total_steps", "nan"))
        if not within_total and (total := self._total(record, place)):
            self._fact(line, "total_steps", str(total))
        segment.last_record, segment.spare, output.training[line] = position, [], True
        output.reached[line] = place.step
        launch.over = launch.finished = False
        if launch.saving:
            self.marks.extend(launch.moved_on(position, output.time(line)))

    def _first_record(self, line: int, record: Record) -> None:
        layout = record.layout
        self._settings(settings_beside(self.reading.context, self.output.position(line)))
        if layout.priority == layouts.COUNTED:
            self.segment.inference.look_around(self.reading.context)
        for field in layout.fields:
            if field.name == "v_num" and 0 <= (version := record.values[field.at]) < 1e9:
                self._fact(line, "log_version", str(int(version)))
        rate = best_claim(layout.fields, "tokens_per_sec")
        if rate and (one_device := counts_one_device(rate.name)) is not None:
            self._fact(line, "tokens_per_device", str(one_device).lower())

    def _total(self, record: Record, place: Placement) -> int:
        """The run's total of steps as a record shows it; 0 if what it prints may be one epoch's."""
        layout, tracks, known = record.layout, self.segment.tracks, self.segment.inference
        if layout.bullet and tracks.header and tracks.header.bullets:
            total = tracks.header.total * (known.total_epochs or 1)
            return int(min(total, known.total_steps or total, 2**53))
        if tracks.counted and layout.priority == layouts.COUNTED:
            return known.total_by_bar()
        of_run = not layout.in_epoch and (layout.framework or tracks.epoch is None)
        fits = place.step - tracks.surplus <= record.total
        return record.total if fits and (of_run or tracks.runs_on) else 0

    def _fact(self, line: int, key: str, text: str) -> None:
        position, time = self.output.position(line), self.output.time(line)
        self.marks.extend(self.segment.launch.fact(key, text, position, time))

    def _messages(self, line: int, shape: Shape) -> None:
        output, shown = self.output, self.segment.launch.shown
        messages = [MESSAGES[row] for row in shape.messages]
        if all(message.only_shows and message.shows in shown for message in messages):
            return  # as with every rank's traceback
        text = plain(self.block.raw(line)[:MAX_MESSAGE_LINE])
        words = mask_line(own_words(text))[:MAX_MESSAGE]
        for message in messages:
            if not (found := message.search(words)):
                continue
            groups = {name: value for name, value in found.groupdict().items() if value}
            if message.action == "rank_host" and (rank := text[slice(*rank_span(text))]):
                groups.setdefault("of_rank", rank)
            said = PrintedMessage(
                message,
                words[message_start(words) :],
                groups,
                label=self._label(line, shape),
                position=output.position(line),
                time=output.time(line),
                own_time=output.times.item(line),
            )
            self._hear(line, said)

    def _hear(self, line: int, said: PrintedMessage) -> None:
        segment, message = self.segment, said.message
        can_cut = said.position > segment.start and said.position != segment.last_record
        progress = segment.progress()
        if can_cut and segment.launch.is_next(said, progress):
            self._cut(line, announced=not message.generic and message.action != "tracker")
            segment, progress = self.segment, self.segment.progress()
        segment.in_source &= message.generic or message.action == "fact"
        marks = segment.launch.hear(said, progress)
        for mark in marks:
            segment.inference.note_mark(mark)
        segment.inference.note_message(said.groups)
        if marks:
            self.marks.extend(marks)
            for kind in sorted(_CITED & {m.key if m.kind == "fact" else m.kind for m in marks}):
                segment.excerpts.cited.setdefault(kind, said.position)
        if message.action in ("died", "raised", "finish", "exited"):
            segment.spare = []

    def _dump(self, line: int, shape: Shape) -> None:
        segment = self.segment
        message = plain(self.block.raw(line)[:MAX_DUMP])[shape.start :]
        if segment.launch.over or segment.last_record is not None:
            held = segment.spare
            if len(held) < MAX_SPARE_LINES and sum(map(len, held)) + len(message) <= MAX_SPARE:
                held.append(mask_line(message))
        elif segment.settings < MAX_SETTINGS:
            position = self.output.position(line)
            if (nested := read_nested(message, segment.nesting)) is not None:
                self._settings(setting_marks(nested, position))
            else:
                self._settings(dump_marks(message, position))

    def _settings(self, marks: list[Mark]) -> None:
        segment, kept = self.segment, self.marks
        for mark in marks:
            if mark.kind == "fact":
                # What a framework says of itself is surer than a key that sounds right.
                if mark.key in segment.launch.facts:
                    continue
                if mark.key == "save_dir":
                    segment.launch.set_folder = mark.text
            segment.settings += 1
            segment.inference.note_mark(mark)
            kept.append(mark)
