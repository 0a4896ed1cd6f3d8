import json
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ingest.formats.base import Context
from ingest.formats.text import arrow_use, numbers
from ingest.formats.text import segment as segment_module
from ingest.formats.text.parser import TEXT
from ingest.formats.text.shapes import MAX_LINE
from tests.ingest.formats.text.printers import FRAMEWORKS, STEPS, eventful, log_of, megatron_line
from tests.ingest.formats.text.reading import read, read_one

LOGS = {framework: log_of(framework) for framework in FRAMEWORKS} | {"eventful": eventful()}
SHARES = st.lists(st.floats(0, 1), min_size=1, max_size=12)


def summaries(data, cuts=()):
    return [segment.summary() for segment in read(data, cuts)]


@pytest.mark.parametrize("name", LOGS)
@settings(max_examples=6)
@given(shares=SHARES)
def test_any_split_and_any_restart_give_the_same_result(name, shares):
    data = LOGS[name].encode()
    assert summaries(data, [int(share * len(data)) for share in shares]) == summaries(data)


@given(seed=st.integers(0, 2**32), shares=SHARES)
def test_so_do_shuffled_and_torn_runs_of_every_kind_of_line(seed, shares):
    chance = random.Random(seed)
    logs = [log.encode() for log in LOGS.values()] + [LOGS["eventful"].encode()] * 8
    data = b"".join(
        log[(at := chance.randrange(len(log))) : at + chance.choice([100, 900, 9000])]
        for log in chance.choices(logs, k=12)
    )
    assert summaries(data, [int(share * len(data)) for share in shares]) == summaries(data)


def test_real_logs_give_the_same_result_in_pieces(corpus):
    chance = random.Random(0)
    for case in json.loads((corpus / "text" / "manifest.json").read_text())[::3]:
        data = (corpus / "text" / case["case"] / case["files"][-1]).read_bytes()[:400_000]
        assert summaries(data, chance.sample(range(len(data)), 9)) == summaries(data), case["case"]


def test_an_error_printed_on_one_of_the_last_records_is_kept():
    lines = [f"step {step} loss 2.5" for step in range(1, 100)]
    lines[-8] += " RuntimeError: CUDA error"
    segment = read_one("\n".join(lines) + "\n")
    assert len(segment.points["loss"]) == 99
    assert lines[-8] in repr(segment.summary())


@pytest.mark.parametrize("reader", ["Arrow", "NumPy", "Python"])
def test_numbers_read_in_bulk_equal_those_read_one_by_one(monkeypatch, reader):
    monkeypatch.setattr(numbers, "BULK", 10**9 if reader == "Python" else 1000)
    monkeypatch.setattr(arrow_use.ARROW, "pays_for", lambda seconds: reader == "Arrow")
    chance = random.Random(0)
    values = [
        chance.choice([chance.random(), -chance.random() * 1e-9, float("nan"), 1e300])
        for _ in range(1500)
    ]
    data = "".join(
        f"step {step} loss {value} tok/s {step * 7:,}\n" for step, value in enumerate(values)
    )
    assert repr([point[1] for point in read_one(data).points["loss"]]) == repr(values)
    assert summaries(data, range(0, len(data), 400)) == summaries(data)


@pytest.mark.parametrize(
    "change",
    [
        lambda line: line.replace("\n", "\r\n"),
        lambda line: line.replace("\n", "\r"),
        lambda line: line.replace("\n", "  \n\n"),
        lambda line: f"\x1b[1;32m{line[:-1]}\x1b[0m\n",
        lambda line: line.replace(" ", "\xa0"),
        lambda line: f"12: [default4]:{line}",
        lambda line: f"[pod/train-0/main] 2025-03-01T12:00:00.123456789Z {line}",
    ],
    ids=["crlf", "cr", "blank lines", "colour", "no-break spaces", "ranks", "pod"],
)
@pytest.mark.parametrize("framework", sorted(set(FRAMEWORKS) - {"hf-trainer", "open-instruct"}))
def test_a_decorated_log_reads_like_a_clean_one(framework, change):
    clean = read_one(LOGS[framework])
    changed = read_one("".join(map(change, LOGS[framework].splitlines(keepends=True))))
    assert {name: changed.curve(name) for name in changed.points} == {
        name: clean.curve(name) for name in clean.points
    }


def test_half_a_line_waits_unless_it_is_the_last():
    data = b"step 1 loss 3.5\nstep 2 loss 3."
    assert TEXT.open(b"", Context("a")).feed(data, 0, False).consumed == 16
    assert read_one(data + b"4").curve("loss") == [(1, 3.5), (2, 3.4)]


def test_a_hole_is_reported_once_and_the_line_that_it_tore_gives_no_value():
    data = "step 1 loss 3.5\nstep 2 loss 3.4" + "\0" * 5_000_000 + "step 9 loss 3.1\n"
    segment = read_one(data, cuts=[40, 70_000])
    assert (segment.steps(), len(segment.said("gap"))) == ([1, 9], 1)
    assert segment.summary() == read_one(data).summary()


def test_a_stray_nul_after_a_whole_record_loses_nothing():
    assert read_one(megatron_line(1).replace("\n", "\0\n") + megatron_line(2)).steps() == [1, 2]


@pytest.mark.parametrize("cuts", [(), (MAX_LINE + 500, MAX_LINE + 900)])
def test_a_line_past_the_limit_is_reported_and_passed_over(cuts):
    segment = read_one(
        f"step 1 loss 3.5\n{'x' * (MAX_LINE + 1000)} step 2 loss 3.4\nstep 3 loss 3.3\nbye\n",
        cuts=cuts,
    )
    assert (segment.steps(), [line.number for line in segment.lines.values()]) == ([1, 3], [4])
    assert [
        (mark.position, "1 MiB" in mark.text) for mark in segment.marks if mark.kind == "gap"
    ] == [(16, True)]


def test_names_past_the_limit_are_reported_and_the_rest_still_read(monkeypatch):
    monkeypatch.setattr(segment_module, "MAX_COLUMNS", 5)
    segment = read_one("".join(f"step {step} loss 3.5 shard{step}_load 0.5\n" for step in STEPS))
    assert (segment.steps(), len(segment.points), len(segment.said("gap"))) == (list(STEPS), 5, 1)


def test_no_secret_is_left_in_the_state():
    parser = TEXT.open(b"", Context("a"))
    parser.feed(
        b"step 1 loss 3.5\nsaving checkpoint to s3://me:hunter2@bucket/a\napi_key = hunter2\n",
        0,
        False,
    )
    assert b"bucket" in parser.state()
    assert b"hunter2" not in parser.state()


@pytest.mark.parametrize(
    "filler", ["{", "{'a': ", "memory: ", "0,", "[0", "0%|a| 0/0 [0, ", "step:1 - ", "\x1b["]
)
def test_a_long_run_of_one_token_gives_no_record_and_spoils_no_other(filler):
    line = "{'learning_rate " + filler * (16_000 // len(filler))
    assert read_one(f"step 1 loss 3.5\n{line}\nstep 2 loss 3.4\n").steps() == [1, 2]


def test_the_state_does_not_grow_with_the_log():
    def size(steps):
        parser = TEXT.open(b"", Context("a"))
        parser.feed(
            "".join(
                megatron_line(step) + f"ValueError: try {step}\n" for step in range(steps)
            ).encode(),
            0,
            False,
        )
        return len(parser.state())

    assert size(3000) < size(300) * 1.2 < 5000


def wide_line(step, numbers):
    layers = " ".join(f"layer{layer}_norm 0.5" for layer in range(numbers))
    return f"step {step} {layers} loss 3.5\n"


def test_a_loss_after_more_numbers_than_are_kept_is_read():
    segment = read_one(wide_line(1, 2100) + wide_line(2, 2100))
    assert (segment.steps(), segment.curve("layer1999_norm")) == ([1, 2], [(1, 0.5), (2, 0.5)])


def test_a_record_past_the_limit_names_the_limit():
    assert "5,000 numbers" in read_one(wide_line(1, 5100)).said("gap")[0][1]
