"""A curve in buckets that keep every extreme and every NaN, for charts and slow trends."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

# Stored with each part's catalog rows, so this layout belongs to the store format.
BUCKET = np.dtype(
    [
        ("count", "<i8"),  # points in the bucket
        ("finite", "<i8"),  # those that are neither NaN nor infinite
        ("first_step", "<i8"),
        ("last_step", "<i8"),
        ("time", "<f8"),  # of the first point
        # Mean, low and high are over the finite points, and NaN where there is none.
        ("mean", "<f8"),
        ("low", "<f8"),
        ("low_step", "<i8"),
        ("high", "<f8"),
        ("high_step", "<i8"),
        ("bad_step", "<i8"),  # of the first point that is not finite, where count > finite
    ]
)
STEP_FIELDS = ("first_step", "last_step", "low_step", "high_step", "bad_step")
VALUE_FIELDS = ("mean", "low", "high")


def _grid(values: NDArray[np.generic], width: int, fill: float) -> NDArray[np.generic]:
    """Rows of `width` values, the last one padded."""
    if short := -len(values) % width:
        values = np.concatenate([values, np.full(short, fill, values.dtype)])
    return values.reshape(-1, width)


class Outline(Struct, frozen=True, eq=False):
    """Consecutive buckets; `rows` has the fields of `BUCKET`."""

    rows: NDArray[np.void]

    def __len__(self) -> int:
        return len(self.rows)

    @staticmethod
    def width(size: int, buckets: int) -> int:
        """A power of two, so that buckets hold still while a curve grows."""
        return 1 << max(0, -(-size // max(1, buckets)) - 1).bit_length()

    @classmethod
    def of(
        cls,
        steps: NDArray[np.int64],
        values: NDArray[np.float64],
        times: NDArray[np.float64],
        width: int,
    ) -> Outline:
        """Buckets of `width` points each."""
        starts = np.arange(0, len(steps), width)
        rows = np.zeros(len(starts), BUCKET)
        if not len(starts):
            return cls(rows)
        finite = np.isfinite(values)
        clean = bool(finite.all())
        rows["count"] = np.minimum(len(steps) - starts, width)
        rows["finite"] = rows["count"] if clean else np.add.reduceat(finite, starts, dtype=np.int64)
        rows["first_step"], rows["last_step"], rows["time"] = (
            steps[starts],
            steps[starts + rows["count"] - 1],
            times[starts],
        )
        low = starts + _grid(
            values if clean else np.where(finite, values, np.inf), width, np.inf
        ).argmin(1)
        high = starts + _grid(
            values if clean else np.where(finite, values, -np.inf), width, -np.inf
        ).argmax(1)
        rows["low"], rows["low_step"], rows["high"], rows["high_step"] = (
            values[low],
            steps[low],
            values[high],
            steps[high],
        )
        with np.errstate(all="ignore"):
            rows["mean"] = (
                np.add.reduceat(values if clean else np.where(finite, values, 0.0), starts)
                / rows["finite"]
            )
        if not clean:
            rows["bad_step"] = steps[starts + _grid(finite, width, True).argmin(1)]
            rows["low"][rows["finite"] == 0] = rows["high"][rows["finite"] == 0] = np.nan
        return cls(rows)

    @classmethod
    def join(cls, outlines: Sequence[Outline]) -> Outline:
        # By their bytes: NumPy compares the fields of each with those of the others.
        joined = bytearray().join(outline.rows.tobytes() for outline in outlines)
        return cls(np.frombuffer(joined, BUCKET))

    def coarsened(self, buckets: int) -> Outline:
        """At most this many buckets, made by joining neighbours."""
        if len(self) <= buckets:
            return self
        fine, width = self.rows, self.width(len(self), buckets)
        starts = np.arange(0, len(fine), width)
        empty = fine["finite"] == 0
        rows = fine[starts]
        rows["count"], rows["finite"] = (
            np.add.reduceat(fine["count"], starts),
            np.add.reduceat(fine["finite"], starts),
        )
        rows["last_step"] = fine["last_step"][np.minimum(starts + width, len(fine)) - 1]
        low = starts + _grid(np.where(empty, np.inf, fine["low"]), width, np.inf).argmin(1)
        high = starts + _grid(np.where(empty, -np.inf, fine["high"]), width, -np.inf).argmax(1)
        rows["low"], rows["low_step"] = fine["low"][low], fine["low_step"][low]
        rows["high"], rows["high_step"] = fine["high"][high], fine["high_step"][high]
        rows["bad_step"] = fine["bad_step"][
            starts + _grid(fine["count"] > fine["finite"], width, False).argmax(1)
        ]
        with np.errstate(all="ignore"):
            rows["mean"] = (
                np.add.reduceat(np.where(empty, 0.0, fine["mean"] * fine["finite"]), starts)
                / rows["finite"]
            )
        return Outline(rows)
