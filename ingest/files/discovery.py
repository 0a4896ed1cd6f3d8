"""Walking the roots for files that may be logs, and noticing new ones."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from msgspec import field

from domain.logs import Problem
from ingest.files import names
from ingest.files.disks import MISSING, STDIN, Entry, Kind, Stat, explain
from ingest.files.roots import Scope, join, parent
from ingest.follow.events import MAX_WATCHES, Watch
from ingest.follow.io_pool import Job, Task
from ingest.follow.schedule import Chore, Pace, Schedule

MAX_ENTRIES = 50_000  # in one folder: years of Slurm logs, but not a folder of images
MAX_FOLDERS = 100_000  # under one root, as is the next
MAX_FILES = 100_000
MAX_DEPTH = 32
# Files under one root that are listed as skipped for their name; the rest go unmentioned.
MAX_PASSED = 200

ROOT_PACE, FOLDER_PACE = Pace(1, 2), Pace(25, 30)
# Times as long between listings as between looks at a file, since they cost more.
REMOTE_LISTING = 5
MAX_WATCHED = 4096  # folders; the user's other programs need inotify watches too
# Seconds after which a folder is listed though its time has not changed, since some mounts keep
# none.
RELIST = 600.0
COARSE_CLOCK = 2.0  # a folder changed this lately may change again under the same time
# Stands for the device of a link until its target has answered, so that a hung one holds up only
# other links.
LINKS = -1
SEARCH = 2.0  # priority: after looks at known files, before imports


class Found(NamedTuple):
    scope: Scope
    path: str
    device: int | None
    siblings: Collection[str] | None


class _Folder(Chore):
    scope: Scope
    path: str
    depth: int
    device: int | None = None
    is_link: bool = False
    taken: bool = False  # it has turned out to be a link to a file
    stamp: tuple[int, float, int] | None = None
    listed: float = 0.0
    changed: float = 0.0
    entries: dict[str, Kind] = field(default_factory=dict)


class Discovery:
    def __init__(
        self,
        schedule: Schedule,
        exclude: Sequence[str],
        found: Callable[[Found], None],
        lost: Callable[[str], None],
    ) -> None:
        self._schedule = schedule
        self._exclude = frozenset(exclude)
        self._found = found
        self._lost = lost
        self._folders: dict[tuple[Scope, str], _Folder] = {}
        self._real_roots: dict[Scope, str] = {}
        self._link_targets: dict[tuple[Scope, str], _Folder] = {}
        self._counts: Counter[tuple[Scope, str]] = Counter()
        self._problems: dict[str, Problem] = {}
        self._scopes: list[Scope] = []
        self._single_files: set[Scope] = set()
        self.version = 0  # rises when a folder's entries change

    def add(self, scope: Scope) -> None:
        self._scopes.append(scope)
        self._enter(scope, scope.base, 0)

    def touch(self, path: str) -> None:
        """Look again soon at a folder that is being searched."""
        for scope in self._scopes:
            if folder := self._folders.get((scope, path)):
                folder.stamp = None
                self._schedule.wake(folder, partial(self._visit, folder))

    def watches(self) -> list[Watch]:
        """Where file events are worth having.

        A whole tree is watched if nothing in it was walked past, and otherwise single folders.
        """
        local = [
            folder for folder in self._folders.values() if folder.listed and not folder.scope.remote
        ]
        whole: dict[str, bool] = {}
        for folder in sorted(local, key=lambda folder: -folder.depth):
            below = [
                join(folder.path, name) for name, kind in folder.entries.items() if kind == "folder"
            ]
            whole[folder.path] = len(local) <= MAX_WATCHED and all(
                whole.get(path) for path in below
            )
        tops = [folder for folder in local if folder.is_link or not whole.get(parent(folder.path))]
        tops.sort(key=lambda folder: (folder.depth > 0, -folder.changed))
        files = [
            parent(scope.path)
            for scope in self._scopes
            if not scope.remote and scope in self._single_files
        ]
        watches = [Watch(folder.path, whole[folder.path]) for folder in tops] + [
            Watch(path, False) for path in files
        ]
        return list(dict.fromkeys(watches))[:MAX_WATCHES]

    def problems(self, searched: bool) -> list[Problem]:
        empty = [
            Problem(
                scope.path,
                (
                    "no log file matches this pattern"
                    if scope.glob
                    else "this folder holds no log files"
                ),
            )
            for scope in self._scopes
            if searched and not self._counts[scope, "files"] and scope.path not in self._problems
        ]
        return [*self._problems.values(), *empty]

    def _enter(self, scope: Scope, path: str, depth: int, device: int | None = None) -> None:
        if depth and path in self._exclude:
            return
        if known := self._folders.get((scope, path)):
            if known.is_link:  # it may lead somewhere else by now
                self._schedule.wake(known, partial(self._visit, known))
        elif depth > MAX_DEPTH:
            self._problems[path] = Problem(
                path, f"not searched: it is more than {MAX_DEPTH} folders deep"
            )
        elif self._admit(scope, "folders", MAX_FOLDERS):
            folder = self._folders[scope, path] = _Folder(
                scope, path, depth, device, is_link=device == LINKS
            )
            self._schedule.wake(folder, partial(self._visit, folder))

    def _admit(self, scope: Scope, what: str, limit: int) -> bool:
        if self._counts[scope, what] >= limit:
            message = (
                f"only the first {limit:,} {what} under it are read; name the folders that hold the"
                " logs"
            )
            self._problems[f"{scope.path}\0{what}"] = Problem(scope.path, message)
            return False
        self._counts[scope, what] += 1
        return True

    def _visit(self, folder: _Folder) -> Task[float | None]:
        scope, shown = folder.scope, folder.path if folder.depth else folder.scope.path
        if self._folders.get((scope, folder.path)) is not folder:  # dropped since it was woken
            return None
        try:
            if not (yield from self._look(folder)):
                return None
        except Exception as error:
            folder.stamp = None
            self._note_entries(folder, {})
            if (message := (yield from self._explain(folder, error))) is None:
                self._drop(folder)
                return None
            self._problems[shown] = Problem(shown, message)
            folder.changed = folder.changed or self._schedule.now
        quiet = self._schedule.now - folder.changed
        if scope.pace:
            return Pace(
                scope.pace.least * REMOTE_LISTING, scope.pace.most if folder.depth else 60
            ).after(quiet)
        return self._schedule.pause(FOLDER_PACE, quiet) if folder.depth else ROOT_PACE.after(quiet)

    def _explain(self, folder: _Folder, error: Exception) -> Task[str | None]:
        """Why a folder or a link cannot be looked at; None if that deserves no word."""
        unproven_link = folder.is_link and not folder.listed
        if not isinstance(error, MISSING) and not unproven_link:
            return f"cannot be read: {explain(error)}"
        wanted = not folder.depth or (folder.is_link and names.may_be_a_log(folder.path))
        if wanted and isinstance(error, MISSING):
            look = partial(_link_target, folder.scope, folder.path)
            job = Job(
                folder.scope.lane(LINKS), folder.path, look, SEARCH, routine=bool(folder.changed)
            )
            with suppress(OSError):
                if target := (yield job):
                    return f"it is a dangling link: {target} does not exist"
        return None if folder.depth else "no such file or folder"

    def _drop(self, folder: _Folder) -> None:
        del self._folders[folder.scope, folder.path]
        self._counts[folder.scope, "folders"] -= 1
        self._problems.pop(folder.path, None)
        self.version += 1
        if folder.listed:  # it may be back already
            self.touch(parent(folder.path))

    def _look(self, folder: _Folder) -> Task[bool]:
        """Returns whether the folder is worth another look."""
        scope, now = folder.scope, self._schedule.now
        job = partial(
            Job,
            scope.lane(folder.device),
            folder.path,
            priority=SEARCH,
            routine=bool(folder.changed),
        )
        if not folder.depth and scope not in self._real_roots:
            self._real_roots[scope] = yield job(partial(_real_root, scope))
            del self._folders[scope, folder.path]
            folder.path = scope.base
            self._folders[scope, folder.path] = folder
        stat: Stat = yield job(partial(scope.disk.stat, folder.path))
        if folder.is_link and not folder.listed:
            self._problems.pop(folder.path, None)
            target: str = yield job(partial(scope.disk.resolve, folder.path))
            if not self._leads_somewhere_new(folder, target):
                return False
        if stat.kind != "folder":
            return self._note_file(folder, stat)
        if stat.stamp == folder.stamp and now - RELIST < folder.listed <= now and not scope.remote:
            return True
        return (yield from self._list(folder, stat))

    def _list(self, folder: _Folder, stat: Stat) -> Task[bool]:
        """Returns whether the folder is worth another look."""
        scope, now = folder.scope, self._schedule.now
        folder.device = stat.device
        listing = partial(scope.disk.entries, folder.path, MAX_ENTRIES + 1)
        found: list[Entry] = yield Job(
            scope.lane(stat.device), folder.path, listing, SEARCH, routine=bool(folder.changed)
        )
        entries = dict(found)
        self._problems.pop(folder.path if folder.depth else scope.path, None)
        if len(entries) > MAX_ENTRIES:
            message = (
                f"not searched: it holds more than {MAX_ENTRIES:,} entries; name the log files"
                " in it"
            )
            self._problems[folder.path] = Problem(folder.path, message)
            return False
        if folder.depth and names.holds_no_logs(entries):
            return False
        if not folder.listed:
            folder.changed = min(stat.modified, now) or now
        elif entries != folder.entries:
            folder.changed = now
        self.version += entries != folder.entries or not folder.listed
        folder.stamp = None if abs(now - stat.modified) < COARSE_CLOCK else stat.stamp
        folder.listed = now or 1e-9
        self._note_entries(folder, entries)
        return True

    def _note_file(self, folder: _Folder, stat: Stat) -> bool:
        """A root, or a link, has turned out not to be a folder."""
        scope = folder.scope
        if folder.depth:
            if stat.kind == "file" and scope.matches(folder.path):
                self._take(Found(scope, folder.path, stat.device, None), is_new=not folder.taken)
            folder.changed, folder.taken = folder.changed or self._schedule.now, True
            return False
        if stat.kind != "file" or scope.glob:
            raise OSError(
                "it is not a folder"
                if scope.glob
                else "it is a pipe or a device; pipe its text to `runsitter ingest -`"
            )
        self._problems.pop(scope.path, None)
        self._counts[scope, "files"] = 1
        if folder.path != STDIN and scope not in self._single_files:
            self._single_files.add(scope)
            self.version += 1
        folder.changed = folder.changed or self._schedule.now
        self._found(Found(scope, folder.path, stat.device, None))
        return folder.path != STDIN

    def _leads_somewhere_new(self, link: _Folder, target: str) -> bool:
        """False for a loop, and for a second name such as `latest`."""
        scope, root, inside = link.scope, self._real_roots[link.scope], join(target, "")
        if join(root, "").startswith(inside) or target in self._exclude:
            return False
        within = target[len(root) :] if inside.startswith(join(root, "")) else None
        if (
            within
            and scope.matches(scope.base + within)
            and not any(map(names.is_passed_folder, within.split("/")))
        ):
            return False
        while target != "/":
            if (
                first := self._link_targets.get((scope, target), link)
            ) is not link and self._folders.get((scope, first.path)) is first:
                return False
            target = parent(target)
        self._link_targets[scope, inside[:-1]] = link
        return True

    def _note_entries(self, folder: _Folder, entries: dict[str, Kind]) -> None:
        scope, before, folder.entries = folder.scope, folder.entries, entries
        for name, kind in before.items() - entries.items():
            self._lost(path := join(folder.path, name))
            counted = not (names.not_a_log(path) or names.is_checkpoint_file(path))
            if kind != "folder" and counted and scope.matches(path):
                self._counts[scope, "files"] = max(0, self._counts[scope, "files"] - 1)
            self.touch(path)
        private = names.tracker_files(entries)
        for name, kind in sorted(entries.items()):
            path, is_new = join(folder.path, name), before.get(name) != kind
            if name in private:
                continue
            if kind == "file" and scope.matches(path):
                self._take(Found(scope, path, folder.device, entries), is_new)
            elif kind == "file" or not scope.leads_to_matches(path) or names.is_passed_folder(name):
                continue
            elif kind == "folder":
                self._enter(scope, path, folder.depth + 1, folder.device)
            elif kind == "link" and not names.not_a_log(name):
                self._enter(scope, path, folder.depth + 1, LINKS)

    def _take(self, found: Found, is_new: bool) -> None:
        scope, path = found.scope, found.path
        if path in self._exclude or names.is_hidden(path) or names.is_checkpoint_file(path):
            return
        if not names.not_a_log(path):
            if (
                self._admit(scope, "files", MAX_FILES)
                if is_new
                else self._counts[scope, "files"] < MAX_FILES
            ):
                self._found(found)
        elif is_new and self._counts[scope, "passed"] < MAX_PASSED:
            self._counts[scope, "passed"] += 1
            self._found(found)


def _link_target(scope: Scope, path: str) -> str | None:
    """Where a path leads, if it is itself a link."""
    unlinked = join(scope.disk.resolve(parent(path)), path.rpartition("/")[2])
    return None if (target := scope.disk.resolve(path)) == unlinked else target


def _real_root(scope: Scope) -> str:
    if scope.glob:
        try:
            scope.disk.stat(scope.path)
            scope.take_literally()
        except MISSING:
            pass
    return scope.disk.resolve(scope.base)
