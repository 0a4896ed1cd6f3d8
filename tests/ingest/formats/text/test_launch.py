import pytest

from tests.ingest.formats.text.printers import (
    STEPS,
    eventful,
    log_of,
    megatron_line,
    titan_line,
    traceback,
)
from tests.ingest.formats.text.reading import read, read_one

LAUNCHER = (
    "W0301 11:59:00.000000 77 run.py:851] Setting OMP_NUM_THREADS environment variable for each"
    " process to be 1\n"
)


def titan(message, rank=0):
    return f"[rank{rank}]:[titan] 2025-03-01 12:10:00,000 - root - INFO - {message}\n"


def titan_opening(step, ranks=(0,)):
    messages = [
        (
            "Building device mesh with parallelism: pp=2, dp_replicate=1, dp_shard=8, cp=1, tp=1,"
            " ep=4, etp=1"
        ),
        "Loading the checkpoint from /ckpt/step-100.",
        f"Training starts at step {step}",
    ]
    return LAUNCHER * len(ranks) + "".join(
        titan(message, rank) for message in messages for rank in ranks
    )


def test_each_launch_is_a_segment_and_keeps_its_own_crash():
    crashed, stillborn, resumed = read(eventful())
    assert [segment.steps() for segment in (crashed, stillborn, resumed)] == [
        list(range(1, 140)),
        [],
        list(range(101, 161)),
    ]
    assert ["illegal memory" in segment.text for segment in (crashed, stillborn, resumed)] == [
        True,
        False,
        False,
    ]
    assert "OSError" in stillborn.text
    assert stillborn.header.last_record is None
    assert (crashed.said("save"), resumed.said("resume")) == ([(100, "/ckpt")], [(100, "/ckpt")])
    assert [len(segment.said("finish")) for segment in (crashed, stillborn, resumed)] == [0, 0, 1]


def test_banners_from_many_ranks_open_one_segment():
    segment = read_one(titan_opening(101, ranks=range(8)) + titan_line(110))
    assert len(segment.said("launch")) == 1
    assert segment.said("resume") == [(100, "/ckpt/step-100")]
    assert segment.entries("fact")["devices"] == "16"


def test_first_weights_are_no_resume():
    segment = read_one(titan_opening(1) + titan_line(1))
    assert (segment.said("resume"), len(segment.said("fresh"))) == ([], 1)


def test_a_launch_killed_in_silence_before_its_first_step_is_a_segment():
    assert [
        segment.steps()
        for segment in read(titan_opening(101) + titan_opening(101) + titan_line(110))
    ] == [[], [110]]


def test_a_harmless_traceback_between_two_nodes_banners_cuts_nothing():
    assert read_one(
        LAUNCHER + traceback(0, "ImportError: optional") + titan_opening(1) + titan_line(1)
    ).steps() == [1]


def test_a_message_that_rank_0_held_in_its_buffer_cuts_nothing():
    late = "  successfully loaded checkpoint from /ckpt at iteration 100\n"
    segment = read_one(
        "using world size: 8, data-parallel size: 8\n"
        + megatron_line(101)
        + late
        + megatron_line(102)
    )
    assert (segment.steps(), segment.said("resume")) == ([101, 102], [(100, "/ckpt")])


@pytest.mark.parametrize(
    ("message", "said"),
    [
        ("Resuming from checkpoint: out/checkpoint-20", (20, "out/checkpoint-20")),
        ("=> resumed from step 20", (20, "")),
        ("Loaded checkpoint from ckpts/last.pt at iteration 20", (20, "ckpts/last.pt")),
        ("[resume] step=20 tokens=1.2B", (20, "")),
        ("Checkpoint loaded: step 20", (20, "")),
        ("Restarting from checkpoint-20", (20, "checkpoint-20")),
        ("Starting from step 20", (20, "")),
        ("Resuming training from out", (None, "out")),
        ("Will resume training from step 20, epoch 1", (20, "")),
    ],
)
def test_a_resume_message_starts_a_segment_though_no_step_is_replayed(message, said):
    _, second = read(f"step 10 loss 3.5\nstep 20 loss 3.4\n{message}\nstep 30 loss 3.3\n")
    assert (second.steps(), second.said("resume")) == ([30], [said])


@pytest.mark.parametrize(
    "message",
    [
        "No checkpoint to resume from",
        "resume_from_checkpoint: None",
        "[resume] nothing found, so no step 20",
        "Resuming download from byte 100",
        "Loading checkpoint shards: 100%",
        "Loading best model from out/checkpoint-10 (score: 0.5).",
        "Starting training",
        "Epoch 1 training complete",
    ],
)
def test_words_that_only_sound_like_a_launch_or_an_end_are_neither(message):
    segment = read_one(f"step 10 loss 3.5\n{message}\nstep 20 loss 3.4\n")
    assert [mark.kind for mark in segment.marks if mark.kind in ("resume", "finish")] == []


@pytest.mark.parametrize(
    ("message", "said"),
    [
        ("saving checkpoint to out", (10, "out")),
        ("saved to out/last.pt", (10, "out/last.pt")),
        ("Saving to out/step_9", (9, "out/step_9")),
        ("[ckpt] step=9 -> out/a", (9, "out/a")),
        ("Checkpoint written to out/a", (10, "out/a")),
        ("Writing model to log/model_00000009.bin", (10, "log/model_00000009.bin")),
        (
            (
                "Saved model to: d6/model_000011.pt\nSaved optimizer state to:"
                " d6/optim_000011_rank0.pt"
            ),
            (11, "d6/model_000011.pt"),
        ),
        ("Checkpoint saved: runs/a/step_000009.pt", (9, "runs/a/step_000009.pt")),
        (
            "Saving model checkpoint to o/checkpoint-12\nModel saved in o/checkpoint-12",
            (12, "o/checkpoint-12"),
        ),
        ("[rank0]: saved checkpoint at step 10\n[rank1]: saved checkpoint at step 10", (10, "")),
    ],
)
def test_a_save_is_marked_once_with_its_step_and_path(message, said):
    assert read_one(f"step 10 loss 3.5\n{message}\nstep 20 loss 3.4\n").said("save") == [said]


@pytest.mark.parametrize(
    "message", ["saved plot to out/loss.png", "wrote 9 samples", "Saving to out/step_9.json"]
)
def test_other_files_are_no_checkpoints(message):
    assert read_one(f"step 10 loss 3.5\n{message}\nstep 20 loss 3.4\n").said("save") == []


@pytest.mark.parametrize("remark", ["wrote out/a.pt", "ckpt -> out/a", "saved out/a.pt"])
def test_a_record_that_mentions_its_save_is_both(remark):
    segment = read_one(f"step 10 loss 3.5 | {remark}\n")
    assert (segment.curve("loss"), len(segment.said("save"))) == ([(10, 3.5)], 1)


def test_a_save_that_was_begun_and_never_confirmed_is_not_a_checkpoint():
    begun = "saving checkpoint at iteration       1 to /ckpt\n"
    for log in (
        megatron_line(1) + begun + megatron_line(2),
        "step 1 loss 3.5\nsaving checkpoint to out\n",
    ):
        segment = read_one(log)
        assert (len(segment.said("save_begin")), segment.said("save")) == (1, [])


def test_a_save_carries_its_duration():
    done = titan(
        "Finished saving the checkpoint (or staging if async is enabled) in 20.50 seconds."
    )
    (mark,) = (mark for mark in read_one(titan_line(10) + done).marks if mark.kind == "save")
    assert (mark.step, mark.seconds) == (10, 20.5)


def test_hosts_and_the_job_come_from_the_scheduler():
    facts = read_one("SLURM_JOB_ID=42\nSLURM_JOB_NODELIST=gpu[08-10,12],big1\n").entries("fact")
    assert (facts["job_id"], facts["hosts"]) == ("42", "gpu08,gpu09,gpu10,gpu12,big1")


@pytest.mark.parametrize(
    "dump",
    [
        "  max_steps ........ 400\n  api_key .......... hunter2\n",
        "  max_steps .... 400.........updated\n  api_key ...... hunter2.....default\n",
        (
            "12:00:00 | INFO | main | Namespace(a=[1, 2], b=f(x, y), api_key='hunter2', c='x, y',"
            " max_steps=400, dropout=0.1)\n"
        ),
        (
            "config {'a': 1, 'b': None, 'c': 2, 'nested': {'d': 3, 'e': [1, 2]}, 'api_key':"
            " 'hunter2', 'max_steps': 400}\n"
        ),
        'TrainingArguments(\nmax_steps=400,\n  "api_key": "hunter2",\n)\n',
    ],
)
def test_an_argument_dump_gives_settings_and_facts_but_no_secret(dump):
    segment = read_one(dump + "step 1 loss 3.5\nlate_setting: 3\n")
    settings = segment.entries("setting")
    assert (settings["max_steps"], settings["api_key"], segment.entries("fact")["total_steps"]) == (
        "400",
        "***",
        "400",
    )
    assert "late_setting" not in settings
    assert "hunter2" not in str(segment.summary())


@pytest.mark.parametrize(
    "end", ["", "RuntimeError: CUDA error\n"], ids=["killed in silence", "crashed"]
)
@pytest.mark.parametrize(
    "resume", ["", "INFO Resumed from checkpoint at step 10\n"], ids=["unannounced", "announced"]
)
def test_a_home_made_relaunch_gets_its_own_settings(end, resume):
    def opening(rate):
        return (
            "2025-03-01 12:00:00.100 INFO Starting training\n2025-03-01 12:00:00.100 INFO"
            f" learning_rate = {rate}\n"
        )

    segments = read(
        opening(0.2)
        + "step 20 loss 3.5\nstep 30 loss 3.4\n"
        + end
        + opening(0.1)
        + resume
        + "step 20 loss 3.3\n"
    )
    assert [segment.entries("setting") for segment in segments] == [
        {"learning_rate": "0.2"},
        {"learning_rate": "0.1"},
    ]


@pytest.mark.parametrize("step", [20, 30, 40])
def test_the_first_words_coming_again_after_an_error_are_a_relaunch(step):
    log = "using device: cuda\nstep 20 loss 3.5\nstep 30 loss 3.4\nValueError: no\n"
    log += f"using device: cuda\nfound 9 shards\nstep {step} loss 3.4\n"
    first, second = read(log)
    assert (first.steps(), second.steps(), second.text) == (
        [20, 30],
        [step],
        "using device: cuda\nfound 9 shards",
    )
    assert [segment.summary() for segment in read(log, range(0, len(log), 7))] == [
        first.summary(),
        second.summary(),
    ]


def test_the_first_words_coming_again_with_no_error_are_a_new_worker():
    assert read_one(
        "using device: cuda\nstep 1 loss 3.5\nusing device: cuda\nstep 2 loss 3.4\n"
    ).steps() == [1, 2]


def test_a_job_scripts_word_that_training_finished_is_not_believed_after_a_crash():
    assert (
        len(
            read_one("step 1 loss 3.5\n[Sat Mar  1 12:00:00 UTC 2025] Training finished.\n").said(
                "finish"
            )
        )
        == 1
    )
    assert (
        read_one(
            "step 1 loss 3.5\nValueError: no\n[Sat Mar  1 12:00:00 UTC 2025] Training finished.\n"
        ).said("finish")
        == []
    )


@pytest.mark.parametrize("after", [" [ t 1/1, p 1/1 ]", " in torch_dist format"])
def test_a_megatron_save_folder_may_hold_spaces(after):
    text = (
        "step 20 | loss 3.5\n  successfully saved checkpoint from iteration 20 to /mnt/My"
        f" Drive/run 1{after}\n"
    )
    assert read_one(text).said("save") == [(20, "/mnt/My Drive/run 1")]


def test_the_last_checkpoint_of_ms_swift_is_a_save():
    text = "step 90 | loss 3.5\n[INFO:swift] last_model_checkpoint: /out/v0/checkpoint-94\n"
    assert read_one(text).said("save") == [(94, "/out/v0/checkpoint-94")]


def test_an_opening_line_that_is_printed_all_along_starts_no_launch_after_an_error():
    chatter = "node7:811:902 [3] NCCL INFO Connected all rings\n"
    steps = "".join(f"step {step} | loss 3.{step}\n{chatter}" for step in range(1, 9))
    assert len(read(f"{steps}RuntimeError: CUDA error: unknown error\n{chatter}")) == 1


def test_the_timer_line_of_megatron_gives_a_save_its_duration():
    text = "step 20 | loss 3.5\n  successfully saved checkpoint from iteration 20 to /ckpt\n"
    marks = read_one(f"{text}    save-checkpoint .........: (4000.10, 4500.00)\n").marks
    assert [(mark.step, mark.seconds) for mark in marks if mark.kind == "save"] == [
        (20, None),
        (20, 4.5),
    ]


@pytest.mark.parametrize(
    ("before", "exited"),
    [("", True), ("[exiting program after 230.1 minutes] datetime: now\n", False)],
)
def test_a_clean_exit_is_reported_unless_the_job_has_said_why_it_stops(before, exited):
    text = (
        f"step 20 | loss 3.5\n{before}[INFO] [launch.py:460:main] Process 73593 exits"
        " successfully.\n"
    )
    assert bool(read_one(text).said("finish")) == exited


def test_a_clean_exit_is_no_word_that_training_finished():
    exited = "[INFO] [launch.py:460:main] Process 7 exits successfully.\n"
    segment = read_one("step 20/20 | loss 3.5\n" + exited * 2)
    assert [(mark.step, mark.key) for mark in segment.marks if mark.kind == "finish"] == [
        (20, "exit")
    ]


def test_train_runtime_in_a_record_is_no_end_and_its_mean_rate_no_speed():
    extra = ", 'train_runtime': 9.5, 'train_tokens_per_second': 38329.1}"
    evaluation = "{'eval_loss': 3.5, 'eval_runtime': 1.0" + extra + "\n"
    log = log_of("hf-trainer").replace("}", extra) + evaluation
    segment = read_one(log)
    assert (segment.steps(), segment.said("finish")) == (list(STEPS), [])
    assert (segment.curve("val_loss"), segment.curve("tokens_per_sec")) == ([(400, 3.5)], [])
    summary = (
        "{'train_runtime': 9.9, 'train_steps_per_second': 40.4, 'train_loss': 9.0, 'epoch': 2.0}"
    )
    finished = read_one(log + summary)
    assert (finished.steps(), finished.said("finish")) == (list(STEPS), [(400, "")])


@pytest.mark.parametrize(("limit", "step"), [("max_steps=1000", 1000), ("max_epochs=5", None)])
def test_lightnings_closing_line_is_a_finish_in_a_log_with_no_steps(limit, step):
    segment = read_one(f"`Trainer.fit` stopped: `{limit}` reached.\n")
    assert segment.said("finish") == [(step, "")]


def test_lightning_stopping_for_want_of_data_is_no_finish():
    assert not read_one("`Trainer.fit` stopped: No training batches.\n").said("finish")


@pytest.mark.parametrize("end", ["", "Training finished\n"], ids=["counted out", "said so"])
@pytest.mark.parametrize(
    "opening",
    ["", "Step 0 | Validation loss: 1.5\n", "wandb: Tracking run with wandb version 0.2\n"],
)
def test_a_stage_with_another_kind_of_line_starts_a_segment(end, opening):
    first = "".join(f"step {step}/400 | loss: 3.{step}\n" for step in STEPS)
    second = "".join(f"Step {step}/60 | Training loss: 1.{step}\n" for step in range(60))
    before, after = read(first + end + opening + second)
    assert (before.steps(), before.curve("val_loss")) == (list(STEPS), [])
    assert (after.steps(), after.entries("fact")["total_steps"]) == (list(range(60)), "60")


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("Syncing run tiny baseline", "tiny baseline"),
        ("🚀 View run lr=3e-4 at: https://wandb.example/me/p/runs/ab12", "lr=3e-4"),
        ("Syncing run glorious-pond-12", None),
    ],
)
def test_the_banner_of_wandb_gives_the_name_that_the_user_chose(line, name):
    assert read_one(f"wandb: {line}\n").entries("fact").get("run_name") == name


def test_the_lines_of_the_first_resume_and_save_outlive_any_chatter():
    chatter = "".join(f"building layer {layer}\n" for layer in range(300))
    said = "Resumed from step 5", "step 10 loss 3.5", "saved out/step_10.pt"
    log = chatter + "".join(f"{line}\n{chatter}" for line in said)
    text = read_one(log, cuts=range(0, len(log), 3000)).text
    assert [line in text for line in said] == [True, False, True]


def test_a_dead_launch_shows_whether_it_was_training():
    marks = read_one(traceback(0, "ValueError: no") + "ChildFailedError: \n" * 2).marks
    assert [mark.key for mark in marks if mark.kind == "trainer"] == ["training", "launcher"]


def test_first_words_that_say_a_session_starts_are_a_relaunch_with_no_error_before_them():
    def launch(steps):
        opening = "New training session started at: 2025-03-01 12:00:00\n"
        return opening + "".join(f"step {step} loss 3.{step}\n" for step in steps)

    segments = read(launch(range(1, 9)) + launch(range(9, 12)))
    assert [segment.steps()[0] for segment in segments] == [1, 9]


@pytest.mark.parametrize("loading", ["", "2025-03-15 09:00:00 Loading checkpoint from out/a.pt\n"])
def test_another_kind_of_line_that_goes_back_after_a_long_silence_is_a_relaunch(loading):
    log = "2025-03-01 12:00:00 Step: 40 | Loss: 3.5\n2025-03-01 12:00:09 Step: 50 | Loss: 3.4\n"
    log += f"{loading}2025-03-15 09:00:09 iter 40 | loss 3.3\n"
    assert [segment.steps() for segment in read(log)] == [[40, 50], [40]]


def test_the_table_that_llm_c_prints_is_its_banner_and_its_settings():
    rows = ("Parameter", "Value"), ("output log dir", "log124M"), ("learning rate (LR)", "6.0e-04")
    table = "".join(f"| {key:21} | {value:50} |\n" for key, value in rows)
    dead, second = read(table * 2)
    assert dead.entries("fact") == {"save_dir": "log124M", "peak_lr": "0.0006"}
    assert second.header.framework == "llm-c"


@pytest.mark.parametrize(
    ("line", "ends"),
    [
        ("Final evaluation | val loss: 2.500 | val ppl: 12.182", True),
        ("Finished training in 12 minutes", True),
        ("All epochs completed, saving", True),
        ("| End of training |", True),
        ("End of training epoch 3", False),
        ("训练完成！", True),
        ("✅ Entraînement terminé!", True),
        ("학습 완료", True),
        ("Обучение завершено.", True),
        ("Entrenamiento completado: época 3", False),
        ("Finished training epoch 3", False),
        ("Epoch 3 训练完成", False),
        ("Epoch 3 fine-tuning completed", False),
    ],
)
def test_a_closing_line_speaks_of_the_whole_training(line, ends):
    segment = read_one(f"step 10 loss 3.5\nstep 20 loss 3.4\n{line}\n")
    assert bool(segment.said("finish")) == ends
    assert segment.curve("val_loss") == [(20, 2.5)] * ("val loss" in line)


def test_a_path_printed_after_its_variable_is_read_without_the_name():
    segment = read_one("Checkpoint detected, resuming training at last='/out/a/checkpoint-50'.\n")
    assert segment.said("resume") == [(50, "/out/a/checkpoint-50")]


def dated(hour, *lines):
    return "".join(f"2025-03-01 {hour:02}:00:{at:02} {line}\n" for at, line in enumerate(lines))


FIRST_LAUNCH = dated(1, "Hello from the trainer", *(f"step {n} loss 3.{n}" for n in range(1, 7)))


@pytest.mark.parametrize(
    ("hour", "first_words", "step", "launches"),
    [
        (9, "Hello from the trainer", 7, 2),
        (9, "Something else", 6, 2),
        (9, "Something else", 7, 1),
        (1, "Hello from the trainer", 7, 1),
    ],
    ids=["first words again", "last step again", "only slow", "no silence"],
)
def test_after_a_long_silence_a_weak_sign_shows_a_relaunch(hour, first_words, step, launches):
    log = FIRST_LAUNCH + dated(hour, first_words, f"step {step} loss 2.9", "step 8 loss 2.8")
    assert len(read(log)) == len(read(log, cuts=[len(FIRST_LAUNCH)])) == launches


def test_a_step_repeated_without_its_total_is_no_relaunch():
    assert len(read("step 10/100 loss 3.5\nstep 10 loss 3.5\nstep 20/100 loss 3.4\n")) == 1


def test_a_total_that_the_steps_have_passed_gives_way_to_the_next():
    log = "step 50/100 loss 3.5\nstep 100/100 loss 3.4\nstep 150/500 loss 3.3\n"
    assert read_one(log).entries("fact")["total_steps"] == "500"


@pytest.mark.parametrize(("last", "ends"), [(100, True), (50, False)])
def test_a_bare_done_counts_only_after_the_last_step(last, ends):
    log = "".join(f"step {n}/100 loss 3.{n}\n" for n in range(10, last + 1, 10))
    assert bool(read_one(log + "Done!\n").said("finish")) == ends


@pytest.mark.parametrize(("copies", "launches"), [(1, 2), (2, 1)])
def test_nanogpt_shows_a_resume_by_one_step_that_comes_twice(copies, launches):
    line = "iter {0}: loss 3.{0:04}, time 100.00ms, mfu {1}%\n"
    log = "".join(line.format(n, "20.00") * copies for n in range(41))
    assert len(read(log + line.format(40, "-100.00") + line.format(41, "-100.00"))) == launches


def test_a_line_that_a_tracker_captured_twice_is_no_resume():
    lines = [f"iter {n}: loss 3.{n:04}, time 100.00ms, mfu 20.00%\n" for n in (*range(41), 40, 41)]
    assert len(read("".join(lines))) == 1
