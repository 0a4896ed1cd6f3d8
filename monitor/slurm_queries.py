"""Runs Slurm's read-only commands, and reads their answers."""

from __future__ import annotations

import os
import re
import subprocess
from collections.abc import Collection
from typing import NamedTuple

from msgspec import Struct

TIMEOUT = 30.0
# The name comes last in both, since it may hold the separator.
SQUEUE_FIELDS = "%i|%A|%T|%V|%S|%e|%r|%E|%u|%Z|%j"
SACCT_FIELDS = "JobID,JobIDRaw,State,End,User,WorkDir,JobName"


class Family(NamedTuple):
    """What the jobs of a chain share, and so do those of many a sweep."""

    user: str
    folder: str
    name: str


class JobRow(Struct, frozen=True, kw_only=True):
    """A job as `squeue` or `sacct` prints it."""

    id: str  # "120_3" for a task of an array, and "120_[4-9%1]" for its tasks that have not begun
    raw_id: str  # "123": what $SLURM_JOB_ID holds
    state: str = ""
    family: Family = Family("", "", "")
    submitted: float | None = None
    started: float | None = None
    ended: float | None = None  # or when it will have to
    reason: str = ""
    dependency: str = ""

    @property
    def ids(self) -> tuple[str, ...]:
        """Those by which a log may name it."""
        return () if "[" in self.id else (self.id, self.raw_id)

    @property
    def held(self) -> bool:
        """Whether it will never start unless somebody sees to it. A running job can be held too."""
        stuck = re.search("held|neversatisfied", self.reason.lower()) is not None
        return self.state.endswith("_HOLD") or (stuck and self.state == "PENDING")

    def depends_on(self, other: JobRow) -> bool:
        named = re.findall(r":(\d+(?:_[\d*]+)?)", self.dependency)
        if other.id in named or other.raw_id in named:
            return True
        # One array may follow another, task by task.
        array, _, index = other.id.partition("_")
        return f"{array}_*" in named and self.family == other.family and self._has_task(index)

    def _has_task(self, index: str) -> bool:
        tasks = self.id.partition("_")[2].partition("%")[0]
        spans = re.findall(r"(\d+)(?:-(\d+))?", tasks)
        return any(int(low) <= int(index) <= int(high or low) for low, high in spans)


def queue(users: Collection[str]) -> list[JobRow] | None:
    """The users' jobs, with those that ended in the last few minutes; None with no answer."""
    flags = ("--noheader", "--all", "--states=all", f"--format={SQUEUE_FIELDS}")
    output = _ask("squeue", *flags, f"--user={','.join(sorted(users))}")
    if output is None:
        return None
    return [_queue_row(fields) for fields in _split(output, SQUEUE_FIELDS.count("|") + 1)]


def accounts(job_ids: Collection[str]) -> list[JobRow]:
    """What accounting knows of these jobs; nothing where the cluster keeps none."""
    if not job_ids:
        return []
    flags = ("--noheader", "--parsable2", "--allocations", f"--format={SACCT_FIELDS}")
    output = _ask("sacct", *flags, f"--jobs={','.join(job_ids)}") or ""
    return [_account_row(fields) for fields in _split(output, SACCT_FIELDS.count(",") + 1)]


def output_file(job_id: str) -> str | None:
    """Where Slurm writes a job's standard output."""
    found = re.findall(r"(?m)^ *StdOut=(.+)$", _ask("scontrol", "show", "job", job_id) or "")
    return found[0] if len(found) == 1 else None


def _split(output: str, count: int) -> list[list[str]]:
    rows = (line.strip().split("|", count - 1) for line in output.splitlines())
    return [fields for fields in rows if len(fields) == count]


def _queue_row(fields: list[str]) -> JobRow:
    id_, raw_id, state, submitted, started, ended, reason, dependency, *family = fields
    return JobRow(
        id=id_,
        raw_id=raw_id,
        state=state,
        family=Family(*family),
        submitted=_epoch(submitted),
        started=_epoch(started),
        ended=_epoch(ended),
        reason=reason,
        dependency=dependency,
    )


def _account_row(fields: list[str]) -> JobRow:
    id_, raw_id, state, ended, *family = fields
    state = state.partition(" ")[0]  # "CANCELLED by 1000"
    return JobRow(id=id_, raw_id=raw_id, state=state, family=Family(*family), ended=_epoch(ended))


def _epoch(text: str) -> float | None:
    return float(text) if text.isdecimal() else None


def _ask(*command: str) -> str | None:
    """None where the tool is absent or fails, which must never look like an empty queue."""
    # The user's own SQUEUE_STATES and the like would hide jobs.
    hiding = ("SQUEUE_", "SACCT_")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(hiding)}
    try:
        return subprocess.run(
            command,
            env=environment | {"SLURM_TIME_FORMAT": "%s"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=TIMEOUT,
            check=True,
        ).stdout
    except (OSError, subprocess.SubprocessError):
        return None
