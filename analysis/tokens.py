"""How many tokens a run had trained on at each step, through restarts and changes of batch size."""

from __future__ import annotations

import math

import numpy as np
from msgspec import Struct

from domain.curves import Floats, Series
from domain.history import AttemptLog, RunLog

KNOTS = 1024  # about one a pixel of a chart


class TokenCount(Struct, frozen=True, eq=False):
    """An attempt's tokens at some of its steps, with straight lines between them."""

    steps: Floats
    tokens: Floats

    def at(self, step: float) -> float:
        """Beyond the attempt's last step, its latest tokens a step are taken to go on."""
        beyond = max(0.0, step - self.steps[-1])
        return float(np.interp(step, self.steps, self.tokens) + beyond * self.per_step)

    @property
    def per_step(self) -> float:
        """At the attempt's end."""
        if len(self.steps) < 2:
            return float(self.tokens[0] / max(1.0, self.steps[0]))
        return float((self.tokens[-1] - self.tokens[-2]) / (self.steps[-1] - self.steps[-2]))


def token_counts(log: RunLog) -> dict[int, TokenCount]:
    """By attempt number, for those whose logs tell.

    A logged count is believed. Without one, an attempt starts from what its parent had at the
    resume step, and adds its own batch size times its sequence length at each step.
    """
    counts: dict[int, TokenCount] = {}
    for attempt in log.trained:
        parent = counts.get(attempt.parent or 0)
        inherited = parent.at(attempt.resume_step or 0) if parent else None
        if count := _logged(attempt, inherited) or _from_batches(attempt, inherited):
            counts[attempt.number] = count
    return counts


def tokens_at(log: RunLog, step: int) -> float | None:
    """On the kept curve. A step that lies ahead gives the tokens that the run will have by then."""
    counts = token_counts(log)
    reaching = (each for each in log.trained if each.keeps(step) and each.number in counts)
    attempt = next(reaching, None)
    return counts[attempt.number].at(step) if attempt else None


def counts_tokens(attempt: AttemptLog) -> bool:
    batched = attempt.facts.batch_size or "batch_size" in attempt.series
    return "tokens" in attempt.series or bool(batched and attempt.facts.seq_len)


def _knots(series: Series) -> tuple[Floats, Floats]:
    """Real points of a series, in order of step: each bucket's lowest and highest, and the last."""
    rows, last = series.outline(KNOTS).rows, series.read(-1)
    steps = np.concatenate([rows["low_step"], rows["high_step"], last.steps])
    values = np.concatenate([rows["low"], rows["high"], last.values])
    known = np.isfinite(values)
    unique, first = np.unique(steps[known], return_index=True)
    return unique.astype(np.float64), values[known][first]


def _logged(attempt: AttemptLog, inherited: float | None) -> TokenCount | None:
    if "tokens" not in attempt.series:
        return None
    steps, tokens = _knots(attempt.series["tokens"])
    if not len(steps):
        return None
    tokens = tokens * _sharers(attempt, TokenCount(steps, tokens).per_step)
    if inherited and tokens[0] < inherited / 2:  # the job's counter starts again at each launch
        tokens = tokens + inherited
    return TokenCount(steps, np.maximum.accumulate(tokens))


def _sharers(attempt: AttemptLog, per_step: float) -> int:
    """How many devices share the batch, where the logged count is exactly one device's; else 1.

    A count that leaves out padding falls short by no round factor, and is believed.
    """
    batch = (attempt.facts.batch_size or 0) * (attempt.facts.seq_len or 0)
    sharers = batch / per_step if per_step > 0 else 0.0
    return round(sharers) if sharers > 1 and math.isclose(sharers, round(sharers)) else 1


def _from_batches(attempt: AttemptLog, inherited: float | None) -> TokenCount | None:
    if not attempt.facts.seq_len:
        return None
    start = attempt.resume_step or 0
    steps, batches = np.empty(0), np.empty(0)
    if "batch_size" in attempt.series:  # it may ramp up within one launch
        steps, batches = _knots(attempt.series["batch_size"])
        steps, batches = steps[steps > start], batches[steps > start]
    if not len(steps):
        if not attempt.facts.batch_size:
            return None
        steps = np.array([max(attempt.last_step or 0, start + 1)], np.float64)
        batches = np.array([attempt.facts.batch_size], np.float64)
    per_step = batches * attempt.facts.seq_len
    before = start * per_step[0] if inherited is None else inherited
    added = np.cumsum(per_step * np.diff(steps, prepend=start))
    return TokenCount(np.append(float(start), steps), before + np.append(0.0, added))
