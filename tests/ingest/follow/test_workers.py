"""Parsing in other processes."""

import gzip
import os
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from benchmarks.inbox import wait_for
from domain.options import ReadOptions, Root
from ingest.files.disks import LOCAL
from ingest.files.neighbours import Neighbours
from ingest.follow import forks, reader, workers
from ingest.follow.follower import Follower
from tests.ingest.watcher import append, steps


@pytest.mark.parametrize("fate", ["works", "dies"])
def test_an_import_gives_the_same_with_a_worker(watch, logs, monkeypatch, fate):
    for number in range(3):
        append(logs / f"{number}.log", steps(1, 3000, seed=number))
    append(logs / "3.log.gz", gzip.compress(steps(1, 3000, seed=3).encode()))
    worker, answers = workers._Process(workers._spawn), []
    assert wait_for(lambda: worker.ready, 120)
    if fate == "dies":
        worker._end()
    result = worker._result
    monkeypatch.setattr(worker, "_result", lambda got: answers.append(result(got)) or answers[-1])
    monkeypatch.setattr(workers.Workers, "free", lambda *_, **__: worker)
    monkeypatch.setattr(reader, "FIRST_SLICE", 20_000)
    watcher = watch(logs).look()
    worker.close()
    assert [span for _, _, span in watcher.summary()] == ["1-3000"] * 4
    assert {bool(answer) for answer in answers} == {fate == "works"}


FORKING = """
import fcntl, os, sys, time
from ingest.follow import forks, workers

forks.cores = lambda: 2
lock = open(sys.argv[1], "w")
fcntl.flock(lock, fcntl.LOCK_EX)
pool = workers.Workers()
pool.stand_by()
while not (worker := pool.free("text", lambda size: True)):
    time.sleep(0.01)
lock.close()
fcntl.flock(open(sys.argv[1]), fcntl.LOCK_EX | fcntl.LOCK_NB)
child = worker._begin(os.getpid)()
print(child, open(f"/proc/{child}/cmdline").read() == open("/proc/self/cmdline").read(), flush=True)
os._exit(0)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere a worker is a new program")
def test_a_forked_worker_holds_no_lock_and_ends_with_its_parent(tmp_path):
    command = [sys.executable, "-c", FORKING, tmp_path / "lock"]
    one_thread = os.environ | {"OPENBLAS_NUM_THREADS": "1", "PYTHONPATH": os.pathsep.join(sys.path)}
    child, is_a_copy = subprocess.check_output(command, env=one_thread, text=True).split()
    assert is_a_copy == "True"

    def has_ended():
        try:
            return ") Z " in Path(f"/proc/{child}/stat").read_text()
        except OSError:
            return True

    assert wait_for(has_ended, 60)


def test_a_worker_is_not_given_the_last_work_that_there_is(monkeypatch):
    pool, worker = workers.Workers(), workers.Worker()
    worker.ready = True
    monkeypatch.setattr(forks, "cores", lambda: 2)
    pool._processes.append(worker)
    assert pool.free("text", lambda size: size < 100_000) is None  # too little to share
    assert pool.free("text", lambda size: size < 5_000_000) is worker
    worker.jobs, worker.queued = 1, 2_000_000
    assert pool.free("text", lambda size: size < 5_000_000) is worker
    assert pool.free("text", lambda size: size < 1_000_000) is None


def test_a_binary_slice_goes_to_a_process_unless_it_is_dense_or_none_has_room(monkeypatch):
    pool, worker = workers.Workers(), workers.Worker()
    worker.ready = True
    monkeypatch.setattr(forks, "cores", lambda: 2)
    pool._processes.append(worker)
    assert pool.free("binary", lambda size: True) is worker
    assert pool.free("binary", lambda size: True, dense=True) is pool._thread
    worker.jobs, worker.queued = 9, workers.MOST_QUEUED
    assert pool.free("binary", lambda size: True) is pool._thread


def test_a_slice_that_others_wait_for_joins_no_long_queue(monkeypatch):
    pool, worker = workers.Workers(), workers.Worker()
    worker.ready, worker.jobs, worker.queued = True, 9, 900_000
    monkeypatch.setattr(forks, "cores", lambda: 2)
    pool._processes.append(worker)
    assert pool.free("text", lambda size: True, is_last=True) is worker
    assert pool.free("text", lambda size: True, is_last=False) is None


def test_a_worker_looks_only_for_the_neighbours_that_it_was_told_of(tmp_path):
    for name in ("args.json", "config.json"):
        (tmp_path / name).write_bytes(b"{}")
    neighbours = Neighbours(LOCAL, str(tmp_path / "a.log"), "a.log/args.json/my_hparams.yaml")
    assert neighbours("args.json") == b"{}"
    assert neighbours("config.json") is None
    assert neighbours("hparams.yaml") is None  # part of another name


@pytest.mark.parametrize(("files", "forked"), [(1, 0), (3, 1)])
def test_a_single_read_forks_only_for_a_second_file(logs, monkeypatch, files, forked):
    calls = []
    monkeypatch.setattr(workers.Workers, "stand_by", lambda self: calls.append(self))
    for number in range(files):
        append(logs / f"{number}.log", steps(1, 5, seed=number))
    with closing(Follower([Root(str(logs))], [], ReadOptions(), follow=False)) as follower:
        while follower.busy:
            list(follower.poll(0))
    assert len(calls) == forked
