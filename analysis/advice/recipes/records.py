"""What a recipe is written from, and what it consists of."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from msgspec import Struct

from domain.advice import RecipeStep
from domain.logs import Facts
from domain.runs import Checkpoint

Aim = Literal[
    "relaunch",  # stop the job, and start it again from `checkpoint`
    "protect",  # keep `checkpoint` from the job's clean-up, and let the job go on
    "stop",  # keep `checkpoint`, and stop the job for good
]


class TrainingJob(Struct, frozen=True, kw_only=True):
    """The run as it stood when the advice was given."""

    framework: str | None = None
    facts: Facts = Facts()  # of the last launch that trained, with the newest launch's job id
    settings: Mapping[str, str] = {}  # of the last launch that trained
    checkpoints: Sequence[Checkpoint] = ()  # all of the run's, by step
    step: int = 0  # the latest step
    attempt: int = 1  # the number of the last launch that trained
    logs: Sequence[str] = ()  # the files of that launch and of any after it


@dataclass(frozen=True, kw_only=True)
class Order:
    """What was decided. Factors are relative to the last launch that trained."""

    aim: Aim = "relaunch"
    checkpoint: Checkpoint | None = None
    # False where a newer checkpoint would do as well, so that the folder can be left alone.
    rewind: bool = True
    lr_factor: float | None = None
    peak_lr: float | None = None  # the new peak, where it is not the config's times the factor
    rate_there: float | None = None  # the new rate at the checkpoint's step, if it is known
    kl_factor: float | None = None
    skip: tuple[int, int] | None = None  # first and last step
    fixes: Sequence[str] = ()  # what else a person has to do before the relaunch
    broke_at: int | None = None  # the step that the relaunch has to get past


class Recipe(Struct, frozen=True, kw_only=True):
    steps: tuple[RecipeStep, ...] = ()
    command: str | None = None  # all the steps as one paste; None where none has a command
    proof: str | None = None  # how far it has been tried against its framework
    undo: str | None = None  # None where it changes no file
