"""MLflow's file store: <run>/metrics/<name> holds one "milliseconds value step" a line."""

from __future__ import annotations

import re
from pathlib import PurePosixPath

import numpy as np

from domain.logs import Mark
from ingest.formats.base import Context, Format, Parsed
from ingest.formats.settings import parse_config, setting_marks
from ingest.formats.state import restore, stored
from ingest.formats.tables import Cells, Table, TableReader, TableState, label

# Old versions wrote no step, and new ones may add a dataset's name and digest. A caller may give
# the time in seconds.
_POINT = re.compile(
    rb"[ \0]*(\d{10,13}(?:\.\d+)?) ([-+.\deE]+|nan|-?inf)(?: (-?\d+)(?: \S+ \S+)?)? *",
    re.IGNORECASE,
)
_STARTED = re.compile(rb"\s*(?:\d{0,13}|\d{10,13}[ .][-+.\w ]*)\r?")
# A folder cannot be listed from here, so these are the parameters that are looked for.
_PARAMS = (
    "learning_rate lr max_steps warmup_steps save_steps output_dir num_parameters global_batch_size"
    " batch_size epochs"
)


def _recognise(head: bytes, context: Context) -> bool | None:
    if "/metrics/" not in f"/{context.path}":
        return False
    first, ended, _ = head.lstrip().partition(b"\n")
    if _POINT.fullmatch(first.strip()):
        return True
    return None if not ended and _STARTED.fullmatch(first) else False


class _Parser:
    def __init__(self, state: bytes, context: Context) -> None:
        self._state, self._context = restore(state, TableState), context
        parts = PurePosixPath(context.path).parts
        folders = [index for index, part in enumerate(parts[:-1]) if part == "metrics"]
        # A metric's own name may hold "metrics/". The run's folder is named by 32 hexadecimal
        # digits.
        at = next(
            (index for index in folders if re.fullmatch(r"[0-9a-f]{32}", parts[index - 1])),
            max(folders, default=-2),
        )
        self._name, self._to_run = label("/".join(parts[at + 1 :])), "../" * (len(parts) - at - 1)
        self._reader = TableReader(
            self._state, context, {"run_id": parts[at - 1]} if at > 0 else {}
        )

    def state(self) -> bytes:
        return stored(self._state)

    def feed(self, data: bytes, position: int, last: bool) -> Parsed:
        consumed = len(data) if last else data.rfind(b"\n") + 1
        positions, points, marks, at = [], [], [], position
        for line in data[:consumed].splitlines(keepends=True):
            if match := _POINT.fullmatch(line.rstrip()):
                positions.append(at)
                points.append(match.groups())
            elif line.strip() and line.endswith(b"\n"):
                marks.append(Mark(at, "gap", text="a line that is not a time, a value and a step"))
            at += len(line)
        if points and not self._state.lanes:
            marks += self._parameters(positions[0])
        rows = np.arange(len(points))
        columns = {
            name: Cells(rows, raw)
            for name, raw in zip(
                ("timestamp", "value", "step"), zip(*points, strict=True), strict=False
            )
        }
        columns["metric"] = Cells(rows, [self._name] * len(points))
        return Parsed(
            consumed, self._reader.read(Table(np.array(positions, np.int64), columns, marks))
        )

    def _parameters(self, position: int) -> list[Mark]:
        found = {
            key: self._context.neighbour(f"{self._to_run}params/{key}") for key in _PARAMS.split()
        }
        marks = setting_marks(
            {key: text.decode(errors="replace") for key, text in found.items() if text}, position
        )
        meta = parse_config("meta.yaml", self._context.neighbour(f"{self._to_run}meta.yaml") or b"")
        if isinstance(name := meta.get("run_name"), str) and name:
            marks.append(Mark(position, "fact", key="run_name", text=label(name)))
        return marks


MLFLOW = Format("mlflow", "MLflow run folders", "text", _recognise, _Parser)
