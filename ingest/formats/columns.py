"""What a table's columns are for, going by their names, and whether they make a training log."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping
from functools import lru_cache
from typing import Literal

from msgspec import Struct

from domain.metrics import TRAINING_METRICS
from ingest.formats.names import canonical, words

Kind = Literal[
    "step",
    "epoch",
    "time",
    "elapsed",
    "lane",  # names the run, in a file of several
    "attempt",
    "rank",
    "name",  # of the metric, where each row holds one point
    "value",
    "total",
    "skip",
    "metric",
]


class Role(Struct, frozen=True):
    kind: Kind
    strength: int = 0  # of two columns of one kind, the stronger is taken
    unit: float = 1.0  # seconds, for an elapsed time


# Each row's spellings run from the weakest to the strongest, without separators.
_SPELLINGS: tuple[tuple[Kind, str], ...] = (
    (
        "step",
        (
            "batch batchidx 步数 it itr steps numsteps iters stepnum stepid iternum niter update"
            " updates numupdates iteration iter step trainstep trainingstep optstep optimstep"
            " optimizerstep currentstep currentsteps completedsteps globaliter globalsteps"
            " globalstepmaxsteps globalstep trainerglobalstep trainglobalstep"
        ),
    ),
    ("epoch", "epochs trainepoch epoch"),
    (
        "time",
        (
            "t date ts createdat currenttime time datetime unixtime walltime timestampms"
            " timestamputc timestamp"
        ),
    ),
    ("lane", "dirname runname run"),
    ("attempt", "attempt"),
    ("rank", "localrank rank globalrank"),
    ("name", "name key tag metricname metric"),
    ("value", "metricvalue value"),
    ("total", "maxiters totalsteps maxsteps"),
    ("skip", "kept unnamed0 remainingtime percentage eta"),
)
_ROLES = {
    word: Role(kind, 4 + index)
    for kind, spellings in _SPELLINGS
    for index, word in enumerate(spellings.split())
}
_ROLES[""] = Role("skip")  # a data frame's index
_LOG_CALLS = Role("step", 2)  # W&B's `_step` counts calls, so any other step is better
_STEP_GROUPS = frozenset({"train", "training", "trainer", "progress", "global", "lm-loss-training"})
NAMED_STEP_STRENGTH = 3  # the least of a column that is named as a step
_GROUPED_STEP = Role("step", NAMED_STEP_STRENGTH)  # `train/iter`
EPOCH_STRENGTH = 1  # a whole epoch serves as the step where there is no other

_ELAPSED = re.compile(
    r"(?:total|train|training)?(?:elapsed(?:time)?|timeelapsed|wallclock(?:time)?|walltime|runtime"
    r"|relativetime|total(?:training|train)?time)"
    r"(?P<unit>s|secs?|seconds|ms|m|mins?|minutes|h|hrs?|hours)?"
)
_SECONDS = {"ms": 1e-3, "m": 60.0, "h": 3600.0}
_OUTCOMES = frozenset({"acc", "accuracy", "reward", "rewards", "ppl", "perplexity", "bpb", "bpc"})
_WANDB_COLUMN = re.compile(r"(?:Name: |Group: )?(.+) - (.+)", re.DOTALL)
# The rank of a name that holds no unknown word: `loss`, but not `weight_loss_kg` or `packet_loss`.
_SURE_LOSS = 85


@lru_cache(maxsize=1 << 16)
def role(name: str) -> Role:
    if name == "_step":
        return _LOG_CALLS
    if name.endswith(("__MIN", "__MAX")):
        return Role("skip")
    joined = "".join(words(name))
    if known := _ROLES.get(joined):
        return known
    group, _, own = name.rpartition("/")
    if group.lower() in _STEP_GROUPS and role(own).kind == "step":
        return _GROUPED_STEP
    if joined != "trainruntime" and (match := _ELAPSED.fullmatch(joined)):
        unit = match["unit"] or "s"
        return Role("elapsed", unit=_SECONDS.get(unit if unit == "ms" else unit[0], 1.0))
    return Role("metric")


def strongest(names: Iterable[str], kind: str) -> str | None:
    return max(
        (name for name in names if role(name).kind == kind),
        key=lambda name: role(name).strength,
        default=None,
    )


def is_long(names: Collection[str]) -> bool:
    """Whether each row holds one point, under a name that is in another cell."""
    return {"name", "value"} <= {role(name).kind for name in names}


def lane_and_metric(name: str) -> tuple[str, str]:
    """W&B exports a chart's runs side by side, as "<run> - <metric>"."""
    match = _WANDB_COLUMN.fullmatch(name)
    return (match[1], match[2]) if match else ("", name)


def is_loss(name: str) -> bool:
    return (claim := canonical(name)) is not None and claim.metric in ("loss", "val_loss")


def looks_like_log(names: Collection[str], aliases: Mapping[str, str], prose: bool = False) -> bool:
    """Whether records with numbers under these names are a training log.

    `prose` says that they also hold long text.
    """
    kinds = {role(name).kind for name in names}
    metrics = [lane_and_metric(name)[1] for name in names if role(name).kind == "metric"]
    claims = [claim for name in metrics if (claim := canonical(aliases.get(name, name)))]
    if "step" not in kinds and "epoch" not in kinds:
        # With no step, a loss beside text or many other columns is a dataset's score for each
        # example.
        sure = any(claim.metric == "loss" and claim.rank >= _SURE_LOSS for claim in claims)
        return sure and not prose and 2 * len(claims) >= len(metrics)
    if any(claim.metric in ("loss", "val_loss") for claim in claims):
        return True
    if prose:
        return False
    outcome = any(not _OUTCOMES.isdisjoint(words(name)) for name in metrics)
    return (
        outcome
        or {"name", "value"} <= kinds
        or any(claim.metric in TRAINING_METRICS for claim in claims)
    )
