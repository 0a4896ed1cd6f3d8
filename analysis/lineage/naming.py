"""What each run is called. A name once given stays, whatever turns up beside the run."""

from __future__ import annotations

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from msgspec import Struct

from analysis.lineage.features import Launch
from analysis.lineage.paths import folder_name, run_folder_of
from analysis.lineage.runs import RunDraft
from domain.logs import SegmentId

# The names given so far, oldest first, each with a segment of the run that bore it.
GivenNames = Mapping[str, SegmentId]


class NameSources(Struct, frozen=True, kw_only=True):
    chosen: Mapping[RunDraft, str]  # by people
    root_names: Mapping[str, str]  # by the config, for each PATH that has one
    given: Mapping[str, RunDraft] = {}  # earlier, oldest first
    # For each later stage of a pipeline that logs to one place, the stage before it.
    stages: Mapping[RunDraft, RunDraft] = {}


def _opener(run: RunDraft) -> Launch:
    return next((launch for launch in run.launches if launch.curves), run.launches[0])


def tracker_name(run: RunDraft) -> str:
    """The name that the user gave a tracker, less the id of the job that happened to give it."""
    launch = next((x for x in (_opener(run), *run.launches) if x.facts.run_name), None)
    name = launch.facts.run_name if launch else None
    if not (launch and name and name.isprintable()):
        return ""
    if job := launch.facts.job_id:
        name = re.sub(rf"[-_.]{re.escape(job)}$", "", name)
    # A Trainer's default is the path of its save folder.
    return folder_name(run_folder_of(name))


def other_names(run: RunDraft) -> set[str]:
    """What people may call it besides: its files' names, and its tracker's."""
    stems = {launch.path.stem for launch in run.launches if not launch.path.plain}
    return (stems | {tracker_name(run)}) - {""}


def _tracker_names(run: RunDraft) -> Iterator[str]:
    name, first = tracker_name(run), _opener(run)
    yield name
    if name and first.path.tracker_folder and first.facts.run_id:
        yield f"{name}-{first.facts.run_id}"


def _plain_file_names(first: Launch, folder: str) -> Iterator[str]:
    """For a log such as train.log, whose own name says nothing."""
    path = first.path
    yield folder
    yield from (save_folder.name for save_folder in first.save_folders[:1])
    below = path.launch_folder[len(path.run_folder) :].rpartition("/")[2]
    if any(map(str.isdigit, below)):  # version_3, or a date
        yield posixpath.join(folder, below)
    if any(map(str.isdigit, path.stem)):
        yield path.stem
    elif folder and (project := folder_name(path.project_folder)):
        yield f"{project}/{folder}"
    yield posixpath.join(folder, path.stem or below).rstrip("/") or "run"


def _short_names(run: RunDraft, neighbours: int) -> Iterator[str]:
    """`neighbours` counts the other runs in its folders."""
    first = _opener(run)
    source, path = first.main.source, first.path
    # A job that logged no step leaves the short names to those that did, or will.
    modest = run.bystander or (neighbours > 0 and not first.curves)
    folder = "" if modest else folder_name(path.run_folder)
    yield from _tracker_names(run)
    if first.main.id.lane:
        yield first.main.id.lane
    elif path.plain:
        yield from _plain_file_names(first, folder)
    else:
        if not neighbours and path.launch_folder == path.run_folder and source.root != source.path:
            yield folder
        yield from (path.stem,) if modest else (path.family, path.stem)
    if folder and (own := first.main.id.lane or path.stem):
        yield f"{folder}/{own}"


def _path_names(run: RunDraft) -> Iterator[str]:
    """Ever longer ends of its path. The last is always unique."""
    segment = _opener(run).main
    parts = list(filter(None, (*segment.source.path.split("/"), segment.id.lane)))
    yield from ("/".join(parts[-depth:]) for depth in range(2, len(parts) + 1))
    yield f"{'/'.join(parts)}@{segment.id.source}.{segment.id.start}"


def _stage_names(run: RunDraft, before: RunDraft, pipeline: str, number: int) -> Iterator[str]:
    yield tracker_name(run)
    earlier = {folder.name for folder in _opener(before).save_folders}
    for folder in _opener(run).save_folders[:1]:
        if folder.name and folder.name not in earlier:
            yield f"{pipeline}/{folder.name}"
    yield f"{pipeline}/stage-{number}"


class _Names:
    def __init__(self) -> None:
        self.of: dict[RunDraft, str] = {}
        self.taken = {""}

    def give(self, run: RunDraft, name: str) -> None:
        if name not in self.taken:
            self.of.setdefault(run, name)
            self.taken.add(name)

    def settle(self, waiting: dict[RunDraft, Iterator[str]]) -> None:
        """Each takes its first proposal that no other wants."""
        while waiting:
            wanted: dict[str, list[RunDraft]] = defaultdict(list)
            for run, proposals in waiting.items():
                wanted[next(name for name in proposals if name not in self.taken)].append(run)
            for name, runs in wanted.items():
                if len(runs) == 1:
                    self.of[runs[0]] = name
                    del waiting[runs[0]]
                self.taken.add(name)


def names_of(runs: Sequence[RunDraft], sources: NameSources) -> dict[RunDraft, str]:
    stages = sources.stages
    leaders = [run for run in runs if not run.bystander and run not in stages]
    names = _settled_names(leaders, sources)
    in_folder = Counter(folder for run in leaders for folder in _folders(run))

    def proposals(run: RunDraft) -> Iterator[str]:
        yield from _short_names(run, max(in_folder[folder] for folder in _folders(run)) - 1)
        yield from _path_names(run)

    trained = [run for run in leaders if _opener(run).curves]
    names.settle({run: proposals(run) for run in trained if run not in names.of})
    _name_stages(names, stages)
    names.settle({run: proposals(run) for run in runs if run not in names.of})
    return names.of


def _settled_names(leaders: Sequence[RunDraft], sources: NameSources) -> _Names:
    """Those that a person chose, that the config gives, or that a run has already."""
    names = _Names()
    for run, name in sources.chosen.items():
        names.give(run, name)
    in_root = Counter(root for run in leaders for root in _roots(run))
    for run in leaders:
        root = run.launches[0].main.source.root
        if root in sources.root_names and in_root[root] == 1:
            names.give(run, sources.root_names[root])
    for name, run in sources.given.items():
        names.give(run, name)
    return names


def _roots(run: RunDraft) -> set[str]:
    return {launch.main.source.root for launch in run.launches}


def _folders(run: RunDraft) -> set[str]:
    return {launch.path.run_folder for launch in run.launches}


def _name_stages(names: _Names, stages: Mapping[RunDraft, RunDraft]) -> None:
    """The later stages of a pipeline are named after its first."""
    after = {before: run for run, before in stages.items()}
    for first in [run for run in after if run in names.of and run not in stages]:
        before, number = first, 2
        while run := after.get(before):
            for name in _stage_names(run, before, names.of[first], number):
                if run not in names.of:
                    names.give(run, name)
            before, number = run, number + 1
