"""How frameworks, launchers and schedulers say that a job starts, resumes, saves or ends."""

from __future__ import annotations

from dataclasses import replace

from ingest.formats.text.message_pattern import (
    COUNT,
    FOLDER,
    HOST,
    JOINED,
    LAUNCHER,
    LOADED,
    NCCL_HOST,
    PATH,
    PATH_TO_END,
    RANK,
    SCRIPT,
    SECONDS,
    STEP,
    TRAINING,
    MessagePattern,
)


def _rows(framework: str | None, *rows: MessagePattern) -> list[MessagePattern]:
    return [replace(row, framework=framework) for row in rows]


M = MessagePattern
FRAMEWORK_MESSAGES = (
    *_rows(
        None,
        M("banner", "start time", r"^START TIME: ", stage=SCRIPT, once=True),
        M(
            "banner",
            "omp_num_threads",
            r"Setting OMP_NUM_THREADS environment variable for each",
            stage=LAUNCHER,
        ),
        M("banner", "world info dict", r"WORLD INFO DICT", stage=LAUNCHER),
        M(
            "banner",
            "`accelerate launch`",
            r"values were not passed to `accelerate launch`",
            stage=LAUNCHER,
        ),
        M("banner", "nohup: ", r"^nohup: ignoring input", stage=SCRIPT, once=True),
        M(
            "banner",
            "=> gradient accumulation steps",
            r"^Total batch size [\d,]+ => gradient accumulation",
            stage=TRAINING,
        ),
        M("banner", "total desired batch size", r"^total desired batch size: "),
        M(
            "banner",
            "running training",
            r"\*\*\* Running training \*\*\*",
            stage=TRAINING,
            shows="training",
        ),
        M(
            "died",
            "cancelled at",
            r"\*\*\* (?:JOB|STEP) (?P<job_id>\d+)\S* ON (?P<hosts>\S+) CANCELLED AT",
        ),
        M("died", "srun: error", r"srun: error: (?P<hosts>[\w.-]+): tasks? "),
        M("died", "childfailederror", r"ChildFailedError", shows="launcher"),
        M("imported", "futurewarning: ", r"\d: FutureWarning: "),
        M("imported", "deprecationwarning: ", r"\d: DeprecationWarning: "),
        M("imported", "extensions root", r"^Using \S+ as PyTorch extensions root"),
        M("raised", "error: ", r"^[\w.]+Error: "),
        M("died", "signalexception", r"SignalException", shows="launcher"),
        M("died", "keyboardinterrupt", r"KeyboardInterrupt"),
        M("died", "killed", r"line \d+: +\d+ Killed|^Killed\s*$"),
        M("died", "exits with return code", r"exits with return code", shows="launcher"),
        M(
            "fact",
            '.py", line',
            r'(?:train|fine_?tun|sft|dpo)[\w-]{0,40}\.py", line \d|, in backward$',
            shows="training",
        ),
        M(
            "save",
            "last_model_checkpoint",
            rf"swift\] last_model_checkpoint: (?!None){PATH_TO_END}",
        ),
        M(
            "fact",
            "job",
            r"\b(?:SLURM_JOB_?ID|PBS_JOBID|LSB_JOBID|Job ID|JobID|JobId) ?[=:] ?(?P<job_id>\d+)",
        ),
        M("fact", "nodelist", r"\bSLURM_(?:JOB_)?NODELIST ?[=:] ?'?(?P<hosts>[\w.,\[\]-]{1,4000})"),
        M("fact", "nccl info bootstrap", NCCL_HOST),
        M("fact", "nccl info cudadriver", NCCL_HOST),
        M(
            "fact",
            "host",
            r"^\s*(?:[Hh]ost(?:name)? *[:=]|Running on (?:host|node):?)"
            r" (?P<hosts>[A-Za-z][\w.-]*)\s*$",
        ),
        M("fact", "dist_world_size", r"dist_world_size=(?P<devices>\d+)"),
        M("tracker", "wandb: tracking run", r"wandb: Tracking run with"),
        M(
            "fact",
            "run data is saved",
            r"saved locally in .*run-\d{8}_\d{6}-(?P<run_id>[\w-]+)\s*$",
        ),
        M("fact", "ing run ", r"wandb: (?:Syncing|Resuming) run (?P<run_name>\S.{0,200}?)\s*$"),
        M(
            "fact",
            "/runs/",
            r"View run (?:(?P<run_name>\S.{0,200}?) )?at:? https?://\S+/runs/(?P<run_id>[\w-]+)",
        ),
        M(
            "rank_host",
            " - init complete",
            rf"(?<![\w.-]){HOST}:\d+:\d+ \[\d+\] NCCL INFO .{{0,60}}? rank {RANK}"
            r" n[rR]anks (?P<group_size>\d{1,6}) ",
        ),
        M("rank_host", "initialized host", rf"initialized host {HOST} as rank {RANK}\b"),
        M(
            "fact",
            "nvidia ",
            r"\| +\d+ +(?P<device_name>NVIDIA [\w -]{2,30}?)(?:\.\.\.)? +(?:On|Off) +\|",
        ),
    ),
    *_rows(
        "megatron",
        M("banner", "using world size", r"(?<!\) )using world size: (?P<devices>\d+)", once=True),
        M(
            "resume",
            "successfully loaded checkpoint",
            rf"successfully loaded checkpoint from {FOLDER}.* at iteration +{STEP}",
        ),
        M(
            "fresh",
            "will start from random",
            r"will not load any checkpoints and will start from random",
        ),
        M(
            "save_begin",
            "saving checkpoint at iteration",
            rf"saving checkpoint at iteration +{STEP} to {FOLDER}",
            names_folder=True,
        ),
        M(
            "save",
            "successfully saved checkpoint",
            rf"saved checkpoint (?:at|from) iteration +{STEP} to {FOLDER}",
            names_folder=True,
        ),
        M("finish", "[after training is done]", r"\[after training is done\]"),
        M(
            "fact",
            "total number of parameters in billions",
            r"Total number of parameters in billions: (?P<billions>\d+\.\d+)",
        ),
    ),
    *_rows(
        None,
        M("eval", "evaluate ..", r"evaluate \.{3,}: \([\d.]+, (?P<ms>\d+\.\d+)\)"),
        M(
            "save_took",
            "save-checkpoint",
            r"save-checkpoint(?: \.{3,}: \([\d.]+,|:) (?P<ms>\d+\.\d+)",
        ),
        M("died", "exiting ", r"exiting (?:the )?program (?:at|after) "),
        M(
            "delete",
            "checkpointer deleted",
            rf"Checkpointer deleted {PATH}(?: in [\d.]+ seconds|\.?\s*$)",
        ),
        M(
            "delete",
            "deleting older checkpoint",
            r"Deleting older checkpoint \[(?P<path>.{1,1000})\] due to",
        ),
    ),
    *_rows("megatron-deepspeed", M("fact", "deepspeed is enabled", r"DeepSpeed is enabled")),
    *_rows("megatron-deepspeed", M("fact", "deepspeed ...", r"^ *deepspeed \.{3,} True$")),
    *_rows(
        "mindspeed",
        M("fact", "mindspeed", r"(?i)mindspeed(?:[-_ ]llm)?[ /]"),
        M("fact", "modellink", r"modellink[ /]"),
    ),
    *_rows(
        "gpt-neox",
        M("banner", "neoxargs.from_ymls", r"NeoXArgs\.from_ymls", stage=SCRIPT, once=True),
        M(
            "fact",
            "configure_distributed_args",
            r"configure_distributed_args\(\) using world size: (?P<devices>\d+)",
        ),
        M(
            "resume",
            "and starting from iteration",
            rf"Loading checkpoint and starting from iteration {STEP}",
        ),
        M("fact", "total params:", rf"> total params: (?P<parameters>{COUNT})"),
    ),
    *_rows(
        None,
        M(
            "save_begin",
            "is about to be saved",
            r"Checkpoint (?P<path>global_step\d+) is about to be saved",
        ),
        M("save", "is ready now", r"Checkpoint (?P<path>global_step\d+) is ready now"),
        M("fact", "unique_params=", r"UNIQUE_PARAMS=(?P<parameters>\d+)"),
    ),
    *_rows(
        "torchtitan",
        M("banner", "starting job: ", r"INFO - Starting job: "),
        M("banner", "torchtitan version", r"torchtitan version: "),
        M("banner", "device mesh with", r"Building (?:\d-D )?device mesh with"),
        M(
            "load",
            "loading the checkpoint",
            rf"Loading the checkpoint (?:from {PATH}\.?\s*$|at step \d)",
            stage=LOADED,
        ),
        M(
            "starts_at",
            "training starts at step",
            rf"Training starts at step {STEP}",
            stage=TRAINING,
        ),
        M("fresh", "this is a fresh start", r"No checkpoint was provided, this is a fresh start"),
        M("save_begin", "ing the checkpoint", r"(?:Sav|Stag)ing the checkpoint(?: \(or|(?:er)?\.)"),
        M("save_begin", "at last step", rf"checkpoint (?:in \S+ )?at last step, step {STEP}"),
        M(
            "save",
            "ing the checkpoint",
            rf"Finished (?:saving|(?P<staged>staging)) the checkpoint.* ?in {SECONDS} seconds",
        ),
        M("save", "checkpoint completed in", rf"Last step checkpoint completed in {SECONDS}s"),
        M(
            "fact",
            "checkpointing active",
            r"will be loaded from and saved to (?P<save_dir>.+?)\s*$",
        ),
        M(
            "fact",
            "capacity: ",
            r"(?:CUDA|GPU|XPU) capacity: (?P<device_name>.{1,60}?)(?: \(\d+\))? with"
            r" (?P<device_memory>[\d.]+)GiB",
        ),
        M(
            "fact",
            "peak flops used",
            r"Peak FLOPS used for computing MFU: (?P<peak_flops>[\d.]+e\+\d+)",
        ),
        M(
            "fact",
            "total parameters",
            rf"Model (?P<model>\S+ \S+) size: (?P<parameters>{COUNT}) total parameters",
        ),
        M(
            "fact",
            "local batch size",
            r"global batch size (?P<batch_size>\d+),.* sequence length (?P<seq_len>\d+), "
            r"total steps (?P<total_steps>\d+) \(warmup (?P<warmup_steps>\d+)",
        ),
        M(
            "fact",
            "device mesh with",
            r"device mesh with (?:parallelism: |\[[^\]]*\], )(?P<mesh>.{1,200})",
        ),
    ),
    *_rows(
        "nanogpt",
        M("banner", "overriding config with", r"^Overriding config with ", stage=LAUNCHER),
        M("banner", "tokens per iteration will be", r"^tokens per iteration will be: "),
        M("fresh", "a new model from scratch", r"^Initializing a new model from scratch"),
        M("resume", "resuming training from", r"^Resuming training from (?P<path>\S+)$"),
    ),
    *_rows(
        None,
        M(
            "resume",
            "continuing training from global step",
            rf"Continuing training from global step {STEP}",
        ),
        M(
            "fact",
            "total optimization steps",
            r"Total optimization steps = (?P<total_steps>\d[\d,]*)",
        ),
        M(
            "fact",
            "total train batch size",
            r"Total train batch size .* = (?P<batch_size>\d[\d,]*)",
        ),
        M(
            "save_begin",
            "saving model checkpoint to",
            r"Saving model checkpoint to (?P<path>\S.{0,1000}checkpoint-\d+)\s*$",
            confirms=False,
        ),
        M("fact", "num epochs", r"Num Epochs = (?P<epochs>\d[\d,]*)"),
        M(
            "fact",
            "train_runtime",
            r"'train_runtime': '?(?P<runtime>[\d.e+]+).*"
            r"'train_steps_per_second': '?(?P<rate>[\d.]+).*'epoch': '?(?P<reached>[\d.]+)",
        ),
        # Heads a summary with a loss.
        M("finish", " train", r"^(?:\*{5}|Final) [Tt]rain(?:ing)? (?:metrics|results)\b"),
        # With `include_num_input_tokens_seen`, every record holds `train_runtime` too.
        M(
            "finish",
            "train_runtime",
            r"^(?=.*train_runtime['\"]: ).*['\"]train_(?:loss|s\w+_per_second)['\"]: ",
        ),
    ),
    *_rows(
        "fairseq",
        M(
            "banner",
            "fairseq_cli.train",
            r"fairseq_cli\.train(?: \| |\]\[INFO\] - )(?:Namespace\(|\{'_name')",
            once=True,
        ),
        M("resume", " updates)", rf"[Ll]oaded checkpoint {PATH} \(epoch \d+ @ {STEP} updates\)"),
        M("fresh", "no existing checkpoint found", r"[Nn]o existing checkpoint found"),
        M(
            "save_begin",
            "preparing to save checkpoint",
            rf"Preparing to save checkpoint for epoch \d+ @ {STEP} updates",
        ),
        M(
            "save",
            "writing took",
            rf"aved checkpoint {PATH} \(epoch \d+ @ {STEP} updates.*writing took {SECONDS}",
        ),
        M("finish", "done training in", r"done training in "),
        M("fact", "training on ", r"training on (?P<devices>\d+) (?:devices|GPUs)"),
        M("fact", "initialized host", r"initialized host (?P<hosts>\S+) as rank"),
        M("fact", "model params: ", rf"num\. (?:shared )?model params: (?P<parameters>{COUNT})"),
    ),
    *_rows(
        "metaseq",
        M("banner", "metaseq", r"metaseq[._]cli\.train \| (?:Namespace\(|\{')", once=True),
        M("fact", "| metaseq", r"\| metaseq[._]"),
    ),
    *_rows(
        "nanotron",
        M(
            "starts_at",
            "[start training]",
            r"\[Start training\].* start_iteration_step: (?P<after>\d+)",
            stage=TRAINING,
        ),
    ),
    *_rows(
        "llm-c", M("banner", "| parameter    ", r"^\|? ?Parameter {13}\| Value {46}\|", once=True)
    ),
    *_rows(
        "litgpt",
        M("finish", "final evaluation | ", r"^Final evaluation \| val loss: \S+ \| val ppl: "),
    ),
    *_rows("olmo", M("fact", "olmo.train", r"\bolmo\.train:\d")),
    *_rows(
        "nemo",
        M("fact", "experiments will be logged at", r"\[NeMo I .*\] Experiments will be logged at"),
        M(
            "save_begin",
            "scheduled async checkpoint save",
            rf"Scheduled async checkpoint save for {PATH_TO_END}",
        ),
        M(
            "save",
            "finalized successfully",
            r"Async checkpoint save for step \d+ .*finalized successfully",
        ),
    ),
    *_rows(
        "olmo-core",
        M("resume", "will resume training", rf"Will resume training from step {STEP}, epoch"),
    ),
    *_rows(
        None,
        M(
            "banner",
            "all distributed processes registered",
            r"registered\. Starting with (?P<devices>\d+) processes",
        ),
        M(
            "resume",
            "restoring states",
            rf"Restoring states from the checkpoint \w+ at {PATH_TO_END}",
        ),
        M(
            "save_begin",
            "saving model to",
            rf"Epoch \d+, global step {STEP}: .*saving model to {PATH} as top \d",
            confirms=False,
        ),
        M(
            "resume",
            "restored all states",
            rf"Restored all states from the checkpoint (?:file )?at {PATH_TO_END}",
        ),
        M(
            "finish",
            "`trainer.fit` stopped",
            rf"`Trainer\.fit` stopped: `max_(?:steps=(?P<total_steps>{STEP})|epochs=\d+)` reached",
            shows="training",
        ),
    ),
    *_rows(
        None,
        M("banner", "local ray instance", r"Started a local Ray instance", stage=LAUNCHER),
        M("banner", "size of train dataloader", r"^Size of train dataloader: \d"),
        M("fact", "= epoch ", r"(?<!=)={25} Epoch \d+/(?P<epochs>\d+) ={25}\s*$"),
        M("fact", "total training steps", r"^Total training steps: (?P<total_steps>\d+)\s*$"),
    ),
    *_rows(
        "verl",
        M("fact", "num_warmup_steps", r"^Total steps: (?P<total_steps>\d+), num_warmup_steps: "),
        M("load", "from checkpoint folder", rf"^Load from checkpoint folder: {PATH_TO_END}"),
        M(
            "resume",
            "setting global step to",
            rf"(?:Resuming from {PATH}, s|^S)etting global step to {STEP}",
        ),
        M(
            "save_begin",
            "local_global_step_folder",
            rf"local_global_step_folder: {PATH_TO_END}",
            confirms=False,
        ),
        M(
            "delete",
            "remove previous save",
            r"remove previous save local path: (?P<path>.{1,1000}?global_step_\d+)/actor",
        ),
        M("finish", "final validation metrics", r"^\(?['\"]Final validation metrics: "),
    ),
    *_rows(
        "openrlhf",
        M("resume", "checkpoint_states: ", rf"checkpoint_states: .*?'global_step': {STEP}"),
    ),
    *_rows(
        "nemo-rl",
        M("banner", "setup complete", r"(?<! ) {18}SETUP COMPLETE\s*$", stage=TRAINING),
        M("delete", "removing checkpoint ", rf"^Removing checkpoint {PATH} \(step {STEP}\)"),
        M("finish", "max number of steps", r"Max number of steps has been reached, stopping"),
        M("died", "timeout has been reached", r"Timeout has been reached, stopping training"),
    ),
    *_rows(
        "mlx-lm",
        M(
            "banner",
            "starting training...",
            r"^Starting training\.\.\., iters: (?P<total_steps>\d+)",
            stage=TRAINING,
        ),
    ),
    *_rows(
        "marian",
        # Its decoder prints the version too, but not this setting.
        M("banner", "[config] after-batches", r"\] after-batches: \d", stage=LAUNCHER, once=True),
        M("resume", "restoring the corpus state", rf"corpus state to epoch \d+, batch {STEP}"),
    ),
    *_rows(
        "mmengine",
        M("banner", "system environment:", r"^System environment:", stage=JOINED),
        M("resume", "resumed epoch", rf"resumed epoch:? \d+, iter:? {STEP}"),
        M(
            "fact",
            "checkpoints will be saved to",
            r"Checkpoints will be saved to (?P<save_dir>.+?)\.?(?: by \w+\.?)?\s*$",
        ),
    ),
    *_rows(
        "maxtext",
        M(
            "resume",
            "restoring from this run",
            rf"restoring from this run's directory (?:latest )?step +{STEP}",
        ),
        M(
            "fresh",
            "no existing checkpoints found",
            r"No existing checkpoints found, not restoring",
        ),
        M("fact", "number parameters:", r"number parameters: (?P<billions>\d+\.\d+) billion"),
    ),
    *_rows(
        "mlperf",
        M("banner", '"init_start"', r'"key": "init_start"', stage=LAUNCHER),
        M("finish", '"run_stop"', r'"key": "run_stop".*"status": "success"'),
    ),
)
