import pytest

from tests.ingest.formats.text.printers import STEPS, bar, log_of, trainer_line
from tests.ingest.formats.text.reading import read, read_one

RECORDS = "".join(map(trainer_line, STEPS))
SUMMARY = (
    "{'train_runtime': 600.0, 'train_samples_per_second': 5.3, 'train_steps_per_second': 0.667,"
    " 'epoch': 2.0}\n"
)
EVALUATION = "".join(bar(count, 7) for count in range(8)) + "\n"


def bursts(steps, size):
    steps = list(steps)
    return "".join(
        bar(step) + EVALUATION + "".join(map(trainer_line, steps[at - size + 1 : at + 1]))
        for at, step in enumerate(steps)
        if at % size == size - 1
    )


@pytest.mark.parametrize(
    ("log", "basis"),
    [
        ("".join(bar(step - step % 3) + trainer_line(step) for step in STEPS), "progress bar"),
        ("logging_steps=10,\n" + RECORDS, "logging interval"),
        ("logging_steps=0.025,\n  Total optimization steps = 400\n" + RECORDS, "logging interval"),
        (bar(0) + bursts(STEPS, 10), "buffered"),
        ("  Num Epochs = 2\n  Total optimization steps = 400\n" + RECORDS, "epoch"),
        (RECORDS + SUMMARY, "epoch"),
        ("  Num Epochs = 1,000\n  Total optimization steps = 200,000\n" + RECORDS, "epoch"),
    ],
    ids=["lagging bar", "interval", "share", "bursts", "epochs", "summary", "many epochs"],
)
def test_steps_are_inferred_and_say_from_what(log, basis):
    segment = read_one(log)
    assert segment.steps() == list(STEPS)
    assert basis in segment.header.step_rule.basis


@pytest.mark.parametrize(
    "neighbours",
    [{"train.err": b"logging_steps=10,"}, {"trainer_state.json": b'{"logging_steps": 10}'}],
)
def test_a_neighbouring_file_gives_the_interval(neighbours):
    assert read_one(RECORDS, neighbours=neighbours).steps() == list(STEPS)


def test_with_no_evidence_the_records_are_counted():
    segment = read_one(RECORDS)
    assert segment.steps() == list(range(1, 41))
    assert "nothing gives" in segment.header.step_rule.basis


def test_a_better_guess_changes_no_stored_point():
    assert repr(read_one(RECORDS).points["loss"]) == repr(
        read_one(RECORDS + SUMMARY).points["loss"]
    )


@pytest.mark.parametrize(
    "opening",
    ["logging_steps=10,\n  Continuing training from global step 205\n", "logging_steps=10,\n"],
)
def test_a_resumed_launch_goes_on_from_its_checkpoint(opening):
    assert read_one(opening + "".join(map(trainer_line, STEPS[20:]))).steps() == list(STEPS[20:])


def test_the_first_step_may_be_logged_too():
    steps = [1, *STEPS]
    assert read_one("".join(bar(step) + trainer_line(step) for step in steps)).steps() == steps
    assert read_one("".join(map(trainer_line, steps)) + SUMMARY).steps() == steps


def test_the_epoch_going_back_is_a_restart():
    assert len(read(RECORDS + RECORDS)) == 2


@pytest.mark.parametrize(("total", "interval"), [(181, 50), (657, 100), (1234, 300), (100, 25)])
def test_records_flushed_at_the_end_may_stop_short_of_the_bar(total, interval):
    steps = list(range(interval, total + 1, interval))
    assert (
        read_one(bar(0, total) + bar(total, total) + "".join(map(trainer_line, steps))).steps()
        == steps
    )


def test_the_bars_first_leap_shows_a_resume():
    log = "".join(map(bar, (0, 301, 302, 400))) + "".join(map(trainer_line, STEPS[30:]))
    assert read_one(log).steps() == list(STEPS[30:])


def test_the_bar_starting_again_is_a_restart():
    def launch(steps):
        return bar(0) + "".join(bar(step) + trainer_line(step) for step in steps)

    assert [segment.steps() for segment in read(launch(STEPS[:9]) + launch(STEPS[9:]))] == [
        list(STEPS[:9]),
        list(STEPS[9:]),
    ]


def test_the_total_in_stderr_and_the_epochs_give_a_usual_interval():
    segment = read_one(
        "".join(map(trainer_line, STEPS[:30])),
        neighbours={"train.err": b"\r  0%|   | 0/400 [00:00<?, ?it/s]"},
    )
    assert segment.steps() == list(STEPS[:30])


def test_a_record_that_lost_its_label_to_a_bar_is_the_same_ranks():
    log = (
        "0: "
        + bar(10)
        + trainer_line(10)
        + "".join(f"0: {trainer_line(step)}" for step in STEPS[1:])
    )
    assert len(read_one(log).steps()) == len(STEPS)


def test_each_nodes_copy_of_a_record_counts_once():
    assert read_one(
        "logging_steps=10,\n" + "".join(trainer_line(step) * 2 for step in STEPS)
    ).steps() == list(STEPS)


def test_a_mark_never_carries_a_count_of_records():
    evaluation = "{'eval_loss': 3.5, 'eval_runtime': 12.5, 'epoch': 2.0}\n"
    segment = read_one("logging_steps=10,\n" + RECORDS + evaluation)
    assert [(mark.step, mark.seconds) for mark in segment.marks if mark.kind == "eval"] == [
        (None, 12.5)
    ]
    assert segment.curve("val_loss") == [(400, 3.5)]


def test_standard_error_tells_which_of_its_resumes_this_launch_is():
    told = b"logging_steps=10,\nNum Epochs = 2\nTotal optimization steps = 400\n"
    told += b"Continuing training from global step 100\nContinuing training from global step 200\n"
    assert read_one(
        "".join(map(trainer_line, STEPS[20:22])), neighbours={"train.err": told}
    ).steps() == list(STEPS[20:22])


def test_the_closing_summary_in_standard_error_is_no_record():
    assert not read_one("INFO - ***** train metrics *****\nINFO -   train_loss = 0.81\n").points


def test_the_leap_of_the_bar_in_standard_error_places_a_resume():
    bars = "".join(
        f"\r{count // 4:3}%|   | {count}/400 [00:01<00:09, 2.0it/s]" for count in (0, 201, 202, 203)
    )
    assert read_one(
        "".join(map(trainer_line, STEPS[20:])), neighbours={"train.err": bars.encode()}
    ).steps() == list(STEPS[20:])


def test_the_bar_that_gives_the_steps_gives_their_total():
    assert read_one(log_of("hf-trainer")).entries("fact")["total_steps"] == "400"


def test_records_after_the_closing_summary_are_another_stages():
    summary = (
        "{'train_runtime': 9.9, 'train_steps_per_second': 4.0, 'train_loss': 3.0, 'epoch': 0.1}\n"
    )
    log = trainer_line(10) + trainer_line(20) + summary + trainer_line(200)
    assert [len(segment.steps()) for segment in read(log)] == [2, 1]


def test_the_bar_that_ran_longest_in_the_error_file_gives_the_total():
    errors = bar(0, 320).replace("00:10", "00:01") + bar(0) + bar(200)
    log = "".join(map(trainer_line, range(10, 201, 10)))
    segment = read_one(log, path="/logs/train.log", neighbours={"train.err": errors.encode()})
    assert segment.steps() == list(range(10, 201, 10))


def bare_losses(readings):
    return "".join(
        bar(count) + f"\nMean train loss: {3 + 1 / (at + 1):.4f}\n"
        for at, count in enumerate(readings)
    )


def test_a_loss_alone_takes_its_step_from_a_bar_that_moves_evenly():
    segment = read_one(bare_losses(range(50, 401, 50)))
    assert segment.steps() == list(range(50, 401, 50))


def test_a_loss_alone_is_counted_where_the_bar_starts_again_each_epoch():
    segment = read_one(bare_losses([0, 100, 200, 300] * 2))
    assert segment.steps() == list(range(1, 9))


def test_a_bar_that_lags_by_one_of_two_steps_is_put_right():
    steps = range(2, 41, 2)
    log = "".join(bar(step - 1) + trainer_line(step) for step in steps)
    assert read_one(log).steps() == list(steps)


def test_no_record_is_placed_at_the_step_that_a_launch_resumed_from():
    steps = range(202, 241, 2)
    log = bar(0) + "".join(bar(max(201, step - 2)) + trainer_line(step) for step in steps)
    assert read_one(log).steps() == list(steps)


def test_a_bar_that_was_drawn_only_once_gives_no_interval():
    bar = "  1%|          | 6/920 [03:59<10:33:52, 41.57s/it]\n"
    records = (
        f"{{'loss': 2.{n}, 'learning_rate': 0.1, 'epoch': {n / 92:.2f}}}\n" for n in range(1, 93)
    )
    end = (
        "{'train_runtime': 920.0, 'train_steps_per_second': 1.0, 'train_loss': 1.8, 'epoch': 1.0}\n"
    )
    assert read_one(bar + "".join(records) + end).steps() == list(range(10, 921, 10))
