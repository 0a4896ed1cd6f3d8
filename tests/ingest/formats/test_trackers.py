"""W&B's run files, MLflow's folders and Parquet."""

from datetime import UTC, datetime

import pytest

from domain.errors import LogError
from ingest.formats.base import Context, Rewritten
from ingest.formats.datasets import NotALog
from ingest.formats.parquet import PARQUET
from tests.ingest.formats import writers as w
from tests.ingest.formats.reading import only, read

WANDB = "/wandb/run-abc.wandb"


def test_wandb_gives_its_run_config_and_finish_but_no_media():
    history = {
        "_step": 0,
        "_timestamp": w.T0,
        "iter": 50,
        "loss": 2,
        "grads": {"_type": "histogram", "bins": 64},
    }
    run = w.wandb_run("abc", {"max_iters": 50, "_wandb": {"cli": 1}})
    segment = only(WANDB, w.wandb_file([run, w.wandb_history(history), w.wandb_exit(0)]))
    assert (list(segment.points), segment.curve(), segment.times()) == (["loss"], [(50, 2)], [w.T0])
    assert segment.told("fact") == {"run_id": "abc", "hosts": "node-1", "total_steps": "50"}
    assert [mark.key for mark in segment.marked("finish")] == ["exit"]


def test_a_wandb_run_that_failed_has_not_finished():
    assert not only(
        WANDB, w.wandb_file([w.wandb_history({"_step": 0, "loss": 2}), w.wandb_exit(1)])
    ).marked("finish")


def test_wandbs_call_counter_gives_way_to_the_training_step():
    rows = [{"_step": 0, "global_step": 100, "loss": 2}, {"_step": 1, "eval/loss": 3}]
    assert only(WANDB, w.wandb_file(map(w.wandb_history, rows))).curve("val_loss") == [(100, 3)]


def test_damage_in_a_wandb_file_costs_one_block_at_most():
    data = bytearray(
        w.wandb_file(
            w.wandb_history({"_step": step, "loss": 2, "pad": "x" * 990}) for step in range(100)
        )
    )
    data[40_000] ^= 1
    segment = only(WANDB, bytes(data))
    assert len(segment.marked("gap")) == 1
    assert len(segment.steps()) >= 100 - 33
    assert segment.steps()[-1] == 99


def test_mlflow_names_a_metric_by_its_path_and_finds_its_parameters():
    neighbour = {"../../params/max_steps": b"9"}.get
    segment = only(
        f"/mlruns/1/{'ab' * 16}/metrics/metrics/val_loss",
        "1700000000000 2.5 3\n",
        neighbour=neighbour,
    )
    assert (list(segment.points), segment.curve("val_loss")) == (["metrics/val_loss"], [(3, 2.5)])
    assert segment.told("fact") == {"run_id": "ab" * 16, "total_steps": "9"}


def test_a_parquet_export_comes_back_as_its_runs_and_attempts():
    columns = {
        "run": ["a", "a", "b"],
        "attempt": [1, 2, 1],
        "metric": ["loss"] * 3,
        "step": [1, 2, 1],
    }
    columns |= {
        "time": [datetime.fromtimestamp(w.T0, UTC), None, None],
        "value": [3, float("nan"), 5],
        "kept": [True] * 3,
    }
    found = read("/a.parquet", w.parquet(columns))
    assert [(s.header.lane, s.curve()) for s in found] == [
        ("a", [(1, 3)]),
        ("a", [(2, None)]),
        ("b", [(1, 5)]),
    ]
    assert found[0].times() == [w.T0]


def test_a_null_in_parquet_is_no_value():
    assert only(
        "/a.parquet", w.parquet({"step": [1, 2], "loss": [3, 2], "val_loss": [None, 4]})
    ).curve("val_loss") == [(2, 4)]


def test_a_parquet_dataset_is_no_log():
    with pytest.raises(NotALog):
        read("/a.parquet", w.parquet({"text": ["a"], "url": ["b"], "token_count": [5]}))


def test_parquet_without_its_footer_says_so():
    with pytest.raises(LogError, match="without its footer"):
        read("/a.parquet", w.parquet({"step": [1], "loss": [3]})[:-20])


def test_parquet_that_is_written_again_gives_only_its_new_rows():
    parser = PARQUET.open(b"", Context("/a.parquet"))
    parser.feed(w.parquet({"step": [1], "loss": [3]}), 0, False)
    (chunk,) = parser.feed(w.parquet({"step": [1, 2], "loss": [3, 2]}), 0, False).segments
    assert chunk.columns[0].curve.steps.tolist() == [2]
    with pytest.raises(Rewritten):
        parser.feed(w.parquet({"step": [1, 2, 3], "loss": [5, 4, 3]}), 0, False)


def test_wandbs_typed_values_are_read():
    items = w.field(1, w.field(1, "loss") + w.field(6, 2.5)) + w.field(
        1, w.field(1, "tokens") + w.field(5, 2 * 900)
    )
    segment = only(WANDB, w.wandb_file([w.field(2, items + w.field(2, w.field(1, 4)))]))
    assert (segment.curve(), segment.curve("tokens")) == ([(4, 2.5)], [(4, 900)])


def test_wandb_gives_the_runs_name_its_exit_status_and_its_last_output():
    run = w.field(17, w.field(1, "abc") + w.field(8, "tiny-baseline"))

    def printed(text, seconds):
        return w.field(13, w.field(2, w.field(1, int(w.T0) + seconds)) + w.field(3, text))

    output = [printed(f"line {number}\n", 0) for number in range(400)]
    output += [
        printed(text, 9) for text in (" 1%|\r", " 2%|\rRuntime", "Error: hf_" + "a" * 34, "\n")
    ]
    late_row = w.wandb_history({"_step": 7, "_timestamp": w.T0 + 8, "loss": 2})
    segment = only(WANDB, w.wandb_file([run, *output, late_row, w.wandb_exit(1)]))
    assert segment.told("fact")["run_name"] == "tiny-baseline"
    assert [mark.text for mark in segment.marked("exit")] == ["1"]
    *_, before, last = sorted(segment.lines.values(), key=lambda line: line.position)
    assert (len(segment.lines), last.number, last.text[:13]) == (150, 401, "RuntimeError:")
    assert "hf_aaa" not in last.text
    assert before.position <= segment.header.last_record < last.position


def test_mlflow_times_may_be_seconds_and_its_run_has_a_name():
    neighbour = {"../meta.yaml": b"run_name: demo\nstatus: 1\n"}.get
    segment = only(
        f"/mlruns/1/{'ab' * 16}/metrics/loss", f"{w.T0 + 0.25} 2 3\n", neighbour=neighbour
    )
    assert (segment.times(), segment.told("fact")["run_name"]) == ([w.T0 + 0.25], "demo")
