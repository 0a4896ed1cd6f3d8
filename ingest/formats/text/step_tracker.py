"""Gives each record its step, and tells a restart from a new epoch or another rank's copy."""

from __future__ import annotations

import math
import struct
import zlib
from collections.abc import Iterable
from typing import Literal, NamedTuple

from msgspec import Struct

from ingest.formats.text import layouts
from ingest.formats.text.layouts import LineLayout

MAX_TRACKS = 16
RECENT = 16  # records among which an unlabelled rank's late copy is looked for
_SKEW = 5.0  # seconds by which two ranks may stamp one step apart; a relaunch takes longer
LONG_SILENCE = 3600.0  # seconds, after which a weak sign of another launch is enough
_SETTLED = 3  # lines with a loss and no step that it takes to believe in them
_HEADER_REACH = 3  # lines after a header, or after its last entry, that may still belong to it


class Record(NamedTuple):
    layout: LineLayout
    values: list[float]
    step: float  # as printed; NaN if there is none
    label: str  # the process that printed it, if the line says
    time: float
    ordinal: int  # how many lines with anything on them came before it
    texts: int  # and how many of those could be no record
    after_end: bool = False  # the launch has died, exited or said that it finished

    @property
    def total(self) -> int:
        """The 100 of "step 10/100"; 0 if there is none."""
        total = 0 if self.layout.total is None else self.values[self.layout.total]
        return int(total) if 0 <= total < 2**53 else 0


class Placement(NamedTuple):
    step: int
    track: str
    priority: int
    prefix: str = ""


RESTART: Literal["restart"] = "restart"


class StepTrack(Struct, array_like=True):
    """The lines of one kind, which count the same steps."""

    priority: int
    stepless: bool
    offset: int = 0  # the steps of the earlier epochs, where the count starts again in each
    step: int = -1
    stride: int = 1
    count: int = 0
    epoch: float | None = None
    total: int = 0
    label: str = ""
    time: float = math.nan
    texts: int = 0
    signatures: list[int] = []  # of the layouts seen at this step
    recent: list[int] = []
    spans_epochs: bool = False  # whether its count was seen to go on from one epoch into the next
    echoes: bool = False  # whether steps were seen more than once, as when several ranks print
    awaited: int = -1  # the step whose second drawing is to come


class Header(Struct, array_like=True):
    step: int
    label: str
    ordinal: int
    repeated: bool
    doubtful: bool
    offset: int = 0  # as in `StepTrack`
    total: int = 0
    bullets: bool = False  # as in `LineLayout`


class StepTracker(Struct, array_like=True):
    tracks: dict[str, StepTrack] = {}
    epoch: float | None = None  # of the latest line that named one
    first_epoch: int = 1  # what the file calls its first epoch
    wraps: bool = False  # whether the file's steps are known to start again in each epoch
    header: Header | None = None
    # By signature: the step, fingerprint and label of the latest.
    evaluated: dict[int, tuple[int, int, str]] = {}
    first_step: int | None = None
    latest: int | None = None  # the step of the latest record of any kind
    runs_on: bool = False  # whether the file's steps are known to go on through the epochs
    # Steps of earlier epochs that were added to the stored ones before `runs_on` was known.
    surplus: int = 0

    def after_restart(self) -> StepTracker:
        return StepTracker(first_epoch=self.first_epoch, wraps=self.wraps, runs_on=self.runs_on)

    @property
    def counted_out(self) -> bool:
        """Whether the latest record was the last of a total that is the whole run's."""
        lead = self.lead
        if lead is None or not lead.total or (self.epoch is not None and not self.runs_on):
            return False
        return lead.step - lead.offset + lead.stride >= lead.total

    @property
    def lead(self) -> StepTrack | None:
        if len(self.tracks) < 2:
            return next(iter(self.tracks.values()), None)
        return max(self.tracks.values(), key=lambda track: (track.priority, track.count))

    @property
    def trained(self) -> bool:
        return (lead := self.lead) is not None and (
            lead.priority > layouts.BARE or lead.count >= _SETTLED
        )

    @property
    def counted(self) -> bool:
        """Whether stored steps are counts of records."""
        return (lead := self.lead) is not None and lead.stepless and lead.priority != layouts.EPOCHS

    def place(self, record: Record) -> Placement | Literal["restart"] | None:
        """Where a record's values go; None if they go nowhere."""
        layout = record.layout
        if layout.step is not None and math.isnan(record.step):
            return None
        if "verl" in self.tracks and _may_be_generated(record):
            return None
        self._note_epoch(record)
        if layout.role == "header":
            return self._header(record)
        header = self.header
        if header and layout.step is None and self._under(header, record):
            header.ordinal = record.ordinal
            return None if header.repeated else self._entry(header, record)
        if header and header.bullets and _may_be_generated(record):
            return None
        if self._opens_stage(record):
            return RESTART
        if layout.role == "train":
            return self._train(record)
        return None if layout.role == "entry" else self._aside(record)

    def _note_epoch(self, record: Record) -> None:
        layout = record.layout
        if layout.epoch is None or layout.role == "eval":
            return
        if 0 <= (epoch := record.values[layout.epoch]) < 1e9:
            self.epoch = epoch
            self.first_epoch = min(self.first_epoch, int(epoch))

    def _opens_stage(self, record: Record) -> bool:
        """Whether a count of steps begins anew after an end, perhaps on another kind of line."""
        layout, lead = record.layout, self.lead
        if lead is None or not record.step < lead.step - lead.offset or layout.doubtful:
            return False
        if layout.role == "eval":
            begins = record.step == 0 and not layout.in_epoch and not layout.total
        else:
            new_kind = layout.track not in self.tracks and layout.priority >= layouts.STEPPED
            # "batch 5/74", with no epoch, is one pass over some data, as a last evaluation makes.
            one_pass = layout.in_epoch and self.epoch is None
            begins = layout.role == "train" and new_kind and not one_pass
            if begins and record.time - lead.time > LONG_SILENCE:
                return True
        return begins and (record.after_end or self.counted_out)

    def _header(self, record: Record) -> Literal["restart"] | None:
        layout, track, before = record.layout, self.tracks.get("block"), self.header
        if layout.step is None or (before and self._gives_way(record, before)):
            return None
        step, repeated = self._first_step(record), False
        if track:
            step = self._unwrapped(track, record)
            repeated = step <= track.step and before is not None and record.label != track.label
            if step < track.step and not repeated and track is self.lead:
                return RESTART
            repeated |= step < track.step
        self.header = Header(
            step,
            record.label,
            record.ordinal,
            repeated,
            layout.doubtful,
            offset=step - int(record.step),
            total=record.total,
            bullets=layout.bullet,
        )
        return None

    @staticmethod
    def _gives_way(record: Record, before: Header) -> bool:
        """Whether a header counts for less than the one before it."""
        if before.bullets:
            return not record.layout.bullet  # "Step 2" in a generated answer
        near = record.ordinal - before.ordinal <= _HEADER_REACH
        return record.layout.doubtful and near and not before.doubtful

    def _under(self, header: Header, record: Record) -> bool:
        layout = record.layout
        near = record.ordinal - header.ordinal <= _HEADER_REACH
        if header.bullets:
            return layout.bullet
        if "block" not in self.tracks and self.trained:
            # A closing summary must not take the lead from the records.
            near &= not (record.after_end or (self.counted and layout.loss is None))
            return near and (layout.role == "entry" or layout.priority == layouts.BARE)
        if layout.role == "entry":
            return near or "/" in layout.fields[0].name
        return near and layout.priority == layouts.BARE

    def _entry(self, header: Header, record: Record) -> Placement | None:
        track = self._track("block", layouts.BLOCK, False)
        if track is None:
            return None
        if header.step > track.step:
            self._advance(track, header.step, record._replace(label=header.label))
            track.offset, track.total = header.offset, header.total
        elif record.layout.signature in track.signatures:
            return None
        track.signatures = [*track.signatures[-200:], record.layout.signature]
        return Placement(header.step, "block", track.priority)

    def _track(self, name: str, priority: int, stepless: bool) -> StepTrack | None:
        if name not in self.tracks and len(self.tracks) < MAX_TRACKS:
            self.tracks[name] = StepTrack(priority, stepless)
        return self.tracks.get(name)

    def _train(self, record: Record) -> Placement | Literal["restart"] | None:
        layout = record.layout
        if layout.track not in self.tracks and not _begins_track(record):
            return None
        if (track := self._track(layout.track, layout.priority, layout.step is None)) is None:
            return None
        lead = self.lead or track
        if lead is not track and (track.stepless or self.counted):
            repeats = record.label != track.label or [fingerprint(0, record)] == track.recent[-1:]
            if track.count and repeats:
                return None
            self._advance(track, max(lead.step, track.step, 0), record)
            track.recent = [fingerprint(0, record)]
        elif layout.step is None:
            if (step := self._count(track, record)) is None or step == RESTART:
                return step
            self._advance(track, step, record)
            track.recent = [fingerprint(0, record)]
        else:
            step = self._unwrapped(track, record) if track.count else self._first_step(record)
            if step <= track.step:
                return self._again(track, step, record)
            if layout.drawn_twice and _is_first_drawing(track, step, record):
                track.awaited = step
                return None
            track.offset = step - int(record.step)
            self._advance(track, step, record)
        return Placement(track.step, layout.track, track.priority, layout.prefix)

    def _count(self, track: StepTrack, record: Record) -> int | Literal["restart"] | None:
        """The step of a record that prints none: its epoch, or else one more than the last."""
        layout = record.layout
        if track.count:
            # A loss of exactly 0, or NaN, can repeat in earnest.
            varied = layout.loss is not None and abs(record.values[layout.loss]) > 0
            # A record that follows a redrawn bar has lost its label.
            other = record.label != track.label and record.label and track.label
            if other or (
                varied and track.recent == [fingerprint(0, record)] and len(record.values) > 1
            ):
                return None
        if layout.epoch is None or self.epoch is None:
            return max(track.step, 0) + 1
        if track.epoch is not None and self.epoch < track.epoch:
            return RESTART
        if layout.priority == layouts.EPOCHS and not track.count and self.epoch % 1:
            track.priority -= 1  # a share of an epoch is no step
        return (
            max(int(self.epoch), track.step)
            if track.priority == layouts.EPOCHS
            else max(track.step, 0) + 1
        )

    def _first_step(self, record: Record) -> int:
        """A launch that resumes in a later epoch goes on from the steps of the earlier ones."""
        layout, total = record.layout, record.total
        if self._counts_in_epoch(layout) and self.epoch is not None:
            return min(int(record.step) + total * max(0, int(self.epoch) - self.first_epoch), 2**53)
        return int(record.step)

    def _counts_in_epoch(self, layout: LineLayout) -> bool:
        return self.wraps or (layout.in_epoch and not self.runs_on)

    def _epochs_since(self, track: StepTrack) -> int:
        if self.epoch is None:
            return 0
        return 1 if track.epoch is None else int(self.epoch) - int(track.epoch)

    def _unwrapped(self, track: StepTrack, record: Record) -> int:
        """A printed step, with those of the earlier epochs added if it starts again in each."""
        printed, before = int(record.step), track.step - track.offset
        epochs = self._epochs_since(track)
        if epochs < 0 and track.offset:
            return self._first_step(record) if track.total else printed
        anew = self._counts_in_epoch(record.layout)
        falls = printed < before or (printed == before and anew)
        if epochs > 0 and not falls:
            self._note_running_on(track, printed - before, anew)
        near_total = before + max(2 * track.stride, track.total // 10) >= track.total
        ran_out = record.layout.priority == layouts.BAR and near_total and printed < before
        if ran_out or (falls and epochs > 0 and not track.spans_epochs):
            self.wraps = True
            has_total = track.total >= max(before, 1)
            length = track.total if has_total else before + track.stride * (printed == 0)
            return min(track.offset + length * max(1, epochs) + printed, 2**53)
        return track.offset + printed

    def _note_running_on(self, track: StepTrack, rise: int, anew: bool) -> None:
        """A new epoch began, and the count did not start again."""
        if not anew:
            track.spans_epochs = True
        elif not self.wraps and track is self.lead and track.count > 2 and rise == track.stride:
            track.spans_epochs = self.runs_on = True
            self.surplus = track.offset

    def _again(
        self, track: StepTrack, step: int, record: Record
    ) -> Placement | Literal["restart"] | None:
        """A step that is not new: another rank's copy, more about the same step, or a restart."""
        layout = record.layout
        if record.label != track.label or layout.doubtful:
            return None
        if step < track.step:
            if layout.in_epoch and track.count == 1 and record.texts == track.texts:
                return None  # batches that are taken from the last to the first
            copy = _is_late_copy(track, step, record)
            track.echoes |= copy
            return RESTART if track is self.lead and not copy else None
        if layout.priority == layouts.BAR:
            track.offset, track.epoch = step - int(record.step), self.epoch
            return None
        if track is self.lead and _is_redone(track, record):
            return RESTART
        if layout.signature in track.signatures:
            track.echoes = True
            if fingerprint(step, record) in track.recent:
                return None
        elif layout.loss is not None and len(track.signatures) < 200:
            # A second loss for one step, on another kind of line, is an estimate made during an
            # evaluation.
            track.signatures.append(layout.signature)
            if layout.val_loss is not None:
                return Placement(step, "estimate", 0)
        self._advance(track, step, record)
        return Placement(step, layout.track, track.priority, layout.prefix)

    def _advance(self, track: StepTrack, step: int, record: Record) -> None:
        layout = record.layout
        if step > track.step:
            track.stride = step - track.step if track.count else 1
            track.signatures = []
        if layout.role == "train" and layout.signature not in track.signatures:
            track.signatures.append(layout.signature)
        track.step, track.epoch = step, self.epoch
        track.label, track.time, track.texts = record.label, record.time, record.texts
        track.count += 1
        track.total = record.total
        track.recent.append(fingerprint(step, record))
        del track.recent[:-RECENT]
        self.latest = step
        if self.first_step is None:
            self.first_step = step

    def leads(self, place: Placement) -> bool:
        """Whether a record was placed by the step that it prints, on the leading track."""
        track = self.tracks.get(place.track)
        return (
            track is not None
            and track is self.lead
            and not track.stepless
            and place.priority != layouts.BLOCK
        )

    def skip_ahead(
        self,
        place: Placement,
        records: int,
        layout: LineLayout,
        latest: Iterable[tuple[float, list[float]]],
    ) -> int:
        """Count records that went on from a placed one, unseen.

        `latest` has the printed step and the values of the last `RECENT` of them. Returns what to
        add to their printed steps.
        """
        track = self.tracks[place.track]
        track.count += records
        for step, values in latest:
            track.recent.append(_fingerprint(int(step) + track.offset, layout, values))
        return track.offset

    def _aside(self, record: Record) -> Placement | None:
        """An evaluation, or numbers of no known meaning. They take a step but never move one."""
        layout = record.layout
        if (layout.role == "extra" and not self.trained) or self._counts_own_batches(record):
            return None
        step = self._step_aside(record)
        before, mark = self.evaluated.get(layout.signature), fingerprint(step, record)
        if before and before[0] == step and (before[1] == mark or before[2] != record.label):
            return None
        if before or len(self.evaluated) < 4 * MAX_TRACKS:
            self.evaluated[layout.signature] = step, mark, record.label
        if layout.role == "eval":
            self.latest = step
        priority = layout.priority + layouts.BAR * (layout.priority <= layouts.EPOCHS)
        # verl prints its first evaluation alone, and the later ones within its training records.
        track = layout.track if layout.one_printer else layout.role
        return Placement(step, track, priority, layout.prefix)

    def _counts_own_batches(self, record: Record) -> bool:
        """Whether a line shows progress through an evaluation, and not its result."""
        layout, lead, total = record.layout, self.lead, record.total
        if lead is None:
            return layout.in_epoch
        if layout.in_epoch:
            return total != lead.total or layout.priority == layouts.BAR
        return bool(total and lead.total) and total != lead.total

    def _step_aside(self, record: Record) -> int:
        layout, lead = record.layout, self.lead
        if lead is None:
            return 0 if layout.step is None else int(record.step)
        if not layout.in_epoch:
            if layout.step is not None and not (lead.stepless or lead.offset):
                return int(record.step)
            by_epoch = lead.priority == layouts.EPOCHS
            if by_epoch and layout.epoch is not None and 0 <= record.values[layout.epoch] < 1e9:
                return int(record.values[layout.epoch])
        return max(lead.step, 0)


def _may_be_generated(record: Record) -> bool:
    """Whether a line may be one of the model's own answers, in a log that prints them."""
    layout = record.layout
    return not (layout.framework or layout.priority == layouts.PATTERN or record.after_end)


def _begins_track(record: Record) -> bool:
    """Whether a record is enough to believe in a new kind of training line."""
    layout = record.layout
    if layout.doubtful:
        return False
    if layout.priority == layouts.COUNTED:
        return True
    if layout.loss is None:
        # DeepSpeed prints a rate for step 0 while it sets up, also when it is about to resume.
        return record.step != 0 or layout.priority >= layouts.STEPPED
    # "loss = 0.0" with no step is more likely source code than a record.
    return layout.step is not None or record.values[layout.loss] != 0


def _is_first_drawing(track: StepTrack, step: int, record: Record) -> bool:
    return step != track.awaited and track.recent[-1:] == [fingerprint(track.step, record)]


def _is_redone(track: StepTrack, record: Record) -> bool:
    """Whether the latest step comes again from another launch."""
    same_kind = record.layout.signature in track.signatures
    if record.layout.redoes_saved_step:
        copy = same_kind and fingerprint(track.step, record) in track.recent
        return track.count > RECENT and not (copy or track.echoes)
    if not same_kind:
        return False
    if record.total and track.total and record.total != track.total:
        return True
    return record.texts != track.texts and record.time - track.time > LONG_SILENCE


def _is_late_copy(track: StepTrack, step: int, record: Record) -> bool:
    """Whether an earlier step, with the same label, is another rank's and no restart."""
    if record.texts != track.texts:
        return False  # a relaunch prints something first
    if record.time < track.time:
        return True
    if track.echoes:
        return track.step - step <= 2 * track.stride or fingerprint(step, record) in track.recent
    # A deterministic resume repeats losses too, but another rank's copies begin with the first.
    early = track.count <= RECENT and not record.time > track.time + _SKEW
    return early and fingerprint(step, record) in track.recent[:1]


def fingerprint(step: int, record: Record) -> int:
    """The same for two ranks' copies of a record, whose timings differ but whose loss does not."""
    return _fingerprint(step, record.layout, record.values)


def _fingerprint(step: int, layout: LineLayout, values: list[float]) -> int:
    shared = [values[at] for at in layout.identifying]
    return zlib.crc32(struct.pack(f"<q{len(shared)}d", step, *shared))
