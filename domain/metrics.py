"""The metrics that get one name and unit whatever a framework calls them."""

from __future__ import annotations

import re
from typing import Literal

from msgspec import Struct

Goal = Literal["min", "max"]

# The measures of speed, with the best one to show first.
SPEEDS = ("mfu", "hfu", "tflops", "tokens_per_sec", "samples_per_sec", "step_time")


class Metric(Struct, frozen=True):
    title: str
    unit: str = ""


METRICS = {
    "loss": Metric("Loss"),
    "val_loss": Metric("Validation loss"),
    "lr": Metric("Learning rate"),
    "grad_norm": Metric("Gradient norm"),
    "param_norm": Metric("Parameter norm"),
    "loss_scale": Metric("Loss scale"),
    "step_time": Metric("Step time", "s"),
    "tokens_per_sec": Metric("Tokens a second"),
    "samples_per_sec": Metric("Samples a second"),
    "tflops": Metric("TFLOPS a device"),
    "mfu": Metric("MFU", "%"),
    "hfu": Metric("HFU", "%"),
    "tokens": Metric("Tokens"),  # cumulative
    "memory": Metric("Memory", "GiB"),
    "batch_size": Metric("Global batch size"),
    "skipped_steps": Metric("Skipped steps"),  # since the record before
    "epoch": Metric("Epoch"),
    # Post-training. Shares are fractions of 1.
    "reward": Metric("Reward"),
    "entropy": Metric("Entropy"),
    "kl": Metric("KL from the reference"),
    "response_length": Metric("Response length", "tokens"),
    "cut_off_share": Metric("Share of responses cut off"),
    "uniform_group_share": Metric("Share of groups with one reward"),
    "clip_fraction": Metric("Clip fraction"),
    "val_score": Metric("Held-out score"),
    "reward_margin": Metric("Preference margin"),
    "reward_accuracy": Metric("Preference accuracy"),
}

# Logged at training steps, so their steps give an attempt its range. In order of trust.
TRAINING_METRICS = (
    "loss",
    "reward",
    "lr",
    "grad_norm",
    "step_time",
    "tokens_per_sec",
    "samples_per_sec",
    "tflops",
    "mfu",
    "loss_scale",
)


# The seconds that a step spent in one phase are named by this and the phase: `phase_time/forward`.
# Of a range over the ranks, the first name takes the longest time and the second the shortest.
PHASE_TIME = "phase_time/"
PHASE_TIME_MIN = "phase_time_min/"


def title(metric: str) -> str:
    """A metric's name for people, with its unit."""
    if metric.startswith(PHASE_TIME):
        return f"Time in {metric.removeprefix(PHASE_TIME)} (s)"
    known = METRICS.get(metric, Metric(metric))
    return f"{known.title} ({known.unit})" if known.unit else known.title


_RANK = "@rank"


def of_rank(metric: str, rank: int) -> str:
    """The name of one rank's own copy of a metric, where several ranks print into one file."""
    return f"{metric}{_RANK}{rank}"


def split_rank(name: str) -> tuple[str, int | None]:
    """The reverse of `of_rank`. The rank is None for any other name."""
    metric, _, rank = name.rpartition(_RANK)
    return (metric, int(rank)) if metric and rank.isdecimal() else (name, None)


def is_validation_file(path: str) -> bool:
    """Whether a file's name alone says that its "loss" is the validation loss."""
    return re.search(r"(?i)(?:^|/)val(?:id|idations?)?(?:[_-]log)?\.\w+$", path) is not None
