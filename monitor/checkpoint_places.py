"""Which folders hold a run's checkpoints, and where they are on this machine."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from analysis.checkpoints.layouts import is_file, layout_named, layout_of, split
from analysis.checkpoints.logged import saved_by
from domain.history import AttemptLog, RunLog
from domain.options import RunOptions
from domain.runs import Checkpoint
from monitor.checkpoint_survey import Sought, Survey, survey

# A job's working directory is seldom further above its log than logs/<experiment>/<job>.out.
_ANCESTORS = 3
# Where each launch saves to a new folder, as Lightning's and ms-swift's do, this many are seen.
_LAUNCHES = 30
_TRAINER_FILES = ("trainer_state.json", "trainer_log.jsonl", "logging.jsonl")


class CheckpointPlace(Struct, frozen=True):
    """A folder as the logs name it, and where it may be on this machine."""

    named: str
    candidates: tuple[str, ...]
    sought: Sought
    steps: frozenset[int]  # that the logs say were saved in it

    def locate(self, earlier: Survey | None) -> Survey | None:
        """None where it cannot be seen, or where a relative path fits two folders.

        Only the first candidate is believed without one of the logged checkpoints in it.
        """
        surveys = {}
        for candidate in self.candidates:
            try:
                surveys[candidate] = survey(candidate, self.sought, earlier)
            except (OSError, ValueError):  # ValueError: a NUL in the path
                continue
        fitting = {
            os.path.realpath(found.folder): found
            for found in surveys.values()
            if found.by_name or found.by_step.keys() & self.steps
        }
        if len(fitting) > 1:
            return None
        return next(iter(fitting.values()), surveys.get(self.candidates[0]))


def folder_of(checkpoint: Checkpoint, log: RunLog, options: RunOptions) -> str:
    """The folder that holds a checkpoint, as the user or the log names it; else empty."""
    if options.checkpoint_dir or checkpoint.path is None:
        return save_folder(log.attempt(checkpoint.attempt), options)
    folder, name = split(checkpoint.path)
    return folder if is_file(name) or layout_of(name, checkpoint.step) else checkpoint.path


def save_folder(attempt: AttemptLog, options: RunOptions) -> str:
    """The folder that an attempt's settings or the place of its logs give; else empty."""
    return options.checkpoint_dir or attempt.facts.save_dir or _beside(attempt)


def _beside(attempt: AttemptLog) -> str:
    """The checkpoint folder of a framework that keeps its logs in or next to it."""
    paths = list(map(Path, attempt.paths))
    if own_log := next((path for path in paths if path.name.startswith("nemo_log_")), None):
        earlier_launch = own_log.parent.name.startswith("run_")
        return str(own_log.parents[earlier_launch] / "checkpoints")
    for path in paths:
        folder = path.parent
        if path.name in _TRAINER_FILES:
            return split(str(folder))[0] if layout_named(folder.name) else str(folder)
        if "tfevents" in path.name and folder.parent.name == "runs":
            return str(folder.parent.parent)
        if "tfevents" in path.name and folder.name == "runs" and attempt.framework == "ms-swift":
            return str(folder.parent)
        if folder.name.startswith("version_"):
            return str(folder / "checkpoints")
    return ""


def savers(log: RunLog, logged: Sequence[Checkpoint], options: RunOptions) -> dict[str, set[int]]:
    """The numbers of the recent attempts that saved to each folder."""
    recent = {each.number: each for each in (log.trained or log.attempts)[-_LAUNCHES:]}
    found: dict[str, set[int]] = {}
    for number, attempt in recent.items():
        found.setdefault(save_folder(attempt, options), set()).add(number)
        for checkpoint in saved_by(attempt)[-1:]:
            found.setdefault(folder_of(checkpoint, log, options), set()).add(number)
    if newest := max(logged, key=lambda each: (each.attempt, each.step), default=None):
        found.setdefault(folder_of(newest, log, options), set()).add(newest.attempt)
    return found


def places(log: RunLog, logged: Sequence[Checkpoint], options: RunOptions) -> list[CheckpointPlace]:
    users = savers(log, logged, options)
    held: dict[str, list[Checkpoint]] = {named: [] for named in users}
    for checkpoint in logged:
        held.setdefault(folder_of(checkpoint, log, options), []).append(checkpoint)
    found = []
    for named, checkpoints in held.items():
        attempt = log.attempt(checkpoints[-1].attempt if checkpoints else max(users[named]))
        if candidates := _candidates(named, attempt, configured=named == options.checkpoint_dir):
            sought = _sought(named, checkpoints, options.framework or attempt.framework)
            steps = frozenset(checkpoint.step for checkpoint in checkpoints)
            found.append(CheckpointPlace(named, candidates, sought, steps))
    return found


def _sought(named: str, checkpoints: Sequence[Checkpoint], framework: str | None) -> Sought:
    layouts, unnumbered = set(), set()
    for checkpoint in checkpoints:
        if checkpoint.path and checkpoint.path != named:
            name = split(checkpoint.path)[1]
            layout = layout_of(name, checkpoint.step, framework)
            if layout is None or layout.step(name) is None:
                unnumbered.add(name)
            elif layout.key == "own":
                layouts.add(layout)
    return Sought(framework, layouts, unnumbered)


def _candidates(named: str, attempt: AttemptLog, *, configured: bool) -> tuple[str, ...]:
    if not named or "://" in named:
        return ()
    if configured:
        return (os.path.abspath(os.path.expanduser(named)),)
    local = [path for path in attempt.paths if os.path.isabs(path)]
    if not local:  # the same path on this machine would be another cluster's folder
        return ()
    if os.path.isabs(named):
        return (named,)
    if (beside := _beside(attempt)).endswith(f"/{os.path.normpath(named)}"):
        return (beside,)
    return tuple(os.path.normpath(base / named) for base in Path(local[0]).parents[:_ANCESTORS])
