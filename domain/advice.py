"""What to do about an incident or a stop."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from msgspec import Struct

from domain.durations import in_words

Action = Literal["wait", "reduce_lr", "roll_back", "restart", "stop", "investigate"]


class RecipeStep(Struct, frozen=True):
    text: str
    command: str | None = None


@dataclass(frozen=True)
class Advice:
    action: Action
    reason: str
    checkpoint: int | None = None  # always a complete or logged one on the kept curve
    lr_factor: float | None = None
    skip: tuple[int, int] | None = None  # first and last step
    command: str | None = None  # the whole recipe, ready to paste
    recipe: tuple[RecipeStep, ...] = ()
    runner_up: int | None = None
    lost_steps: int | None = None  # what following it costs
    lost_seconds: float | None = None
    wait_until: int | None = None
    kl_factor: float | None = None  # multiplies the weight of the KL term
    proof: str | None = None  # how far the recipe has been tried against its framework
    undo: str | None = None  # how to take the recipe back
    # `reason` in two parts that do not repeat each other: what to do, with no full stop, and why.
    headline: str = ""
    detail: str = ""


class Cost(Struct, frozen=True, kw_only=True):
    """What some steps cost, with as much as is known."""

    steps: int
    seconds: float | None = None
    devices: int | None = None
    price: float | None = None  # of one GPU-hour

    def __str__(self) -> str:
        """Such as "500 steps (2 h 47 min, 178 GPU-hours)"."""
        steps = f"{self.steps:,} step{'s' * (self.steps != 1)}"
        if not self.seconds or self.seconds < 1:
            return steps
        parts = [in_words(self.seconds)]
        gpu_hours = self.seconds * (self.devices or 0) / 3600
        if gpu_hours >= 1:
            parts.append(f"{gpu_hours:,.0f} GPU-hour{'s' * (round(gpu_hours) != 1)}")
            if self.price:
                parts.append(f"{gpu_hours * self.price:,.0f} at your price")
        return f"{steps} ({', '.join(parts)})"


@dataclass(frozen=True, kw_only=True)
class Decision:
    """What the advice engine decided. `render.advice` turns it into `Advice`."""

    action: Action
    why: str
    headline: str = ""  # only where the action and its figures do not say what to do
    checkpoint: int | None = None
    runner_up: int | None = None
    lr_factor: float | None = None
    kl_factor: float | None = None
    skip: tuple[int, int] | None = None
    wait_until: int | None = None
    cost: Cost | None = None
    relaunches: bool = False  # whether it starts the job again from `checkpoint`
    recipe: tuple[RecipeStep, ...] = ()
    command: str | None = None
    proof: str | None = None
    undo: str | None = None


@dataclass(frozen=True, kw_only=True)
class Resume:
    """Where a run should go on from, if its job stops now."""

    checkpoint: int | None = None
    runner_up: int | None = None
    cost: Cost | None = None  # of the steps that it would repeat
    remarks: str = ""  # on the checkpoints that were passed over, or on there being none
    passes_over: bool = False  # whether the folder holds a newer one that must not be loaded
    sound: int | None = None  # the newest checkpoint from before any open trouble with the weights
    instead: Decision | None = None  # where a plain relaunch would only carry the trouble on
