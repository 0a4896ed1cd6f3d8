"""How frameworks name their checkpoints, and what shows that one is whole."""

from __future__ import annotations

import posixpath
import re
from functools import lru_cache

from msgspec import Struct

# Recipes make these two inside the checkpoint folder, or beside it as FOLDER.runsitter-kept where
# the framework's search or clean-up would reach into them.
KEPT = "runsitter-kept"
ASIDE = "runsitter-aside"


class Layout(Struct, frozen=True):
    """One way to lay out a checkpoint folder. Recipes hand its patterns and globs to bash."""

    key: str
    pattern: str  # matches one entry of the folder, in POSIX syntax
    template: str = ""  # the name for a step, where the step alone gives it
    frameworks: tuple[str, ...] = ()  # that write it
    group: int = 1  # of the pattern, holding the step
    # False for names that home-made loops use too: only the framework tells that it is this one.
    distinctive: bool = True
    # A checkpoint is whole if it has a match for every glob of one of these sets.
    whole_with: tuple[tuple[str, ...], ...] = ()
    weights: tuple[str, ...] = ()  # globs, of which one must match as well
    unfinished: str = ""  # found in the name of a save that is still being written
    shards: str = ""  # a glob, where only a neighbour's count shows that some are lacking
    trackers: tuple[str, ...] = ()  # files in the folder that get the step once a save is whole
    stamp: str = ""  # rewritten by a save over an old checkpoint, whose own date then stays

    def step(self, name: str) -> int | None:
        match = re.match(self.pattern, name)
        if not match or not match.lastindex or len(match[self.group]) > 18:
            return None
        return int(match[self.group])


ITERATION_TRACKER = "latest_checkpointed_iteration.txt"

LAYOUTS = (
    Layout(
        "megatron",
        "^iter_([0-9]+)$",
        "iter_{:07d}",
        ("megatron", "mindspeed"),
        # The formats torch_dist, torch_dcp or fsdp_dtensor, and torch.
        whole_with=(("metadata.json",), (".metadata",), ("mp_rank_*",)),
        shards="mp_rank_*",
        trackers=(ITERATION_TRACKER,),
    ),
    Layout(
        "deepspeed",
        "^global_step([0-9]+)$",
        "global_step{}",
        ("deepspeed", "megatron-deepspeed", "gpt-neox", "openrlhf"),
        whole_with=(("*_model_states.pt",),),
        shards="*_states.pt",
        trackers=(ITERATION_TRACKER, "latest"),
    ),
    Layout(
        "torchtitan",
        "^(tmp_)?step-([0-9]+)$",
        "step-{}",
        ("torchtitan",),
        group=2,
        whole_with=((".metadata",), ("metadata.pkl",), ("model.safetensors.index.json",)),
        unfinished="^tmp_",
    ),
    Layout(
        "hf",
        "^checkpoint-([0-9]+)$",
        "checkpoint-{}",
        ("hf-trainer", "llama-factory", "ms-swift"),
        whole_with=(("trainer_state.json",),),
        weights=("*.safetensors", "*model*", "global_step*", "*/adapter_model.*"),
        stamp="trainer_state.json",
    ),
    Layout("metaseq", "^checkpoint_([0-9]+)(-.*)?[.]pt$", "checkpoint_{}.pt", ("metaseq",)),
    Layout("fairseq", "^checkpoint_[0-9]+_([0-9]+)(-.*)?[.]pt$", "", ("fairseq",)),
    Layout(
        "olmo",
        "^step([0-9]+)(-unsharded)?(-tmp)?$",
        "step{}",
        ("olmo", "olmo-core"),
        unfinished="-tmp$",
    ),
    Layout("nanogpt", "^ckpt[.]pt$", "ckpt.pt", ("nanogpt",)),
    # NeMo's names end in -last, .ckpt or both, and an empty file marks one as unfinished.
    Layout(
        "nemo",
        "^.*-step=([0-9]+)([-.].*)?$",
        frameworks=("nemo",),
        distinctive=False,
        unfinished="-unfinished$",
    ),
    Layout(
        "lightning",
        "^(.*[-_])?step=([0-9]+)([-_].*)?[.]ckpt$",
        frameworks=("lightning",),
        group=2,
    ),
    Layout(
        "verl",
        "^global_step_([0-9]+)$",
        "global_step_{}",
        ("verl",),
        distinctive=False,
        # Its clean-up removes `actor` and leaves data.pt. The second set is its SFT trainer's.
        whole_with=(("data.pt", "actor/*"), ("data_*.pt", "huggingface")),
        trackers=(ITERATION_TRACKER,),
        stamp="data.pt",
    ),
    Layout(
        "nanotron",
        "^([0-9]+)$",
        "{}",
        ("nanotron",),
        distinctive=False,
        whole_with=(("model_config.json", "checkpoint_metadata.json"),),
        trackers=("latest.txt",),
        stamp="model_config.json",
    ),
    Layout(
        "nemo-rl",
        "^(tmp_)?step_([0-9]+)$",
        "step_{}",
        ("nemo-rl",),
        group=2,
        distinctive=False,
        whole_with=(("training_info.json",),),
        unfinished="^tmp_",
    ),
)

# In KEPT, the copy of a file that each save overwrites.
SINGLE_COPY = Layout("own", "^([0-9]+)-.+[.][a-z]+$")

_SHELF = re.compile(rf"(^|[/.])({KEPT}|{ASIDE}/[^/]+)$")
_FILE = re.compile(r"\.(pt|pth|ckpt|bin|safetensors|pkl|tar|nemo|pdparams|msgpack|npz)$")


def layout_named(name: str, framework: str | None = None) -> Layout | None:
    """The known layout that has entries of this name."""
    if (own := layout_written_by(framework)) and re.match(own.pattern, name):
        return own
    fitting = (each for each in LAYOUTS if each.distinctive and re.match(each.pattern, name))
    return next(fitting, None)


def layout_written_by(framework: str | None) -> Layout | None:
    return next((layout for layout in LAYOUTS if framework in layout.frameworks), None)


def layout_of(name: str, step: int, framework: str | None = None) -> Layout | None:
    """A checkpoint's layout. A home-made name that holds its step gives one of its own."""
    if known := layout_named(name, framework):
        return known
    numbers = [match for match in re.finditer("[0-9]{1,18}", name) if int(match[0]) == step]
    if not numbers:
        return None
    before, after = name[: numbers[-1].start()], name[numbers[-1].end() :]
    return Layout("own", f"^{_like(before)}([0-9]+){_like(after)}$")


def _like(text: str) -> str:
    """A pattern for this text with any other numbers in it: an epoch, a loss."""
    return re.sub("[0-9]+", "[0-9]+", re.sub(r"([.\[\\(){*+?|^$])", r"\\\1", text))


def is_file(path: str) -> bool:
    return bool(_FILE.search(path))


@lru_cache(maxsize=1 << 14)  # each new step of a live run asks again for all its saves
def path_of(logged: str, step: int, framework: str | None, save_dir: str | None) -> str | None:
    """A checkpoint's own path.

    Its save message may have given that path, its folder, a file inside it, or nothing.
    """
    path = logged.strip().rstrip("/")
    if save_dir and layout_named(path):  # DeepSpeed prints only its tag
        path = posixpath.join(save_dir, path)
    parts = path.split("/")
    # DeepSpeed and Megatron name a shard, one or two levels down. The outermost name counts, since
    # the Trainer's checkpoints hold DeepSpeed's.
    for index in range(max(0, len(parts) - 3), len(parts)):
        known = layout_named(parts[index], framework)
        if known and known.step(parts[index]) == step:
            return "/".join(parts[: index + 1])
    folder, name = posixpath.split(path)
    if is_file(name):
        in_numbered_folder = layout_of(posixpath.basename(folder), step) is not None
        return folder if in_numbered_folder and layout_of(name, step) is None else path
    layout = layout_written_by(framework)
    if layout and layout.template and (folder := path or save_dir or ""):
        return posixpath.join(folder, layout.template.format(step))
    return path or None


def shelves(folder: str, name: str) -> tuple[str, str]:
    """The two places where a checkpoint folder's KEPT or ASIDE may be: inside it, or beside it."""
    return posixpath.join(folder, name), f"{folder.rstrip('/')}.{name}"


def split(path: str) -> tuple[str, str]:
    """The folder that the job saves to and the checkpoint's name, wherever a recipe has put it."""
    folder, name = posixpath.split(path)
    return _SHELF.sub("", folder) or ".", name


def is_protected(path: str | None) -> bool:
    return path is not None and posixpath.dirname(path).endswith(KEPT)
