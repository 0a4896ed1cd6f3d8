"""Launches that follow one another in one file, or under one save folder or id.

Each continues the one before it, unless it is a new stage or states that it is another training.
"""

from __future__ import annotations

import posixpath
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence

from analysis.lineage.evidence import Claim, Link, Veto, claim
from analysis.lineage.features import (
    LAG_SECONDS,
    Launch,
    concurrent,
    like_first_value,
    other_model,
    other_setting,
)
from analysis.lineage.ordering import in_order
from analysis.lineage.paths import family_of, where
from analysis.lineage.save_folders import Folder, declared_folder, differ

# A launch that ends within both, and saves nothing, was a trial of the next.
SMOKE_TEST_RECORDS, SMOKE_TEST_STEPS = 10, 100
MOST_LOOKED_BACK = 24  # launches under one name, for one that did not train at the same time

Evidence = Link[Launch] | Veto[Launch]
# Why `later` is not of the run whose last launch that logged a step is `earlier`.
Break = Callable[[Launch, Launch], Claim | None]


def file_sequences(launches: Sequence[Launch]) -> list[list[Launch]]:
    """The launches of each file, and of each folder of event files, in order."""
    found: dict[Hashable, dict[Launch, None]] = defaultdict(dict)
    for launch in launches:
        for segment in launch.segments:
            path = where(segment)
            folder = path.launch_folder if path.rank is None else posixpath.dirname(path.file)
            found[(folder, "") if path.events else (path.file, segment.id.lane)][launch] = None
    distinct = dict.fromkeys(tuple(own) for own in found.values() if len(own) > 1)
    return [in_order(own) for own in distinct]


def moved(earlier: Launch, later: Launch) -> bool:
    """Whether a launch resumes, but not within the save folder of the one before it."""
    if not (later.midway and later.curves):
        return False
    loaded = [later.load_folder] if later.load_folder else []
    return differ(earlier.save_folders, later.save_folders) or differ(earlier.save_folders, loaded)


def in_one_file(sequence: Sequence[Launch]) -> Iterator[Evidence]:
    """One that has `moved` gets no link, since it may be a fork."""

    def reason(earlier: Launch, later: Launch) -> Claim | None:
        return None if moved(earlier, later) else same_file(later)

    return _chain(sequence, reason, _break_in_file)


def same_file(launch: Launch) -> Claim:
    return claim("same_file", launch.opening, place="folder" if launch.path.events else "file")


def _break_in_file(earlier: Launch, later: Launch) -> Claim | None:
    if later.midway or _smoke_test(earlier, later):
        return None
    elsewhere = differ(earlier.save_folders, later.save_folders, across_launches=True)
    if earlier.finished and (later.starts_anew or elsewhere) and not _redone(earlier, later):
        return claim("next_stage", earlier.pointer_to("finish"), later.opening)
    if elsewhere and later.curves and not _same_job_elsewhere(earlier, later):
        folder = later.save_folders[0]
        return claim("other_save_folder", folder.pointer, folder=folder.path)
    return None


def _same_job_elsewhere(earlier: Launch, later: Launch) -> bool:
    """Whether only the way to the save folder differs, as on another disk or account."""
    names = {folder.name for folder in earlier.save_folders} - {""}
    one_name = any(folder.name in names for folder in later.save_folders)
    one_length = earlier.facts.total_steps == later.facts.total_steps
    return one_name and one_length and other_setting(earlier, later) is None


def _smoke_test(launch: Launch, later: Launch) -> bool:
    if launch.finished and _length(launch) == _length(later):
        return False  # one of a loop's short trainings
    if differ(launch.save_folders, later.save_folders, across_launches=True):
        return False
    brief = len(launch.main.lead) < SMOKE_TEST_RECORDS and launch.last_step <= SMOKE_TEST_STEPS
    return brief and "save" not in launch.kinds


def _length(launch: Launch) -> int | None:
    return launch.facts.total_steps or (launch.last_step if launch.finished else None)


def _redone(earlier: Launch, later: Launch) -> bool:
    """Whether the same training is run again, over the checkpoints or the name of the first."""
    # Each process has a tracker folder of its own, so two trainings in one are a loop's.
    tracker = earlier.path.tracker_folder
    if other_setting(earlier, later) or (tracker and tracker == later.path.tracker_folder):
        return False
    one_folder = earlier.facts.save_dir and earlier.facts.save_dir == later.facts.save_dir
    longer = (later.facts.total_steps or 0) > (earlier.facts.total_steps or float("inf"))
    if one_folder and later.framework and longer:
        return True
    overwrites = not earlier.saved_paths.isdisjoint(later.saved_paths)
    one_name = earlier.facts.run_name and earlier.facts.run_name == later.facts.run_name
    return (
        bool(overwrites or one_name)
        and _after_a_pause(earlier, later)
        and like_first_value(earlier, later)
    )


def _after_a_pause(earlier: Launch, later: Launch) -> bool:
    """A loop over seeds or folds goes on at once, where a person takes a while."""
    before, after = earlier.training_period, later.training_period
    return bool(before and after and after[0] - before[1] > LAG_SECONDS)


def _chain(
    sequence: Sequence[Launch], reason: Callable[[Launch, Launch], Claim | None], breaks: Break
) -> Iterator[Evidence]:
    """Link each launch to the one before it. Failed starts go with the launch that they led to."""
    trained: list[Launch] = []
    anchor: Launch | None = None  # the last launch that logged a step, since the last break
    waiting: list[Launch] = []  # those since then that logged none
    for launch in sequence:
        earlier = _predecessor(trained, launch) if anchor else None
        if earlier and (why := breaks(earlier, launch)):
            yield Veto(earlier, launch, why)
            anchor = earlier = None
            waiting = [start for start in waiting if not start.midway]
        if launch.curves:
            yield from _linked(earlier, [*waiting, launch], reason)
            trained.append(launch)
            anchor, waiting = launch, []
        elif launch.midway and earlier:
            yield from _linked(earlier, [launch], reason)
        else:
            waiting.append(launch)
    yield from _linked(anchor, waiting, reason)


def _linked(
    first: Launch | None, rest: Sequence[Launch], reason: Callable[[Launch, Launch], Claim | None]
) -> Iterator[Link[Launch]]:
    """The last of `rest` to `first`, and the failed starts between them to the last."""
    if not rest:
        return
    pairs = [(first, rest[-1])] if first else []
    pairs += zip(rest[-2::-1], rest[::-1], strict=False)
    for earlier, later in pairs:
        if why := reason(earlier, later):
            yield Link(earlier, later, why)


def _predecessor(trained: Sequence[Launch], launch: Launch) -> Launch:
    """The latest that it can have followed; or else the latest, which will be refused."""
    for earlier in reversed(trained[-MOST_LOOKED_BACK:]):
        if not (concurrent(earlier, launch) or other_model(earlier, launch)):
            return earlier
    return trained[-1]


def _declared(launch: Launch) -> list[tuple[Folder, str]]:
    """Each save folder that its files name, with the family of the file that names it."""
    paths = ((segment, where(segment)) for segment in launch.segments)
    named = ((declared_folder(s), "" if path.tracker_folder else path.family) for s, path in paths)
    return list({(f.key, family): (f, family) for f, family in named if f}.values())


def _names(launch: Launch) -> Iterator[tuple[Hashable, Claim]]:
    """Names that only the launches of one training share, each with what sharing it means."""
    path, facts = launch.path, launch.facts
    for folder, family in _declared(launch):
        places = launch.opening if launch.resume else None, folder.pointer
        # A home-made script may keep several models in one folder, so it must resume to count.
        if folder.absolute and (launch.framework or launch.midway):
            yield folder.key, claim("same_save_folder", *places, folder=folder.path)
        elif not launch.midway:
            # Unrelated experiments share a default such as "out", but name their logs apart.
            why = claim("same_default_folder", *places, folder=folder.path)
            yield (folder.key, family), why
    if facts.run_id:
        why = claim("same_run_id", launch.pointer_to_fact("run_id"), id=facts.run_id)
        yield ("run", path.run_folder, facts.run_id), why
    if facts.job_id and path.rank is None:
        why = claim("requeued", launch.pointer_to_fact("job_id"), id=facts.job_id)
        yield ("job", path.run_folder, path.stem, facts.job_id), why


def under_one_name(
    launches: Sequence[Launch], before: Mapping[Launch, Launch]
) -> Iterator[Evidence]:
    """`before` gives the launch that one follows in its file. The file decides between those."""
    named: dict[Hashable, dict[Launch, Claim]] = defaultdict(dict)
    for launch in launches:
        for name, why in _names(launch):
            named[name][launch] = why
    for claims in named.values():
        if len(claims) > 1:
            yield from _named_chain(claims, before)


def _named_chain(
    claims: dict[Launch, Claim], before: Mapping[Launch, Launch]
) -> Iterator[Evidence]:
    def reason(earlier: Launch, later: Launch) -> Claim | None:
        one_allocation = claims[later].rule == "requeued"
        if one_allocation and differ(earlier.save_folders, later.save_folders):
            return None
        return claims[later]

    def breaks(earlier: Launch, later: Launch) -> Claim | None:
        if before.get(later) is earlier or not later.starts_anew:
            return None
        if earlier.finished and not _smoke_test(earlier, later):
            return claim("after_finish", earlier.pointer_to("finish"), later.opening)
        if later in before:
            return None
        # A tracker's folder stands for a run of its own, so there a new id weighs as much.
        outweighed = claims[later].strength != "stated" or later.path.tracker_folder
        relaunch = _one_experiment(earlier, later)
        if outweighed and not relaunch and (why := _stated_difference(earlier, later)):
            return why
        return _other_history(earlier, later)

    return _chain(in_order(list(claims)), reason, breaks)


def _one_experiment(earlier: Launch, later: Launch) -> bool:
    """Whether their save folder names an experiment, and no name or model tells them apart.

    A relaunch often changes the rate or the batch.
    """
    chosen = (folder for folder in later.save_folders if folder.names_experiment)
    one_model = len({earlier.facts.model, later.facts.model} - {None}) < 2
    return bool(later.framework) and any(chosen) and one_model and _named_alike(earlier, later)


def _named_alike(a: Launch, b: Launch) -> bool:
    return len({family_of(x.facts.run_name) for x in (a, b) if x.facts.run_name}) < 2


def _stated_difference(earlier: Launch, later: Launch) -> Claim | None:
    if setting := other_setting(earlier, later):
        return claim("other_setting", earlier.opening, later.opening, setting=setting)
    # A tracker makes up an id for every launch, also for another try at tuning one model.
    tuned = earlier.facts.model and later.facts.model and _named_alike(earlier, later)
    if tuned and (not later.curves or like_first_value(earlier, later)):
        return None
    ids = earlier.facts.run_id, later.facts.run_id
    if all(ids) and ids[0] != ids[1]:
        return claim("other_run_id", *(x.pointer_to_fact("run_id") for x in (earlier, later)))
    return None


def _other_history(earlier: Launch, later: Launch) -> Claim | None:
    """Trainer states alone do not tell which came first, so one may abandon only its own like."""
    if not all(s.source.cumulative for x in (earlier, later) for s in x.segments):
        return None
    if earlier.facts.total_steps != later.facts.total_steps:
        setting = "number of steps"
    elif later.curves and not like_first_value(earlier, later):
        setting = "first loss"
    else:
        return None
    return claim("other_setting", earlier.opening, later.opening, setting=setting)
