import sqlite3
import time
from concurrent.futures import Future
from contextlib import closing
from itertools import chain

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace as amend

from domain.curves import Curve
from domain.errors import StoreBusy, StoreError
from domain.logs import Chunk, Column, Cursor, Line, SegmentChunk, SegmentHeader, Source, StepRule
from store.catalog import FORMAT_VERSION, Catalog
from store.compaction import GRACE_SECONDS, compact, merge, sweep
from store.extents import Outdated
from store.lock import Lock, holder
from store.mirror import Mirror, stored_sources
from store.parts import GROUP_ROWS, Parts
from store.writer import commit


class Store:
    def __init__(self, folder):
        self.catalog, self.parts = Catalog(folder, durable=False), Parts(folder, durable=False)
        self.mirror = Mirror(self.catalog, self.parts, {})

    def add(self, steps, values=None, *, times=None, provisional=False, offset=None, lines=()):
        curve = Curve.of(steps, np.asarray(steps) / 2 if values is None else values, times)
        source = Source(
            1, "/logs/a.csv", cursor=Cursor(int(steps[-1]) if offset is None else offset)
        )
        segment = SegmentChunk(SegmentHeader(0), [Column("train/loss", curve, "loss")], lines=lines)
        commit(self.catalog, self.parts, [Chunk(source, [segment], provisional)])

    @property
    def segment(self):
        self.mirror.refresh()
        (segment,) = self.mirror.segments.values()
        return segment

    @property
    def loss(self):
        return self.segment.series["loss"]


@pytest.fixture(autouse=True, scope="module")
def _all_on_disk():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("store.parts.HELD_ROWS", 0)
        yield


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "store")


def test_nothing_is_stored_after_a_commit_that_failed(store):
    (failed := Future()).set_exception(StoreError("the disk is full"))
    segment = SegmentChunk(SegmentHeader(0), [Column("loss", Curve.of([1], [2]), "loss")])
    with pytest.raises(StoreError):
        commit(store.catalog, store.parts, [Chunk(Source(1, "/a.csv"), [segment])], after=failed)
    assert not store.parts.on_disk() and not stored_sources(store.catalog)


def test_points_come_back_from_the_disk_as_they_went_in(store):
    values, times = (
        [1.5, np.nan, np.inf, -np.inf, 1e-300],
        [1.7e9 + 0.125, np.nan, 1.7e9 + 2, np.nan, 1.7e9 + 3],
    )
    store.add([1, 2, 3, 3, 2**53], values, times=times)
    curve = Store(store.catalog.folder).loss.read()
    assert curve.steps.tolist() == [1, 2, 3, 3, 2**53]
    np.testing.assert_array_equal(curve.values, values)
    np.testing.assert_array_equal(curve.times, times)


@pytest.mark.parametrize("size", [3, GROUP_ROWS // 2, GROUP_ROWS + 1])
def test_series_that_share_a_part_keep_their_own_points_in_order(store, size):
    def chunk(first):
        steps = np.arange(first, first + size)
        columns = [Column("z", Curve.of(steps, -steps)), Column("a", Curve.of(steps, steps))]
        return Chunk(Source(1, "/logs/a.csv"), [SegmentChunk(SegmentHeader(0), columns)])

    commit(store.catalog, store.parts, [chunk(0), chunk(size)])
    series = Store(store.catalog.folder).segment.series
    np.testing.assert_array_equal(series["a"].read().values, np.arange(2 * size))
    np.testing.assert_array_equal(series["z"].read().values, -np.arange(2 * size))
    assert series["z"].read(-1).values.tolist() == [1 - 2 * size]


def test_a_better_guess_at_steps_or_clock_rewrites_no_part(store):
    store.add([1, 2, 3], times=[0, 1, 2])
    parts = store.parts.on_disk()
    header = SegmentHeader(0, step_rule=StepRule(10, -10, 1), clock_offset=100)
    commit(store.catalog, store.parts, [Chunk(Source(1, "/logs/a.csv"), [SegmentChunk(header)])])
    assert (store.loss.read().steps.tolist(), store.loss.read().times.tolist()) == (
        [1, 10, 20],
        [100, 101, 102],
    )
    assert (store.loss.search(11), store.parts.on_disk()) == (2, parts)


def test_a_provisional_line_is_replaced_when_its_file_grows(store):
    store.add([1, 2])
    store.add([3], [0.0], provisional=True, offset=2, lines=[Line(9, 3, "half a li")])
    before = store.loss
    assert before.read().values.tolist() == [0.5, 1, 0]
    store.add([3, 4])
    assert (store.loss.read().values.tolist(), store.segment.lines()) == ([0.5, 1, 1.5, 2], [])
    assert store.loss.identity != before.identity


def test_chunks_that_share_a_commit_take_effect_in_order(store):
    def chunk(source, step, *, dropped=(), **flags):
        column = Column("loss", Curve.of([step], [step]), "loss")
        segment = SegmentChunk(SegmentHeader(0), [column], (), [Line(step, step, "")], dropped)
        return Chunk(Source(source, f"/logs/{source}", cursor=Cursor(step)), [segment], **flags)

    first = [chunk(1, 1), chunk(1, 2, provisional=True), chunk(1, 3, dropped=[1])]
    second = [chunk(2, 7), chunk(2, 8, restart=True), chunk(2, 9)]
    commit(store.catalog, store.parts, [*chain.from_iterable(zip(first, second, strict=True))])
    store.mirror.refresh()
    stored = {
        id_.source: (segment.lead.read().values.tolist(), [line.number for line in segment.lines()])
        for id_, segment in store.mirror.segments.items()
    }
    assert stored == {1: ([1, 3], [3]), 2: ([8, 9], [8, 9])}


def test_a_deleted_file_keeps_its_provisional_line(store):
    store.add([1, 2])
    store.add([3], provisional=True, offset=2)
    commit(
        store.catalog, store.parts, [Chunk(amend(stored_sources(store.catalog)[0], state="gone"))]
    )
    assert len(store.loss) == 3


def test_compaction_bounds_the_parts_and_an_old_snapshot_still_reads(store):
    for step in range(1, 401):
        store.add([step])
        compact(store.catalog, store.parts, 0)
        if step == 5:
            early, identity = Store(store.catalog.folder).loss, store.loss.identity
    sweep(store.catalog, store.parts, GRACE_SECONDS + 1)
    assert len(store.parts.on_disk()) < 25
    assert (store.loss.read().steps.tolist(), store.loss.identity) == (
        list(range(1, 401)),
        identity,
    )
    assert early.read().steps.tolist() == [1, 2, 3, 4, 5]


def test_a_part_that_the_catalog_does_not_know_is_neither_overwritten_nor_swept(store):
    store.add([1])
    store.parts.path(2).write_bytes(b"of a newer catalog")
    store.add([2])
    sweep(store.catalog, store.parts, 1e9)
    assert store.parts.path(2).read_bytes() == b"of a newer catalog"
    assert store.loss.read().steps.tolist() == [1, 2]


def test_a_store_that_is_thrown_away_writes_only_what_it_has_no_room_for(store, monkeypatch):
    monkeypatch.setattr("store.parts.HELD_ROWS", 3)
    for steps in ([1, 2], [3, 4], [5]):
        store.add(steps)
    assert (store.parts.on_disk(), store.loss.read().steps.tolist()) == ({2}, [1, 2, 3, 4, 5])


def test_a_retired_number_that_holds_other_bytes_is_not_swept(store):
    store.add([1])
    merge(store.catalog, store.parts, [1], 0)
    store.parts.path(1).write_bytes(b"of another store")
    sweep(store.catalog, store.parts, 1e9)
    assert store.parts.on_disk() == {1, 2}


def test_records_that_all_carry_step_0_are_numbered_until_a_real_step_comes(store):
    for first in (0, 6):
        curve = Curve.of([0] * 6, range(first, first + 6), positions=range(first, first + 6))
        columns = [Column("loss", curve, "loss"), Column("val", curve[-1:], "val_loss")]
        chunk = Chunk(Source(1, "/logs/a"), [SegmentChunk(SegmentHeader(0), columns)])
        commit(store.catalog, store.parts, [chunk])
    assert store.loss.read().steps.tolist() == list(range(1, 13))
    assert (store.loss.search(5), store.segment.header.step_rule is None) == (4, False)
    assert store.segment.series["val_loss"].read().steps.tolist() == [6, 12]
    columns = [Column("loss", Curve.of([1], [1], positions=[12]), "loss")]
    chunk = Chunk(Source(1, "/logs/a"), [SegmentChunk(SegmentHeader(0), columns)])
    commit(store.catalog, store.parts, [chunk])
    assert store.loss.read().steps.tolist() == [0] * 12 + [1]


def test_a_damaged_part_costs_only_its_own_points(store):
    for steps in ([1, 2], [3, 4], [5, 6]):
        store.add(steps)
    store.parts.path(2).write_bytes(b"PAR1 no longer Parquet")
    reader = Store(store.catalog.folder)
    with pytest.raises(Outdated, match=r"0000000002\.parquet"):
        reader.loss.read()
    assert reader.loss.read().steps.tolist() == [1, 2, 5, 6]


@pytest.fixture(scope="module")
def long(tmp_path_factory):
    store = Store(tmp_path_factory.mktemp("long"))
    values = np.random.default_rng(0).normal(size=3 * GROUP_ROWS)
    values[[17, 70_001, 150_000]] = 50, np.nan, -50
    steps = np.arange(len(values)) * 2
    for low, high in ((0, 100), (100, 140_000), (140_000, 140_003), (140_003, len(values))):
        store.add(steps[low:high], values[low:high])
    return Store(store.catalog.folder).loss, Curve.of(steps, values)


@given(
    start=st.integers(0, 3 * GROUP_ROWS - 1),
    size=st.integers(1, 3 * GROUP_ROWS),
    buckets=st.sampled_from([1, 7, 50, 900]),
)
def test_an_outline_of_any_slice_keeps_its_extremes_and_its_nan(long, start, size, buckets):
    stored, curve = long
    rows, values = (
        stored.outline(buckets, start, start + size).rows,
        curve.values[start : start + size],
    )
    assert len(rows) <= buckets
    assert (rows["count"].sum(), rows["finite"].sum()) == (len(values), np.isfinite(values).sum())
    assert (np.nanmin(rows["low"]), np.nanmax(rows["high"])) == (
        np.nanmin(values),
        np.nanmax(values),
    )
    assert rows["bad_step"][rows["count"] > rows["finite"]].tolist() == [140_002] * int(
        np.isnan(values).any()
    )
    assert stored.search(2 * start - 1) == start


def test_a_store_from_a_newer_version_is_refused(store):
    with closing(sqlite3.connect(store.catalog.path)) as db:
        db.execute(f"PRAGMA user_version = {FORMAT_VERSION + 1}")
    with pytest.raises(StoreError, match="newer runsitter"):
        Catalog(store.catalog.folder)


def test_a_new_store_is_private_and_uses_the_rollback_journal(store):
    assert store.catalog.folder.stat().st_mode & 0o777 == 0o700
    assert store.catalog.rows("PRAGMA journal_mode") != [("wal",)]


def test_a_second_holder_is_refused_with_the_name_of_the_first(store):
    folder = store.catalog.folder
    lock = Lock(folder, time.time())
    first = holder(folder)
    with pytest.raises(StoreBusy, match=f"process {first.pid} on {first.host}"):
        Lock(folder, time.time())
    lock.release()
    Lock(folder, time.time()).release()
    assert holder(folder) is None
