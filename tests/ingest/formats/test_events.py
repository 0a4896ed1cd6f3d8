import json

import pytest

from ingest.formats.cycles import cycle_at_start
from ingest.formats.scalars import ScalarDecoder
from ingest.formats.tfrecords import MAX_RECORD, checksum
from tests.ingest.formats import writers as w
from tests.ingest.formats.reading import format_of, only, read

FILE = "/logs/events.out.tfevents.1700000000.node-7.cluster.1234.0"
STEPS = range(1, 301)
RECORDS = [w.event(step, w.simple("loss", step / 4)) for step in STEPS]


def test_the_checksum_is_crc32c_masked():
    crc = 0xE3069283  # the check value that the standard gives
    assert checksum(b"123456789") == ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32


@pytest.mark.parametrize(
    "value", [w.tensor("loss", 3, 9), w.tensor("loss", 3.0, 2), w.tensor("loss", 3.0, 1, number=5)]
)
def test_a_tensor_of_one_number_is_a_scalar(value):
    assert only(FILE, b"".join(w.event(step, value) for step in STEPS)).curve() == [
        (step, 3) for step in STEPS
    ]


def test_large_and_negative_steps_are_read():
    steps = [-5, 0, *range(2**40, 2**40 + 200)]
    assert (
        only(FILE, b"".join(w.event(step, w.simple("loss", 1)) for step in steps)).steps() == steps
    )


def test_many_tags_of_one_length_in_no_fixed_order_keep_their_own_values():
    order = [(step, (step * 7 + slot * slot) % 300) for step in range(1, 60) for slot in range(9)]
    segment = only(
        FILE, b"".join(w.event(step, w.simple(f"layer/{tag:03}", tag)) for step, tag in order)
    )
    assert sorted(
        (step, value) for name in segment.points for step, value in segment.curve(name)
    ) == sorted(order)
    assert all(
        value == int(name[-3:]) for name in segment.points for _, value in segment.curve(name)
    )


@pytest.mark.parametrize("at", [0, 3, 9, 14, 22, 33, 37, 41], ids="byte {}".format)
def test_a_flipped_bit_costs_one_record_and_is_reported(at):
    broken = bytearray(RECORDS[199])
    broken[at] ^= 4
    segment = only(FILE, b"".join([*RECORDS[:199], broken, *RECORDS[200:]]))
    assert segment.steps() == [step for step in STEPS if step != 200]
    assert [mark.position for mark in segment.marked("gap")] == [sum(map(len, RECORDS[:199]))]


@pytest.mark.parametrize("at", [0, 9, 14, 22, 30, 38, 41])
def test_a_long_cycle_of_tags_is_read_up_to_damage_and_on_from_it(at):
    tags = ("loss", "grad_norm", "lr", "mse1")
    records = [w.event(step, w.simple(tag, step / 4)) for step in range(200, 1700) for tag in tags]
    broken = bytearray(records[4000])
    broken[at] ^= 0x10
    data = b"".join([*records[:4000], broken, *records[4001:]])
    before = b"".join(records[:4000])
    cycle = cycle_at_start(memoryview(before), 0, ScalarDecoder().template_of)
    assert [tag for tag, _ in cycle.curves] == list(tags) and cycle.size > 0.99 * len(before)
    segment = only(FILE, data)
    assert len(segment.marked("gap")) == 1
    for tag in tags:
        steps = [step for step in range(200, 1700) if (tag, step) != ("loss", 1200)]
        assert segment.curve(tag) == [(step, step / 4) for step in steps]


def test_reading_goes_on_after_a_hole_at_the_start_or_in_the_middle():
    segment = only(
        FILE, bytes(5000) + b"".join(RECORDS[:100]) + bytes(70_001) + b"".join(RECORDS[100:])
    )
    assert segment.steps() == list(STEPS)
    assert len(segment.marked("gap")) == 2


def test_a_huge_record_is_passed_over_without_being_held():
    data = RECORDS[0] + w.header(MAX_RECORD + 1) + bytes(MAX_RECORD + 5) + RECORDS[1]
    assert only(FILE, data, cuts=[100, 1 << 20], restarts={1, 2}).steps() == [1, 2]


def test_a_late_evaluation_or_another_axis_starts_no_segment():
    late = [
        w.event(100, w.simple("val_loss", 1)),
        w.event(50, w.simple("val_loss", 1)),
        w.event(3, w.simple("accuracy", 1)),
    ]
    assert len(read(FILE, b"".join([*RECORDS, *late]))) == 1


def test_files_joined_end_to_end_are_separate_launches():
    data = b"".join([w.VERSION, *RECORDS[:10], w.VERSION, *RECORDS[10:20]])
    assert [segment.steps()[0] for segment in read(FILE, data)] == [1, 11]


def test_text_before_training_is_config_and_text_after_it_is_not():
    config = [
        w.text("args", json.dumps({"max_steps": 9, "hub_token": "hf_" + "a" * 34})),
        w.hparams(n_layer=4.0),
    ]
    segment = only(
        FILE,
        b"".join(
            [
                *(w.event(0, value) for value in config),
                *RECORDS,
                w.event(300, w.text("sample", "Once")),
            ]
        ),
    )
    assert segment.told("fact") == {"total_steps": "9", "layers": "4", "hosts": "node-7.cluster"}
    assert "sample" not in segment.told("setting")
    assert "hf_aaa" not in repr(segment.marks)


def _arguments(**values):
    return w.event(0, w.text("args", json.dumps({"output_dir": "out", **values})))


@pytest.mark.parametrize("cut_every", [50, 700, 1 << 20])
def test_each_call_of_a_trainer_is_a_launch_with_its_own_settings(cut_every):
    model = w.event(0, w.text("model_config", json.dumps({"hidden_size": 8})))
    first, second = [_arguments(max_steps=20), *RECORDS[:10]], [_arguments(max_steps=40), model]
    data = b"".join([w.VERSION, *first, *second, *RECORDS[10:20]])
    segments = read(FILE, data, cuts=range(cut_every, len(data), cut_every), restarts={1, 5})
    assert [segment.steps()[0] for segment in segments] == [1, 11]
    assert [segment.told("fact")["total_steps"] for segment in segments] == ["20", "40"]
    assert [len(segment.marked("launch")) for segment in segments] == [1, 1]
    assert segments[1].told("setting")["model_config.hidden_size"] == "8"


def test_an_evaluation_before_training_is_no_launch_of_its_own():
    evaluated = w.event(0, w.simple("eval/loss", 3))
    segment = only(FILE, b"".join([w.VERSION, evaluated, _arguments(max_steps=20), *RECORDS]))
    assert segment.told("fact")["total_steps"] == "20"


def test_a_large_cycle_and_the_records_after_it_make_one_curve(monkeypatch):
    monkeypatch.setattr("ingest.formats.events._SLICE", 1 << 16)
    steps = range(200, 3000)
    segment = only(FILE, b"".join(w.event(step, w.simple("loss", step)) for step in steps))
    assert segment.curve() == [(step, step) for step in steps]


def test_the_trainers_summary_marks_the_finish():
    segment = only(FILE, b"".join([*RECORDS, w.event(300, w.simple("train/total_flos", 60))]))
    assert [mark.step for mark in segment.marked("finish")] == [300]


@pytest.mark.parametrize(
    ("folder", "metric"),
    [("validation", "val_loss"), ("Loss_val", "val_loss"), ("lr_test", "loss")],
)
def test_the_loss_in_a_validation_folder_is_the_validation_loss(folder, metric):
    assert only(FILE.replace("logs", folder), RECORDS[0]).claims["loss"][0] == metric


@pytest.mark.parametrize(
    ("values", "expected"), [([0.25, 0.5], [25, 50]), ([0.5, 40], [0.5, 40]), ([-100, 0.5], [0.5])]
)
def test_utilisation_comes_out_in_percent(values, expected):
    data = b"".join(w.event(step, w.simple("mfu", value)) for step, value in enumerate(values))
    assert [value for _, value in only(FILE, data).curve("mfu")] == expected


def test_a_tfrecord_dataset_is_no_event_file():
    assert format_of("/data/shard", w.framed(w.field(1, b"an example"))).name != "tensorboard"


def test_a_runtime_in_every_record_is_no_finish():
    runtimes = [w.event(step, w.simple("train/train_runtime", step)) for step in STEPS]
    assert not only(FILE, b"".join([*RECORDS, *runtimes])).marked("finish")


@pytest.mark.parametrize("first_epoch", [0, 1])
def test_validation_that_is_counted_in_epochs_stands_at_the_training_step(first_epoch):
    records = list(RECORDS)
    for epoch in (2, 1, 0):
        records.insert(100 * (epoch + 1), w.event(first_epoch + epoch, w.simple("Loss/Valid", 1)))
    data = b"".join(records)
    for cuts in ([], range(0, len(data), 500)):
        assert only(FILE, data, cuts=cuts, restarts={9}).steps("val_loss") == [100, 200, 300]


def test_validation_that_merely_comes_late_keeps_its_step():
    data = b"".join([*RECORDS, w.event(100, w.simple("val_loss", 1))])
    assert only(FILE, data).steps("val_loss") == [100]
