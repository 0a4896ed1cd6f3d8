"""A sawtooth in the loss: equal spikes at a fixed interval, as from batches sorted by length."""

from __future__ import annotations

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from domain.curves import Floats, Ints

LONGEST = 64  # steps in a beat: the Trainer sorts 50 batches at a time
SLACK = 0.06  # of the beat, by which a tooth's foot may be dated early or late
TALLEST = 1.0  # share of the loss: the order of the data does not double it
HEADROOM = 1.5  # over the tallest so far
# For which teeth are then passed over, at least, while the baseline takes them for noise.
BEATS = 20


class Teeth(Struct, frozen=True):
    """The sawtooth that has been recognised, whose further spikes are passed over."""

    seen: tuple[tuple[int, float], ...] = ()  # the start and height of the last spikes that healed
    until: int = -1
    height: float = 0.0

    def after(self, start: int, height: float, level: float) -> Teeth:
        """With one more spike that has healed."""
        seen = (*self.seen, (start, height))[-3:]
        beats, heights = np.diff([step for step, _ in seen]), [tall for _, tall in seen]
        regular = len(seen) == 3 and beats[0] <= LONGEST and np.ptp(beats) <= SLACK * beats[0]
        if regular and max(heights) <= min(2 * min(heights), TALLEST * abs(level)):
            return Teeth((), start + max(start, BEATS * int(beats[0])), HEADROOM * max(heights))
        return Teeth(seen, self.until, self.height)

    def explain(self, steps: Ints, heights: Floats) -> NDArray[np.bool_]:
        return (steps <= self.until) & (heights <= self.height)
