"""Follows one launch through its messages, and tells when one belongs to the next launch."""

from __future__ import annotations

import math
import posixpath
from typing import NamedTuple

from msgspec import Struct

from domain.logs import CLEAN_EXIT, Mark, MarkKind
from ingest.formats.text.facts import count, facts_in
from ingest.formats.text.message_pattern import JOINED, LAUNCHER, LOADED, MessagePattern
from ingest.formats.text.saves import checkpoint_in, is_one_part, save_folder
from ingest.formats.text.styles import FORKS

_OPENINGS = ("banner", "load", "resume", "fresh", "starts_at")
_ABANDONED = 6 * 3600.0  # seconds without a step, after which a load is no longer an evaluation's
_MAX_HOST_MARKS = 2000
_MAX_PLACED_RANKS = 4096
# Ranks of one host print together, so few names are needed to pass over repeats.
_REMEMBERED_HOSTS = 64


class PrintedMessage(NamedTuple):
    """One message on one line."""

    message: MessagePattern
    words: str  # with secrets masked, as are the groups
    groups: dict[str, str]
    label: str
    position: int
    time: float | None  # the latest printed
    own_time: float  # printed on this line, or NaN

    def checkpoint(self) -> tuple[int | None, str]:
        return checkpoint_in(self.words, self.groups)


class Progress(NamedTuple):
    """What the records of the launch have shown so far."""

    trained: bool
    first_step: int | None
    step: int | None
    label: str
    time: float
    counted_out: bool  # the latest record was the last of the total that it printed


class _Saving(Struct, array_like=True):
    step: int | None
    path: str
    confirmed: bool  # whether the framework will say when it is done


class LaunchState(Struct, array_like=True):
    banners: dict[str, str] = {}  # the hint of each seen, and the process that printed it first
    stage: int = -1
    over: bool = False  # it died, exited or finished
    finished: bool = False  # it said so; whether it reached its end is for the analysis to judge
    origin: tuple[str, int | None] | None = None  # "resume" or "fresh", and the step
    loading: str = ""
    saving: _Saving | None = None
    saved: int | None = None
    # Whether a framework's rows tell its saves, which makes the generic rows noise.
    own_saves: bool = False
    facts: dict[str, str] = {}
    hosts: list[str] = []
    host_marks: int = 0
    hints: list[str] = []  # frameworks that its messages point to
    unused: bool = False  # holds the place of a field that the first release stored
    erred: bool = False
    set_folder: str = ""  # the save folder as its settings give it
    folder_settled: bool = False  # whether the save messages have no more to say of that folder
    group_size: int = 0  # of the largest process group that has named its ranks' hosts
    placed_ranks: set[int] = set()  # those whose host is known
    shown: list[str] = []  # the keys of its "trainer" marks

    def framework(self, of_records: str | None) -> str | None:
        if of_records is None or of_records == "deepspeed":
            of_records = next(iter(self.hints), of_records)
        return next((hint for hint in self.hints if of_records in FORKS.get(hint, ())), of_records)

    def is_next(self, said: PrintedMessage, progress: Progress) -> bool:
        """Whether a message was printed by a later launch than this one."""
        message = said.message
        if message.action == "imported":
            # In an error file with no banner, this is the only sign of a relaunch.
            return self.erred and not (self.banners or progress.trained)
        if message.action == "tracker":
            return progress.trained and (self.over or progress.counted_out)
        if message.action not in _OPENINGS:
            return False
        if message.action == "load" and message.generic:
            return not self.finished and said.own_time - progress.time > _ABANDONED
        if not progress.trained:
            return self._opens_twice(said)
        if message.generic and message.action != "resume":
            return self.over and not self.finished  # some loops print theirs at every epoch
        if self.over:
            loads_best_model = self.finished and message.generic
            return not loads_best_model
        return not self._comes_late(said, progress)

    def _opens_twice(self, said: PrintedMessage) -> bool:
        """Whether a banner comes again in a way that one launch's many ranks do not explain."""
        first = self.banners.get(said.message.hint)
        if first is None:
            return False
        if self.over or said.message.once:
            return True
        # Every launcher has started before the ranks can meet.
        return _stage(said.message) <= LAUNCHER and self.stage > JOINED and first == said.label

    def _comes_late(self, said: PrintedMessage, progress: Progress) -> bool:
        """Whether an opening message among the steps is this launch's own, held in a buffer."""
        message = said.message
        if said.own_time < progress.time:
            return True
        if (first := self.banners.get(message.hint)) is not None:
            return first != said.label and not message.once
        if not self.banners:
            return False
        in_order = _stage(message) >= self.stage
        # One rank prints the banners and another the steps.
        if said.label and progress.label and said.label != progress.label:
            return in_order
        if not in_order or (self.origin and message.action in ("resume", "fresh")):
            return False
        if message.action != "resume":
            return True
        step, first_step = said.checkpoint()[0], progress.first_step
        return step is not None and first_step is not None and step < first_step

    def hear(self, said: PrintedMessage, progress: Progress) -> list[Mark]:
        """Take in a message, and return the marks that it leaves."""
        message = said.message
        if message.framework and message.framework not in self.hints:
            self.hints.append(message.framework)
        marks = []
        if message.action != "rank_host":
            for key, text in facts_in(said.groups):
                marks += self.fact(key, text, said.position, said.time)
        if message.shows and message.shows not in self.shown and not progress.trained:
            self.shown.append(message.shows)
            marks.append(_mark(said, "trainer", key=message.shows))
        if message.action in _OPENINGS:
            return self._opening(said, progress) + marks
        return marks + self._event(said, progress)

    def _event(self, said: PrintedMessage, progress: Progress) -> list[Mark]:
        match said.message.action:
            case "save_begin" | "save":
                return self._save(said, progress)
            case "save_took" if self.saved is not None:
                return [_mark(said, "save", self.saved)]
            case "delete":
                return [_mark(said, "delete", *said.checkpoint())]
            case "eval" if progress.trained:
                return [_mark(said, "eval", progress.step)]
            case "finish" | "exited":
                return self._end(said, progress)
            case "rank_host":
                return self._rank_host(said)
            case "died":
                self.over = True
                self.erred |= not said.message.generic  # a loop that says so has caught Ctrl-C
            case "raised":
                self.erred = True
                self.over |= progress.trained or bool(progress.step) or self.stage >= JOINED
        return []

    def _end(self, said: PrintedMessage, progress: Progress) -> list[Mark]:
        message = said.message
        if message.generic and self.over and not (self.erred or self.finished):
            return self.moved_on(said.position, said.time)  # from its save at Ctrl-C
        # A job script says "training finished" after a crash too.
        if self.finished or (message.generic and (self.over or not progress.trained)):
            return []
        if message.at_total and not progress.counted_out:
            return []
        self.over, self.finished = True, message.action == "finish"
        marks = self.moved_on(said.position, said.time, ended=True)
        if message.action == "exited":
            return [*marks, _mark(said, "finish", progress.step, key=CLEAN_EXIT)]
        step = said.checkpoint()[0] if "step" in said.groups else progress.step
        return [*marks, _mark(said, "finish", step)]

    def _rank_host(self, said: PrintedMessage) -> list[Mark]:
        """A rank's number within a smaller process group is not its number in the job."""
        groups = said.groups
        if "of_rank" not in groups:
            return []
        if "group_size" in groups:
            size = int(groups["group_size"])
            if size < max(self.group_size, int(self.facts.get("devices", 0))):
                return []
            if size > self.group_size:
                self.group_size, self.placed_ranks = size, set()
        rank = int(groups["of_rank"])
        if rank in self.placed_ranks or len(self.placed_ranks) >= _MAX_PLACED_RANKS:
            return []
        self.placed_ranks.add(rank)
        return [
            Mark(said.position, "rank_host", time=said.time, key=str(rank), text=groups["host"])
        ]

    def fact(self, key: str, text: str, position: int, time: float | None) -> list[Mark]:
        """A fact's mark, unless it repeats what is known."""
        if key == "hosts":
            if text in self.hosts or self.host_marks >= _MAX_HOST_MARKS:
                return []
            self.hosts = [*self.hosts[1 - _REMEMBERED_HOSTS :], text[:200]]
            self.host_marks += 1
        elif self.facts.get(key) == text[:200]:
            return []
        else:
            self.facts[key] = text[:200]
        return [Mark(position, "fact", time=time, key=key, text=text)]

    def _opening(self, said: PrintedMessage, progress: Progress) -> list[Mark]:
        message = said.message
        if message.generic and progress.trained:
            return []
        marks = [] if self.banners or progress.trained else [_mark(said, "launch")]
        self.banners.setdefault(message.hint, said.label)
        self.stage = max(self.stage, _stage(message))
        if message.action == "load":
            self.loading = said.checkpoint()[1]
            if self.loading:
                marks += self.fact("load_dir", self.loading, said.position, said.time)
        elif message.action != "banner":
            marks += self._origin(said)
        return marks

    def _origin(self, said: PrintedMessage) -> list[Mark]:
        """The mark of a resume or a fresh start, unless it adds nothing to an earlier one."""
        message = said.message
        step, path = said.checkpoint()
        if message.action == "starts_at":
            after = count(said.groups.get("after", ""))
            step, path = int(after) if after < 2**53 else max(0, (step or 0) - 1), ""
        origin = ("fresh", None) if message.action == "fresh" or step == 0 else ("resume", step)
        if self.origin:
            vaguer = origin == ("resume", None) and (message.generic or self.origin[0] == "resume")
            if vaguer or origin == self.origin:
                return []
        self.origin, self.loading = origin, path or self.loading
        if origin[0] == "fresh":
            return [_mark(said, "fresh")]
        return [_mark(said, "resume", step, self.loading)]

    def _save(self, said: PrintedMessage, progress: Progress) -> list[Mark]:
        message, saving = said.message, self.saving
        step, path = said.checkpoint()
        if message.generic and (self.own_saves or (progress.step is None and step is None)):
            return []
        self.own_saves |= not message.generic and message.confirms
        # "Model weights saved in checkpoint-500/model.bin" comes before the optimiser's turn.
        done = message.action == "save" and not (message.generic and is_one_part(path, step))
        if step is None:
            step = saving.step if saving and done else progress.step
        if self._is_old_news(step, path):
            return []
        marks = self._folder(said, path, step)
        if done:
            return [*marks, self._save_done(said, step, path)]
        return marks + self._save_begun(said, step, path)

    def _is_old_news(self, step: int | None, path: str) -> bool:
        """Whether a save is known already. Ray passes on a worker's lines long after the fact."""
        if step is None or self.saved is None:
            return False
        return step == self.saved or (step < self.saved and is_one_part(path, step))

    def _save_done(self, said: PrintedMessage, step: int | None, path: str) -> Mark:
        if (saving := self.saving) and saving.step == step:
            self.saving = None
            # DeepSpeed names only its own part of the Trainer's checkpoint.
            path = path if "/" in path else saving.path or path
        self.saved = step
        return _mark(said, "save", step, path, key="staged" if "staged" in said.groups else "")

    def _save_begun(self, said: PrintedMessage, step: int | None, path: str) -> list[Mark]:
        confirms = said.message.confirms and not said.message.generic
        if self.saving and self.saving.step == step:
            self.saving.confirmed |= confirms
            return []
        marks = self.moved_on(said.position, said.time)
        self.saving = _Saving(step, path, confirms)
        marks.append(_mark(said, "save_begin", step, path))
        return marks + (self.moved_on(said.position, said.time) if self.finished else [])

    def _folder(self, said: PrintedMessage, path: str, step: int | None) -> list[Mark]:
        """The save folder that the first save shows, unless the launch has named it already."""
        if self.folder_settled or "save_dir" in self.facts:
            return []
        folder = path if said.message.names_folder else save_folder(path, step)
        self.folder_settled = bool(folder)
        named = posixpath.normpath(self.set_folder).lstrip("./")
        if not folder or (named and f"/{named}/" in f"/{posixpath.normpath(folder)}/"):
            return []
        return self.fact("save_dir", folder, said.position, said.time)

    def moved_on(self, position: int, time: float | None, ended: bool = False) -> list[Mark]:
        """The job has gone on, so a save that it never confirms is done, at a time not known."""
        saving = self.saving
        if saving is None or (saving.confirmed and not ended):
            return []
        self.saving, self.saved = None, saving.step
        return [Mark(position, "save", saving.step, time, text=saving.path)]


def _stage(message: MessagePattern) -> int:
    return LOADED if message.action in ("resume", "fresh") else message.stage


def _mark(
    said: PrintedMessage, kind: MarkKind, step: int | None = None, text: str = "", key: str = ""
) -> Mark:
    groups = said.groups
    seconds = count(groups["ms"]) / 1000 if "ms" in groups else count(groups.get("seconds", ""))
    known = seconds if math.isfinite(seconds) else None
    return Mark(said.position, kind, step, said.time, key=key, text=text, seconds=known)
