"""What an incident says about slow ranks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from msgspec import Struct

from analysis.detectors.reporting import cost, figure, numbers
from domain.history import AttemptLog
from domain.incidents import Incident

MOST_NAMED = 8  # in the summary; the incident lists them all


class Lag(Struct, frozen=True, kw_only=True):
    ranks: tuple[int, ...]
    seconds: float  # that the slowest of them takes
    peer_seconds: float
    step_seconds: float | None  # of the whole job, with the wait
    lost_seconds: float  # so far


def described(found: Incident, lag: Lag, phase: str | None, attempt: AttemptLog) -> Incident:
    """`phase` is the part of the step that was timed; None for all of it."""
    known = (attempt.rank_hosts.get(rank) for rank in lag.ranks)
    hosts = tuple(dict.fromkeys(host for host in known if host))
    who = ("Rank " if len(lag.ranks) == 1 else "Ranks ") + _listed([str(r) for r in lag.ranks])
    if hosts:
        who += f" (on {_listed(hosts)})"
    drop = (lag.seconds - lag.peer_seconds) / max(lag.step_seconds or 0, lag.seconds)
    where = f"in {phase}" if phase else "a step"
    summary = (
        f"{who} took {figure(lag.seconds)} s {where} against {figure(lag.peer_seconds)} s on the"
        f" others, from step {found.start:,}. They wait"
    )
    known_drop = lag.step_seconds is not None or phase is None
    summary += f", which slows training by {drop:.0%}." if known_drop else "."
    sentence, lost = cost(lag.lost_seconds, attempt.facts.devices)
    evidence = numbers(
        rank_seconds=lag.seconds, peer_seconds=lag.peer_seconds, drop=drop if known_drop else None
    )
    return replace(
        found,
        summary=summary + sentence,
        cause="straggler",
        suspect_ranks=lag.ranks,
        suspect_hosts=hosts,
        evidence=evidence | lost,
    )


def _listed(names: Sequence[str]) -> str:
    if len(names) > MOST_NAMED:
        return f"{', '.join(names[:MOST_NAMED])} and {len(names) - MOST_NAMED:,} more"
    return names[0] if len(names) == 1 else f"{', '.join(names[:-1])} and {names[-1]}"
