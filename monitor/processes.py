"""Which of this machine's processes write to a file, read from Linux's /proc.

It reads only the names that /proc gives, and never touches a file, which could hang on its mount.
Where there is no /proc, or a process is another user's, nothing is found.
"""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache

from msgspec import Struct

SHELLS = frozenset({"bash", "sh", "dash", "zsh", "ksh", "csh", "tcsh", "fish"})
# They pass on what another process prints into a pipe, so that one is the writer.
FILTERS = frozenset({"tee", "cat", "ts", "grep", "sed", "awk", "gawk", "mawk", "tr", "cut", "pv"})
# They copy a log, show another machine's, or merely inherited the file: they are not the job.
ONLOOKERS = frozenset(
    {"tail", "cp", "dd", "rsync", "rclone", "scp", "sftp", "sftp-server", "ssh", "sshd", "curl"}
    | {"wget", "kubectl", "docker", "podman", "journalctl", "vi", "vim", "nano", "sleep"}
    | {"nvidia-smi", "tensorboard", "runsitter", "screen", "script"}
)
LONGEST_PIPELINE = 6


@dataclass(frozen=True)
class Process:
    pid: int
    born: int  # in clock ticks since the boot: with the pid, it names one process for good
    name: str
    parent: int

    @property
    def started(self) -> float:
        return _boot_time() + self.born / os.sysconf("SC_CLK_TCK")

    def lives(self) -> bool:
        now = process(self.pid)
        return now is not None and now.born == self.born


class Handle(Struct, frozen=True):
    """One open file descriptor."""

    pid: int
    fd: str
    target: str  # a path, or "pipe:[inode]"

    def position(self) -> int:
        """Where its last write ended; 0 once it is closed."""
        return int(self._info("pos") or 0)

    def writes(self) -> bool:
        return self._flags() & os.O_ACCMODE != os.O_RDONLY

    def appends(self) -> bool:
        return bool(self._flags() & os.O_APPEND)

    def _flags(self) -> int:
        return int(self._info("flags") or "0", 8)

    def _info(self, field: str) -> str | None:
        found = re.search(rf"(?m)^{field}:\s*(\d+)", _read(f"/proc/{self.pid}/fdinfo/{self.fd}"))
        return found[1] if found else None


class Holders(Struct, frozen=True):
    """Everything that writes to one file."""

    handles: tuple[Handle, ...] = ()  # on the file itself
    processes: frozenset[Process] = frozenset()  # with those behind pipes, and without onlookers

    @property
    def programs(self) -> list[Process]:
        """The job's own processes, without the shells around them and their own children."""
        found = {each.pid: each for each in self.processes if each.name not in SHELLS}
        return sorted((p for p in found.values() if p.parent not in found), key=lambda p: p.born)


def process(pid: int) -> Process | None:
    """None for one that has exited, even if its parent has yet to collect it."""
    head, _, rest = _read(f"/proc/{pid}/stat").rpartition(")")
    fields = rest.split()
    if len(fields) < 20 or fields[0] in "ZX":
        return None
    return Process(pid, born=int(fields[19]), name=head.partition("(")[2], parent=int(fields[1]))


def holders_of(paths: Collection[str]) -> dict[str, Holders]:
    """One pass over the open files of all processes. The paths must be free of links."""
    handles: dict[str, list[Handle]] = defaultdict(list)
    for pid, fd in _open_files():
        target = _link(pid, f"fd/{fd}")
        if target in paths or target.startswith("pipe:"):
            handles[target].append(Handle(pid, fd, target))
    return {path: _holders(path, handles) for path in paths}


def _holders(path: str, handles: dict[str, list[Handle]]) -> Holders:
    own = tuple(handle for handle in handles.get(path, ()) if handle.writes())
    found: set[Process] = set()
    writing = list(own)
    for _ in range(LONGEST_PIPELINE):
        writers = {each for handle in writing if (each := _named(handle.pid))}
        found |= {each for each in writers if each.name not in FILTERS | ONLOOKERS}
        inputs = [_link(each.pid, "fd/0") for each in writers if each.name in FILTERS]
        pipes = [name for name in inputs if name.startswith("pipe:")]
        writing = [handle for pipe in pipes for handle in handles.get(pipe, ()) if handle.writes()]
    return Holders(own, frozenset(found))


@cache
def _boot_time() -> float:
    found = re.search(r"(?m)^btime (\d+)", _read("/proc/stat"))
    return float(found[1]) if found else 0.0


def _named(pid: int) -> Process | None:
    """A shell script goes by its own name, so it is given its shell's."""
    found, program = process(pid), os.path.basename(_link(pid, "exe"))
    return replace(found, name=program) if found and program in SHELLS else found


def _open_files() -> Iterator[tuple[int, str]]:
    for pid in map(int, filter(str.isdecimal, _listed("/proc"))):
        if pid != os.getpid():
            for fd in _listed(f"/proc/{pid}/fd"):
                yield pid, fd


def _link(pid: int, name: str) -> str:
    with suppress(OSError):
        return os.readlink(f"/proc/{pid}/{name}")
    return ""


def _listed(folder: str) -> list[str]:
    with suppress(OSError):
        return os.listdir(folder)
    return []


def _read(path: str) -> str:
    with suppress(OSError), open(path, errors="replace") as file:
        return file.read()
    return ""
