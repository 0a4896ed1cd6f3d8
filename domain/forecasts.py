"""Where a run is heading. A figure that would be a guess is None."""

from __future__ import annotations

from dataclasses import dataclass

from msgspec import Struct


class LossForecast(Struct, frozen=True):
    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Forecast:
    total_steps: int
    progress: float  # the share of them that is done
    step_seconds: float | None = None  # of late, without pauses
    # The share of wall time that is taken to go on kept steps; None where all of it is.
    goodput: float | None = None
    remaining_seconds: float | None = None  # from the newest record
    finish: float | None = None
    remaining_cost: float | None = None
    cost: float | None = None  # of the whole run
    final_loss: LossForecast | None = None
    withheld: str | None = None  # why there is no final loss
