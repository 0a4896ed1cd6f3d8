"""Logs of other jobs, and of other launches, that lie beside a run's."""

import json
import os
import time
from argparse import Namespace

import pytest

from tests.ingest.formats.writers import (
    T0,
    event,
    simple,
    wandb_exit,
    wandb_file,
    wandb_history,
    wandb_output,
    wandb_run,
    wandb_summary,
)
from tests.jobs import (
    MONDAY,
    append,
    ask,
    loss_at,
    megatron,
    read,
    runs,
    shapes,
    table,
    trainer_state,
)
from tests.soak.victims import catch_up, monitoring

OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB"
LIMIT = (
    "slurmstepd: error: *** JOB 10101 ON gpu-1 CANCELLED AT 2026-03-02T00:30:00 DUE TO TIME LIMIT"
    " ***\n"
)


def aged(path, seconds):
    os.utime(path, (time.time() - seconds,) * 2)


def crash(script):
    return f'Traceback (most recent call last):\n  File "{script}", line 3, in <module>\n{OOM}\n'


def loop(first, last):
    return "".join(f"step {step} | loss {3 + 1 / step:.4f}\n" for step in range(first, last + 1))


def namespace(**settings):
    others = {"seed": 1, "layers": 2, "heads": 2, "data": "a/long/way/down", "dropout": 0.1}
    return f"{Namespace(**others, **settings)}\n"


def after_one_more_step(store, logs, log, step):
    """The run, once its undated log has been seen to grow."""
    with monitoring(store, logs, time.time()) as monitor:
        catch_up(monitor, time.time())
        append(log, loop(step, step))
        catch_up(monitor, time.time() + 20)
        (run,) = runs(monitor.client)
    return run


def test_another_program_that_slurm_ran_is_no_attempt(logs, store):
    megatron(logs / "slurm-10101.out", 1, 130)
    append(logs / "slurm-10102.out", crash("tokenize.py"))
    assert shapes(read(store, logs)) == [[(1, 130)]]


def test_a_job_that_died_while_the_run_went_on_is_no_relaunch_of_it(logs, store):
    megatron(logs / "slurm-10101.out", 1, 130)
    aged(
        megatron(logs / "slurm-10102.out", 101, 0, save="/ckpt/cool", load="/ckpt/a", ending=OOM),
        600,
    )
    assert shapes(read(store, logs)) == [[(1, 130)], [(None, None)]]


def test_a_failed_launch_and_its_note_stay_in_sight_when_a_second_experiment_appears(logs, store):
    megatron(logs / "slurm-10101.out", 1, 130)
    append(logs / "slurm-10102.out", crash("train.py"))
    client = read(store, logs)
    client.annotate(runs(client)[0], "batch too large", attempt=2)
    megatron(logs / "slurm-10103.out", 1, 50, hour=2, save="/ckpt/b", seed="b")
    assert [note.text for run in runs(read(store, logs)) for note in run.notes] == [
        "batch too large"
    ]


def test_two_experiments_in_one_allocation_are_two_runs(logs, store):
    for name in "ab":
        megatron(
            append(logs / name / "train.log", "SLURM_JOB_ID=10101\n"),
            1,
            50,
            save=f"/ckpt/{name}",
            seed=name,
        )
    assert shapes(read(store, logs)) == [[(1, 50)], [(1, 50)]]


def test_a_second_cool_down_from_the_last_checkpoint_abandons_nothing(logs, store):
    megatron(logs / "slurm-10101.out", 1, 900)
    for job, name in ((2, "b"), (3, "c")):
        megatron(
            logs / f"slurm-1010{job}.out",
            901,
            1000,
            hour=2 * job,
            save=f"/ckpt/{name}",
            load="/ckpt/a",
            seed=name,
        )
    assert shapes(read(store, logs)) == [[(1, 900), (901, 1000)], [(901, 1000)]]


def test_a_log_with_no_loss_is_not_the_parent_of_another_framework(logs, store):
    engine = (
        "[INFO] [logging.py:96:log_dist] [Rank 0] step={}, skipped=0, lr=[1e-4], mom=[(0.9,"
        " 0.95)]\n"
    )
    append(logs / "opt.log", "".join(map(engine.format, range(10, 500, 10))))
    megatron(logs / "llama.log", 101, 200)
    assert shapes(read(store, logs)) == [[(10, 490)], [(101, 200)]]


def test_an_old_time_limit_in_an_appended_error_file_does_not_stop_the_next_launch(logs, store):
    append(logs / "job-10101.out", loop(1, 130) + loop(101, 200))
    then = time.strftime("%Y-%m-%dT%H:%M:%S", time.localtime(time.time() - 3000))
    aged(append(logs / "job-10101.err", LIMIT.replace("2026-03-02T00:30:00", then)), 3000)
    assert after_one_more_step(store, logs, logs / "job-10101.out", 201).status == "running"


def test_error_files_overwritten_by_each_requeue_stay_with_their_launches(logs, store):
    for age, steps, error in ((9000, (1, 130), LIMIT), (3000, (101, 200), crash("train.py"))):
        for name, text in (("job-10101.out", loop(*steps)), ("job-10101.err", error)):
            (logs / name).unlink(missing_ok=True)
            aged(append(logs / name, text), age)
        client = read(store, logs)
    assert [attempt.exit.ending for attempt in runs(client)[0].attempts] == ["time_limit", "oom"]


def test_deterministic_relaunches_with_undated_steps_are_attempts_of_their_own(logs, store):
    for job in range(3):
        banner = (
            f"[INFO|trainer.py:1] 2026-03-02 0{job}:00:00,000 >> ***** Running training *****\n"
        )
        records = (
            f"{{'loss': {3 + 1 / n:.4f}, 'learning_rate': 0.0001, 'epoch': 0.0{n}}}\n"
            for n in range(1, 10)
        )
        append(logs / f"slurm-1010{job}.out", banner + "".join(records) + crash("train.py"))
    assert sum(len(run.attempts) for run in runs(read(store, logs))) == 3


@pytest.mark.parametrize(("days", "status"), [(0, "running"), (90, "stopped")])
def test_undated_steps_under_a_dated_banner_go_by_the_file_unless_it_must_be_a_copy(
    logs, store, days, status
):
    began = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(time.time() - days * 86400))
    append(logs / "train.log", f"{began} - INFO - Starting training\n{loop(1, 200)}")
    assert runs(read(store, logs))[0].status == status


WARNING = "/venv/torch/amp.py:30: FutureWarning: GradScaler is deprecated\n"


@pytest.mark.parametrize(
    ("added", "age"), [("", 60), (WARNING, 0), ("\r  0%|  | 0/900 [00:00<?, ?it/s]\n", 0)]
)
def test_an_old_crash_in_an_appended_error_file_stays_with_its_launch(logs, store, added, age):
    append(logs / "job-10101.out", loop(1, 130) + loop(101, 120))
    aged(
        append(
            logs / "job-10101.err",
            "\r 14%|  | 130/900 [01:00<09:00, 2.0it/s]" + crash("train.py") + added,
        ),
        age,
    )
    run = after_one_more_step(store, logs, logs / "job-10101.out", 121)
    assert (run.status, [attempt.exit.ending for attempt in run.attempts]) == (
        "running",
        ["oom", None],
    )


def test_an_error_file_that_was_silent_since_the_relaunch_can_still_end_it(logs, store):
    append(logs / "job-10101.out", loop(1, 130) + loop(101, 120))
    aged(append(logs / "job-10101.err", crash("train.py")), 60)
    with monitoring(store, logs, time.time()) as monitor:
        catch_up(monitor, time.time())
        assert runs(monitor.client)[0].status != "failed"
        append(logs / "job-10101.err", crash("train.py"))
        catch_up(monitor, time.time() + 20)
        assert runs(monitor.client)[0].status == "failed"


def test_a_table_that_goes_on_does_not_set_a_failed_start_apart(logs, store):
    aged(append(logs / "train-101.out", loop(1, 100)), 900)
    aged(append(logs / "train-102.out", crash("train.py")), 600)
    append(logs / "train-103.out", loop(101, 200))
    append(
        logs / "metrics.csv",
        "step,loss\n" + "".join(f"{step},{3 + 1 / step:.4f}\n" for step in range(1, 201)),
    )
    assert shapes(read(store, logs)) == [[(1, 100), (None, None), (101, 200)]]


def test_one_launch_printed_with_two_numbers_of_decimals_is_one_attempt(logs, store):
    losses = {step: 3 + 7 / (step + 1.3) for step in range(60)}
    append(logs / "log.txt", "".join(f"{step} train {x:.6f}\n" for step, x in losses.items()))
    printed = "".join(f"step {step} | loss: {x:.4f}\n" for step, x in losses.items())
    append(logs / "everything.log", "total desired batch size: 524288\n" + printed)
    assert shapes(read(store, logs)) == [[(0, 59)]]


def test_a_pass_over_batches_after_the_end_is_no_stage(logs, store):
    batches = "".join(f"batch {n}/74 avg_loss={3 - n / 99:.4f}\n" for n in range(5, 74, 5))
    append(logs / "train.log", loop(1, 200) + "Fine-tuning completed!\n" + batches)
    client = read(store, logs)
    assert shapes(client) == [[(1, 200)]]
    assert runs(client)[0].status == "finished"


def test_a_frameworks_own_log_goes_with_the_launch_that_began_with_it(logs, store):
    """The relaunch came so quickly that both launches began within seconds of the log."""
    launches = {0: range(1, 13), 1: range(13, 21)}  # an event's time is T0 plus its step
    for version, steps in launches.items():
        events = b"".join(event(step, simple("loss", 3 + 1 / step)) for step in steps)
        path = logs / "tiny" / f"version_{version}" / f"events.out.tfevents.{version}.host"
        append(path, "").write_bytes(events)
    began = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(T0 + 12))
    own = append(
        logs / "tiny" / "nemo_log_globalrank-0_localrank-0.txt",
        f"[NeMo I {began} exp_manager:396] Experiments will be logged at tiny\n"
        f"[NeMo I {began} exp_manager:400] Resuming training from checkpoint: tiny/last.ckpt\n",
    )
    (run,) = runs(read(store, logs))
    assert [str(own) in attempt.paths for attempt in run.attempts] == [False, True]


@pytest.mark.parametrize(
    ("launches", "lost"),
    [
        ([[250], [250, 500], [250, 500, 750]], 750),
        ([range(5001, 5051), range(5001, 5031), range(5001, 5101)], 80),
    ],
    ids=["a lone first record", "a checkpoint whose own log is gone"],
)
def test_lost_steps_count_from_where_each_launch_began(logs, store, launches, lost):
    for steps in launches:
        records = "".join(loop(step, step) for step in steps)
        append(logs / "train.log", f"nohup: ignoring input\n{records}Killed\n")
    (run,) = runs(read(store, logs))
    assert run.goodput.lost_steps == lost


def test_a_batch_index_is_a_step(logs, store):
    append(logs / "log.txt", "".join(f"batch_index={n} loss=3.{n}\n" for n in (64, 128, 192)))
    assert shapes(read(store, logs)) == [[(64, 192)]]


def test_a_copy_of_the_trackers_latest_run_is_one_launch(logs, store):
    """Its output has lost most lines to the redrawn bar, so only the folder ties the two."""
    latest = logs / "wandb" / "latest-run"
    table(latest / "files" / "metrics.csv", range(1, 61))
    append(latest / "files" / "output.log", "".join(f"loss: 3.{n}1\n" for n in range(9)))
    append(logs / "job.out", "".join(f"step {n} | loss {loss_at(n)}\n" for n in range(1, 61)))
    assert shapes(read(store, logs)) == [[(1, 60)]]


def test_a_launch_that_logged_once_started_afresh(logs, store):
    for number, steps in enumerate([[10], [10, 20, 30]]):
        records = "".join(f"step {step} | loss 3.{step}{number}\n" for step in steps)
        append(logs / f"slurm-1010{number}.out", namespace(output_dir="./lora") + records)
    assert shapes(read(store, logs)) == [[(10, 10), (10, 30)]]


def timed_loop(hour, folder, level=3):
    lines = [f"step {step} | loss {level + 1 / step:.4f}" for step in range(1, 31)]
    lines += [f"Checkpoint saved: {folder}/model.pt", "Training completed!"]
    began = MONDAY + hour * 3600
    stamps = (time.strftime("%F %T", time.localtime(began + n)) for n in range(len(lines)))
    return "".join(f"{stamp} {line}\n" for stamp, line in zip(stamps, lines, strict=True))


@pytest.mark.parametrize(
    ("second", "count"),
    [
        (timed_loop(1, "out"), 1),
        (timed_loop(0.01, "out"), 2),
        (timed_loop(1, "other"), 2),
        (timed_loop(1, "out", level=1), 2),
    ],
    ids=["done again", "a loop", "saved elsewhere", "from trained weights"],
)
def test_only_the_same_training_done_again_is_no_stage(logs, store, second, count):
    append(logs / "train.log", timed_loop(0, "out") + second)
    assert len(runs(read(store, logs))) == count


def test_a_few_dated_records_printed_twice_are_one_attempt(logs, store):
    records = "".join(timed_loop(0, "out").splitlines(keepends=True)[:5])
    append(logs / "training.log", records)
    append(logs / "console" / "copy.log", "starting\n" + records)
    assert shapes(read(store, logs)) == [[(1, 5)]]


def test_a_trainer_states_settings_give_way_to_those_that_the_job_printed(logs, store):
    losses = {step: loss_at(step) for step in range(1, 21)}
    trainer_state(logs / "checkpoint-20" / "trainer_state.json", losses)
    records = "".join(f"step {step} | loss {loss:.5f}\n" for step, loss in losses.items())
    log = append(logs / "train.log", namespace(max_steps=-1) + records)
    client = read(store, logs)
    assert runs(client)[0].attempts[0].paths[0] == str(log)
    assert ask(client, "select value from settings where key = 'max_steps'") == [("-1",)]


def test_a_resume_that_redid_no_step_shows_in_the_time_since_the_launch(logs, store):
    for steps in (range(10, 201, 10), range(210, 301, 10)):
        for minutes, step in enumerate(steps, 1):
            record = {"current_steps": step, "loss": loss_at(step), "epoch": step / 1000}
            record["elapsed_time"] = f"0:{minutes:02}:00"
            append(logs / "trainer_log.jsonl", json.dumps(record) + "\n")
    losses = {step: loss_at(step) for step in range(10, 301, 10)}
    trainer_state(logs / "best" / "trainer_state.json", losses)
    client = read(store, logs)
    assert shapes(client) == [[(10, 200), (210, 300)]]
    assert runs(client)[0].name == logs.parent.name


def test_fairseqs_three_folders_of_events_are_one_attempt(logs, store):
    for folder, every in (("train", 80), ("train_inner", 100), ("valid", 80)):
        steps = range(every, 801, every)
        events = b"".join(event(step, simple("loss", loss_at(step, folder))) for step in steps)
        append(logs / "lm" / folder / "events.out.tfevents.1.host", "").write_bytes(events)
    assert shapes(read(store, logs)) == [[(80, 800)]]


def test_one_step_with_another_total_is_another_launch(logs, store):
    lines = ["step 0/2480 | loss 2.25", "step 0/56 | loss 7.31", "step 50/56 | loss 4.06"]
    append(logs / "sft.log", "\n".join(lines) + "\n")
    assert shapes(read(store, logs)) == [[(0, 0), (0, 50)]]


@pytest.mark.parametrize(("totals", "count"), [((50, 50, 50), 3), ((50, 900), 1)])
def test_a_short_finished_launch_is_a_trial_only_of_a_longer_one(logs, store, totals, count):
    for total in totals:
        lines = (f"step {n}/{total} | loss 3.{n}\n" for n in range(10, total + 1, 10))
        append(logs / "search.log", "next trial\n" + "".join(lines))
    assert len(runs(read(store, logs))) == count


def test_a_renamed_tracker_folder_is_one_launch(logs, store):
    rows = [wandb_history({"iter": step, "loss": 4 - step / 100}) for step in (0, 25, 50)]
    append(logs / "run-abc123.wandb", "").write_bytes(wandb_file(rows))
    append(logs / "files" / "output.log", loop(1, 50))
    assert shapes(read(store, logs)) == [[(0, 50)]]


def test_a_closing_line_stands_though_a_denser_file_went_a_few_steps_further(logs, store):
    table(logs / "metrics.csv", range(1, 281))
    records = "".join(f"step {n} | loss {loss_at(n)}\n" for n in range(50, 281, 50))
    append(logs / "train.log", records + "Training completed 2026-03-10 21:59:56\n")
    (run,) = runs(read(store, logs))
    assert (run.step, run.status) == (280, "finished")


@pytest.mark.parametrize(("floor", "count"), [(2.5, 1), (0.5, 2)])
def test_trainer_states_of_unlike_trainings_abandon_nothing(logs, store, floor, count):
    for last, level in ((30, 2.5), (60, floor)):
        losses = {step: loss_at(step, str(last), level) for step in range(1, last + 1)}
        trainer_state(logs / f"checkpoint-{last}" / "trainer_state.json", losses)
    found = runs(read(store, logs))
    assert [bool(run.merge_offers) for run in found] == [count > 1] * count


def test_a_script_that_says_complete_after_ctrl_c_was_cancelled(logs, store):
    ending = "Training interrupted! Saving checkpoint...\nTraining complete!\nloss\t3.0049\n"
    records = ["".join(loop(n, n) for n in range(first, first + 201, 10)) for first in (10, 210)]
    append(logs / "train-10101.log", records[0] + ending)
    append(logs / "train-10102.log", records[1] + ending)
    (run,) = runs(read(store, logs))
    assert [attempt.exit.ending for attempt in run.attempts] == ["cancelled"] * 2
    assert run.goodput.lost_steps == 1


def test_an_appended_error_file_is_cut_where_extensions_load_again(logs, store):
    start = "Using /cache/py312 as PyTorch extensions root...\n"
    append(logs / "job_stdout.txt", loop(1, 50) + "again\n" + loop(1, 80))
    append(logs / "job_stderr.txt", start + "KeyboardInterrupt\n" + start)
    (run,) = runs(read(store, logs))
    assert [attempt.exit.ending == "cancelled" for attempt in run.attempts] == [True, False]


def test_a_state_from_after_a_rollback_does_not_heal_the_launch_before(logs, store):
    """The relaunch's own log is still in its buffer."""
    broken = {step: loss_at(step) + 5 * (step > 40) for step in range(1, 68)}
    append(logs / "train.log", "".join(f"step {n} | loss {x:.5f}\n" for n, x in broken.items()))
    healthy = {step: loss_at(step) for step in range(1, 71)}
    trainer_state(logs / "checkpoint-70" / "trainer_state.json", healthy)
    assert shapes(read(store, logs)) == [[(1, 67)]]


def test_a_state_goes_on_through_a_launch_whose_inferred_steps_are_off(logs, store):
    def events(name, losses):
        data = b"".join(event(step, simple("train/loss", x)) for step, x in losses.items())
        append(logs / "runs" / f"events.out.tfevents.{name}", "").write_bytes(data)

    first = {step: loss_at(step) for step in range(2, 61, 2)}
    second = {step: loss_at(step, "b") for step in range(142, 181, 2)}
    events(1, first | {step: loss_at(step) for step in range(62, 141, 2)})
    events(2, second)
    printed = (f"{{'loss': {x}, 'learning_rate': 0.001}}\n" for x in second.values())
    append(logs / "train-2.log", "".join(printed))
    kept = {step: loss_at(step) for step in range(2, 141, 2)} | second
    state = trainer_state(logs / "checkpoint-180" / "trainer_state.json", kept)
    (run,) = runs(read(store, logs))
    assert [attempt.last_step for attempt in run.attempts] == [140, 180]
    assert str(state) in run.attempts[1].paths


def test_trainers_that_share_a_tracker_run_are_stages(logs, store):
    records = []
    for seed in "ab":
        rows = ({"train/global_step": n, "train/loss": loss_at(n, seed)} for n in range(1, 21))
        records += [*map(wandb_history, rows), wandb_summary({"train_runtime": 60.0})]
    append(logs / "run-abc123.wandb", "").write_bytes(wandb_file(records))
    assert [run.status for run in runs(read(store, logs))] == ["finished"] * 2


def test_a_loop_that_comes_back_to_a_finished_save_folder_abandons_nothing(logs, store):
    for hour, name in enumerate("aba"):
        megatron(logs / "loop.out", 1, 50, hour=hour, save=f"/ckpt/{name}", seed=hour, total=50)
    assert shapes(read(store, logs)) == [[(1, 50)]] * 3


def test_a_short_training_into_another_folder_is_no_trial_of_the_next(logs, store):
    megatron(logs / "loop.out", 1, 5, save="/ckpt/a", total=5)
    megatron(logs / "loop.out", 1, 50, hour=1, save="/ckpt/b", seed="b")
    assert shapes(read(store, logs)) == [[(1, 5)], [(1, 50)]]


def test_a_trainer_state_with_one_record_resumed_nothing(logs, store):
    long = {step: loss_at(step) for step in range(8, 81, 8)}
    trainer_state(logs / "checkpoint-80" / "trainer_state.json", long)
    trainer_state(logs / "checkpoint-36" / "trainer_state.json", {36: 1.5})
    assert shapes(read(store, logs)) == [[(36, 36)], [(8, 80)]]


@pytest.mark.parametrize("newest_first", [False, True])
def test_trainer_states_show_a_resume_by_their_longer_total(logs, store, newest_first):
    for last, total in ((30, 60), (60, 60), (90, 200), (120, 200)):
        losses = {step: loss_at(step) for step in range(5, last + 1, 5)}
        state = trainer_state(logs / f"checkpoint-{last}" / "trainer_state.json", losses, total)
        aged(state, 1000 + last * (1 if newest_first else -1))
    assert shapes(read(store, logs)) == [[(5, 60), (65, 120)]]


def test_stepless_losses_in_a_trackers_output_are_no_run(logs, store):
    folder, records = logs / "run-20260302_000000-abc123", []
    for seed in "ab":
        rows = ({"train/global_step": n, "train/loss": loss_at(n, seed)} for n in range(1, 21))
        records += [*map(wandb_history, rows), wandb_summary({"train_runtime": 60.0})]
    append(folder / "run-abc123.wandb", "").write_bytes(wandb_file(records))
    append(folder / "files" / "output.log", "".join(f"Tuned - Loss: 1.{n}7\n" for n in range(5)))
    assert shapes(read(store, logs)) == [[(1, 20)]] * 2


def test_a_resumed_trainer_state_continues_the_history_that_it_repeats(logs, store):
    for last, total, seed in ((60, 60, "a"), (80, 80, "b"), (120, 200, "a")):
        losses = {step: loss_at(step, seed) for step in range(5, last + 1, 5)}
        trainer_state(logs / f"checkpoint-{last}" / "trainer_state.json", losses, total)
    assert sorted(shapes(read(store, logs))) == [[(5, 60), (65, 120)], [(5, 80)]]


def tracked(logs, hour, last, *ending, floor=2.5, **config):
    """One launch of a Trainer, as W&B keeps it."""
    rows = (
        {
            "train/global_step": n,
            "train/loss": loss_at(n, "a", floor),
            "_timestamp": T0 + 3600 * hour + n,
        }
        for n in range(1, last + 1)
    )
    first = {"train/global_step": 0, "eval/loss": 3.0, "_timestamp": T0 + 3600 * hour}
    records = [wandb_run(f"id{hour}", config), *map(wandb_history, (first, *rows)), *ending]
    path = logs / "wandb" / f"run-20260302_0{hour}0000-id{hour}" / f"run-id{hour}.wandb"
    append(path, "").write_bytes(wandb_file(records))


@pytest.mark.parametrize(
    ("folder", "second_name", "story"),
    [
        ("models/llama-sft", "sft", [[(1, 20), (1, 50)]]),
        ("models/llama-sft", "sft-long", [[(1, 20)], [(1, 50)]]),
        ("outputs", "sft", [[(1, 20)], [(1, 50)]]),
    ],
)
def test_a_new_tracker_id_does_not_part_a_named_experiment(logs, store, folder, second_name, story):
    tracked(logs, 1, 20, output_dir=folder, run_name="sft", learning_rate=2e-4)
    tracked(logs, 2, 50, output_dir=folder, run_name=second_name, learning_rate=2e-5)
    assert sorted(shapes(read(store, logs))) == story


def test_an_evaluation_before_training_is_no_step(logs, store):
    tracked(logs, 1, 0, output_dir="/models/llama")
    tracked(logs, 2, 50, output_dir="/models/llama")
    assert shapes(read(store, logs)) == [[(None, None), (1, 50)]]


@pytest.mark.parametrize(
    ("step_key", "config", "output", "finished"),
    [
        ("step", {}, "", True),
        ("step", {"max_steps": 300}, "", False),
        ("step", {}, "KeyboardInterrupt\n", False),
        ("train/global_step", {}, "", False),
    ],
)
def test_a_trackers_clean_exit_is_no_finish_against_the_log(
    logs, store, step_key, config, output, finished
):
    rows = (wandb_history({step_key: n, "loss": loss_at(n)}) for n in range(1, 21))
    records = [wandb_run("id1", config), *rows, wandb_output(output), wandb_exit(0)]
    append(logs / "run-id1.wandb", "").write_bytes(wandb_file(records))
    (run,) = runs(read(store, logs))
    assert (run.status == "finished") == finished


def test_like_logs_that_tell_of_saves_to_other_folders_are_other_runs(logs, store):
    for name, last in (("v4", 20), ("v4a", 40)):
        append(logs / f"{name}.log", f"{loop(1, last)}Saved weights to {name}/model.safetensors\n")
    assert sorted(shapes(read(store, logs))) == [[(1, 20)], [(1, 40)]]


def test_an_undated_log_goes_with_one_of_two_launches_that_replay_each_other(logs, store):
    for hour, last in ((0, 30), (1, 80)):
        steps = range(1, last + 1)
        records = (event(n, simple("loss", 3 + 1 / n), start=T0 + 3600 * hour) for n in steps)
        append(logs / f"events.out.tfevents.{hour}.node", "").write_bytes(b"".join(records))
    log = append(logs / "output.log", loop(1, 80))
    (run,) = runs(read(store, logs))
    assert [(x.last_step, str(log) in x.paths) for x in run.attempts] == [(30, False), (80, True)]


def test_trainer_states_that_share_only_their_first_records_resumed_nothing(logs, store):
    for last, seed in ((100, "a"), (200, "b")):
        losses = {step: loss_at(step, "a" if step < 20 else seed) for step in range(5, last + 1, 5)}
        trainer_state(logs / f"checkpoint-{last}" / "trainer_state.json", losses, last)
    assert sorted(shapes(read(store, logs))) == [[(5, 100)], [(5, 200)]]


def test_a_scripts_own_log_that_goes_on_through_a_resume_is_shared_out(logs, store):
    append(logs / "job.out", f"{loop(1, 40)}Resuming from step 40\n{loop(41, 60)}")
    append(logs / "losses.txt", loop(1, 60))
    assert shapes(read(store, logs)) == [[(1, 40), (41, 60)]]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("wandb-metadata.json", '{"args": ["--bf16", "--output_dir", "/models/llama"]}'),
        ("config.yaml", "_wandb:\n  value: {}\noutput_dir:\n  value: /models/llama\n"),
    ],
)
def test_a_trackers_output_alone_takes_its_settings_from_beside_it(logs, store, name, text):
    files = logs / "wandb" / "run-20260302_020000-id2" / "files"
    printed = (f"{{'loss': {loss_at(n)}, 'learning_rate': 0.001}}\n" for n in range(1, 12))
    append(files / "output.log", "".join(printed))
    append(files / name, text)
    tracked(logs, 1, 20, output_dir="/models/llama")
    tracked(logs, 3, 50, output_dir="/models/llama")
    assert shapes(read(store, logs)) == [[(1, 20), (1, 11), (1, 50)]]


def test_a_short_training_that_is_repeated_whole_was_no_trial(logs, store):
    for hour in (1, 2):
        tracked(logs, hour, 8, wandb_summary({"train_runtime": 60.0}), output_dir="/models/llama")
    assert shapes(read(store, logs)) == [[(1, 8)]] * 2


def test_a_sparse_log_in_another_zone_is_of_the_launch_whose_steps_it_covers(logs, store):
    records = (event(n, simple("loss", loss_at(n))) for n in range(49, 2000, 50))
    append(logs / "tb" / "events.out.tfevents.1.node", "").write_bytes(b"".join(records))
    for n in range(500, 2001, 500):
        stamp = time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(T0 + n + 5.5 * 3600))
        append(logs / "train.log", f"{stamp} - INFO - Step {n} | train_loss=2.{9 - n // 500}1\n")
    (run,) = runs(read(store, logs))
    assert [len(attempt.paths) for attempt in run.attempts] == [2]


def test_a_resume_after_ctrl_c_is_no_fork_though_the_script_said_complete(logs, store):
    stop = "Training interrupted! Saving checkpoint...\nTraining complete!\n"
    append(logs / "first.log", loop(1, 60) + stop)
    append(logs / "more.log", loop(51, 90))
    assert shapes(read(store, logs)) == [[(1, 60), (51, 90)]]


@pytest.mark.parametrize(("floor", "runs_found"), [(2.5, 1), (1.5, 2)])
def test_a_new_tracker_id_does_not_part_two_like_tries_at_one_model(logs, store, floor, runs_found):
    tracked(logs, 1, 20, output_dir="/data/me/output", model_name="llama")
    tracked(logs, 2, 50, floor=floor, output_dir="/data/me/output", model_name="llama")
    assert len(runs(read(store, logs))) == runs_found


def test_a_fresh_start_that_logs_less_often_keeps_no_step(logs, store):
    append(logs / "train.log", loop(1, 114) + "".join(loop(n, n) for n in range(100, 501, 100)))
    (run,) = runs(read(store, logs))
    assert run.goodput.lost_steps == 114


def test_a_long_training_with_few_records_was_no_trial(logs, store):
    append(logs / "train.log", "".join(loop(n, n) for n in range(100, 501, 100)))
    append(logs / "train.log", f"Training complete!\n{loop(1, 30)}")
    assert sorted(shapes(read(store, logs))) == [[(1, 30)], [(100, 500)]]


def test_trials_with_one_seed_are_told_apart_by_the_dates_of_their_start_up(logs, store):
    for name, minute in (("pinned", 10), ("prefetch", 12)):
        append(logs / f"{name}.log", f"2026-03-02 03:{minute}:25,125 - INFO - Hello\n{loop(1, 30)}")
    assert shapes(read(store, logs)) == [[(1, 30)]] * 2


def test_a_log_with_only_an_epochs_summary_is_of_the_launch_that_opened_with_it(logs, store):
    records = (event(n, simple("loss", loss_at(n))) for n in range(1, 59))
    append(logs / "tb" / "events.out.tfevents.1.node", "").write_bytes(b"".join(records))
    for seconds, words in ((0, "Hello"), (40, "Epoch 1: total training loss 356.10")):
        stamp = time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(T0 + seconds + 9 * 3600))
        append(logs / "train.log", f"{stamp} {words}\n")
    assert shapes(read(store, logs)) == [[(1, 58)]]


def test_trainer_states_that_part_before_the_first_save_resumed_nothing(logs, store):
    for last, seed in ((200, "a"), (400, "b")):
        losses = {n: loss_at(n, "a" if n < 180 else seed) for n in range(10, last + 1, 10)}
        trainer_state(logs / f"checkpoint-{last}" / "trainer_state.json", losses, save_steps=200)
    assert shapes(read(store, logs)) == [[(10, 200), (10, 400)]]


def test_a_launch_that_tunes_another_model_continues_nothing(logs, store):
    for name, first, last in (("meta/llama", 1, 60), ("mistral/small", 61, 90)):
        append(logs / f"job-{10000 + first}.log", namespace(model_name=name) + loop(first, last))
    assert sorted(shapes(read(store, logs))) == [[(1, 60)], [(61, 90)]]


def test_a_trainer_that_logs_only_its_summary_took_no_step(logs, store):
    tracked(logs, 1, 20, output_dir="/models/llama")
    summary = wandb_history({"train/global_step": 20, "train/epoch": 1.0, "_timestamp": T0 + 7200})
    path = logs / "wandb" / "run-20260302_020000-id2" / "run-id2.wandb"
    run = wandb_run("id2", {"output_dir": "/models/llama"})
    append(path, "").write_bytes(wandb_file([run, summary]))
    assert shapes(read(store, logs)) == [[(1, 20), (None, None)]]


def test_a_relaunch_after_a_crash_at_the_last_step_is_the_same_run(logs, store):
    tracked(logs, 1, 50, wandb_exit(1), output_dir="/models/llama", max_steps=50)
    tracked(logs, 2, 50, output_dir="/models/llama", max_steps=50)
    assert shapes(read(store, logs)) == [[(1, 50), (1, 50)]]


def test_a_tracked_launch_that_died_before_its_first_record_shows(logs, store):
    records = [
        wandb_run("id1", {"learning_rate": 2e-4}),
        wandb_output(crash("a.py")),
        wandb_exit(1),
    ]
    append(logs / "run-id1.wandb", "").write_bytes(wandb_file(records))
    (run,) = runs(read(store, logs))
    assert (run.status, run.attempts[0].exit.ending, run.bystander) == ("failed", "oom", False)
