"""Checks a run's logged checkpoints against the disk, without ever waiting long for it."""

from __future__ import annotations

import math
import os
import threading
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from msgspec import Struct

from analysis.checkpoints.layouts import split
from analysis.checkpoints.logged import in_order_saved, save_interval
from domain.history import AttemptLog, RunLog
from domain.options import RunOptions
from domain.runs import Checkpoint, CheckpointState
from monitor.checkpoint_places import CheckpointPlace, folder_of, places, savers
from monitor.checkpoint_survey import Found, Survey

# Seconds for which a survey is trusted: under the minute at which live runs are checked.
_FRESH = 45.0
_FRESH_WHILE_SAVING = 5.0
# Seconds to wait for a survey. A slower one goes on in its thread, and a later check takes its
# result.
_PATIENCE = 1.5

# Surveys that outran the patience, by mount. While one hangs no other goes there, so a dead mount
# costs one wait and one thread.
_overdue: dict[tuple[str, ...], threading.Thread] = {}


class _Round(Struct):
    logged: Sequence[Checkpoint]  # as known before it looked: a later one cannot be called missing
    surveys: dict[str, Survey] = {}


class CheckpointDisk:
    """One a run."""

    def __init__(self) -> None:
        self._round = _Round(())
        self._thread: threading.Thread | None = None
        self._asked: tuple[object, ...] = ()
        self._asked_at = 0.0
        self._saving = False
        self._merged: tuple[tuple[object, ...], list[Checkpoint]] = ((), [])

    def check(
        self, log: RunLog, logged: Sequence[Checkpoint], options: RunOptions, now: float
    ) -> list[Checkpoint]:
        """The logged checkpoints as the disk shows them, and those found only there, by step."""
        if not log.attempts:
            return list(logged)
        last = log.attempts[-1]
        asked = (
            list(logged),
            len(log.attempts),
            last.paths,
            last.facts.save_dir,
            options.checkpoint_dir,
        )
        trusted_for = _FRESH_WHILE_SAVING if self._saving else _FRESH
        if asked != self._asked or not 0 <= now - self._asked_at < trusted_for:
            self._start(places(log, logged, options), logged, asked, now)
        seen = self._round
        if not seen.surveys:
            return list(logged)
        # Who saved a checkpoint that no log mentions depends on how far the attempts have come.
        highest = max(
            (step for found in seen.surveys.values() for step in found.by_step), default=0
        )
        state = (
            asked,
            id(seen),
            self._asked_at,
            min(highest, last.last_step or 0),
            [a.kept_until for a in log.attempts],
        )
        if state != self._merged[0]:
            self._merged = (state, _merge(log, logged, seen, options))
        checkpoints = self._merged[1]
        newest = in_order_saved(checkpoints[-3:])[-1:]
        self._saving = any(each.state not in ("complete", "set_aside") for each in newest)
        return list(checkpoints)

    def _start(
        self,
        places: list[CheckpointPlace],
        logged: Sequence[Checkpoint],
        asked: tuple[object, ...],
        now: float,
    ) -> None:
        mounts = {Path(place.candidates[0]).parts[:3] for place in places}
        if any(
            thread and thread.is_alive() for thread in (self._thread, *map(_overdue.get, mounts))
        ):
            return
        self._asked, self._asked_at = asked, now
        if not places:
            self._round = _Round(logged)
            return
        self._thread = threading.Thread(
            target=self._look, args=(places, logged), name="checkpoints", daemon=True
        )
        self._thread.start()
        self._thread.join(_PATIENCE)
        if self._thread.is_alive():
            _overdue.update(dict.fromkeys(mounts, self._thread))

    def _look(self, places: list[CheckpointPlace], logged: Sequence[Checkpoint]) -> None:
        seen = _Round(logged)
        for place in places:
            if found := place.locate(self._round.surveys.get(place.named)):
                seen.surveys[place.named] = found
        self._round = seen


def _merge(
    log: RunLog, logged: Sequence[Checkpoint], seen: _Round, options: RunOptions
) -> list[Checkpoint]:
    surveyed = {(checkpoint.attempt, checkpoint.step) for checkpoint in seen.logged}
    holders = {checkpoint.path: checkpoint for checkpoint in in_order_saved(logged)}
    merged: dict[int, Checkpoint] = {}
    for checkpoint in logged:
        named = folder_of(checkpoint, log, options)
        folder = seen.surveys.get(named)
        if folder and (checkpoint.attempt, checkpoint.step) in surveyed:
            name = split(checkpoint.path)[1] if checkpoint.path and checkpoint.path != named else ""
            overwritten = holders[checkpoint.path] is not checkpoint
            checkpoint = _on_disk(checkpoint, folder, name, overwritten=overwritten)
        merged[checkpoint.step] = checkpoint
    reach = save_interval(logged, log.attempts[-1].facts)
    for named, numbers in savers(log, logged, options).items():
        attempts = [attempt for attempt in log.trained if attempt.number in numbers]
        if attempts and (folder := seen.surveys.get(named)):
            for checkpoint in _unlogged(folder, attempts, reach):
                if _supersedes(checkpoint, merged.get(checkpoint.step)):
                    merged[checkpoint.step] = checkpoint
    return [merged[step] for step in sorted(merged)]


def _on_disk(checkpoint: Checkpoint, folder: Survey, name: str, *, overwritten: bool) -> Checkpoint:
    """`name` is the one that the log gave it, if any."""
    found = folder.by_step.get(checkpoint.step)
    if found is None and not overwritten:
        found = folder.by_name.get(name)
    if found:
        return _as_found(checkpoint, found)
    for moved in reversed(folder.set_aside):
        if moved.step == checkpoint.step and checkpoint.attempt <= (moved.attempt or math.inf):
            return replace(checkpoint, state="set_aside", path=moved.path)
    if not name and not folder.by_step:
        return checkpoint  # with no name to look for and no known layout, absence proves nothing
    path = os.path.join(folder.folder, name) if name else None
    return replace(checkpoint, state="missing", path=path)


def _as_found(checkpoint: Checkpoint, found: Found) -> Checkpoint:
    state: CheckpointState = "complete" if found.whole else "incomplete"
    return replace(checkpoint, state=state, path=found.path, modified=found.modified)


def _supersedes(new: Checkpoint, known: Checkpoint | None) -> bool:
    """Of two checkpoints of one step, the one on the kept curve counts, then the later."""
    if known is None:
        return True
    if new.state == "set_aside" or new.path == known.path:
        return False
    return (new.kept, new.attempt) > (known.kept, known.attempt)


def _unlogged(
    folder: Survey, attempts: Sequence[AttemptLog], reach: int | None
) -> Iterator[Checkpoint]:
    """What a folder holds, given to the attempts that saved there."""
    for step, found in folder.by_step.items():
        yield _as_found(_saved_by_one_of(attempts, step, reach), found)
    for moved in reversed(folder.set_aside):
        before = [each for each in attempts if each.number <= (moved.attempt or math.inf)]
        checkpoint = _saved_by_one_of(before or attempts, moved.step, reach)
        yield replace(checkpoint, state="set_aside", path=moved.path)


def _saved_by_one_of(attempts: Sequence[AttemptLog], step: int, reach: int | None) -> Checkpoint:
    """A checkpoint that no log mentions belongs to the latest attempt that trained through it."""
    for attempt in reversed(attempts):
        begin = attempt.resume_step if attempt.resume_step is not None else -1
        if begin < step <= (attempt.last_step or 0):
            return Checkpoint(step, "logged", attempt.number, attempt.keeps(step))
    last = attempts[-1]
    newest = last.last_step or 0
    if step <= newest:  # from before the logs begin, or saved after an attempt's last logged step
        begun = [each for each in attempts if each.kept and (each.first_step or 0) <= step]
        owner = begun[-1] if begun else attempts[0]
        return Checkpoint(step, "logged", owner.number, owner.keeps(step))
    # A buffered log trails its job, but a checkpoint far ahead of it was left by another run.
    near = step <= newest + (reach or max(1, newest // 4))
    return Checkpoint(step, "logged", last.number, near and last.keeps(newest))
