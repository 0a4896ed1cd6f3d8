"""Made-up logs in each framework's spelling.

Every one trains from step 10 to 400, logging every tenth.
"""

STEPS = range(10, 401, 10)


def loss(step):
    return round(2 + 300 / (step + 40), 3)


def clock(step):
    return f"12:{step // 60:02}:{step % 60:02}"


def megatron_line(step, value=None, extra=""):
    return (
        f" [2025-03-01 {clock(step % 3600)}] iteration {step:8}/{400:8} | consumed samples:"
        f" {step * 64:12} |{extra} elapsed time per iteration (ms): 1500.0 | learning rate:"
        " 3.000000E-04 | global batch size:    64 | lm loss:"
        f" {loss(step) if value is None else value:.6E} | loss scale: 1.0 | grad norm: 0.500 |"
        " number of skipped iterations:   0 | number of nan iterations:   0 |\n"
    )


def titan_line(step, rank=0, value=None):
    return (
        f"[rank{rank}]:[titan] 2025-03-01 {clock(step)},120 - root - INFO - \x1b[31mstep: {step:2} "
        f" \x1b[32mloss: {loss(step) if value is None else value:8.5f} "
        " \x1b[38;2;180;60;0mgrad_norm:  0.5000  \x1b[33mmemory: 40.00GiB(50.00%)  \x1b[34mtps:"
        " 12,000  \x1b[36mtflops: 400.00  \x1b[35mmfu: 40.00%\x1b[39m\n"
    )


def bar(count, total=400):
    return f"\r{100 * count // total:3}%|██        | {count}/{total} [00:10<01:30,  1.50s/it]"


def trainer_line(step):
    return (
        f"{{'loss': {loss(step)}, 'grad_norm': 0.5, 'learning_rate': 0.0003, 'epoch':"
        f" {step / 200:.2f}}}\n"
    )


def verl_line(step, pid=4100):
    return (
        f"\x1b[36m(TaskRunner pid={pid})\x1b[0m step:{step} - actor/entropy:0.681"
        f" - actor/kl_loss:0.052 - actor/pg_loss:{loss(step)} - critic/vf_loss:14.012"
        " - perf/mfu/actor:0.35 - actor/lr:np.float64(1e-06) - critic/score/mean:0.28"
        " - response_length/mean:404.2 - timing_s/gen:41.9 - timing_s/step:68.8"
        " - perf/total_num_tokens:645378 - perf/throughput:1171.9\n"
    )


def _nemo_rl(step):
    """Two epochs of 200 steps. A generated answer comes between the heading and the results."""
    epoch, within = divmod(step - 1, 200)
    rule = "=" * 25
    return (
        (f"\n{rule} Epoch {epoch + 1}/2 {rule}\n" if within < 10 else "")
        + f"\n{rule} Step {within + 1}/200 {rule}\n▶ Preparing batch...\nStep 2\nloss: 7.5\n"
        + "▶ Training policy...\n" * 4
        + "📊 Validation Results:\n    • Accuracy: 0.5000\n    • Samples processed: 64\n"
        f"📊 Training Results:\n  • Loss: {loss(step):.4f}\n  • Avg Reward: 0.2500\n"
        "  • Mean Generation Length: 201.5000\n\n⏱️  Timing:\n  • Total step time: 35.70s\n"
        "  • generation: 4.95s (13.9%)\n  • Throughputs (per Group):\n"
        "    - E2E (Tokens/sec): 8588.70\n  • Training Model Floating Point Utilization: 31.50%\n"
    )


def _fairseq(step):
    return (
        f'2025-03-01 {clock(step)} | INFO | train_inner | {{"epoch": 1, "update": {step / 400},'
        f' "loss": "{loss(step)}", "wps": "12000", "num_updates": "{step}", "lr": "0.0003",'
        ' "gnorm": "0.5"}\n'
    )


def _mllog(step):
    return (
        f':::MLLOG {{"namespace": "", "time_ms": {1740830400000 + step * 1000}, "event_type":'
        ' "POINT_IN_TIME", "key": "tracked_stats", "value": {"train_step_time": 1.5,'
        f' "reduced_train_loss": {loss(step)}}}, "metadata": {{"file": "/w/log.py", "lineno": 9,'
        f' "step": {step}}}}}\n'
    )


# Framework: what it prints first, its record, and some of the values that the record must give.
FRAMEWORKS = {
    "megatron": (
        "using world size: 8, data-parallel size: 8\n",
        megatron_line,
        {"step_time": 1.5, "lr": 3e-4},
    ),
    "megatron-deepspeed": (
        "",
        lambda s: (
            f"steps: {s} loss: 9.0000 iter time (s): 7.0 samples/sec: 2.0\n"
            + megatron_line(s, extra=" consumed tokens: 77 |")
        ),
        {"step_time": 1.5, "tokens": 77},
    ),
    "mindspeed": (
        "/opt/MindSpeed-LLM/pretrain_gpt.py:10: UserWarning: slow\n",
        megatron_line,
        {"grad_norm": 0.5},
    ),
    "gpt-neox": (
        "",
        lambda s: (
            f" samples/sec: 42.000 | iteration {s:8}/     400 | elapsed time per iteration (ms):"
            " 1500.0 | approx flops per GPU: 140.5TFLOPS | MFU: 40.00% | lm_loss:"
            f" {loss(s):.6E} |\n"
        ),
        {"tflops": 140.5, "mfu": 40, "samples_per_sec": 42},
    ),
    "deepspeed": (
        "",
        lambda s: f"steps: {s} loss: {loss(s)} iter time (s): 1.500 samples/sec: 42.000\n",
        {"step_time": 1.5},
    ),
    "torchtitan": ("", titan_line, {"tokens_per_sec": 12000, "memory": 40, "mfu": 40}),
    "hf-trainer": (
        bar(0),
        lambda s: f"{bar(s)}\r   \r{trainer_line(s)}",
        {"lr": 3e-4, "grad_norm": 0.5},
    ),
    "nanogpt": (
        "",
        lambda s: f"iter {s}: loss {loss(s):.4f}, time 1500.00ms, mfu 40.00%\n",
        {"step_time": 1.5, "mfu": 40},
    ),
    "modded-nanogpt": (
        "",
        lambda s: f"step:{s}/400 train_loss:{loss(s)} train_time:{s}00ms step_avg:1500.00ms\n",
        {"step_time": 1.5},
    ),
    "nanochat": (
        "",
        lambda s: (
            f"step {s:05}/00400 (1.00%) | loss: {loss(s):.6f} | lrm: 1.00 | dt: 1500.00ms |"
            " tok/sec: 1,200,000 | mfu: 40.00\n"
        ),
        {"tokens_per_sec": 1.2e6, "step_time": 1.5},
    ),
    "llm-c": (
        "s:0 tel:9.0\n",
        lambda s: f"s:{s} trl:{loss(s)} lr:0.000300 norm:0.50\n",
        {"grad_norm": 0.5, "val_loss": 9},
    ),
    "fairseq": ("", _fairseq, {"tokens_per_sec": 12000, "grad_norm": 0.5}),
    "metaseq": (
        "2025-03-01 12:00:00 | INFO | metaseq.trainer | begin training epoch 1\n",
        _fairseq,
        {"lr": 3e-4},
    ),
    "olmo": (
        "",
        lambda s: (
            f"2025-03-01 {clock(s)}.120\tn1:0\tolmo.train:900\tINFO\t[step={s}/400,epoch=0]\n   "
            f" optim/total_grad_norm=1,004.5\n    train/CrossEntropyLoss={loss(s)}\n    System/Peak"
            " GPU Memory (MB)=40,960\n"
        ),
        {"grad_norm": 1004.5, "memory": 40},
    ),
    "olmo-core": (
        "",
        lambda s: (
            f"2025-03-01 {clock(s)} INFO [console_logger:68] [step={s}/400,epoch=1,eta=5h11m]\n   "
            f" train/CE loss={loss(s)}\n    throughput/device/MFU=40.00\n    optim/LR (group"
            " 0)=3.00E-04\n"
        ),
        {"mfu": 40, "lr": 3e-4},
    ),
    "nanotron": (
        "",
        lambda s: (
            f"03/01 {clock(s)} [INFO|DP=0|TP=0]: iteration: {s} / 400 | consumed_tokens: 1.5B |"
            f" time_per_iteration_ms: 1.5K | tokens_per_sec: 120K | lm_loss: {loss(s)} |"
            " model_tflops_per_gpu: 400 | hardware_tflops_per_gpu: 500\n"
        ),
        {"step_time": 1.5, "tokens": 1.5e9, "tokens_per_sec": 120e3, "tflops": 400},
    ),
    "maxtext": (
        "",
        lambda s: (
            f"I0301 {clock(s)}.120000 1234 metric_logger.py:181] completed step: {s}, seconds:"
            " 1.500, TFLOP/s/device: 400.000, Tokens/s/device: 900.000, total_weights: 8192, loss:"
            f" {loss(s)}\n"
        ),
        {"step_time": 1.5, "tflops": 400},
    ),
    "marian": (
        "[2025-03-01 11:59:00] [config] after-batches: 0\n",
        lambda s: (
            f"[2025-03-01 {clock(s)}] Ep. 1 : Up. {s} : Sen. 16,087 : Cost {loss(s)} : Time 6.48s"
            " : 48219.50 words/s : gNorm 2.0783 : L.r. 3.0000e-04\n"
            f"[2025-03-01 {clock(s)}] [valid] Ep. 1 : Up. {s} : ce-mean-words : 3.25 : new best\n"
        ),
        {"tokens_per_sec": 48219.5, "grad_norm": 2.0783, "lr": 3e-4, "val_loss": 3.25},
    ),
    "mlx-lm": (
        "Starting training..., iters: 400\n",
        lambda s: (
            f"Iter {s}: Train loss {loss(s)}, Learning Rate 2.000e-06, It/sec 0.212, Tokens/sec"
            " 20.741, Trained Tokens 977, Peak mem 9.242 GB\n"
        ),
        {"tokens_per_sec": 20.741, "lr": 2e-6, "memory": 9.242},
    ),
    "litgpt": (
        "",
        lambda s: (
            f"Epoch 1 | iter {s * 4} step {s} | loss train: {loss(s)}, val: n/a | iter time:"
            " 1500.00 ms (step)\n"
        ),
        {"step_time": 1.5},
    ),
    "composer": (
        "",
        lambda s: (
            f"[batch={s}/400]:\n\t Train time/epoch: 0\n\t Train time/batch: {s - 1}\n\t Train"
            f" loss/train/total: {loss(s)}\n\t Train metrics/train/LanguageCrossEntropy: 9.0\n\t"
            " Train memory/peak_reserved_mem: 40.0\n"
        ),
        {"memory": 40},
    ),
    "nemo": (
        "",
        lambda s: (
            f"Training epoch 0, iteration {s % 70}/399 | lr: 0.0003 | global_step: {s} |"
            f" reduced_train_loss: {loss(s)} | train_step_timing in s: 1.5 | max_memory_reserved:"
            " 42949672960\n"
        ),
        {"step_time": 1.5, "memory": 40},
    ),
    "mlperf": ("", _mllog, {"step_time": 1.5}),
    "mmengine": (
        "",
        lambda s: (
            f"03/01 {clock(s)} - mmengine - INFO - Epoch(train)"
            f" [{(s - 1) // 200 + 1}][{(s - 1) % 200 + 1:3}/200]  lr: 3.0000e-04  eta: 1 day,"
            f" 4:17:00  time: 1.5000  data_time: 0.0105  memory: 40960  loss: {loss(s)}\n"
        ),
        {"step_time": 1.5, "memory": 40},
    ),
    "paddlenlp": (
        "",
        lambda s: (
            f"total step: {s}, loss: {loss(s)}, avg_batch_cost: 1.50000 sec, ips: 42.0"
            " sequences/sec\n"
        ),
        {"step_time": 1.5, "samples_per_sec": 42},
    ),
    "lightning": (
        "",
        lambda s: "".join(
            f"Epoch 0: {bar(s)[1:-1]}, v_num=3, train_loss={loss(shown)}]\n"
            for shown in (max(10, s - 10), s)
        ),
        {},
    ),
    "verl": (
        "",
        verl_line,
        {
            "reward": 0.28,
            "kl": 0.052,
            "lr": 1e-6,
            "mfu": 35,
            "step_time": 68.8,
            "phase_time/gen": 41.9,
            "tokens_per_sec": 1171.9,
        },
    ),
    "openrlhf": (
        "",
        lambda s: (
            f"Train epoch [1/1]: {bar(2, 4)[1:-1]}, act_loss=0.01, reward=0.9, kl=0.1]\n"
            f"(PPOTrainer pid=7) INFO 03-01 {clock(s)} ppo_trainer.py:551] ✨ Global step {s}: "
            f"{{'policy_loss': {loss(s)}, 'actor_lr': 5e-07, 'reward': 0.25, 'critic_loss': 9.0, "
            "'response_length': 40.5, 'timing/generation': 2.95, 'timing/step_total': 9.5}\n"
        ),
        {"reward": 0.25, "lr": 5e-7, "step_time": 9.5, "phase_time/generation": 2.95},
    ),
    "nemo-rl": (
        "",
        _nemo_rl,
        {"reward": 0.25, "response_length": 201.5, "step_time": 35.7, "mfu": 31.5}
        | {"phase_time/generation": 4.95, "tokens_per_sec": 8588.7, "val_score": 0.5},
    ),
    "ms-swift": (
        "",
        lambda s: (
            f"{{'loss': {loss(s)}, 'learning_rate': 1e-06, 'reward': 4.5, 'entropy/mean': 0.5, "
            f"'epoch': 0.01, 'global_step/max_steps': '{s}/400', 'elapsed_time': '1m 5s', "
            "'remaining_time': '2h 3m 1s', 'memory(GiB)': 40.0, 'train_speed(s/it)': 1.5}\n"
        ),
        {"reward": 4.5, "entropy": 0.5, "memory": 40},
    ),
    "open-instruct": (
        "",
        lambda s: (
            f"{bar(s)}03/01/2025 {clock(s)} - INFO - __main__ -   Step: {s}, LR: 0.0003, Loss:"
            f" {loss(s)}\n"
        ),
        {"lr": 3e-4},
    ),
}


def log_of(framework):
    opening, line, _ = FRAMEWORKS[framework]
    return opening + "".join(map(line, STEPS))


def traceback(rank, error):
    frames = "".join(
        f'[rank{rank}]:   File "/w/train.py", line {line}, in step\n[rank{rank}]:     run()\n'
        for line in range(6)
    )
    return f"[rank{rank}]: Traceback (most recent call last):\n{frames}[rank{rank}]: {error}\n"


def eventful():
    """Three launches in one file, with most of what can happen to a log."""
    launcher = (
        "W0301 11:59:00.000000 77 run.py:851] Setting OMP_NUM_THREADS environment variable for each"
        " process to be 1\n"
    )
    opening = launcher * 2 + (
        "using world size: 8, data-parallel size: 8\n  lr ............ 0.0003\n  hf_token ......"
        " abcdefgh\n"
    )
    chatter = "".join(f"building layer {layer}\n" for layer in range(450))
    saved = (
        "saving checkpoint at iteration     100 to /ckpt\n  successfully saved checkpoint at"
        " iteration     100 to /ckpt\n"
    )
    crash = "".join(
        traceback(rank, "RuntimeError: CUDA error: an illegal memory access") for rank in range(20)
    )
    return "".join(
        [
            *(
                opening,
                chatter,
                *map(megatron_line, range(1, 101)),
                saved,
                *map(megatron_line, range(101, 140)),
                crash,
            ),
            *(
                megatron_line(140)[:200],
                "\0" * 300,
                opening,
                "OSError: no such file\nChildFailedError: \n",
            ),
            *(
                opening,
                "  successfully loaded checkpoint from /ckpt at iteration 100\r\n",
                *map(megatron_line, range(101, 160)),
            ),
            (
                " validation loss at iteration 150 | lm loss value: 3.000000E+00 | lm loss PPL:"
                " 2.008554E+01 | \n"
            ),
            *(
                megatron_line(160, float("nan")),
                "[after training is done] datetime: 2025-03-01 12:30:00 ",
            ),
        ]
    )
