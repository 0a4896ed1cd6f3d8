import pytest

from domain.errors import LogError
from ingest.formats.text import reading
from tests.ingest.formats.text.printers import bar, log_of, loss
from tests.ingest.formats.text.reading import read, read_one


def lines(steps, form="step {s} loss {v}\n"):
    return "".join(form.format(s=step, v=loss(step)) for step in steps)


def test_the_training_step_going_back_starts_a_segment():
    first, second = read(lines(range(1, 90)) + lines(range(50, 120)))
    assert (first.steps(), second.steps()) == (list(range(1, 90)), list(range(50, 120)))


def test_so_does_a_short_silent_replay_with_the_same_losses():
    assert [segment.steps()[0] for segment in read(lines(range(1, 41)) + lines(range(31, 60)))] == [
        1,
        31,
    ]


def test_so_does_one_early_in_the_run():
    assert [segment.steps()[0] for segment in read(lines(range(1, 11)) + lines(range(5, 20)))] == [
        1,
        5,
    ]


def test_a_late_evaluation_does_not():
    segment = read_one(lines([10, 20, 30]) + "step 10 val_loss 5.5\n" + lines([40]))
    assert (segment.steps(), segment.steps("val_loss")) == ([10, 20, 30, 40], [10])


def test_a_step_repeated_with_another_loss_is_kept():
    assert read_one("step 1 loss 3.5\nstep 1 loss 3.4\nstep 2 loss 3.3\n").steps() == [1, 1, 2]


@pytest.mark.parametrize(
    "label",
    [
        "{}: ",
        "[rank{}]:",
        "{0}: [default{0}]:",
        "[1,{}]<stdout>:",
        "node-{}: ",
        "[pod/job-{}/main] ",
        "(Worker pid=7{}) ",
        "[Rank {}] ",
    ],
)
def test_a_record_that_labelled_ranks_print_counts_once_however_late(label):
    def rank(number, steps):
        return lines(steps, label.format(number) + "step {s} loss {v}" + f"{number}\n")

    segment = read_one(
        rank(0, range(1, 60))
        + rank(1, range(1, 80))
        + rank(0, range(60, 100))
        + rank(1, range(80, 100))
    )
    assert segment.steps() == list(range(1, 100))


def test_a_record_that_unlabelled_ranks_print_counts_once():
    assert read_one(lines([1, 1, 2, 3, 2, 3, 4, 4])).steps() == [1, 2, 3, 4]


def test_a_restart_is_seen_among_labelled_ranks():
    def both(steps):
        return "".join(
            f"[rank{rank}]: step {step} loss {loss(step)}\n" for step in steps for rank in (0, 1)
        )

    assert [segment.steps() for segment in read(both(range(1, 50)) + both([21, 22]))] == [
        list(range(1, 50)),
        [21, 22],
    ]


@pytest.mark.parametrize(
    ("form", "steps"),
    [
        ("Epoch [{e}/3], Step [{s}/250], Loss: 2.{e}{s}\n", [100, 200, 350, 450, 600, 700]),
        ("epoch {e} batch {s} loss 2.{e}{s}\n", [100, 200, 300, 400, 500, 600]),
        ("Epoch {e}/3\nbatch {s} loss 2.{e}{s}\n", [100, 200, 300, 400, 500, 600]),
    ],
)
def test_a_count_that_starts_again_each_epoch_goes_on(form, steps):
    assert (
        read_one("".join(form.format(e=e, s=s) for e in (1, 2, 3) for s in (100, 200))).steps()
        == steps
    )


def test_a_count_that_went_on_through_an_epoch_falls_only_at_a_restart():
    launch = (
        "hello\n"
        + lines([10, 20])
        + "Epoch 1 over, loss 3.5\n"
        + lines([30, 40])
        + "Epoch 2 over, loss 3.4\n"
    )
    assert [segment.steps() for segment in read(launch * 2)] == [[10, 20, 30, 40]] * 2


def test_a_resume_in_a_later_epoch_lands_on_the_same_steps():
    def epochs(*numbers):
        return "".join(
            f"Epoch:[{e}/3]({s}/250) loss:2.{e}{s}\n" for e in numbers for s in (100, 200)
        )

    first, second = read(epochs(1, 2, 3) + "Killed\n" + epochs(2, 3))
    assert second.steps() == first.steps()[2:]


def test_a_bar_that_is_redrawn_gives_one_point_a_step_over_epochs():
    def epoch(value):
        return (
            "".join(bar(count, 3)[:-1] + f", loss={value}]" for count in (1, 1, 2, 2, 3, 3)) + "\n"
        )

    assert read_one(epoch(3.5) + epoch(2.5)).curve("loss") == [
        (step, 3.5 if step <= 3 else 2.5) for step in range(1, 7)
    ]


def test_a_step_that_keeps_going_back_is_refused_with_the_fix(monkeypatch):
    monkeypatch.setattr(reading, "MAX_SEGMENTS", 5)
    with pytest.raises(LogError, match="give a pattern"):
        read("".join(f"step 2 loss 1.{n}\nstep 1 loss 2.{n}\n" for n in range(9)))


def test_a_count_that_goes_on_through_the_epochs_has_none_added():
    steps = range(1200, 2001, 50)
    log = "".join(f"Epoch: {s // 400} [{s}/6000], loss: {loss(s)}\n" for s in steps)
    first, second = read(log + "saving checkpoint to out\n" + log, cuts=[100, 700])
    assert first.steps() == second.steps() == list(steps)
    assert first.said("save_begin") == [(2000, "out")]
    assert first.entries("fact")["total_steps"] == "6000"


@pytest.mark.parametrize("lost", ["", "loss None | ", "loss: null | ", "loss N/A | "])
def test_the_other_metrics_go_on_when_the_loss_vanishes(lost):
    log = lines(range(1, 40), "step {s} | loss {v} | lr 0.1\n")
    segment = read_one(log + lines(range(40, 90), "step {s} | " + lost + "lr 0.1\n"))
    assert (segment.steps(), segment.steps("lr")) == (list(range(1, 40)), list(range(1, 90)))


def test_a_null_loss_with_nothing_beside_it_is_nan_once_there_has_been_a_loss():
    curve = read_one("step 1 loss None\nstep 2 loss 3.5\nstep 3 loss None\n").curve("loss")
    assert repr(curve) == "[(2, 3.5), (3, nan)]"


def test_a_reward_makes_a_training_record_without_a_loss():
    log = lines([1, 2, 3, 2, 3], "Step {s} | mean reward 0.{s}5 | kl 0.01\nrolling out\n")
    assert [segment.steps("reward") for segment in read(log)] == [[1, 2, 3], [2, 3]]


def test_a_closing_summary_does_not_take_the_lead_from_the_trainers_records():
    summary = "  Train steps : 400\n  Best eval loss: 0.2317\n"
    assert read_one(log_of("hf-trainer") + summary).steps() == list(range(10, 401, 10))


def test_a_batch_number_alone_heads_the_loss_under_it():
    text = "".join(f"batch_idx: {n}\nloss: {5 - n / 70:.4f}\n" for n in range(0, 50, 10))
    assert read_one(text).steps() == [0, 10, 20, 30, 40]


@pytest.mark.parametrize("setting", ["Steps par epoch: 68", "max_epoch: 3", "num_epoch = 3"])
def test_a_setting_is_no_current_epoch(setting):
    bars = (f"Loss: 2.{9 - n}1:   1%|#   | {n}/100 [00:07<48:04,  7.04s/it]\n" for n in (1, 2, 3))
    assert read_one(f"{setting}\n{''.join(bars)}").steps() == [1, 2, 3]


@pytest.mark.parametrize(
    "line",
    [
        "21.{n}s 3{n} Step    {n} | Loss: 2.{n}1",
        "I0301 10:11:12.123456 1403 logging_writer.py:48] [{n}] train/loss=2.{n}1, lr=0.01",
        "step {n}/200  L_sft=9.7  L_total=2.{n}1  lr=7.5e-06",
        "Training:  27%|#  | {n}/2500 [06:10<22:13,  1.36it/s, MSE=2.{n}1]",
    ],
)
def test_a_loss_is_found_behind_a_prefix_or_under_a_terse_name(line):
    text = "".join(f"{line.format(n=n)}\n" for n in (2, 4))
    assert read_one(text).curve("loss") == [(2, 2.21), (4, 2.41)]


def test_the_time_that_a_loss_took_is_no_loss():
    assert read_one("step 1 | loss: 1.90 ms\nstep 2 | loss: 1.91 ms\n").curve("loss") == []


def test_batches_that_count_down_are_no_restarts():
    assert len(read("".join(f"batch {n}/90 loss:2.{n}\n" for n in range(90, 0, -4)))) == 1
