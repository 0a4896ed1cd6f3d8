"""Keeping each path's source up to date as its file grows, moves, is replaced or disappears."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate

from msgspec.structs import replace as amend

from domain.logs import Chunk, Source, SourceState
from ingest.files import names
from ingest.files.content import WINDOW, unpacked_name
from ingest.files.discovery import Found
from ingest.files.disks import LOCAL, MISSING, STDIN, Disk, Stat, explain, is_url
from ingest.files.file_identity import MOST_COMPARED, Relation, relation, rotated_to
from ingest.files.neighbours import Neighbours, Stalled
from ingest.files.roots import Scope, parent
from ingest.follow.feeding import FIRST_SLICE
from ingest.follow.io_pool import Job, Lane, Task
from ingest.follow.reader import Reader, ReaderState, Reading, read_copy
from ingest.follow.routine import Routine
from ingest.follow.schedule import Chore, Pace, Schedule
from ingest.follow.slices import Slice, database_stat
from ingest.follow.source_registry import SourceRegistry
from ingest.follow.workers import Workers
from ingest.formats.base import Context, Rewritten

# Buffered output stops in mid-line for minutes, and "loss 3" cut from "loss 3.2" would raise a
# false alarm.
LONG_IDLE = 600.0
LIVE_PACE, IDLE_PACE = Pace(0.5, 20), Pace(10, 20)
# A read and its analysis take about 5 ms, for one line or for ten, so many live files are each read
# less often.
LIVE_READS = 20  # a second, in all
CROWD = 40  # live files; from here on, each is read
LONGEST_LIVE_PAUSE = 2.2  # this often, which still lets an alert leave within 3 seconds
ROUTINE_PAUSE = 3 * LONGEST_LIVE_PAUSE  # and lines of nothing but numbers are parsed this often
LIVE, LOOK, IMPORT = 0.0, 1.0, 3.0  # priorities
WORTH_SENDING = 16 << 10  # bytes in a slice, for a worker to be asked
FEW_SIBLINGS = 20_000  # more names cost more to send than they save
RECENT = 3600.0  # seconds; files written since are imported before older ones

Answer = tuple[ReaderState, list[Chunk]]


class Tail(Chore):
    """A path, and the source that is there now."""

    scope: Scope
    reader: Reader
    device: int | None = None
    siblings: Collection[str] | None = None  # the names in its folder
    stat: Stat | None = None
    changed: float = 0.0
    grew: bool = False  # while it was being followed
    missing: bool = False
    with_worker: bool = False
    routine: Routine | None = None
    size: int = 0  # when the present read began; unpacked, as far as can be told
    unbegun: int = 0  # what there was to read then, until the first slice comes

    @property
    def lane(self) -> Lane:
        return self.scope.lane(self.device)

    @property
    def done(self) -> int:
        """How much of `size` has been read."""
        reader = self.reader
        return min(self.size, reader.source.cursor.offset if reader.unpacker else reader.done)

    @property
    def named(self) -> bool:
        return self.reader.source.path == self.scope.path

    @property
    def passed_over(self) -> str | None:
        return (
            None
            if self.named or self.reader.mark.first
            else names.not_a_log(self.reader.source.path)
        )


def _chunks(reader: Reader, piece: Slice, reading: Reading, answer: Answer | None) -> list[Chunk]:
    """What a slice gives, from a worker's answer or else from reading it here."""
    if answer:
        reader.adopt(answer[0])
        reader.unpacker = piece.unpacker
        if reader.mark.settled:
            reader.rest()
        return answer[1]
    try:
        return reader.read(piece, reading)
    except Stalled:
        raise TimeoutError("no answer from its folder") from None
    except Rewritten:
        raise
    except Exception as error:
        reader.give_up(piece.stat, error, reading)
        return []


def _is_appended_text(reader: Reader, piece: Slice) -> bool:
    whole = piece.intact and piece.at_end and not piece.unpacker
    return whole and reader.kind == "text" and not reader.again


class Tailing:
    def __init__(self, schedule: Schedule, registry: SourceRegistry, follow: bool) -> None:
        self._schedule = schedule
        self._registry = registry
        self._follow = follow
        self.tails: dict[str, Tail] = {}
        self.live: set[Tail] = set()  # looked at so often that a file event would add nothing
        self.reading: set[Tail] = set()
        self.finished_bytes = 0  # of the files of this import that are done
        self._unbegun = 0  # bytes of those whose first slice has yet to come
        self._forks_late = False
        self.workers = Workers(follow)

    @property
    def crowded(self) -> bool:
        return len(self.live) >= CROWD

    def adopt(self, scopes: Sequence[Scope]) -> None:
        """Take up the known sources that are under these roots."""
        # A disk's thread may be in the middle of importing a remote client, which a fork would
        # leave locked. So only with one local root can the fork wait for a second file.
        self._forks_late = not self._follow and [scope.disk for scope in scopes] == [LOCAL]
        if not (self._follow or self._forks_late):
            self.workers.stand_by()
        by_path = {scope.path: scope for scope in scopes}
        for reader in self._registry.readers.values():
            path, root, state = reader.source.path, reader.source.root, reader.source.state
            scope = (
                by_path.get(path)
                or by_path.get(root)
                or next((scope for scope in scopes if scope.matches(path)), None)
            )
            if scope and state != "replaced":
                tail = self._add(path, Tail(scope, reader, missing=state == "gone"))
                if not tail.missing:
                    self._wake(tail)

    def found(self, found: Found) -> None:
        scope, path = found.scope, found.path
        if (tail := self.tails.get(path)) is None:
            reader = Reader(Source(0, path, scope.path, scope.cluster))
            tail = self._add(path, Tail(scope, reader, found.device, missing=True))
        elif path == scope.path and not tail.named:
            tail.scope, tail.missing, tail.reader.again = scope, True, not tail.reader.mark.first
        tail.siblings = found.siblings
        if tail.missing:
            self._wake(tail)

    def _add(self, path: str, tail: Tail) -> Tail:
        self.tails[path] = tail
        if self._forks_late and len(self.tails) == 2:  # one file is parsed by one core
            self.workers.stand_by()
        return tail

    def touch(self, path: str) -> None:
        if tail := self.tails.get(path):
            self._wake(tail)

    def _wake(self, tail: Tail) -> None:
        self._schedule.wake(tail, partial(self._visit, tail))

    def _visit(self, tail: Tail) -> Task[float | None]:
        try:
            try:
                yield from self._catch_up(tail)
            except MISSING:
                yield from self._note_missing(tail)
        except Exception as error:
            never_read = isinstance(error, PermissionError) and not tail.reader.source.cursor.offset
            self._lose(
                tail.reader,
                "skipped" if never_read else "unreachable",
                f"cannot be read: {explain(error)}",
            )
        tail.changed = tail.changed or self._schedule.now
        if tail in self.reading:
            self._begin(tail)
            self.reading.remove(tail)
            self.finished_bytes += tail.size
        return self._pause(tail)

    def _begin(self, tail: Tail) -> None:
        self._unbegun -= tail.unbegun
        tail.unbegun = 0

    def _pause(self, tail: Tail) -> float | None:
        state, quiet = tail.reader.source.state, self._schedule.now - tail.changed
        self.live.discard(tail)
        if state == "gone" or tail.passed_over:
            return None
        if tail.scope.pace:
            return tail.scope.pace.after(quiet)
        if tail.grew and quiet < 30:
            self.live.add(tail)
            if state == "reading":
                if self.crowded:  # all in one round, so that they share its commit
                    return LONGEST_LIVE_PAUSE - self._schedule.now % LONGEST_LIVE_PAUSE
                return max(LIVE_PACE.after(quiet), len(self.live) / LIVE_READS)
        return self._schedule.pause(
            LIVE_PACE if tail.grew and state == "reading" else IDLE_PACE, quiet
        )

    def _catch_up(self, tail: Tail) -> Task[None]:
        stat = yield from self._look(tail)
        reader, scope = tail.reader, tail.scope
        if (reader.source.root, reader.source.cluster) != (scope.path, scope.cluster):
            reader.update(root=scope.path, cluster=scope.cluster)
            reader.again = reader.again or (tail.named and not reader.mark.first)
            if reader.source.id:
                self._registry.report(reader)
        idle = not self._follow or self._schedule.now - tail.changed >= LONG_IDLE
        up_to_date = reader.mark.stamp == stat.stamp and (reader.mark.settled or not idle)
        if not tail.passed_over:
            self._registry.patterns_of(reader)
        if up_to_date and not reader.again:
            return
        if kind := tail.passed_over:
            reason = f"its name shows that it is {kind}"
            reader.leave(stat, self._registry.checksum, reason, state="skipped", problem=None)
            self._registry.report(reader)
            return
        if self._follow and not self.reading:
            self.finished_bytes = 0
        tail.size = stat.size
        tail.unbegun = tail.size - tail.done
        self._unbegun += tail.unbegun
        self.reading.add(tail)
        while (yield from self._read_slice(tail, stat, idle)):
            pass

    def _look(self, tail: Tail) -> Task[Stat]:
        """Ask the disk about a file, and note when it last changed."""
        path, disk = tail.reader.source.path, tail.scope.disk
        look = partial(database_stat, disk) if tail.reader.kind == "database" else disk.stat
        priority = LIVE if tail.grew else LOOK
        stat: Stat = yield Job(
            tail.lane, path, partial(look, path), priority, routine=bool(tail.changed)
        )
        if stat.kind != "file":
            raise FileNotFoundError
        now = self._schedule.now
        if not tail.stat:
            tail.changed = stat.modified or now
        elif stat.stamp != tail.stat.stamp:
            tail.changed, tail.grew = now, True
        tail.stat, tail.device, tail.missing = stat, stat.device, False
        tail.changed = min(tail.changed, now)
        return stat

    def _priority(self, tail: Tail, stat: Stat, unread: int) -> float:
        """Live files come first, then those written lately, and among them the small ones.

        A single read begins with the large files. Each slice waits for the one before, so at the
        end such a file would keep only one core busy.
        """
        if not self._follow and stat.size > FIRST_SLICE:
            return IMPORT - 0.25
        known = tail.grew or tail.reader.done
        if self._follow and known and unread <= FIRST_SLICE and not tail.reader.again:
            return LIVE
        return IMPORT + (self._schedule.now - stat.modified > RECENT) + unread / 2**50

    def _reading(self, tail: Tail, stat: Stat, idle: bool) -> Reading:
        registry, scope, path = self._registry, tail.scope, tail.reader.source.path
        options, patterns = registry.options, registry.patterns_of(tail.reader)
        if patterns:
            options = replace(options, patterns=(*patterns, *options.patterns))
        context = Context(
            path=unpacked_name(path),
            options=options,
            zone=scope.zone,
            modified=stat.modified,
            neighbour=Neighbours(scope.disk, path, tail.siblings),
            as_text=path in registry.patterns.by_path,
        )
        expected = tail.named or bool(patterns) or names.named_like_a_log(path)
        return Reading(context, idle, expected, patterns, registry.checksum)

    def _read_slice(self, tail: Tail, stat: Stat, idle: bool) -> Task[bool]:
        """Returns whether there is more to read."""
        reader, scope, source = tail.reader, tail.scope, tail.reader.source
        reading, again = self._reading(tail, stat, idle), reader.again
        unread = max(0, stat.size - (0 if again else reader.done))
        priority, size = self._priority(tail, stat, unread), min(unread, reader.feeder.size)
        fetch = reader.fetcher(scope.disk, reading.expected)
        piece: Slice = yield Job(tail.lane, source.path, fetch, priority, size)
        self._begin(tail)
        period = self._schedule.now // ROUTINE_PAUSE
        in_crowd = self.crowded and priority == LIVE and _is_appended_text(reader, piece)
        if in_crowd and tail.routine and tail.routine.can_wait(piece.data, period):
            return False
        if piece.stat.modified != stat.modified:
            reading = reading._replace(context=amend(reading.context, modified=piece.stat.modified))
        if piece.unpacker:
            tail.size = int(stat.size * piece.unpacker.ratio)
        answer = yield from self._ask_worker(tail, piece, reading, priority)
        if tail.reader.source is not source or reader.again != again:  # changed meanwhile
            return True
        fresh, had_points = not source.cursor.offset, bool(reader.mark.first)
        try:
            chunks = _chunks(reader, piece, reading, answer)
        except Rewritten:
            self._lose(reader, "replaced")
            tail.reader = Reader(Source(0, source.path, scope.path, scope.cluster))
            yield from self._seek_rotated(tail, source)
            return True
        newly_known = fresh or (reader.mark.first and not had_points)
        if newly_known and reader.source.cursor.offset and reader.kind != "database":
            known, how = yield from self._find_same_file(tail, fresh)
            if known and how == "copy":
                self._registry.note_copy(reader, known, piece.stat)
                return False
            if known:
                self._hand_over(tail, known)
                return True
        self._registry.report(reader, *chunks)
        tail.routine = Routine.of(piece.data, chunks, period) if in_crowd else None
        return reader.more

    def _ask_worker(
        self, tail: Tail, piece: Slice, reading: Reading, priority: float
    ) -> Task[Answer | None]:
        """Have a slice of an import parsed elsewhere, if that is worth it and a worker is free."""
        if priority == LIVE or len(piece.data) < WORTH_SENDING or tail.scope.disk is not LOCAL:
            return None
        kind = tail.reader.kind or ("binary" if b"\0" in piece.data[:WINDOW] else "text")
        more_than = partial(self._has_other_work, tail)
        large = kind == "binary" and tail.size > FIRST_SLICE
        dense = large and not reading.context.path.endswith(".wandb")
        worker = self.workers.free(kind, more_than, is_last=piece.at_end, dense=dense)
        if worker is None:
            return None
        # One text is sent sooner than many names. A name that it holds by chance costs a look.
        siblings = tail.siblings
        joined = "/".join(siblings) if siblings and len(siblings) < FEW_SIBLINGS else None
        neighbours = Neighbours(LOCAL, tail.reader.source.path, joined)
        reading = reading._replace(context=amend(reading.context, neighbour=neighbours))
        work = partial(read_copy, tail.reader.state(), piece._replace(unpacker=None), reading)
        tail.with_worker = True
        try:
            answer: Answer | None = yield from worker.do(
                work, tail.reader.source.path, len(piece.data)
            )
        finally:
            tail.with_worker = False
        return answer

    def _has_other_work(self, tail: Tail, size: int) -> bool:
        """Whether more than so many bytes are left to read here, while a worker has this file."""
        if self._unbegun > size:
            return True
        others = (
            other
            for other in self.reading
            # While following, all of an import is better done elsewhere.
            if self._follow or not (other is tail or other.with_worker)
        )
        return any(left > size for left in accumulate(other.size - other.done for other in others))

    def _find_same_file(
        self, tail: Tail, fresh: bool
    ) -> Task[tuple[Reader | None, Relation | None]]:
        """The known source, if any, of which a file is a copy or the continuation."""
        reader, path, compared = tail.reader, tail.reader.source.path, set[Reader]()
        reader.unreported = True
        others: list[Reader] = []
        try:
            while len(compared) < MOST_COMPARED:
                if not others:  # more may have been read meanwhile
                    found = self._registry.identity.candidates(reader, fresh)
                    if not (others := [other for other in found if other not in compared]):
                        break
                other, then = others[0], others[0].source
                is_new = not reader.source.id
                work = partial(relation, tail.scope.disk, path, is_new, then, self._disk_of(other))
                how: Relation | None = yield Job(tail.lane, path, work, LOOK)
                read_on = other.source.cursor.offset != then.cursor.offset
                if other.source.path != then.path or (how == "successor" and read_on):
                    continue  # the answer is out of date
                if how and other.source.cursor.offset and not other.unreported:
                    return other, how
                compared.add(others.pop(0))
        except Exception:  # what was just parsed is dropped, so the cursor must go back
            self._registry.report(reader, reader.forget())
            raise
        finally:
            reader.unreported = False
        return None, None

    def _hand_over(self, tail: Tail, known: Reader) -> None:
        new, old_tail = tail.reader, self._tail_of(known)
        self._registry.exchange(known, new, followed=bool(old_tail))
        tail.reader = known
        if old_tail:
            old_tail.reader = new
            self._wake(old_tail)

    def _tail_of(self, reader: Reader) -> Tail | None:
        tail = self.tails.get(reader.source.path)
        return tail if tail and tail.reader is reader else None

    def _disk_of(self, reader: Reader) -> Disk | None:
        path = reader.source.path
        if reader.source.state in ("replaced", "gone", "unreachable"):
            return None
        if tail := self._tail_of(reader):
            return tail.scope.disk
        return None if is_url(path) or path == STDIN else LOCAL

    def _note_missing(self, tail: Tail) -> Task[None]:
        reader, scope, source = tail.reader, tail.scope, tail.reader.source
        tail.missing = True
        look = partial(scope.can_see, parent(source.path))
        deleted = yield Job(tail.lane, source.path, look, LOOK, routine=bool(tail.changed))
        if tail.reader is not reader:
            return
        if deleted or not source.id:
            self._lose(reader, "gone")
            yield from self._seek_rotated(tail, source)
        else:
            self._lose(reader, "unreachable", "its folder cannot be seen")

    def _seek_rotated(self, tail: Tail, source: Source) -> Task[None]:
        """Follow a file to a name such as `train.log.1`, which the root `*.log` leaves out."""
        scope = tail.scope
        if source.cursor.offset and source.path != STDIN and not scope.matches(parent(source.path)):
            path = yield Job(tail.lane, source.path, partial(rotated_to, scope.disk, source), LOOK)
            if path:
                self.found(Found(scope, path, tail.device, None))
                self.touch(path)

    def _lose(self, reader: Reader, state: SourceState, problem: str | None = None) -> None:
        for copy in self._registry.lose(reader, state, problem):
            self.touch(copy.source.path)
