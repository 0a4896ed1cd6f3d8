"""What a key and a unit mean in a printed line, where names are terser than in a tracker."""

from __future__ import annotations

import re
from functools import lru_cache

from domain.metrics import PHASE_TIME
from ingest.formats.names import Claim, canonical

# Keys of a step, best first. Those from `IN_EPOCH` on usually count from the start of each epoch.
_STEP_KEYS = [
    re.compile(rf"(?:^|[ /])(?:{pattern})(?: (?:num|number|no|idx|index|id|count))?$")
    for pattern in (
        (
            r"(?:global|optimi[sz]er|optim|opt|update) ?(?:steps?|iter|it)(?:/max steps)?|(?:num|n)"
            r" updates|gstep|total step"
        ),
        (
            r"(?<!micro )(?<!max )(?<!per )(?<!local )(?<!warmup )(?<!mini )step|^train(?:ing)?"
            r" steps|步数?"
        ),
        r"(?<!max )(?<!per )(?:iter|iteration|itr)|^it",
        (
            r"^(?:total |current |completed"
            r" )?(?:steps|iters|iterations|updates?)|(?:micro|local|mini) ?step|^eval"
        ),
        r"(?<!per )(?<!micro )(?<!global )(?:mini ?)?batch|^batches|^i|^idx",
    )
]
PLURAL, IN_EPOCH = 3, 4
# Not "steps per epoch", in any of several languages, nor a setting such as "max epoch".
_EPOCH_KEY = re.compile(
    r"(?:^|[ /])(?<!p[aeo]r )(?<!pro )(?<!max )(?<!num )(?<!total )(?:epoch|ep)$|^e$|轮次?$"
)
_EVALUATION = re.compile(
    r"(?<![a-z])(?:val|valid|validat(?:e|ion|ing)|eval|evaluat(?:e|ion|ing)|test|testing|dev)(?![a-z])|验证",
    re.IGNORECASE,
)
_TRAINING = re.compile(r"(?<![a-z])train(?:ing)?(?![a-z])", re.IGNORECASE)

_MAGNITUDES = {"K": 1e3, "k": 1e3, "M": 1e6, "B": 1e9, "G": 1e9, "T": 1e12}
_SECONDS = {"ms": 1e-3, "s": 1.0, "sec": 1.0, "secs": 1.0, "seconds": 1.0, "min": 60.0, "us": 1e-6}
_GIB = {"gib": 1.0, "gb": 1.0, "g": 1.0, "mib": 2**-10, "mb": 2**-10, "m": 2**-10}
_TIME_A_STEP = re.compile(r"(ms|s|secs?)(?:/| per )(?:it|iter|step|batch)")
_TERSE = {
    "skipped steps": Claim("skipped_steps", 1.0, 90),
    "l total": Claim("loss", 1.0, 30),
    "train ce": Claim("loss", 1.0, 30),
    "mse": Claim("loss", 1.0, 10),
    "grad": Claim("grad_norm", 1.0, 15),
    "gn": Claim("grad_norm", 1.0, 15),
}
# "step 100 | train 3.21 | val 3.30"
_SPLITS = {"train": Claim("loss", 1.0, 40)} | dict.fromkeys(
    ("val", "valid", "eval"), Claim("val_loss", 1.0, 40)
)
# A negative or undefined one of these is a framework's way to say that it has none yet.
NEVER_NEGATIVE = frozenset(
    {"mfu", "hfu", "tflops", "step_time", "tokens_per_sec", "samples_per_sec", "memory"}
)


@lru_cache(maxsize=4096)
def _spaced(key: str) -> str:
    return re.sub(r"[-_. ]+", " ", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", key).lower()).strip()


@lru_cache(maxsize=4096)
def step_rank(key: str) -> int | None:
    """How good a key is as the step, from 0; None if it names something else."""
    spaced = _spaced(key)
    if re.search(
        r"(?:^|[ /])(?:ms|s|secs?|time|loss|tokens?|samples)[ /](?:it|iter|step|batch)$", spaced
    ):
        return None
    return next((rank for rank, pattern in enumerate(_STEP_KEYS) if pattern.search(spaced)), None)


def is_epoch(key: str) -> bool:
    return bool(_EPOCH_KEY.search(_spaced(key)))


def evaluating(words: str) -> bool | None:
    """Whether these words speak of evaluation or of training; None if of neither, or of both."""
    evaluation, training = bool(_EVALUATION.search(words)), bool(_TRAINING.search(words))
    return evaluation if evaluation != training else None


def claim_of(name: str, unit: str, whole: bool) -> tuple[Claim | None, float]:
    """The metric that a name and its unit stand for, and a factor to the unit of the name."""
    spaced = _spaced(name)
    bracketed = spaced.rpartition("(")[2].rstrip(")")
    if per_step := _TIME_A_STEP.fullmatch(bracketed) or _TIME_A_STEP.fullmatch(unit):
        return Claim("step_time", _SECONDS[per_step[1]], 50), 1.0
    claim = _by_name(name, spaced, unit, whole) or _by_unit(spaced, unit)
    if claim is None:
        return None, _MAGNITUDES.get(unit, 1.0)
    is_time = claim.metric == "step_time" or claim.metric.startswith(PHASE_TIME)
    units = _SECONDS if is_time else _GIB if claim.metric == "memory" else {}
    if unit.lower() in units:
        return claim, units[unit.lower()] / claim.scale
    return claim, 1.0 if (claim.metric, unit) == ("tflops", "T") else _MAGNITUDES.get(unit, 1.0)


def _by_name(name: str, spaced: str, unit: str, whole: bool) -> Claim | None:
    claim = canonical(name) or _TERSE.get(spaced)
    if claim is None:
        return None if unit or whole else _SPLITS.get(spaced)
    if claim.metric == "loss" and unit in _SECONDS:
        return None  # a profiler's time for computing it
    # Bytes or megabytes, with no telling which.
    unitless = whole and not unit and not re.search(r"[gm]i?b|bytes", spaced)
    return None if claim.metric == "memory" and (unit == "%" or unitless) else claim


def _by_unit(spaced: str, unit: str) -> Claim | None:
    if "/" in unit:
        return canonical(unit)
    if unit == "ms" and spaced in ("time", "ms", "took"):
        return Claim("step_time", 1.0, 30)  # a time since the start would not be in milliseconds
    return None
