"""Shares out files that hold the steps of several launches: an appended CSV, a trainer state."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from analysis.lineage.evidence import Link, claim
from analysis.lineage.features import Launch
from analysis.lineage.same_records import agree, parting, probe, same_values
from domain.segments import Segment

# A launch's later steps may have been abandoned, and so be in no file that goes on.
OPENING_POINTS = 3


def _opening(launch: Launch) -> int:
    """Its first step; 0 if it logged none and does not say where it resumed."""
    if launch.curves:
        return launch.first_step
    return launch.resume.step + 1 if launch.resume and launch.resume.step else 0


def goes_on_through(segment: Segment, launch: Launch) -> bool:
    """Whether an earlier launch's file holds the first steps that this one logged elsewhere."""
    if segment.source.format == launch.main.source.format or launch.detached:
        return False
    if not launch.curves:  # its records died in a buffer, but it saved this file
        marks = (mark for own in launch.segments for mark in own.marks)
        saves = (mark.step or 0 for mark in marks if mark.kind in ("save", "save_begin"))
        in_file = (0 < _opening(launch) <= step <= segment.last_step for step in saves)
        return segment.source.cumulative and any(in_file)
    reaches = segment.first_step < launch.first_step <= segment.last_step
    # Any of its logs will do, since steps that are inferred may be a little off.
    others = (own for own in launch.curves if own.source.format != segment.source.format)
    return reaches and any(agree(segment, x, at_end=False, points=OPENING_POINTS) for x in others)


def _also_logs(segment: Segment, holder: Launch, launch: Launch) -> bool:
    """The same for a second log of one format, where the holder's first shows where it stopped."""
    if len(holder.curves) < 2 or not launch.curves or launch.detached or segment.source.cumulative:
        return False
    if segment.source.format != launch.main.source.format:
        return False
    covers = segment.first_step < launch.first_step and launch.last_step <= segment.last_step
    stopped = any(own.last_step < launch.first_step for own in holder.curves)
    return covers and stopped and agree(segment, launch.main, at_end=True)


def share_out(launches: Sequence[Launch]) -> None:
    """Give each of a run's launches, in order, its own range of such files."""
    holders: dict[str | None, dict[Segment, Launch]] = defaultdict(dict)  # by format
    for launch in launches:
        own = list(launch.curves)
        for held in holders.values():
            for segment, holder in held.items():
                if goes_on_through(segment, launch) or _also_logs(segment, holder, launch):
                    holder.until[segment.id] = _opening(launch) - 1
                    launch.since[segment.id] = _opening(launch)
                    launch.segments.append(segment)
                    held[segment] = launch
        for segment in own:
            # A text log or an event file shows each launch by itself, and is cut there.
            if "launch" not in segment.kinds:
                holders[segment.source.format][segment] = launch
    for held in holders.values():
        for segment, launch in held.items():
            _stop_where_it_parts(segment, launch)


def _stop_where_it_parts(segment: Segment, launch: Launch) -> None:
    """A state may come from after a rollback whose own log is still in a buffer.

    Its last steps must not pass for a recovery of the launch that it left behind.
    """
    logs = [x for x in launch.curves if not (x.source.cumulative or x.header.step_rule)]
    if not (segment.source.cumulative and logs):
        return
    log = max(logs, key=lambda own: own.last_step)
    if segment.last_step > log.last_step:
        mine, theirs = probe(segment, log, at_end=True)
        if len(mine) and not same_values(segment, log, mine, theirs):
            launch.until[segment.id] = log.last_step


def trim_repeated_history(launches: Sequence[Launch]) -> list[Link[Launch]]:
    """A cumulative file saved after a resume repeats the steps before it. Count those once.

    Returns a link from each such launch to the one whose history it repeats furthest.
    """
    by_folder: dict[str, list[Launch]] = defaultdict(list)
    for launch in launches:
        if launch.main.source.cumulative and launch.main.trains:
            by_folder[launch.path.launch_folder].append(launch)
    return [link for found in by_folder.values() if len(found) > 1 for link in _trim(found)]


def _trim(launches: Sequence[Launch]) -> Iterator[Link[Launch]]:
    by_date = sorted(launches, key=lambda launch: launch.modified or 0)
    history = {x: max(_states(x), key=lambda state: state.last_step) for x in by_date}
    for index, launch in enumerate(by_date):
        own = history[launch]
        # A copy loses the files' dates, but a history is older than one that extends it.
        earlier = [x for x in by_date[:index] if not _extends(history[x], own)]
        earlier += [x for x in by_date[index:] if _extends(own, history[x])]
        alike = (x for x in earlier if _open_equally(history[x], own))
        cuts = {x: cut for x in alike if (cut := parting(history[x], own) or 0) > _first_save(x)}
        if cuts:
            parent = max(cuts, key=cuts.__getitem__)
            launch.since.update((state.id, cuts[parent]) for state in _states(launch))
            if launch.midway:
                yield Link(parent, launch, claim("same_history", own, history[parent]))


def _states(launch: Launch) -> list[Segment]:
    return [segment for segment in launch.curves if segment.source.cumulative]


def _first_save(launch: Launch) -> int:
    """No resume goes back further. It is 0 where the launch may have saved by epoch."""
    every = launch.facts.save_interval or 0
    return every if every and any(s.last_step % every == 0 for s in _states(launch)) else 0


def _open_equally(a: Segment, b: Segment) -> bool:
    return bool(a.head.values[0] == b.head.values[0])


def _extends(longer: Segment, shorter: Segment) -> bool:
    further = longer.last_step > shorter.last_step and _open_equally(longer, shorter)
    return further and agree(longer, shorter, at_end=True)
