"""Resolves the evidence about launches into runs, forks and stages."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Self

from msgspec import Struct

from analysis.lineage import sequences
from analysis.lineage.cumulative import share_out, trim_repeated_history
from analysis.lineage.dead_launches import failed_starts, without_empty_records, worth_showing
from analysis.lineage.evidence import Claim, Link, Veto, claim
from analysis.lineage.features import (
    Launch,
    at_once,
    concurrent,
    file_of,
    like_first_value,
    other_model,
    other_setting,
    overlap,
    sizes_differ,
)
from analysis.lineage.job_kinds import meant_to_train, other_job
from analysis.lineage.ordering import in_order
from analysis.lineage.parents import Parents, reaches
from analysis.lineage.resolve import Resolver
from analysis.lineage.save_folders import Folder, differ, folder_holding


class RunDraft(Struct, eq=False):
    """A run's launches in order, before it has a name."""

    launches: list[Launch]

    @property
    def bystander(self) -> bool:
        return not any(map(meant_to_train, self.launches))


class Resolution(Struct):
    runs: list[RunDraft]
    links: list[Link[Launch]]  # why each launch is in its run
    vetoes: list[Veto[Launch]]  # why runs are apart; forks and stages among them
    offers: list[Link[Launch]] = []


class _RunTraits:
    def __init__(self, launch: Launch) -> None:
        self.dated = [launch] if launch.training_period else []
        self.span = launch.training_period or (math.inf, -math.inf)
        self.models = {launch.model_size: launch} if launch.curves else {}

    def absorb(self, other: Self) -> None:
        self.dated += other.dated
        self.span = min(self.span[0], other.span[0]), max(self.span[1], other.span[1])
        self.models = other.models | self.models

    def objection(self, other: Self, reason: Claim) -> Claim | None:
        for size, mine in self.models.items():
            for other_size, theirs in other.models.items():
                if sizes_differ(size, other_size):
                    return claim("other_model", mine.main, theirs.main)
        if overlap(self.span, other.span) <= 0:
            return None
        for mine in self.dated:
            for theirs in other.dated:
                # Launches of one file took turns, whatever its clock says.
                in_turn = file_of(mine.main) == file_of(theirs.main)
                if not in_turn and at_once(mine.training_period, theirs.training_period):
                    return claim("same_time", mine.main, theirs.main)
        return None


def runs_of(launches: Sequence[Launch], given: Sequence[Veto[Launch]] = ()) -> Resolution:
    """`given` are the vetoes that people's edits state."""
    repeats = trim_repeated_history(launches)
    sets = Resolver(launches, _RunTraits)
    files = sequences.file_sequences(launches)
    before = {later: earlier for file in files for earlier, later in _successions(file)}
    evidence = [item for file in files for item in sequences.in_one_file(file)]
    # Several trainings may have used one save folder, but a history shows whose it is.
    placed = {link.later for link in repeats}
    named = sequences.under_one_name([x for x in launches if x not in placed], before)
    sets.weigh([*given, *repeats, *evidence, *named])

    parents = Parents(launches, sets)
    _place_resumes(launches, before, sets, parents)
    sets.weigh(failed_starts(launches, sets))

    shown = worth_showing(launches)
    groups = [in_order(group) for group in sets.groups() if not shown.isdisjoint(group)]
    runs = [RunDraft(without_empty_records(group)) for group in groups]
    for run in runs:
        share_out(run.launches)
    vetoes = [*sets.vetoes, *_later_stages(runs, parents)]
    return Resolution(runs, sets.links, vetoes, [*parents.offers, *_restarts(runs)])


def _place_resumes(
    launches: Sequence[Launch],
    before: Mapping[Launch, Launch],
    sets: Resolver[Launch],
    parents: Parents,
) -> None:
    """Give each resumed launch its parent, or else the launch before it in its file."""
    for child in in_order([launch for launch in launches if launch.midway]):
        if other_job(child) or _placed(child, sets[child]) or parents.place(child):
            continue
        if child.curves and child in before:
            sets.join(Link(before[child], child, sequences.same_file(child)))


def _successions(file: Sequence[Launch]) -> Iterator[tuple[Launch, Launch]]:
    """Each of a file's launches, after the last one before it that logged a step."""
    trained = None
    for launch in file:
        if trained:
            yield trained, launch
        trained = launch if launch.curves else trained


def _placed(child: Launch, group: Sequence[Launch]) -> bool:
    """Whether its group already holds a launch that it can have resumed from."""
    trained = (other for other in group if other.curves and other is not child)
    if not child.curves:
        return any(trained)
    return any(other.first_step < child.first_step or reaches(other, child) for other in trained)


def _later_stages(runs: Sequence[RunDraft], parents: Parents) -> Iterator[Veto[Launch]]:
    """Runs that start from the weights in another run's save folder."""
    for run in runs:
        first = next((launch for launch in run.launches if launch.curves), None)
        if first is None or not first.starts_anew:
            continue
        for folder in _weights(first):
            if savers := [x for x in parents.savers(folder, first) if x not in run.launches]:
                why = claim("starts_from_weights", folder.pointer, folder=folder.path)
                yield Veto(savers[-1], first, why)
                break


def _weights(launch: Launch) -> Iterator[Folder]:
    """Where it may have taken its first weights from, other than its own save folder."""
    folders = [launch.load_folder] if launch.load_folder else []
    if launch.facts.model and (path := folder_holding(launch.facts.model)):
        folders.append(Folder(path, launch.path.run_folder, launch.pointer_to_fact("model")))
    own = {folder.key for folder in launch.save_folders}
    return (folder for folder in folders if folder.key not in own)


def _restarts(runs: Sequence[RunDraft]) -> Iterator[Link[Launch]]:
    """Neighbours that may be one training begun twice."""
    families: dict[Hashable, dict[Launch, RunDraft]] = defaultdict(dict)
    for run in runs:
        if first := next((launch for launch in run.launches if launch.main.outcomes), None):
            families[first.path.run_folder, first.path.family, first.main.id.lane][first] = run
    for family in families.values():
        for opener, later in pairwise(in_order(list(family))):
            last = next(x for x in reversed(family[opener].launches) if x.curves)
            if _like_start(opener, later) and not (last.finished or concurrent(last, later)):
                yield Link(last, later, claim("might_restart", opener.main, later.main))


def _like_start(a: Launch, b: Launch) -> bool:
    elsewhere = differ(a.save_folders, b.save_folders, across_launches=True)
    if b.midway or elsewhere or other_model(a, b) or other_setting(a, b):
        return False
    return like_first_value(a, b)
