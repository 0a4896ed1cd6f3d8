"""A curve downloaded from TensorBoard, whose run and metric are named only by its file."""

from __future__ import annotations

import re
from pathlib import PurePosixPath

from msgspec import Struct

from ingest.formats.columns import role
from ingest.formats.names import canonical, is_evaluation

_NAME = re.compile(r"run[-_](?P<run>.*?)[-_]tag[-_](?P<tag>.+?)(?: ?\(\d+\))?")
_SHAPES = (["time", "step", "value"], ["step", "value"])


class Download(Struct, frozen=True):
    metric: str
    facts: dict[str, str]
    evaluation: bool = False

    def names(self, header: list[str]) -> list[str]:
        """A header, with the metric in place of "Value" if it is a download's."""
        kinds = [role(name).kind for name in header if name]
        if not any(sorted(kinds) == sorted(shape) for shape in _SHAPES):
            return header
        if "time" not in kinds and canonical(self.metric) is None:
            return header
        return [self.metric if role(name).kind == "value" else name for name in header]


def download_of(path: str) -> Download:
    file = PurePosixPath(path)
    if match := _NAME.fullmatch(file.stem):
        # The id joins the downloads of one run's several metrics.
        return Download(
            match["tag"],
            {"run_id": f"{file.parent}/{match['run']}"},
            is_evaluation(match["run"][-12:]),
        )
    # Newer versions name the file after the run alone, so people rename it after the metric.
    return Download(file.stem if role(file.stem).kind == "metric" else f"{file.stem} value", {})
