"""Each run's result in a sweep, read where all of them have trained equally long."""

from __future__ import annotations

import math
from collections.abc import Sequence
from statistics import median
from typing import Literal

import numpy as np
from msgspec import Struct

from analysis.tokens import TokenCount, token_counts
from domain.curves import Series
from domain.history import RunLog
from domain.kinds import KINDS
from domain.runs import Run

# A noisy metric is averaged over this share of the steps before the common point.
WINDOW = 0.02
FEWEST_AVERAGED = 3  # with fewer points in the window, the metric is read between its neighbours
# A run under this share of the usual length is left out, so that it does not drag the others back.
SHORTEST = 0.5

Unit = Literal["tokens", "steps"]


class Result(Struct, frozen=True):
    run: str
    value: float | None  # None where it did not get that far
    diverged: bool


class Results(Struct, frozen=True):
    unit: Unit
    at: float  # so many tokens or steps
    unequal: bool  # whether some run went on beyond that
    results: tuple[Result, ...]  # one a run, in order


def diverged(run: Run) -> bool:
    """Whether trouble that ruins the weights lies on its kept curve and has not healed."""
    return any(
        KINDS[incident.kind].harm == "certain"
        and incident.outcome in ("open", "lasting")
        and incident.severity != "info"
        and not incident.false_alarm
        for incident in run.incidents
    )


def results_of(runs: Sequence[tuple[Run, RunLog]], metric: str) -> Results | None:
    """At equal tokens where every run counts them, and else at equal steps.

    None if no run has logged the metric.
    """
    curves = {run.name: series for run, log in runs if len(series := log.kept(metric))}
    if not curves:
        return None
    counts = {run.name: _kept_count(log) for run, log in runs if run.name in curves}
    unit: Unit = "tokens" if all(counts.values()) else "steps"
    lengths = {}
    for name, series in curves.items():
        last, count = float(series.read(-1).steps[0]), counts[name]
        lengths[name] = count.at(last) if count and unit == "tokens" else last
    broken = {run.name for run, _ in runs if diverged(run)}
    at, longest = _common_length(lengths, broken)

    def result(name: str) -> Result:
        if name not in curves or lengths[name] < at:
            return Result(name, None, name in broken)
        count = counts[name] if unit == "tokens" else None
        step = float(np.interp(at, count.tokens, count.steps)) if count else at
        value = _value_at(curves[name], step)
        return Result(name, value, name in broken or not math.isfinite(value))

    return Results(unit, at, longest > at * 1.001, tuple(result(run.name) for run, _ in runs))


def _common_length(lengths: dict[str, float], broken: set[str]) -> tuple[float, float]:
    """Where to compare, and the longest sound run. One that stopped early shortens no other."""
    sound = [size for name, size in lengths.items() if name not in broken] or [*lengths.values()]
    return min(size for size in sound if size >= SHORTEST * median(sound)), max(sound)


def _kept_count(log: RunLog) -> TokenCount | None:
    """The attempts' token counts, joined along the kept curve."""
    counts, steps, tokens = token_counts(log), [], []
    for attempt in log.trained:
        if not attempt.kept:
            continue
        if (count := counts.get(attempt.number)) is None:
            return None
        until = math.inf if attempt.kept_until is None else attempt.kept_until
        kept = np.append(count.steps[count.steps < until], min(until, attempt.last_step or 0))
        steps.append(kept)
        tokens.append([count.at(step) for step in kept])
    if not steps:
        return None
    unique, first = np.unique(np.concatenate(steps), return_index=True)
    return TokenCount(unique, np.concatenate(tokens)[first])


def _value_at(series: Series, step: float) -> float:
    start, stop = series.search(math.ceil(step * (1 - WINDOW))), series.search(round(step) + 1)
    if stop - start >= FEWEST_AVERAGED:
        rows = series.outline(1, start, stop).rows
        return float(rows["mean"][0])
    near = series.read(max(0, stop - 1), stop + 1)
    return float(np.interp(step, near.steps, near.values))
