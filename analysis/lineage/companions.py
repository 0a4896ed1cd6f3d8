"""Which launch wrote a file that holds no training record.

That is an error stream, another rank, a validation file, or the standard output of a job that
logs its steps elsewhere.
"""

from __future__ import annotations

import posixpath
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from analysis.lineage.evidence import Link, claim
from analysis.lineage.features import (
    FLUSH_SECONDS,
    LAG_SECONDS,
    SAME_MOMENT_SECONDS,
    WIDEST_ZONE,
    Launch,
    Period,
    file_of,
    is_text,
    other_model,
    overlap,
)
from analysis.lineage.job_kinds import meant_to_train, other_job
from analysis.lineage.ordering import in_order
from analysis.lineage.paths import is_within, where
from analysis.lineage.save_folders import differ
from domain.segments import Segment

STARTUP_SECONDS = 3600  # the longest that a launch's streams and its event file may start apart
TEARDOWN_SECONDS = 3600  # and end apart: a hang times out after 10 to 30 minutes


def host_of(
    guest: Segment, hosts: Sequence[Segment], siblings: Sequence[Segment]
) -> Segment | None:
    """Of the launches in files named like the guest's, the one that wrote it.

    `siblings` are the segments of the guest's own file.
    """
    newest_of_several = len(siblings) > 1 and guest is siblings[-1]
    if newest_of_several and not guest.series and _began_after(guest, hosts[-1]):
        return None  # a relaunch whose records are still in its buffer
    dated = {host: host.period for host in hosts if host.period}
    if guest.period and dated:
        return _host_by_time(guest, guest.period, dated, alone=len(siblings) == 1)
    return _host_by_order(guest, hosts, siblings)


def _host_by_time(
    guest: Segment, period: Period, hosts: dict[Segment, Period], *, alone: bool
) -> Segment | None:
    if touching := [host for host in hosts if overlap(period, hosts[host]) >= 0]:
        return max(touching, key=hosts.__getitem__)  # the last is the one whose end it may tell
    nearest = max(hosts, key=lambda host: overlap(period, hosts[host]))
    events = where(guest).events
    if alone and not events:
        return nearest
    slack = LAG_SECONDS if events and not guest.series else STARTUP_SECONDS
    return nearest if -overlap(period, hosts[nearest]) <= slack else None


def _host_by_order(
    guest: Segment, hosts: Sequence[Segment], siblings: Sequence[Segment]
) -> Segment:
    """The last goes with the last."""

    def apart(host: Segment) -> float:
        return abs((host.source.modified or 0) - (guest.source.modified or 0))

    # Of the files that one path has held, take the one that was written with the guest.
    versions = (host for host in reversed(hosts) if host.source.path == hosts[-1].source.path)
    source = min(versions, key=apart).id.source
    own = [host for host in hosts if host.id.source == source]
    if len(own) > len(siblings) and _silent_during(guest, own[-1]):
        own.pop()
    return own[max(0, len(own) - len(siblings) + siblings.index(guest))]


def _began_after(segment: Segment, other: Segment) -> bool:
    """Whether a file's newest segment began after another file was last written.

    Printed times give only its length, since their zone may be wrong.
    """
    if not (segment.period and segment.modified and other.source.modified):
        return False
    began = segment.modified - (segment.period[1] - segment.period[0])
    return began > other.source.modified + FLUSH_SECONDS


def _silent_during(guest: Segment, host: Segment) -> bool:
    """Whether an appended error file has had nothing added since the newest launch began."""
    if not (guest.source.modified and host.modified):
        return False
    if host.period:
        return _began_after(host, guest)
    if host.modified <= guest.source.modified + FLUSH_SECONDS:
        return False
    # What follows its last record may be a job script's remarks on its death.
    last_record = host.header.last_record or 0
    return not host.trains or all(line.position < last_record for line in host.lines())


class _Fit(NamedTuple):
    """How well a stepless output fits a launch. Lowest is best."""

    not_named: bool  # they share no id and no save folder
    not_dated: bool  # no printed time shows that they ran together
    not_training: bool
    written_apart: float  # in units of FLUSH_SECONDS


def stepless_outputs(launches: Sequence[Launch]) -> Iterator[Link[Segment]]:
    """Pairs the output that logs no step with the launches that have records but no output."""
    recorded = [x for x in launches if x.main.trains and not all(map(is_text, x.curves))]
    hosts = [x for x in launches if x.main.trains and not any(map(_is_output, x.segments))]
    outputs = []
    for output in _stepless(launches) if hosts or recorded else ():
        if keeper := _keeper_of(output, recorded):
            yield Link(keeper.main, output.main, claim("side_log", output.main, keeper.main))
        else:
            outputs.append(output)
    for output, host in _hosts_of(in_order(outputs), hosts).items():
        yield Link(host.main, output.main, claim("stepless_output", output.main, host.main))


def _stepless(launches: Sequence[Launch]) -> list[Launch]:
    # A file that also logs steps elsewhere would have logged these.
    stepping = {file_of(s) for launch in launches for s in launch.curves}
    return [x for x in launches if file_of(x.main) not in stepping and _may_be_a_trainers_output(x)]


def _hosts_of(outputs: Sequence[Launch], hosts: Sequence[Launch]) -> dict[Launch, Launch]:
    if not (outputs and hosts):
        return {}
    hosts = in_order(hosts)
    candidates = _hosts_by_name(hosts)
    near = {x: _near(x, candidates) for x in outputs}
    fits = [(fit, x, host) for x in outputs for host in near[x] if (fit := _fit(x, host))]
    matches = _best_matches(fits, {host: index for index, host in enumerate(hosts)})
    _match_earlier_launches(matches, outputs, near)
    return matches


def _keeper_of(log: Launch, launches: Sequence[Launch]) -> Launch | None:
    """The only launch that can have kept this log in the folder of its records, as NeMo does."""
    if all(where(s).stream for s in log.segments) or log.path.stem != log.path.family:
        return None  # a job's own
    found = [x for x in launches if _among_records(log, x) and _echoes(log, x)]
    if len(found) > 1:  # a quick relaunch: only one of them began at the same moment
        found = [x for x in found if _began_together(log, x, within=SAME_MOMENT_SECONDS)]
    return found[0] if len(found) == 1 else None


def _began_together(log: Launch, host: Launch, *, within: float) -> bool:
    if not (log.period and host.period):
        return False
    return abs(log.period[0] - host.period[0]) <= within


def _among_records(log: Launch, host: Launch) -> bool:
    """Beside the host's text log, it might as well be that of a job submitted with it."""
    folder = log.path.run_folder
    if any(is_text(s) and where(s).run_folder == folder for s in host.curves):
        return False
    return any(is_within(folder, where(s).run_folder) for s in host.curves if not is_text(s))


def _echoes(log: Launch, host: Launch) -> bool:
    """Whether it began with the host, or tells of the same saves."""
    if log.period and host.period:
        return _began_together(log, host, within=FLUSH_SECONDS)
    return bool(log.saved_paths) and log.saved_paths == host.saved_paths


def _is_output(segment: Segment) -> bool:
    """Whether it is a captured stream, and not a log that the script itself may have opened."""
    return is_text(segment) and (where(segment).stream or not segment.trains)


def _may_be_a_trainers_output(launch: Launch) -> bool:
    stepless_text = not launch.curves and is_text(launch.main)
    return stepless_text and not (launch.path.trackers_own or other_job(launch))


def _ids(launch: Launch) -> set[str]:
    ids = {f"job {launch.facts.job_id}"} if launch.facts.job_id else set()
    ids |= {f"run {s.facts.run_id}" for s in launch.segments if s.facts.run_id}
    return ids | {f"save {folder.key}" for folder in launch.save_folders}


def _hosts_by_name(hosts: Sequence[Launch]) -> dict[str, list[Launch]]:
    """By their ids, their run folder, and the folder above that."""
    found = defaultdict(list)
    for host in hosts:
        for name in (*_ids(host), host.path.run_folder, f"above {host.path.project_folder}"):
            found[name].append(host)
    return found


def _near(output: Launch, hosts: dict[str, list[Launch]]) -> list[Launch]:
    if named := [host for name in sorted(_ids(output)) for host in hosts.get(name, ())]:
        return list(dict.fromkeys(named))
    path = output.path
    beside, below = hosts.get(path.run_folder, []), hosts.get(f"above {path.run_folder}", [])
    if alike := [x for x in beside + below if path.family and path.family in _own_names(x)]:
        return alike
    # Any other name, such as download.log, is taken at its word.
    return (beside or below) if path.plain or _shows_training(output) else []


def _own_names(host: Launch) -> tuple[str | None, ...]:
    return posixpath.basename(host.path.run_folder), host.path.family, host.facts.run_name


def _shows_training(output: Launch) -> bool:
    return not output.kinds.isdisjoint(("trainer", "resume", "fresh", "save"))


def _fit(output: Launch, host: Launch) -> _Fit | None:
    """None where the two cannot be one launch."""
    if other_model(output, host) or differ(output.save_folders, host.save_folders):
        return None
    jobs = output.facts.job_id, host.facts.job_id
    trackers = output.path.tracker_folder, host.path.tracker_folder
    if any(mine and theirs and mine != theirs for mine, theirs in (jobs, trackers)):
        return None
    if any(map(is_text, host.segments)) and not _tells_the_end_of(output, host):
        return None
    shared = overlap(output.period, host.period) if output.period and host.period else None
    together = shared is not None and shared >= 0
    apart = _written_apart(output, host)
    if not together and (apart is None or (shared or 0) < -WIDEST_ZONE):
        return None
    return _Fit(
        not_named=_ids(output).isdisjoint(_ids(host)),
        not_dated=not together,
        not_training=not _shows_training(output),
        written_apart=0 if together or apart is None else apart // FLUSH_SECONDS,
    )


def _tells_the_end_of(output: Launch, host: Launch) -> bool:
    """For a launch with a text log of its own: whether this is its job's stream, and its death."""
    if not (output.path.stream and meant_to_train(output)) or host.finished:
        return False
    if output.path.family == host.path.family or "launch" in output.kinds & host.kinds:
        return False  # the log of another launch
    return (output.modified or 0) >= (host.modified or 0) - FLUSH_SECONDS


def _written_apart(output: Launch, host: Launch) -> float | None:
    """Seconds between their last writes; None if the output's did not fall in the launch's life."""
    written = max(filter(None, (s.modified for s in output.segments)), default=None)
    if written is None or host.modified is None:
        return None
    lasted = host.period[1] - host.period[0] if host.period else 0.0
    after = written - host.modified
    return abs(after) if -lasted - LAG_SECONDS <= after <= TEARDOWN_SECONDS else None


def _best_matches(
    fits: Sequence[tuple[_Fit, Launch, Launch]], rank: dict[Launch, int]
) -> dict[Launch, Launch]:
    """Each output's host, best fit first.

    Where several fit equally, as after a copy, they pair up in order if their numbers agree.
    """
    matches: dict[Launch, Launch] = {}
    settled: set[Launch] = set()
    for _, equals in groupby(sorted(fits, key=lambda item: item[0]), key=lambda item: item[0]):
        hosts_of: dict[Launch, list[Launch]] = defaultdict(list)
        for _, output, host in equals:
            if output not in settled and host not in settled:
                hosts_of[output].append(host)
        rivals: dict[tuple[Launch, ...], list[Launch]] = defaultdict(list)
        for output, own in hosts_of.items():
            rivals[tuple(sorted(own, key=rank.__getitem__))].append(output)
        for hosts, outputs in rivals.items():
            in_one_folder = len({host.path.run_folder for host in hosts}) == 1
            if len(hosts) == len(outputs) and in_one_folder and settled.isdisjoint(hosts):
                matches.update(zip(outputs, hosts, strict=True))
            settled.update(hosts, outputs)
    return matches


def _match_earlier_launches(
    matches: dict[Launch, Launch], outputs: Sequence[Launch], near: dict[Launch, list[Launch]]
) -> None:
    """In an appended output with no dates, the launch before goes with the records before."""
    taken = set(matches.values())
    for later, earlier in zip(outputs[::-1], outputs[-2::-1], strict=False):
        if earlier in matches or later not in matches:
            continue
        hosts = near[later][: near[later].index(matches[later])]
        appended = file_of(earlier.main) == file_of(later.main) and not earlier.period
        if appended and hosts and hosts[-1] not in taken:
            matches[earlier] = hosts[-1]
            taken.add(hosts[-1])
