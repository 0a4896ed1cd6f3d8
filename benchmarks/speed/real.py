"""The rows on what users have: real folders, and simulated ones with the same clutter."""

import os
import shutil
import subprocess
import time
from contextlib import closing
from pathlib import Path

from benchmarks.inbox import Inbox, wait_for
from benchmarks.speed import clutter, inputs, peers
from benchmarks.speed.bench import MILLION, RUNSITTER, Row
from benchmarks.speed.watching import Job, alert_delay
from monitor.config import Config
from monitor.store_client import StoreClient
from monitor.tuning import Analysed
from store.mirror import sources_since

# The corpus of real logs is not part of the repository.
FOLDERS = Path(__file__).resolve().parents[3] / "shared" / "corpus" / "folders"
NOISE_BYTES, RUNMEDIC_NOISE_BYTES = 50 * MILLION, 5 * MILLION
WIDE_BYTES = 30 * MILLION
RESTARTS, RANKS, LABELS = 1000, 640, 10_000


def folders(bench):
    """Both tools read the same logs. They take turns, since the cores' speed drifts."""
    if not FOLDERS.is_dir():
        yield Row("Real folders", "10 times runmedic", "skipped: the corpus is absent", None)
        return
    with closing(StoreClient(bench.read(FOLDERS, 1).store, Config())) as client:
        logs = [report.source.path for report in client.sources() if report.source.format]
    size = sum(map(os.path.getsize, logs)) / MILLION
    peers.runmedic(min(logs, key=os.path.getsize))  # so that its bytecode is cached too
    turns = [(bench.read(FOLDERS, 1, times=3).cost, peers.runmedic(*logs)) for _ in range(3)]
    turns.sort(key=lambda turn: turn[1].seconds / turn[0].seconds)
    least, speed, most = (theirs.seconds / ours.seconds for ours, theirs in turns)
    ours, theirs = turns[1]
    yield Row(
        f"**Real logs:** {len(list(FOLDERS.glob('*/*/')))} whole folders, {size:.0f} MB, first"
        " read with analysis",
        "10 times runmedic's speed",
        f"{ours}, {size / ours.seconds:.1f} MB/s: {speed:.1f} times ({least:.1f} to {most:.1f})",
        speed >= 10,
        f"runmedic, on the same {len(logs)} files: {theirs.seconds:.1f} s",
    )


def _noise(bench, size):
    return bench.input(f"noise-{size}", lambda at: clutter.write_noise(at / "train.log", size))


def _wide(bench):
    return bench.input("wide", lambda at: clutter.write_wide(at / "metrics.jsonl", WIDE_BYTES))


def _labels(bench):
    return bench.input("labels", lambda at: clutter.write_labels(at, LABELS))


def _restarts(bench):
    return bench.input("restarts", lambda at: clutter.write_restarts(at, RESTARTS))


def noise(bench):
    logs = _noise(bench, NOISE_BYTES)
    records = (logs / "train.log").read_bytes().count(b" lm loss: ")
    ours = bench.read(logs, records * inputs.MEGATRON_METRICS, times=3).cost
    peer_log = _noise(bench, RUNMEDIC_NOISE_BYTES) / "train.log"
    theirs = peers.runmedic(peer_log)
    our_rate = NOISE_BYTES / MILLION / ours.seconds
    their_rate = RUNMEDIC_NOISE_BYTES / MILLION / theirs.seconds
    yield Row(
        f"A {NOISE_BYTES // MILLION} MB log that is 99% NCCL INFO lines",
        "20 times runmedic's bytes a second",
        f"{ours.seconds:.2f} s, {our_rate:.0f} MB/s: {our_rate / their_rate:.1f} times",
        our_rate >= 20 * their_rate,
        f"runmedic, on {RUNMEDIC_NOISE_BYTES // MILLION} MB: {theirs.seconds:.1f} s,"
        f" {their_rate:.2f} MB/s",
    )


def _shapes(store):
    """The number of attempts of each run."""
    with closing(StoreClient(store, Config())) as client:
        return [len(run.attempts) for run in client.runs(time.time(), hidden=True)]


def _cpu_row(bench, work, logs, attempts, limit):
    read = bench.read(logs, 1)
    if (found := _shapes(read.store)) != [attempts]:
        raise SystemExit(f"{logs} gave runs of {found[:9]} attempts, not one of {attempts}")
    return Row(work, f"{limit:g} s of CPU", str(read.cost), read.cost.cpu <= limit)


def restarts(bench):
    yield _cpu_row(bench, f"{RESTARTS:,} restarts in one run", _restarts(bench), RESTARTS, 10)


def ranks(bench):
    logs = bench.input("ranks", lambda at: clutter.write_ranks(at, RANKS))
    yield _cpu_row(bench, f"{RANKS} ranks, a file each", logs, 1, 10)


def labels(bench):
    work = f"{LABELS:,} one-line `.txt` files beside a log"
    yield _cpu_row(bench, work, _labels(bench), 1, 3.3)


def _delays_during(bench, large):
    """The delay of one NaN's alert after another, for as long as a folder is read or analysed."""
    logs, store = bench.folder(), bench.folder() / "store"
    jobs = [Job(logs / f"live-{number}" / "train.log", 200) for number in range(16)]
    for seed, job in enumerate(jobs):
        job.path.parent.mkdir()
        inputs.write_plain(job.path, job.step, seed)
    shutil.copytree(large, staged := bench.folder() / "import")
    command = [*RUNSITTER, "ingest", logs, "--follow", "--store", store]
    with (
        Inbox() as inbox,
        closing(StoreClient(store, Config())) as client,
        subprocess.Popen([*command, "--notify", inbox.url], stderr=subprocess.DEVNULL) as monitor,
    ):

        def importing():
            done, total = holder.backlog if (holder := client.holder()) else (0, 0)
            analysed = Analysed.load(client.catalog).revision
            return done < total or bool(sources_since(client.catalog, analysed)[1])

        try:
            wait_for(lambda: len(client.runs(time.time())) == len(jobs), 60)
            for job in jobs:
                job.write()
            alert_delay(jobs.pop(), inbox)  # the first alert loads the code that sends
            staged.rename(logs / "import")
            wait_for(importing, 3)
            delays = [alert_delay(jobs.pop(), inbox)]
            while jobs and importing():
                delays.append(alert_delay(jobs.pop(), inbox))
        finally:
            monitor.terminate()
    return delays


def alerts(bench):
    imports = {
        "NCCL noise": _noise(bench, NOISE_BYTES),
        "wide JSON Lines": _wide(bench),
        "`.txt` files": _labels(bench),
        "1,000 restarts": _restarts(bench),
    } | ({"real folders": FOLDERS} if FOLDERS.is_dir() else {})
    slowest = {name: max(_delays_during(bench, large)) for name, large in imports.items()}
    yield Row(
        "The slowest alert during an import",
        "3 s",
        "; ".join(f"{name} {seconds:.1f} s" for name, seconds in slowest.items()),
        max(slowest.values()) <= 3,
    )
