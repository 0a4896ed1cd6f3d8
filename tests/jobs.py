"""Simulated logs of small jobs, and a store to read them into."""

import json
import random
import time
from contextlib import closing
from datetime import UTC, datetime

from monitor.config import Config
from monitor.loop import Monitor, roots_of
from monitor.store_client import StoreClient

MONDAY = 1_772_409_600.0  # 2026-03-02, long before any test runs
PACE = 10  # seconds a step


def loss_at(step, seed="a", floor=2.5):
    return round(floor + 8 / (1 + step / 20) + random.Random(f"{seed}{step}").gauss(0, 0.02), 5)


def megatron(
    path,
    first,
    last,
    *,
    hour=0.0,
    save="/ckpt/a",
    load=None,
    seed="a",
    floor=2.5,
    layers=24,
    ending="",
    banner=True,
    total=1000,
):
    """Append one launch that starts `hour` hours into the week, and saves every 100 steps."""
    lines = []
    if banner:
        settings = {"num_layers": layers, "save": save, "load": load or save}
        lines += [
            "using world size: 8, data-parallel size: 8, tensor-model-parallel size: 1,"
            " pipeline-model-parallel size: 1"
        ]
        lines += ["------------------------ arguments ------------------------"]
        lines += [f"  {key} {'.' * 30} {value}" for key, value in settings.items()]
        lines += ["-------------------- end of arguments ---------------------"]
        if first > 1:
            lines += [
                f"  successfully loaded checkpoint from {load or save} at iteration {first - 1}"
            ]
    for step in range(first, last + 1):
        stamp = datetime.fromtimestamp(MONDAY + hour * 3600 + (step - first) * PACE)
        lines += [
            f" [{stamp:%Y-%m-%d %H:%M:%S}] iteration {step:8}/{total:8} |"
            f" elapsed time per iteration (ms): {PACE}000.0 | learning rate: 3.000000E-04 |"
            f" lm loss: {loss_at(step, seed, floor):.6E} | grad norm: 0.500 |"
        ]
        if step % 100 == 0:
            lines += [f"  successfully saved checkpoint from iteration {step:7} to {save}"]
    return append(path, "".join(f"{line}\n" for line in lines) + (ending and ending + "\n"))


def table(path, steps, *, seed="a", floor=2.5, hour=None):
    """A CSV, with times if `hour` is given."""
    rows = [] if path.exists() else ["step,loss" + ",timestamp" * (hour is not None)]
    for step in steps:
        row = f"{step},{loss_at(step, seed, floor)}"
        if hour is not None:
            seconds = MONDAY + hour * 3600 + (step - steps[0]) * PACE
            row += f",{datetime.fromtimestamp(seconds, UTC).isoformat()}"
        rows.append(row)
    return append(path, "\n".join(rows) + "\n")


def trainer_state(path, losses, total=1000, **settings):
    history = [
        {"loss": loss, "learning_rate": 1e-4, "epoch": step / 1000, "step": step}
        for step, loss in losses.items()
    ]
    return append(
        path,
        json.dumps(
            {"global_step": max(losses), "log_history": history, "max_steps": total} | settings
        ),
    )


def append(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        file.write(text)
    return path


def ingest(folder, config, paths):
    """Read and analyse once."""
    with (
        closing(StoreClient(folder, config)) as client,
        closing(Monitor(client, roots_of(config, paths), time.time(), follow=False)) as monitor,
    ):
        monitor.read_all()


def read(store, *paths, config=None):
    ingest(store, config or Config(), [str(path) for path in paths])
    return StoreClient(store, config or Config())


def runs(client):
    return sorted(client.runs(time.time(), hidden=True), key=lambda run: run.name)


def shapes(client):
    """Each run as its attempts' first and last steps."""
    return sorted(
        ([(a.first_step, a.last_step) for a in run.attempts] for run in runs(client)), key=repr
    )


def ask(client, query):
    return list(client.sql(query, time.time()).rows)
