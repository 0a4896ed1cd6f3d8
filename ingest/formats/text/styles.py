"""Each framework's record lines: how to tell them, and what the generic reader would get wrong."""

from __future__ import annotations

import re
from collections.abc import Mapping

from msgspec import Struct

from ingest.formats.text.layouts import COUNTED, FRAMEWORK, LOSSLESS, SUMMARY, Role


class Style(Struct, frozen=True):
    framework: str | None
    hint: str  # text that every such line holds
    marker: str = ""  # a pattern that it must match too, with every number spelled in zeros
    role: Role | None = None  # None leaves it to the line's words
    priority: int = FRAMEWORK
    prefix: str = ""  # for the names of a line that repeats another's metrics
    step: str = ""  # the key of the step, where it is an unusual one
    # Logged name to the name that says what it is; an empty one for a name that misleads.
    means: Mapping[str, str] = {}
    noise: str = ""  # a pattern for the parts to pass over
    # Other ranks' output may come before it on the line: read from the marker on.
    glued: bool = False
    stepless: bool = False
    doubtful: bool = False  # a header that gives way to one just before it
    track: str = ""  # where it goes on with another framework's lines
    pairs: str = ""  # a pattern for each `key` and `number`, in place of the generic reading
    # These are as in `LineLayout`.
    in_epoch: bool = False
    bullets: bool = False
    one_printer: bool = False
    drawn_twice: bool = False
    redoes_saved_step: bool = False

    def match(self, text: str) -> re.Match[str] | None:
        return re.search(self.marker, text)


_MEGATRON_LINE = r"iteration +0+/ *0+ \|"
_MEGATRON = {
    "number of skipped iterations": "skipped steps",
    "lm loss": "loss",
    "lm-loss": "loss",
    "lm_loss": "loss",
}
_FAIRSEQ = {"wps": "tokens/s", "bsz": "batch size", "cuda_gb_allocated": "memory", "train_wall": ""}
_NEMO = {
    "train_step_timing in s": "step time",
    "memory_allocated": "",
    "max_memory_allocated": "",
} | dict.fromkeys(("max_memory_reserved", "peak_memory_usage"), "memory bytes")
_MLPERF = r'^.*?"key": "\w+", |"file": "[^"]*", "lineno": \d+'
_VERL_PAIRS = (
    r"(?:^ *| - )(?P<key>[^\s:][^:]{0,200}):(?:np\.\w+\(|tensor\()?"
    r"(?P<number>-?(?:\d+(?:\.\d+)?(?:e[-+]?\d+)?|nan|inf))"
)


def _verl(marker: str, role: Role) -> Style:
    return Style(
        "verl",
        "step:",
        rf"step:0+ - {marker}",
        role,
        step="step",
        glued=True,
        pairs=_VERL_PAIRS,
        one_printer=True,
    )


STYLES = (
    Style(None, "wandb: ", r"wandb: +\S+ \S+\s*$", "text"),  # its closing summary
    _verl(r"(?=(?:(?!(?<!\S)step:).)*?(?<![\w/])(?:actor|critic)/\w)", "train"),
    _verl(r"(?:val-core|val-aux|val/test_score|test_score)/", "eval"),
    Style(
        None, " - train/mfu:", r"step:0+ - ", means={"train/mfu": "perf/mfu/actor"}
    ),  # verl's SFT
    Style(
        "openrlhf",
        "Global step ",
        r"Global step 0+: \{",
        "train",
        step="Global step",
        glued=True,
        one_printer=True,
    ),
    Style("openrlhf", "eval_metrics: ", r"global_step 0+, eval_metrics: \{", "eval", glued=True),
    # Its bars over the mini-batches of one step.
    Style("openrlhf", "Train epoch [", r"\b(?:act_loss|critic_loss|pg)=", "text"),
    Style("openrlhf", "Train step of epoch", "chosen_reward=", means={"acc": "reward_accuracy"}),
    Style("openrlhf", "Episode [", r"policy_loss=.*reward="),
    Style(
        "nemo-rl",
        "= Step ",
        r"(?<!=)={25} Step 0+/0+ ={25}\s*$",
        "header",
        glued=True,
        in_epoch=True,
        bullets=True,
    ),
    Style(
        "gpt-neox",
        "approx flops per GPU",
        r"(?:samples/sec: [0.]+ \| )?" + _MEGATRON_LINE,
        "train",
        glued=True,
        means=_MEGATRON | {"approx flops per GPU": "tflops"},
    ),
    Style(
        "gpt-neox",
        "lm_loss:",
        r"samples/sec: [0.]+ \| " + _MEGATRON_LINE,
        "train",
        means=_MEGATRON,
        glued=True,
    ),
    Style(
        "megatron-deepspeed",
        "consumed tokens:",
        _MEGATRON_LINE,
        "train",
        means=_MEGATRON,
        glued=True,
    ),
    Style(
        "megatron",
        "elapsed time per iteration",
        _MEGATRON_LINE,
        "train",
        means=_MEGATRON,
        glued=True,
    ),
    Style(
        None,
        " loss at iteration ",
        r"(?:validation|test) loss at iteration",
        "eval",
        means={"lm loss value": "loss"},
    ),
    Style(
        None,
        " results at iteration ",
        r"validation results at",
        "eval",
        means={"lm_loss value": "loss"},
    ),
    Style(
        None,
        "lm loss value",
        r"loss at the end of training for test",
        "eval",
        prefix="test/",
        priority=SUMMARY,
    ),
    Style(
        "deepspeed",
        " iter time (s): ",
        r"steps: 0+ loss:",
        "train",
        SUMMARY,
        "deepspeed/",
        glued=True,
        one_printer=True,
    ),
    Style(
        "deepspeed",
        ", skipped=",
        r"step=0+, skipped=",
        "train",
        LOSSLESS,
        "deepspeed/",
        noise=r"mom=.*",
        glued=True,
        one_printer=True,
    ),
    Style(
        "deepspeed",
        "CurrSamplesPerSec",
        r"(?:global_step=0+|0+/0+), \w*SamplesPerSec",
        "train",
        LOSSLESS - 1,
        "deepspeed/timer/",
        means={
            "CurrSamplesPerSec": "samples/s",
            "RunningAvgSamplesPerSec": "",
            "MaxMemAllocated": "memory",
        },
        glued=True,
    ),
    Style(
        None,
        "OVERFLOW!",
        r"Attempted loss scale: [0.]+",
        "extra",
        SUMMARY,
        glued=True,
        means={"Attempted loss scale": "loss scale"},
    ),
    # A pipeline stage that cannot see the loss prints a negative one.
    Style(
        "torchtitan",
        "mfu:",
        r"step: +0+ +loss: +-0.*(?:memory|  [wt]ps):",
        "train",
        LOSSLESS,
        "stage/",
        noise=r"loss: +\S+",
    ),
    Style("torchtitan", "mfu:", r"step: +0+ +loss: .*  [wt]ps:", "train", glued=True),
    Style("torchtitan", "validate step:", r"validate step: +0+ +loss: +-0", "text"),
    # flame's second line for a step
    Style(None, " gnorm: ", r"INFO - lr: \S+ +gnorm: ", "extra", glued=True),
    Style(
        "nanogpt",
        "ms, mfu ",
        r"iter 0+: loss \S+, time",
        "train",
        glued=True,
        redoes_saved_step=True,
    ),
    Style(
        "litgpt",
        " step ",
        r"Epoch 0+ \| iter 0+ step 0+ \| loss train",
        "train",
        noise=r"val: [^ |]+",
    ),
    Style("litgpt", "iter time:", r"iter 0+ step 0+: loss", "train"),
    # Checkpoints are named by optimiser step, so `iter`, which counts micro-batches, is not the
    # axis.
    Style("litgpt", "val time:", r"iter 0+: val loss", "eval", noise=r"iter \d+", stepless=True),
    Style("litgpt", "Final evaluation | ", r"val loss: \S+ \| val ppl: ", "eval", stepless=True),
    # Lingua
    Style(
        None,
        "  pow: ",
        r"step: +0+  acc: .*  iter: ",
        "train",
        step="step",
        means={"iter": "step time"},
    ),
    Style(
        "lightning",
        "v_num=",
        r"Epoch 0+: |Training: \|",  # the second after a resume in the middle of an epoch
        noise=r"Epoch \d+, global step .*",
        drawn_twice=True,
    ),
    Style("nanochat", "| lrm: ", r"step 0+", "train", redoes_saved_step=True),
    Style("modded-nanogpt", "step_avg:", r"step:0+/0+.*val_loss", "eval"),
    Style(
        "modded-nanogpt",
        "step_avg:",
        r"step:0+/0+",
        "train",
        means={"step_avg": "step time", "time": ""},
    ),
    Style("llm-c", " trl:", r"\bs:0+ trl:", "train", step="s", means={"trl": "loss"}),
    Style("llm-c", " tel:", r"\bs:0+ tel:", "eval", step="s", means={"tel": "loss"}),
    Style("llm-c", " eval:", r"\bs:0+ eval:", "extra", step="s"),
    Style(
        "llm-c",
        " MFU | ",
        r"step +0+/0+ \| loss .*tok/s",
        "train",
        noise=r"\([^)]*z\)|\b(?:bf|fp)\d+",
    ),
    Style("fairseq", "train_inner", r"num_updates", "train", step="num_updates", means=_FAIRSEQ),
    Style(
        "fairseq",
        "num_updates",
        r"valid on '|\"valid\w*_num_updates|\| valid\w* \|",
        "eval",
        step="num_updates",
    ),
    Style(
        "fairseq",
        "num_updates",
        r"epoch 0+ \| loss|\"train_num_updates",
        "train",
        SUMMARY,
        "epoch/",
        "num_updates",
        _FAIRSEQ,
    ),
    Style("fairseq", "num_updates", r"gnorm|wps", "train", step="num_updates", means=_FAIRSEQ),
    Style(
        "mlperf",
        ":::MLLOG",
        r'"key": "eval_(?:accuracy|loss)"',
        "eval",
        step="samples_count",
        means={"value": "loss"},
        noise=_MLPERF,
    ),
    Style(
        "mlperf",
        ":::MLLOG",
        r'"key": "train_loss"',
        "train",
        step="samples_count",
        means={"value": "loss"},
        noise=_MLPERF,
    ),
    Style(
        "mlperf",
        ":::MLLOG",
        r'"tracked_stats"(?!.*"throughput").*train_(?:loss|step_time)',
        "train",
        step="step",
        noise=_MLPERF,
    ),
    Style("mlperf", ":::MLLOG", role="text"),
    Style(
        "nemo",
        "reduced_train_loss",
        r"global_step[:=]",
        "train",
        step="global_step",
        means=_NEMO,
    ),
    Style(
        "paddlenlp",
        "avg_batch_cost",
        r"step",
        "train",
        means={"avg_batch_cost": "step time", "ips": "samples/s"},
    ),
    Style(
        "paddlenlp",
        "interval_runtime",
        r"global_step",
        "train",
        means={"interval_samples_per_second": "samples/s", "progress_or_epoch": "epoch"},
    ),
    Style("open-instruct", "Step: ", r"Step: 0+, LR: \S+, Loss:", "train", glued=True),
    Style(
        "nanotron",
        "lm_loss:",
        r"iteration: 0+ / 0+ \| consumed_tokens",
        "train",
        means={"time_per_iteration_ms": "step time ms", "hardware_tflops_per_gpu": ""},
        glued=True,
    ),
    Style(
        "maxtext",
        "completed step:",
        r"completed step: 0+, seconds",
        "train",
        means={"seconds": "step time", "TFLOP/s": "tflops"},
        glued=True,
    ),
    Style("maxtext", "Completed eval step", role="text"),
    # CLU's writer, which T5X and Flax's examples use.
    Style(None, "logging_writer.py:", r"(?<=0\] )\[0+\] ", glued=True),
    Style(
        "marian",
        " : Sen. ",
        r"Ep\. 0+ : Up\. 0+ : Sen\. ",
        "train",
        step="Up",
        means={"Cost": "loss", "L.r": "lr", "words/s": "tokens/s", "Time": ""},
        noise=r"(?<=Up|Ep|en|\.r)\.(?= \d)|(?<=/s) :| \* [\d,]+ (?:@ [\d,]+ )?after [\d,]+",
        glued=True,
    ),
    Style(
        "marian",
        "[valid] Ep. ",
        r"Ep\. 0+ : Up\. 0+ : ",
        "eval",
        step="Up",
        means={"ce-mean-words": "loss", "cross-entropy": "loss"},
        noise=r"(?<=Up|Ep)\.| : (?:stalled|new best).*",
        glued=True,
    ),
    Style("mlx-lm", ", It/sec ", r"Iter 0+: Train loss ", "train", glued=True),
    Style("mmengine", "data_time:", r"(?:Iter|Epoch)\((?:val|test)\).*eta:", "text"),
    Style(
        "mmengine",
        "data_time:",
        r"(?:Iter|Epoch)\((?:val|test)\)",
        "eval",
        noise=r"(?:Iter|Epoch)\(\w+\) *(?:\[[^\]]*\])+",
    ),
    Style(
        "mmengine",
        "data_time:",
        r"(?:Iter|Epoch)(?:\(train\))? +\[",
        "train",
        means={"time": "step time", "memory": "memory mb"},
        noise=r"\(train\)|eta: (?:\d+ days?, )?",
    ),
    # torchvision's logger
    Style(None, "max mem:", r"eta: .* data: ", means={"time": "step time", "max mem": "memory mb"}),
    Style(
        "olmo-core",
        "[step=",
        r"\[step=0+/[0?]+,epoch=0+(?:,eta=[^\]]*)?\]\s*$",
        "header",
        glued=True,
    ),
    Style("olmo", "[step=", r"\[step=0+/0+(?:, [^\]]*)?\]\s*$", "header", glued=True),
    Style(
        "composer", "[batch=", r"(?:\[epoch=[0/]+\])?\[batch=0+/0+\]:?\s*$", "header", glued=True
    ),
    # The only count of batches where Composer's header counts tokens or samples.
    Style(
        "composer",
        "Train time/batch: ",
        r"batch: 0+\s*$",
        "header",
        step="batch",
        glued=True,
        doubtful=True,
    ),
    # The closing summary. With `include_num_input_tokens_seen`, records hold `train_runtime` too.
    Style("hf-trainer", "train_runtime", r"^(?!.*['\"](?:eval_\w*)?loss['\"]: )", "text"),
    Style(
        "ms-swift",
        "global_step/max_steps",
        r"\{(?=[^{]*['\"]loss['\"]: )",
        "train",
        COUNTED,
        glued=True,
        stepless=True,
        track="hf-trainer",
    ),
    # TRL's PPO, and its RLOO before that became a kind of GRPO.
    Style(
        "hf-trainer",
        "objective/kl",
        r"\{['\"](?:eps|objective/kl)['\"]: (?![^{]*['\"]step['\"]: )",
        "train",
        COUNTED,
        glued=True,
        stepless=True,
    ),
    Style("hf-trainer", "eval_runtime", r"\{['\"]", "eval", noise=r"^[^{]*", stepless=True),
    Style(
        "hf-trainer",
        "learning_rate",
        r"\{(?=[^{]*['\"]loss['\"]: )(?![^{]*['\"](?:step|iter|iteration|global_step)['\"]: )",
        "train",
        COUNTED,
        means={"num_tokens": "tokens seen"},  # TRL's running total
        glued=True,
        stepless=True,
    ),
)

# Forks print their parent's records. A banner of theirs tells them apart.
FORKS = {
    "megatron-deepspeed": ("megatron",),
    "mindspeed": ("megatron",),
    "nemo": ("megatron", "lightning"),
    "metaseq": ("fairseq",),
    "olmo": ("olmo-core",),
}
GENERIC = Style(None, "")


def find_style(text: str) -> tuple[Style, int]:
    """A line's style, and where its record starts."""
    for style in STYLES:
        if style.hint in text and (found := style.match(text)):
            return style, found.start() if style.glued else 0
    return GENERIC, 0
