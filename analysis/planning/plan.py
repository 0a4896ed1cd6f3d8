"""What a training job will take: compute, days, money and memory, and what failures add."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal

from msgspec import Struct

DAY = 86400.0
GIB = 2.0**30

# Across data-parallel ranks: ZeRO stages 0 to 3.
Sharding = Literal["none", "optimiser", "gradients", "everything"]


@dataclass(frozen=True)
class Job:
    parameters: float
    tokens: float
    devices: int
    peak_tflops: float
    mfu: float  # percent

    @property
    def flops(self) -> float:
        return 6 * self.parameters * self.tokens

    @property
    def seconds(self) -> float:
        """With no pause or failure."""
        return self.flops / (self.devices * self.peak_tflops * 1e12 * self.mfu / 100)


@dataclass(frozen=True)
class Reliability:
    # In 1,000 device-hours; Meta reports 2.3 to 6.5 in 1,000 days of an 8-GPU node.
    failure_rate: float = 0.025
    save_seconds: float = 60.0
    restart_seconds: float = 1200.0  # from a failure to the first step after it
    interval: float | None = None  # seconds of training between checkpoints; None for the best

    def between_failures(self, devices: int) -> float:
        return 1000 * 3600 / (self.failure_rate * devices) if self.failure_rate else math.inf


class Schedule(Struct, frozen=True):
    """Expected seconds of wall time."""

    training: float
    saving: float
    redoing: float
    restarting: float
    failures: float
    interval: float

    @property
    def seconds(self) -> float:
        return self.training + self.saving + self.redoing + self.restarting

    @property
    def goodput(self) -> float:
        return self.training / self.seconds


def best_interval(save_seconds: float, between_failures: float) -> float:
    """The exact optimum for failures that come at random.

    Young's sqrt(2 * save * MTBF) is its limit for quick saves.
    """
    from scipy.special import lambertw

    if (ratio := save_seconds / between_failures) < 1e-6:  # where the exact form loses its digits
        return math.sqrt(2 * save_seconds * between_failures) if save_seconds else 0.0
    return between_failures * (1 + float(lambertw(-math.exp(-1 - ratio)).real))


def schedule(job: Job, reliability: Reliability) -> Schedule:
    """Daly's model: each stretch of training and its save is tried until no failure falls in it."""
    mtbf, save = reliability.between_failures(job.devices), reliability.save_seconds
    interval = min(reliability.interval or max(best_interval(save, mtbf), 1.0), job.seconds)
    stretches = job.seconds / interval
    exposure = (interval + save) / mtbf
    # Past that the run never ends, and the figure would overflow.
    failures = stretches * math.expm1(min(exposure, 100))
    running = failures * mtbf if failures else stretches * (interval + save)
    redoing = max(0.0, running - stretches * (interval + save))
    return Schedule(
        job.seconds,
        stretches * save,
        redoing,
        failures * reliability.restart_seconds,
        failures,
        interval,
    )


def cost(seconds: float, devices: int, price: float) -> float:
    """Devices are paid for while the job is down too."""
    return seconds / 3600 * devices * price


class Layout(Struct, frozen=True):
    """How a dense transformer is spread over the devices."""

    seq_len: int = 4096
    micro_batch: int = 1
    tensor: int = 8
    pipeline: int = 1
    sharding: Sharding = "everything"
    recompute: bool = False
    layers: int | None = None  # both are estimated from the parameters if not given
    hidden: int | None = None


class Memory(Struct, frozen=True):
    """GiB on one device, without the framework's buffers and the logits."""

    weights: float
    gradients: float
    optimiser: float
    activations: float

    @property
    def total(self) -> float:
        return self.weights + self.gradients + self.optimiser + self.activations


def shape(parameters: float, layout: Layout) -> tuple[int, int]:
    """Layers and width.

    A transformer has about 12 * layers * width² parameters, and is about 128 times as wide as deep.
    """
    layers = layout.layers
    hidden = layout.hidden or round(
        math.sqrt(parameters / 12 / layers) if layers else (parameters * 128 / 12) ** (1 / 3)
    )
    return layers or max(1, round(parameters / 12 / max(1, hidden) ** 2)), hidden


def memory(job: Job, layout: Layout) -> Memory | None:
    """For Adam in mixed precision.

    None if one copy of the model takes more devices than there are.
    """
    if (replicas := job.devices // (layout.tensor * layout.pipeline)) < 1:
        return None
    held = job.parameters / (layout.tensor * layout.pipeline) / GIB
    stage = ("none", "optimiser", "gradients", "everything").index(layout.sharding)
    layers, hidden = shape(job.parameters, layout)
    # With flash attention and sequence parallelism, a layer keeps 34 bytes for each token and unit
    # of width, or only its 2-byte input if it is recomputed. A pipeline's first stage holds as many
    # micro-batches as there are stages.
    kept = 2 * layers + 34 if layout.recompute else 34 * layers
    return Memory(
        weights=2 * held / (replicas if stage >= 3 else 1),
        gradients=2 * held / (replicas if stage >= 2 else 1),
        optimiser=12 * held / (replicas if stage >= 1 else 1),
        activations=kept * layout.seq_len * layout.micro_batch * hidden / layout.tensor / GIB,
    )
