"""The three shapes of detector, and the attempt that one has in hand."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Self

import numpy as np
from msgspec import Struct

from analysis.detectors.arrays import finite
from analysis.detectors.rules import Rules
from analysis.detectors.training_type import TrainingType
from domain.curves import EMPTY, Curve
from domain.history import AttemptLog, RunLog
from domain.incidents import Incident
from domain.runs import Exit

if TYPE_CHECKING:
    from analysis.detectors.planned import Plans

# Points in one look at another stretch or metric, so that none costs more on a longer run.
MOST_READ = 4096


class Context(Struct, frozen=True):
    """The attempt being examined. A scan may ask only about steps that it has been fed."""

    log: RunLog
    attempt: AttemptLog
    plans: Plans
    training: TrainingType

    def between(self, metric: str, first: int, last: int, points: int = MOST_READ) -> Curve:
        """The newest `points` of the attempt and its ancestors, from one step to another."""
        attempt, pieces = self.attempt, []
        while True:
            if (series := attempt.series.get(metric)) is not None:
                start, stop = series.search(first) if first > 0 else 0, series.search(last + 1)
                pieces.append(series.read(max(start, stop - points), stop))
                points -= len(pieces[-1])
            resume = attempt.resume_step
            if not points or attempt.parent is None or resume is None or resume < first:
                return Curve.join(pieces[::-1])
            attempt, last = self.log.attempt(attempt.parent), min(last, resume)

    def until(self, metric: str, step: int, points: int) -> Curve:
        """The last few points at or before a step."""
        return self.between(metric, 0, step, points)

    def first(self, metric: str, points: int) -> Curve:
        """The finite ones of a metric's first points, in the attempt's oldest ancestor."""
        oldest = self.log.oldest(self.attempt)
        return finite(oldest.series.get(metric, EMPTY).read(0, points))

    def value(self, metric: str, step: int) -> float | None:
        """The last value at or before a step, if it is a number."""
        found = self.until(metric, step, 1).values
        return float(found[0]) if len(found) and np.isfinite(found[0]) else None

    def owner(self, step: int) -> AttemptLog:
        """The attempt of the lineage that trained a step."""
        attempt = self.attempt
        while (
            attempt.parent is not None
            and attempt.first_step is not None
            and step < attempt.first_step
        ):
            attempt = self.log.attempt(attempt.parent)
        return attempt

    def just_resumed(self, step: int, points: int) -> bool:
        """Whether a step is among the first points of an attempt that went on from another."""
        attempt = self.owner(step)
        return attempt.parent is not None and attempt.lead.search(step) < points


_STATES: set[type] = set()  # several times quicker to ask than `isinstance`


class State:
    """Something that changes as points are fed.

    Its attributes are replaced and never altered, unless they are states too.
    """

    def __init_subclass__(cls) -> None:
        _STATES.add(cls)

    def copied(self) -> Self:
        twin = object.__new__(type(self))
        twin.__dict__ = parts = self.__dict__.copy()
        for name, part in parts.items():
            if type(part) in _STATES:
                parts[name] = part.copied()
        return twin


class Scan(State, ABC):
    """A detector that follows one metric. It is made with the run's `Rules` and the metric's name.

    What it reports must not depend on how the points were split between calls. It is copied where a
    later attempt resumes, so it holds only a bounded look-back, and no view of the arrays that it
    is fed.
    """

    @abstractmethod
    def feed(self, points: Curve, context: Context) -> list[Incident]:
        """Take the next points, and return the incidents that ended among them."""

    def ongoing(self) -> list[Incident]:
        """The incidents that may still change."""
        return []

    def resume(self, step: int, hindsight: Sequence[Incident]) -> None:
        """Go on as a new attempt from a step. `hindsight` is what the parent left open."""


class AttemptCheck(ABC):
    """A detector that looks at a whole attempt each time that it changes.

    One is kept for as long as the attempt only grows, so it may remember what is settled.
    """

    def __init__(self, rules: Rules) -> None:
        self.rules = rules

    @abstractmethod
    def incidents(self, context: Context) -> list[Incident]:
        """All that it finds in the attempt as it now stands."""


class RunCheck(ABC):
    """A detector that compares a run's attempts. One is kept for each run."""

    def __init__(self, rules: Rules) -> None:
        self.rules = rules

    @abstractmethod
    def incidents(self, log: RunLog, exits: Mapping[int, Exit]) -> list[Incident]:
        """All that it finds in the run as it now stands."""
