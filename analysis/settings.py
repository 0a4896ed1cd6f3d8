"""Which settings really differ between launches, as against ids, folders and repetitions."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import lru_cache

from msgspec import Struct

from domain.logs import Facts

Value = float | str

# What a launch tells about itself in any framework, under the name that people use for it.
FACT_NAMES = {
    "peak_lr": "lr",
    "batch_size": "global_batch_size",
    "model": "model",
    "parameters": "parameters",
    "seq_len": "seq_len",
    "layers": "layers",
    "hidden": "hidden",
    "warmup_steps": "warmup_steps",
    "total_steps": "total_steps",
    "devices": "devices",
    "device_name": "device_name",
}
# Settings that say which launch this is or where it writes, and nothing about what it trains.
_INCIDENTAL = re.compile(
    r"""(?ix) (?:^|[._\-\ /]) (?:
        port | (?:local_|global_|node_)?rank | pid | (?:host|node)_?(?:name|list)?s? | master_addr
      | (?:slurm_)?job_?(?:id|name) | (?:rdzv|run|wandb)_(?:id|endpoint) | init_method | uuid
      | timestamp | (?:start_?)?(?:time|date) | device_id | process_index | restart_count
      | (?:curr_)?iteration | consumed_\w+ | (?:run|exp|experiment|trial|wandb)_?(?:name|group)
      | (?:log|logs|logging|tensorboard|tb|tmp|wandb|save|load|output|out|checkpoints?|ckpt|dump
          |cache|root|work)_?(?:dir|file|path|folder) | save | load | resume_from_checkpoint
      | config_files? | hub_model_id | description
    ) $"""
)
_NOT_INCIDENTAL = re.compile(r"(?i)lora|(?:num|n|max|min)_?(?:nodes|time)|nnodes")
_STAMP = re.compile(
    r"""(?x) \d{4}-?\d\d-?\d\d [T_\ -]? \d\d[:_-]?\d\d (?:[:_-]?\d\d)?
      | [A-Z][a-z]{2}\d\d_\d\d-\d\d-\d\d\S* | 0x[0-9a-f]{6,} | /tmp/\S+"""
)
_SEED = re.compile(r"(?i)(?<![a-z])seed")
# What people usually sweep, in the order in which to show it.
_USUAL = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"(?<!min_)(?<![a-z])(lr|learning.?rate)$",
        r"batch",
        r"weight.?decay|(?<![a-z])wd$|warmup|beta|dropout|clip|optimi[sz]er$|schedul",
        r"model$|param|layer|hidden|seq|lora",
    )
]
_FILLER = frozenset({"size", "num", "n", "max", "args", "config", "model", "train", "training"})


class Setting(Struct, frozen=True):
    key: str
    values: tuple[str | None, ...]  # one a run; None where its logs do not tell

    @property
    def known(self) -> int:
        return len(self.values) - self.values.count(None)


def with_facts(printed: Mapping[str, str], facts: Facts) -> dict[str, str]:
    """A launch's config, with what it told about itself in other ways."""
    told = {name: getattr(facts, field) for field, name in FACT_NAMES.items()}
    texts = {name: str(value).removesuffix(".0") for name, value in told.items() if value}
    return {**texts, **printed}


@lru_cache(maxsize=1 << 14)
def value_of(text: str) -> Value:
    """A setting without its spelling: "3e-4", "0.0003" and "[0.0003]" are one number."""
    bare = text.strip().strip("'\"")
    try:
        number = float(bare.removeprefix("[").removesuffix("]"))
    except ValueError:
        return bare.lower() if bare.lower() in ("true", "false", "none") else bare
    return number if math.isfinite(number) else bare


@lru_cache(maxsize=1 << 14)
def is_incidental(key: str) -> bool:
    return bool(_INCIDENTAL.search(key)) and not _NOT_INCIDENTAL.search(key)


def is_seed(key: str) -> bool:
    return bool(_SEED.search(key))


def changed(before: Mapping[str, str], after: Mapping[str, str]) -> dict[str, str]:
    """The earlier values of the settings that really differ between two launches."""
    return {
        key: before[key]
        for key in before.keys() & after.keys()
        if _differs(Setting(key, (before[key], after[key])))
    }


def differing(settings: Sequence[Mapping[str, str]]) -> list[Setting]:
    """The real differences, each once, with those that people usually sweep first.

    A setting that some runs merely lack is no difference.
    """
    spellings = Counter(key for key, _ in set().union(*(each.items() for each in settings)))
    candidates = [
        Setting(key, tuple(each.get(key) for each in settings))
        for key, count in spellings.items()
        if count > 1 and not is_incidental(key)
    ]
    found: list[Setting] = []
    for setting in sorted(filter(_differs, candidates), key=_plainest_first):
        if not any(_repeats(setting, other) for other in found):
            found.append(setting)
    return sorted(found, key=_usual_first)


def _differs(setting: Setting) -> bool:
    values = {value_of(text) for text in set(setting.values) if text is not None}
    steady = {_STAMP.sub("", value) if isinstance(value, str) else value for value in values}
    return len(steady) > 1 and not is_incidental(setting.key)


def _plainest_first(setting: Setting) -> tuple[int, bool, int, str]:
    """Of two names for one setting: the one that more runs have, else the job's own, shortest."""
    key = setting.key
    return -setting.known, key in FACT_NAMES.values(), len(key), key


def _usual_first(setting: Setting) -> tuple[bool, bool, int, int, int, str]:
    key = setting.key
    usual = next((rank for rank, kind in enumerate(_USUAL) if kind.search(key)), len(_USUAL))
    rare = 2 * setting.known < len(setting.values)
    variety = len(set(setting.values) - {None})
    return rare, is_seed(key), usual, -variety, -setting.known, key


def _repeats(setting: Setting, other: Setting) -> bool:
    """Whether it only says again what the other says. Equal values alone may be chance."""
    if is_seed(setting.key) != is_seed(other.key):
        return False
    a_fact = not {setting.key, other.key}.isdisjoint(FACT_NAMES.values())
    if not a_fact and _words(setting.key).isdisjoint(_words(other.key)):
        return False
    return all(
        mine is None or (theirs is not None and value_of(mine) == value_of(theirs))
        for mine, theirs in zip(setting.values, other.values, strict=True)
    )


@lru_cache(maxsize=1 << 12)
def _words(key: str) -> frozenset[str]:
    """Of its last part: "optimizer.learning_rate" has only "lr"."""
    name = re.sub(r"learning.?rate", "lr", re.split(r"[./]", key.lower())[-1])
    words = frozenset(re.findall(r"[a-z0-9]+", name))
    return words - _FILLER or words


def seed_groups(differences: Sequence[Setting], runs: int) -> list[int]:
    """A number for each run, shared by the runs that differ in nothing but a seed."""
    if not any(is_seed(setting.key) for setting in differences):
        return list(range(runs))
    seeds = [setting for setting in differences if is_seed(setting.key)]
    others = [setting for setting in differences if not is_seed(setting.key)]
    numbers: dict[object, int] = {}
    groups = []
    for index in range(runs):
        texts = [setting.values[index] for setting in others]
        seeded = any(setting.values[index] is not None for setting in seeds)
        identity = tuple(text and value_of(text) for text in texts) if seeded else index
        groups.append(numbers.setdefault(identity, len(numbers)))
    return groups
