"""Which launch's checkpoint a resumed launch loaded, and whether it continues that run or forks."""

from __future__ import annotations

import math
import posixpath
import re
from collections import defaultdict
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from analysis.detectors.arrays import median
from analysis.lineage.cumulative import goes_on_through
from analysis.lineage.dead_launches import outlived
from analysis.lineage.evidence import Claim, Link, Veto, claim
from analysis.lineage.features import Launch, concurrent, other_model
from analysis.lineage.paths import family_of, file_order, is_within
from analysis.lineage.resolve import Resolver
from analysis.lineage.same_records import common_outcome, probe, same_values, shared_points
from analysis.lineage.save_folders import Folder, differ, may_be_same
from domain.curves import Floats

JOIN_POINTS = 10  # on each side of a resume
# Of the loss: a resume with other data or a cold optimiser moves it by a few percent.
JOIN_SHARE = 0.06
GAP_RECORDS = 3  # a killed job may lose its last few buffered records
LATE_RECORDS = 20  # no fresh start leaves this many records out
MOST_CANDIDATES = 24  # launches whose losses are compared with a resume, the likeliest first
_HUB_NAME = re.compile(r"(?!.*(?:checkpoint|ckpt|final|output))\w[\w-]*/[\w.-]+", re.IGNORECASE)


class Nearness(IntEnum):
    """How closely the logs of two launches lie."""

    STRANGERS = 0
    SIBLING_FOLDERS = 1
    ONE_FOLDER = 2
    LIKE_NAMES = 3


# The closer two logs lie, the less the loss has to prove.
SEAM_LIMITS = dict(zip(Nearness, (0.5, 0.5, 1, 3), strict=True))


def nearness(a: Launch, b: Launch) -> Nearness:
    here, there = a.path, b.path
    if here.run_folder == there.run_folder:
        alike = here.family == there.family or (here.plain and there.plain)
        return Nearness.LIKE_NAMES if alike else Nearness.ONE_FOLDER
    folders = here.run_folder, there.run_folder
    siblings = here.project_folder == there.project_folder
    nested = is_within(*folders) or is_within(*folders[::-1])
    return Nearness.SIBLING_FOLDERS if siblings or nested else Nearness.STRANGERS


def _related_names(a: Launch, b: Launch) -> bool:
    """Whether one's name extends the other's, as llama_lowlr or llama-resumed does llama."""
    if a.path.run_folder == b.path.run_folder:
        names = [a.path.family, b.path.family]
    else:
        names = [family_of(posixpath.basename(x.path.run_folder)) for x in (a, b)]
    short, long = sorted(names, key=len)
    return short == long or long.startswith((f"{short}_", f"{short}-"))


def _level(values: Floats) -> tuple[float, float]:
    """The median of some values, and of their changes."""
    values = values[np.isfinite(values)]
    if not len(values):
        return np.nan, np.nan
    noise = median(np.abs(np.diff(values))) if len(values) > 1 else 0.0
    return median(values), noise


def _seam(parent: Launch, child: Launch) -> float | None:
    """How far the curves are from joining up, where 1 is the limit; None if none compare."""
    began = [s for s in parent.curves if s.first_step <= child.first_step]
    comparable = [(s, metric) for s in began if (metric := common_outcome(s, child.main))]
    if not comparable:
        return None
    segment, metric = max(comparable, key=lambda pair: min(pair[0].last_step, child.first_step))
    index = segment.series[metric].search(child.first_step)
    before = segment.series[metric].read(max(0, index - JOIN_POINTS), index + 1).values
    own = child.main.series[metric]
    start = own.search(child.first_step)
    after = own.read(start, start + JOIN_POINTS).values
    if not (len(before) and len(after)):
        return None
    (old, noise), (new, _) = _level(before), _level(after)
    # Medians resist noise, and the points at the seam follow a curve that is still falling fast.
    with np.errstate(all="ignore"):
        jump = np.fmin(abs(new - old), abs(after[0] - before[-1]))
        return float(np.nan_to_num(jump / (JOIN_SHARE * abs(old) + 3 * noise + 1e-12), nan=np.inf))


def _same_schedule(parent: Launch, child: Launch) -> bool:
    """Whether the steps that both ran have the same, changing, learning rate."""
    if "lr" not in parent.main.series or "lr" not in child.main.series:
        return False
    opening = child.main.series["lr"].read(0, JOIN_POINTS)
    mine, theirs = shared_points(opening, parent.main.series["lr"])
    return len(set(mine.values.tolist())) >= 3 and np.array_equal(mine.values, theirs.values)


def _replays(parent: Launch, child: Launch) -> bool:
    """Whether the child's first steps repeat the parent's values, as a deterministic job's do."""
    return same_values(parent.main, child.main, *probe(parent.main, child.main, at_end=False))


def reaches(parent: Launch, child: Launch) -> bool:
    """Whether the child begins within the parent's steps, or just after them."""
    stated = child.resume.step if child.resume else None
    if not child.curves:
        return bool(stated) and parent.first_step <= (stated or 0) <= parent.last_step + 1
    usual = max(parent.main.interval or 1, child.main.interval or 1)
    resumed_at = min(stated or child.first_step, child.first_step)
    began_before = parent.first_step < child.first_step
    return began_before and resumed_at <= parent.last_step + GAP_RECORDS * usual


def _same_checkpoint(earlier: Launch, child: Launch) -> bool:
    """Whether both resumed at one step, as the launches of a crash loop do."""
    if not child.curves or earlier.first_step != child.first_step:
        return False
    # The jobs of a sweep may all log their first record a little late.
    far_in = child.first_step > LATE_RECORDS * (child.main.interval or math.inf)
    return (far_in or child.resume is not None) and nearness(earlier, child) == Nearness.LIKE_NAMES


def _tunes_another_model(parent: Launch, child: Launch) -> bool:
    """Whether they name different models on a hub. A path may be that of a checkpoint."""
    names = {parent.facts.model or "", child.facts.model or ""}
    return len(names) == 2 and all(map(_HUB_NAME.fullmatch, names))


def _began_later(a: Launch, b: Launch) -> bool:
    return bool(a.period and b.period and a.period[0] > b.period[0])


def _resumed_itself(child: Launch, parent: Launch) -> bool:
    """Whether the child loaded from its own save folder, which is not the parent's."""
    loaded = child.load_folder
    if loaded is None or not differ([loaded], parent.save_folders, across_launches=True):
        return False
    moved_house = loaded.name and any(loaded.name == f.name for f in parent.save_folders)
    own = not child.save_folders or any(may_be_same(loaded, f) for f in child.save_folders)
    known = bool(child.save_folders) or nearness(parent, child) < Nearness.ONE_FOLDER
    return own and known and not moved_house


class Candidate(NamedTuple):
    """A launch that the child may have resumed from."""

    merit: tuple[float, ...]  # highest is best
    launch: Launch
    sign: str  # what agrees, besides the steps


def _sign(parent: Launch, child: Launch, seam: float | None) -> str:
    """What shows that a child which begins within a parent's steps continues it, if anything."""
    near, in_turn = nearness(parent, child), not concurrent(parent, child)
    if (
        seam is not None
        and seam <= SEAM_LIMITS[near if in_turn else min(near, Nearness.ONE_FOLDER)]
    ):
        return "its curve joins up"
    if near >= Nearness.ONE_FOLDER and in_turn and _same_schedule(parent, child):
        return "its learning rate repeats that attempt's"
    # A launch that says it resumed may have restored badly.
    if near == Nearness.LIKE_NAMES and (seam is None or (child.resume and in_turn)):
        return "its log is named alike"
    frameworks = {parent.framework, child.framework} - {None}
    if near == Nearness.ONE_FOLDER and seam is None and len(frameworks) < 2:
        return "its log lies in the same folder"
    return ""


def _candidate(parent: Launch, child: Launch) -> Candidate:
    adjoins = reaches(parent, child) or _same_checkpoint(parent, child)
    seam = _seam(parent, child) if adjoins and child.curves else None
    sign = _sign(parent, child, seam) if adjoins else ""
    step = child.resume.step if child.resume else None
    marks = (mark for segment in parent.segments for mark in segment.marks)
    numbered_alike = parent.path.template == child.path.template
    merit = (
        reaches(parent, child),
        bool(sign),
        nearness(parent, child),
        not concurrent(parent, child),
        not numbered_alike or file_order(parent.main) < file_order(child.main),
        bool(step) and any(mark.kind == "save" and mark.step == step for mark in marks),
        seam is not None and _replays(parent, child),
        -round(seam or 0, 0),
        not parent.finished,
        -(seam or 0),
    )
    return Candidate(merit, parent, sign)


class Parents:
    """Places each resumed launch that nothing stronger has placed."""

    def __init__(self, launches: Sequence[Launch], sets: Resolver[Launch]) -> None:
        self.offers: list[Link[Launch]] = []
        self._sets = sets
        self._saving: dict[str, list[Launch]] = defaultdict(list)
        self._in: dict[str, list[Launch]] = defaultdict(list)
        self._under: dict[str, list[Launch]] = defaultdict(list)
        for launch in launches:
            if launch.curves:
                for folder in launch.save_folders:
                    self._saving[folder.key].append(launch)
                    if folder.name and not folder.absolute:
                        self._saving[folder.path].append(launch)
                self._in[launch.path.run_folder].append(launch)
                self._under[launch.path.project_folder].append(launch)

    def place(self, child: Launch) -> bool:
        """Link it to its parent or mark it as a fork. False if no parent is known."""
        if (link := self._stated(child) or self._inferred(child)) is None:
            return False
        parent = link.earlier
        one_history = any(goes_on_through(segment, child) for segment in parent.curves)
        if not one_history and (why := _fork(child, parent, self._sets[parent])):
            self._sets.forbid(Veto(parent, child, why))
            return True
        return self._sets.join(link)

    def savers(self, folder: Folder, reader: Launch, *, upward: bool = False) -> list[Launch]:
        """The launches that save to a folder, or with `upward` to the nearest one above it.

        A relative folder that names an experiment counts wherever their logs lie, unless it is the
        reader's own: each job of a sweep may have one of that name.
        """
        keys = list(folder.keys_upward()) if upward else [folder.key]
        if reader.save_folders and differ([folder], reader.save_folders):
            keys.append(folder.path)
        return next((self._saving[key] for key in keys if key in self._saving), [])

    def _stated(self, child: Launch) -> Link[Launch] | None:
        for folder in filter(None, (child.load_folder, *child.save_folders)):
            began = [
                launch
                for launch in self.savers(folder, child, upward=True)
                if not child.curves or launch.first_step <= child.first_step
            ]
            if found := self._ranked(child, began):
                why = claim("loads_checkpoint", child.opening, folder.pointer, folder=folder.path)
                return Link(found[0].launch, child, why)
        return None

    def _inferred(self, child: Launch) -> Link[Launch] | None:
        folder, above = child.path.run_folder, child.path.project_folder
        around = self._under[above] + self._under[folder] + self._in[above]
        for launches in (self._in[folder], around):
            adjoining = [x for x in launches if reaches(x, child) or _same_checkpoint(x, child)]
            adjoining = [x for x in adjoining if not _tunes_another_model(x, child)]
            if fitting := [found for found in self._ranked(child, adjoining) if found.sign]:
                return self._likeliest(child, fitting)
        return None

    def _ranked(self, child: Launch, launches: Sequence[Launch]) -> list[Candidate]:
        possible = [
            launch
            for launch in launches
            if not (self._sets.together(launch, child) or _began_later(launch, child))
        ]
        possible.sort(key=lambda x: (reaches(x, child), nearness(x, child), x.period or (0, 0)))
        likely = [x for x in possible[-MOST_CANDIDATES:][::-1] if not other_model(x, child)]
        return sorted((_candidate(x, child) for x in likely), key=lambda c: c.merit, reverse=True)

    def _likeliest(self, child: Launch, fitting: Sequence[Candidate]) -> Link[Launch] | None:
        allowed = [found for found in fitting if not _resumed_itself(child, found.launch)]
        best = (allowed or fitting)[0]
        step = child.first_step if child.curves else (child.resume and child.resume.step) or 0
        doubt = self._doubt(child, allowed) if allowed else "it loaded from a folder of its own"
        if doubt:
            why = claim("might_continue", child.opening, best.launch.main, step=step, doubt=doubt)
            self.offers.append(Link(best.launch, child, why))
            return None
        why = claim("steps_join", child.opening, best.launch.main, step=step, sign=best.sign)
        return Link(best.launch, child, why)

    def _doubt(self, child: Launch, fitting: Sequence[Candidate]) -> str | None:
        """What makes the best fit a mere guess: runs with one seed all join up."""
        parent = fitting[0].launch
        if nearness(parent, child) == Nearness.LIKE_NAMES or _related_names(parent, child):
            return None
        rivals = [c for c in fitting if not self._sets.together(parent, c.launch)]
        if rivals and rivals[0].merit[:-1] == fitting[0].merit[:-1]:
            return "so does another run's"
        if child.curves and child.first_step <= parent.last_step and parent.diverged:
            return "nothing else ties them, and joining them would close a divergence"
        return None


def _fork(child: Launch, parent: Launch, family: Sequence[Launch]) -> Claim | None:
    """Why a launch that took a run's checkpoint is a run of its own, if it is."""
    if differ(parent.save_folders, child.save_folders):
        folder = child.save_folders[0]
        place, pointer = f"into {folder.path}", folder.pointer
    else:
        place, pointer = "into a log of its own", None
    if any(concurrent(child, other) for other in family):
        meanwhile: str | None = "the two trained at the same time"
    else:
        meanwhile = _left_behind(child, parent, family) if _away(child, parent) else None
    if meanwhile is None:
        return None
    return claim("fork", child.opening, pointer, where=place, while_parent=meanwhile)


def _away(child: Launch, parent: Launch) -> bool:
    """Whether it saves elsewhere. Until both have said where they save, their logs must tell."""
    if differ(parent.save_folders, child.save_folders):
        return True
    keys = {folder.key for folder in parent.save_folders}
    if any(folder.key in keys for folder in child.save_folders):
        return False
    if nearness(parent, child) >= Nearness.ONE_FOLDER:
        return nearness(parent, child) == Nearness.ONE_FOLDER
    return len({family_of(x.path.run_folder) for x in (parent, child)}) > 1


def _left_behind(child: Launch, parent: Launch, family: Sequence[Launch]) -> str | None:
    """What became of the run, if it did not need a launch that left it for another folder."""
    if not child.curves:
        return "that run went on" if outlived(child, family) else None
    trained = [other for other in family if other.curves]
    home = [x for x in trained if not differ(x.save_folders, parent.save_folders)]
    took_newest = child.first_step >= max(other.last_step for other in home)
    if not took_newest and any(_began_later(other, child) for other in home):
        return "that run went on"
    # After the newest checkpoint nothing is left behind, unless another launch went on from it.
    further = [other for other in trained if other.last_step > child.first_step]
    if any(other.finished and not other.diverged for other in further):
        return "that run had reached its end without diverging"
    return None
