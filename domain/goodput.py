"""Where the time went."""

from __future__ import annotations

from operator import add

from msgspec import Struct
from msgspec.structs import astuple


class TimeSplit(Struct, frozen=True):
    """Seconds of wall time.

    The parts add up to the whole. An attempt's `down` is the wait before it.
    """

    kept: float = 0.0
    lost: float = 0.0
    startup: float = 0.0
    saving: float = 0.0
    evaluating: float = 0.0
    hanging: float = 0.0
    down: float = 0.0
    unknown: float = 0.0

    def __add__(self, other: TimeSplit) -> TimeSplit:
        return TimeSplit(*map(add, astuple(self), astuple(other)))

    @property
    def total(self) -> float:
        return float(sum(astuple(self)))

    @property
    def running(self) -> float:
        """The time for which the job held its devices."""
        return self.total - self.down


PARTS = TimeSplit.__struct_fields__


class Goodput(Struct, frozen=True):
    # None, like `wall_seconds`, where some of the wall time cannot be told
    fraction: float | None = None
    wall_seconds: float | None = None
    lost_steps: int = 0
    split: TimeSplit | None = None  # of the time that can be told
    gpu_hours: float | None = None  # of the whole split, downtime included
    cost: float | None = None
