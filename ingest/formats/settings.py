"""A launch's configuration as marks: each entry is a setting, and some are facts too."""

from __future__ import annotations

import json
import math
import re
import tomllib
from collections.abc import Iterator, Mapping
from functools import lru_cache
from itertools import islice, pairwise
from typing import Any

from domain.logs import Mark
from domain.secrets import mask_setting
from ingest.formats.base import Context

MAX_DEPTH = 32  # real configs nest less than 10 deep
MAX_SETTINGS = 5_000  # from one dump; Megatron prints about 700
MAX_TEXT = 2_000  # characters of one value: a data blend can list thousands of paths
_SAFE_NESTING = 3_000

# Each field of `Facts`, its type, and the keys that give it. A key with a dot must end the
# setting's path.
_FACTS: tuple[tuple[str, type, str], ...] = (
    ("job_id", str, "slurm_job_id slurm_jobid job_id slurm.job_id"),
    ("run_id", str, "wandb_run_id wandb_id wandb.id run_id wandb_exp_name"),
    ("run_name", str, "run_name wandb_run_name wandb_name wandb.name trainer.experiment_name"),
    ("save_dir", str, """save save_dir output_dir out_dir save_folder checkpoint_dir
        checkpoints_path ckpt_dir dump_folder default_local_dir output_log_dir"""),
    ("load_dir", str, """load load_dir load_path resume_from_checkpoint restore_file
        initial_load_path resume_checkpoint_path resume_from_path"""),
    ("model", str, """model_name_or_path name_or_path model_name pretrained_model_name_or_path
        model.flavor model.path"""),
    ("devices", int, "world_size distributed_world_size ddp_world_size"),
    ("device_name", str, "gpu_name device_name gpu_type"),
    ("parameters", float, "num_parameters n_params num_params total_params n_parameters"),
    ("layers", int, """num_layers n_layer n_layers num_hidden_layers decoder_layers
        num_decoder_layers"""),
    ("hidden", int, "hidden_size n_embd d_model decoder_embed_dim model.dim model_args.dim"),
    ("seq_len", int, """seq_length seq_len sequence_length max_seq_len max_seq_length
        max_sequence_length block_size tokens_per_sample cutoff_len max_target_length"""),
    ("batch_size", int, "global_batch_size global_train_batch_size total_train_batch_size"),
    ("peak_lr", float, """lr learning_rate max_lr peak_lr base_lr actor_learning_rate
        learning_rate_(lr)"""),
    ("warmup_steps", int, """warmup_steps lr_warmup_iters warmup_iters warmup_updates
        lr_warmup_steps num_warmup_steps t_warmup"""),
    ("total_steps", int, """max_steps train_iters max_iters total_steps training.steps max_update
        train_steps num_train_steps max_train_steps num_training_steps total_num_update
        num_iterations total_training_steps train_num_batches"""),
    ("save_interval", int, """save_interval save_steps save_interval_updates checkpoint.interval
        checkpoint_interval checkpoint_period checkpoint_factor save_every save_freq
        save_period checkpoint_every"""),
    ("keep_checkpoints", int, """save_total_limit keep_latest_k keep_last_n_checkpoints
        save_num_checkpoints_to_keep keep_interval_updates keep_last_updates
        max_actor_ckpt_to_keep max_ckpt_num"""),
)  # fmt: skip
# In GRPO `num_iterations` counts passes over one batch, and a run is never this short.
_MOST_PASSES = 16
_BY_KEY = {key: (field, kind) for field, kind, keys in _FACTS for key in keys.split()}
# Sections that describe something other than the model being trained.
_ASIDE = re.compile(
    r"vision|visual|audio|teacher|draft|reward|tokenizer|eval|valid|profil|quantiz|lora|peft"
    r"|generation|logger_kwargs|^(?:critic|ref|rollout)$"
)
_UNSET = frozenset({"", "none", "null", "false", "true", "auto", "[]", "{}", "~", "???"})
# The first of these that exists describes the launch. Later ones are less specific to it.
_BESIDE = (
    "hparams.yaml",
    "args.json",
    "sft_args.json",
    "training_args.json",
    "training_args.yaml",
    "train_config.json",
    "config.yaml",
    "config.yml",
    "config.toml",
    "config.json",
    ".hydra/config.yaml",
)


@lru_cache(maxsize=1 << 13)
def _field(key: str) -> tuple[str, type] | None:
    *sections, last = (
        part.strip("_ ")
        for part in re.split(r"[./]", re.sub(r"[- ]", "_", key.strip("- ").lower()))
    )
    if any(_ASIDE.search(section) for section in sections):
        return None
    return _BY_KEY.get(".".join([*sections[-1:], last])) or _BY_KEY.get(last)


def fact_of(key: str, text: str) -> tuple[str, str] | None:
    """The field of `Facts` that a setting gives, and its value as text."""
    if (known := _field(key)) is None or (text := text.strip().strip("'\"")).lower() in _UNSET:
        return None
    field, kind = known
    if field == "run_name" and "/" in text:
        return None  # Hugging Face's default is the output folder
    if kind is str:
        return field, text
    try:
        number = float(text.strip("[]").replace(",", ""))
    except ValueError:
        return None
    if not math.isfinite(number) or number <= 0 or (kind is int and not number.is_integer()):
        return None  # 0 and -1 mean "not set", and a fraction is a share of the run
    if key.endswith("num_iterations") and number <= _MOST_PASSES:
        return None
    return field, str(int(number)) if kind is int else repr(number)


def _entries(
    mapping: Mapping[Any, object], prefix: str = "", depth: int = 0
) -> Iterator[tuple[str, str]]:
    for key, value in mapping.items():
        if isinstance(value, Mapping) and value and depth < MAX_DEPTH:
            yield from _entries(value, f"{prefix}{key}.", depth + 1)
        else:
            yield f"{prefix}{key}", _text(value)


def _text(value: object) -> str:
    if not isinstance(value, list | tuple | dict):
        return str(value)
    text = ""
    try:
        # Piece by piece, since YAML aliases can make a small file stand for a vast value.
        for piece in json.JSONEncoder(default=str, ensure_ascii=False, skipkeys=True).iterencode(
            value
        ):
            if len(text := text + piece) > 2 * MAX_TEXT:
                break
    except (ValueError, RecursionError):
        return text + "…"
    return text


def _storable(text: str) -> str:
    return text[:MAX_TEXT].encode(errors="replace").decode()  # JSON can spell half a surrogate pair


def setting_marks(mapping: Mapping[Any, object], position: int) -> list[Mark]:
    """A config's entries, flattened and masked, and the facts among them."""
    marks = []
    for key, raw in islice(_entries(mapping), MAX_SETTINGS):
        key, text = _storable(key), _storable(mask_setting(key, raw[: 2 * MAX_TEXT]))
        marks.append(Mark(position, "setting", key=key, text=text))
        if fact := fact_of(key, text):
            marks.append(Mark(position, "fact", key=fact[0], text=fact[1]))
    return marks


def parse_config(name: str, data: bytes) -> Mapping[Any, object]:
    """The entries of a JSON, TOML or YAML file; none if it is not a mapping."""
    try:
        text = data.decode("utf-8-sig")
        parsed = (
            json.loads(text)
            if name.endswith(".json")
            else tomllib.loads(text)
            if name.endswith(".toml")
            else _yaml(text)
        )
    except (ValueError, RecursionError):
        return {}
    return parsed if isinstance(parsed, dict) else {}


def _yaml(text: str) -> object:
    import yaml

    # The one in C is ten times as fast, but would overflow the stack on endless nesting.
    deepest = text.count("[") + text.count("{") + max(map(len, text.split("\n")))
    in_c = yaml.__with_libyaml__ and deepest < _SAFE_NESTING
    try:
        # The base loader builds only strings, lists and mappings, so a `!!python/object` tag is
        # harmless and no error.
        return yaml.load(text, yaml.CBaseLoader if in_c else yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise ValueError(error) from error


def settings_beside(context: Context, position: int) -> list[Mark]:
    """The settings in a config file beside the log."""
    for name in _BESIDE:
        if (data := context.neighbour(name)) and (config := parse_config(name, data)):
            return setting_marks(_unwrapped(config), position)
    # W&B writes its config as the run closes, but the command line as it opens.
    flags = parse_config(".json", context.neighbour("wandb-metadata.json") or b"").get("args")
    return setting_marks(_flags(flags), position) if isinstance(flags, list) else []


def _unwrapped(config: Mapping[Any, object]) -> Mapping[Any, object]:
    """W&B keeps each setting under "value"."""
    if "_wandb" not in config:
        return config
    wrapped = ((key, entry) for key, entry in config.items() if key != "_wandb")
    return {key: entry.get("value") for key, entry in wrapped if isinstance(entry, dict)}


def _flags(words: list[object]) -> dict[str, str]:
    """The values of a command line's long options."""
    found = {}
    for word, after in pairwise([*map(str, words), "--"]):
        if word.startswith("--"):
            name, joined, value = word[2:].partition("=")
            found[name] = value if joined else "True" if after.startswith("--") else after
    return found
