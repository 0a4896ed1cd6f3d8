"""Which logged names are the canonical metrics, and in what unit.

A name is read as a bag of words, so `train/lm_loss`, `Loss/Train` and `lm-loss-training/lm loss`
need no rows of their own.
"""

from __future__ import annotations

import re
from functools import lru_cache
from typing import NamedTuple

from msgspec import Struct

from domain.metrics import PHASE_TIME
from ingest.formats.post_training import post_training_metric


class Claim(NamedTuple):
    metric: str
    scale: float  # to the canonical unit
    rank: int  # of several names that claim one metric, the highest gets it


def _set(text: str) -> frozenset[str]:
    return frozenset(text.split())


_CAMEL = re.compile(r"(?<=[a-z]{2})(?=[A-Z][a-z])|(?<=[A-Z]{2})(?=Loss)")
_WORD = re.compile(r"[^\W\d_]+|\d+|%")
# Applied in order to the words joined by spaces, so that each idea has one spelling.
_SPELLINGS = [
    (re.compile(rf"\b(?:{pattern})\b"), word)
    for pattern, word in (
        (r"seconds?|secs?", "s"),
        (r"milliseconds?|millis|msec", "ms"),
        (r"training|trn|tr", "train"),
        (r"validation|validate|valid|evaluation|eval|dev|holdout|heldout", "val"),
        (r"losses", "loss"),
        (r"rewards", "reward"),
        (r"(train|val|test|total|avg|lm)loss", r"\1 loss"),
        (r"cross entropy(?: loss)?|crossentropy|xent|celoss", "ce loss"),
        (r"learning rate|learningrate|lrate|lrs", "lr"),
        (r"gradients?|grads", "grad"),
        (r"gnorm|gradnorm|g norm", "grad norm"),
        (r"parameters?|params|weights?(?= norm)", "param"),
        (r"pnorm", "param norm"),
        (r"iterations?|iters?|it|steps|updates?", "step"),
        (r"toks?|token", "tokens"),
        (r"sample|examples|sequences|seqs?(?= (?:per )?s)|images|imgs?", "samples"),
        (r"tflop(?: per)? s|tflops(?: per)? s|tflop|teraflops", "tflops"),
        (r"tokens (?:per )?(gpu|device) (?:per )?s", r"tps \1"),
        (r"tgs", "tps gpu"),
        (r"tokens (?:per )?s|wps|tokens throughput|throughput tokens$", "tps"),
        (r"samples (?:per )?s", "sps"),
        (r"mem|vram", "memory"),
        (r"timing|duration", "time"),
        (r"(?<!per )(m?s) (?:per )?step", r"step time \1"),
        (r"step ms", "step time ms"),
        (r"percent|pct", "%"),
        (r"average|mean", "avg"),
        (r"l 2", ""),
    )
]

_EVALUATION = _set("val test")
# Words that say nothing about what a number is.
_PLAIN = _set(
    "train step global avg metrics metric scalars scalar stats charts perf performance throughput"
    " speed optim optimizer learning runtime per in current cur value log logs main inner batch"
    " reduced overall system"
)
# A statistic of the metric, a setting for it, or the same values drawn against another axis.
_DERIVED = _set(
    "vs min max std var best final initial init delta diff change ratio count clip threshold limit"
    " target ppl perplexity weight coef coeff factor lambda hist histogram percentile median hp"
    " hparam hparams remaining eta"
)
_NOT_THE_LOSS = _set(
    "scale scaler scaling aux auxiliary z zloss balance balancing lb router reg regularization mask"
    " grad norm time lr spike spikes skipped nan acc accuracy predict layer bpb critic vf"
)
_DEVICE = "gpu device chip rank"
_ONE_DEVICE = ("throughput(tps)", "perf/throughput")  # torchtitan's and verl's token rates
_MAX_NAME = 300  # longer ones are sentences


class _Rule(Struct, frozen=True):
    metric: str
    spellings: tuple[str, ...]  # a name must hold every word of one of these
    # Other words that it may hold, beside the plain ones; the earlier are preferred.
    allowed: str = ""
    units: tuple[tuple[str, float], ...] = ()


_GIB = (("gib", 1.0), ("gb", 1.0), ("mib", 2**-10), ("mb", 2**-10), ("bytes", 2**-30))
_OPTIMISERS = "adam adamw w sgd muon decoupled stable lion adafactor fused"
_RULES = (
    _Rule("loss_scale", ("loss scale", "grad scale", "scaler scale"), "amp fp 16 scaler"),
    _Rule("lr", ("lr",), f"epoch group pg param 0 1 last scheduler actor model base {_OPTIMISERS}"),
    _Rule("grad_norm", ("grad norm",), "total raw pre before unclipped actor model 2 loss"),
    _Rule("param_norm", ("param norm",), "total model"),
    _Rule("mfu", ("mfu",), f"% actual actor running {_DEVICE}"),
    _Rule("hfu", ("hfu",), f"% {_DEVICE}"),
    _Rule("tflops", ("tflops",), f"model actual achieved {_DEVICE}"),
    _Rule("tokens_per_sec", ("tps",), f"total effective actual {_DEVICE}"),
    _Rule("samples_per_sec", ("sps",), "total"),
    _Rule(
        "step_time",
        ("step time", "batch time", "dt", "end to time"),
        "elapsed",
        (("ms", 1e-3), ("s", 1.0)),
    ),
    _Rule(
        "tokens",
        (
            "tokens seen",
            "tokens consumed",
            "tokens total",
            "tokens trained",
            "tokens processed",
            "tokens cumulative",
        ),
        "n num input so far",
        (("b", 1e9), ("m", 1e6)),
    ),
    _Rule(
        "memory",
        ("memory",),
        f"max peak reserved allocated alloc active used usage cuda {_DEVICE} actor",
        _GIB,
    ),
    _Rule("batch_size", ("batch size",)),
    _Rule("epoch", ("epoch",)),
    _Rule("reward", ("reward",), "total episode rollout raw"),
)
# Whole names that the words alone would get wrong.
_EXACT: dict[str, Claim | None] = {
    "tokens": Claim("tokens", 1.0, 50),
    "perf mfu actor": Claim("mfu", 100.0, 90),  # verl's is a fraction
    "mfu actor": Claim("mfu", 100.0, 90),
    "perf throughput": Claim("tokens_per_sec", 1.0, 60),  # verl's, for one device
    "perf total num tokens": None,  # verl's count for one step
    "timing step total": Claim("step_time", 1.0, 90),  # OpenRLHF
    "timing train total step time": Claim("step_time", 1.0, 90),  # NeMo-RL
    "total step time": Claim("step_time", 1.0, 80),
    "perf per device tflops": None,  # MaxText's work a step, not a rate
    "step seconds": Claim("step_time", 1.0, 90),  # but `steps/s` is its inverse
    "step sec": Claim("step_time", 1.0, 90),
    "time batch": None,  # Composer's count of batches
    "time token": Claim("tokens", 1.0, 50),
    "max memory": Claim("memory", 1.0, 50),
    "mem reserved bytes": Claim("memory", 2**-30, 60),
    "norm": Claim("grad_norm", 1.0, 20),
    "val nll": Claim("val_loss", 1.0, 60),
    "ce": Claim("loss", 1.0, 60),
    "nll": Claim("loss", 1.0, 60),
    "损失": Claim("loss", 1.0, 90),
    "学习率": Claim("lr", 1.0, 90),
}
# Hugging Face's means since the launch, which say little about the speed now.
_SINCE_LAUNCH = ("train_samples_per_second", "train_tokens_per_second", "train_steps_per_second")
_MULTIPLE = re.compile(r"(.+)\((1e-\d)\)")  # verl's `lr(1e-4)` is in units of 1e-4

# Whatever stands under one of these groups is the seconds of a phase.
_TIMING_GROUP = re.compile(r"(?:train/)?timing(?:_s)?/(?:train/)?(?P<phase>[\w-]+)")
# Elsewhere it takes a word for a phase and one for time: `fwd_ms`, `data_time`, `time/backward`.
_PHASES = _set(
    "forward fwd backward bwd data dataloader loading optimizer optim opt compute comm"
    " communication wait sync allreduce gen generate generation rollout"
)
_TIME_UNITS = {"ms": 1e-3, "s": 1.0, "time": 1.0}
_BESIDE_PHASE = _set("train perf metrics avg")

# What a word beside "loss" costs in rank. The step's own total comes first, then its main term,
# then averages.
_LOSS_COSTS = (
    dict.fromkeys(_PLAIN, 1)
    | dict.fromkeys(_set("lm total all ce nll language model llm sft"), 3)
    | dict.fromkeys(_set("avg samples tokens"), 4)
    | dict.fromkeys(_set("smooth smoothed running ema moving"), 8)
    | dict.fromkeys(_set("epoch test"), 12)
)
_UNKNOWN_WORD = 20  # one term of a sum (`kl_loss`) serves only where nothing better is logged


def words(name: str) -> list[str]:
    """A name's words in lower case, whatever separates them."""
    return _WORD.findall(_CAMEL.sub(" ", name).lower())


def _spelled(name: str) -> list[str]:
    text = " ".join(words(name))
    for pattern, word in _SPELLINGS:
        text = pattern.sub(word, text)
    return text.split()


def is_evaluation(name: str) -> bool:
    """Whether a name, of a metric or a folder, speaks of validation and not of training."""
    return not _EVALUATION.isdisjoint(_spelled(name))


def in_validation_log(metric: str | None) -> str | None:
    """What a metric stands for in a log of validations: none of training's names applies there."""
    return "val_loss" if metric in ("loss", "val_loss") else None


def _loss(said: list[str]) -> Claim | None:
    held = set(said)
    if held & _DERIVED or held & _NOT_THE_LOSS:
        return None
    if "value" in held and held & {"avg", "ppo"}:
        return None  # that of PPO's value head
    if "val" in held and "train" in held and said.index("val") < said.index("train"):
        return None  # the training set's loss, measured during an evaluation
    cost = sum(_LOSS_COSTS.get(word, _UNKNOWN_WORD) for word in said if word not in ("loss", "val"))
    if held & _EVALUATION:
        # Lightning's `val_loss_step` counts validation batches, so there the epoch's figure is the
        # one to take.
        cost += 15 * ("step" in held) - 11 * ("epoch" in held)
        return Claim("val_loss", 1.0, max(1, 100 - cost))
    return Claim("loss", 1.0, max(1, 100 - cost))


def _by_rule(rule: _Rule, said: list[str]) -> Claim | None:
    needed = next(
        (spelling.split() for spelling in rule.spellings if set(spelling.split()) <= set(said)),
        None,
    )
    if needed is None:
        return None
    allowed, units = rule.allowed.split(), dict(rule.units)
    others = [word for word in said if word not in needed and word not in units]
    if any(word not in _PLAIN and word not in allowed for word in others):
        return None
    cost = sum(2 + allowed.index(word) if word in allowed else 1 for word in others)
    return Claim(
        rule.metric, next((units[word] for word in said if word in units), 1.0), max(1, 100 - cost)
    )


def _phase(name: str, said: list[str]) -> Claim | None:
    if grouped := _TIMING_GROUP.fullmatch(name):
        return Claim(PHASE_TIME + grouped["phase"], 1.0, 90)
    units = [_TIME_UNITS[word] for word in said if word in _TIME_UNITS]
    phase = [word for word in said if word not in _TIME_UNITS and word not in _BESIDE_PHASE]
    if units and phase and _PHASES.issuperset(phase):
        return Claim(PHASE_TIME + "_".join(phase), min(units), 100 - len(said))
    return None


def _by_words(name: str) -> Claim | None:
    said = _spelled(name)
    if "loss" in said and (claim := _loss(said)):
        # Under `loss/iteration` some trainers log the loss, and others the step.
        if _spelled(name.rpartition("/")[2]) == ["step"]:
            return claim._replace(rank=max(1, claim.rank - 3))
        return claim
    claims = (_by_rule(rule, said) for rule in _RULES)
    claim = next(filter(None, claims), None)
    # `timing_s/reward` is a time, whatever else its words say.
    if claim and (claim.metric == "step_time" or not _TIMING_GROUP.fullmatch(name)):
        return claim
    return _phase(name, said)


@lru_cache(maxsize=1 << 16)
def canonical(name: str) -> Claim | None:
    """The canonical metric that a logged name stands for, if any."""
    if len(name) > _MAX_NAME or name.rpartition("/")[2] in _SINCE_LAUNCH:
        return None
    if (multiple := _MULTIPLE.fullmatch(name)) and (claim := canonical(multiple[1])):
        return claim._replace(scale=claim.scale * float(multiple[2]))
    if (plain := " ".join(words(name))) in _EXACT:
        return _EXACT[plain]
    if known := post_training_metric(name):
        return Claim(known[0], 1.0, known[1])
    return _by_words(name)


def counts_one_device(name: str) -> bool | None:
    """Whether a token rate under this name is one device's; None where the name does not say."""
    said = set(_spelled(name))
    if not said.isdisjoint(_DEVICE.split()) or name in _ONE_DEVICE:
        return True
    return False if said & {"total", "global"} else None
