"""What the numbers of one kind of line mean."""

from __future__ import annotations

import zlib
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from msgspec import Struct

from domain.metrics import PHASE_TIME
from ingest.formats.names import Claim
from ingest.formats.text.meanings import step_rank
from ingest.formats.text.pairs import Span

Role = Literal[
    "train",
    "eval",
    "extra",  # a step and numbers of no known meaning
    "header",  # a step or an epoch alone, for the lines that follow
    "entry",  # one number of a record that takes several lines
    "text",
]

# Where a launch prints several kinds of training line, the highest gives the loss, and only its
# going back is a restart.
PATTERN = 90
FRAMEWORK = 60
STEPPED = 50
BLOCK = 49  # a header and its entries
COUNTED = 48  # Hugging Face's dicts
SUMMARY = 40  # beside a validation loss, or an engine's own echo
LOSSLESS = 35
BAR = 30
EPOCHS = 20
BARE = 10  # a loss and nothing to place it by

_OWN_MEASURES = ("step_time", "tokens_per_sec", "memory")


class LineField(Struct, frozen=True, gc=False):
    name: str
    at: int  # its place among the line's numbers
    claim: Claim | None = None
    factor: float = 1.0  # from the unit printed after it to the one that its name implies


@dataclass(frozen=True)
class LineLayout:
    """Each `int | None` is a place among the line's numbers."""

    role: Role
    fields: tuple[LineField, ...] = ()
    step: int | None = None
    total: int | None = None
    epoch: int | None = None
    track: str = ""  # lines of one track count the same steps
    priority: int = 0
    prefix: str = ""
    framework: str | None = None
    in_epoch: bool = False  # the step plainly counts from the start of its epoch
    # It may go on with what a surer line began, but neither begins nor restarts anything.
    doubtful: bool = False
    step_factor: float = 1.0
    # A header with this heads every line that has it, however far down, until the next header.
    bullet: bool = False
    one_printer: bool = False  # only one process prints it, so another label is no other rank
    drawn_twice: bool = False  # a bar that shows each step first with the step before's numbers
    # Each step is printed once, and a resume begins with the one that was saved.
    redoes_saved_step: bool = False
    clipped: bool = False  # the line holds more numbers than are read

    @cached_property
    def loss(self) -> int | None:
        return field.at if (field := best_claim(self.fields, "loss")) else None

    @cached_property
    def val_loss(self) -> int | None:
        return field.at if (field := best_claim(self.fields, "val_loss")) else None

    @cached_property
    def evaluates(self) -> bool:
        return self.val_loss is not None or best_claim(self.fields, "val_score") is not None

    @cached_property
    def own_measures(self) -> list[tuple[str, int, float]]:
        """What each rank measures for itself: the metric, its place and the factor to its unit."""
        claimed = dict.fromkeys(field.claim.metric for field in self.fields if field.claim)
        own = (name for name in claimed if name in _OWN_MEASURES or name.startswith(PHASE_TIME))
        return [
            (field.claim.metric, field.at, field.factor * field.claim.scale)
            for metric in own
            if (field := best_claim(self.fields, metric)) and field.claim
        ]

    @cached_property
    def identifying(self) -> list[int]:
        """The places of the numbers that two ranks' copies share: the loss and any counters."""
        loss = self.loss if self.loss is not None else self.val_loss
        if loss is None or self.step is None:
            return [field.at for field in self.fields]
        return [loss, *(field.at for field in self.fields if step_rank(field.name) is not None)]

    @cached_property
    def signature(self) -> int:
        """Equal for layouts with the same names, in any process."""
        return zlib.crc32("\n".join(field.name for field in self.fields).encode())

    def __hash__(self) -> int:
        return self.signature


LocatedLayout = tuple[LineLayout, tuple[Span, ...]]  # with where each of the line's numbers is


def best_claim(fields: tuple[LineField, ...], metric: str) -> LineField | None:
    claims = [
        (field.claim.rank, -field.at, field)
        for field in fields
        if field.claim and field.claim.metric == metric
    ]
    return max(claims, key=lambda claim: claim[:2])[2] if claims else None
