"""The part of the config that analysis depends on.

It is stored with the results, so every reader sees what the monitor saw.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import msgspec
from msgspec import Struct

from domain.edits import Edit
from domain.metrics import Goal
from domain.options import RunOptions, Signature
from ingest.files.roots import public_path
from monitor.config import Config, options_for
from store.catalog import Catalog

ANALYSIS_VERSION = 4  # raise it when a release should analyse stored runs again


class Tuning(Struct, frozen=True):
    aliases: dict[str, str] = {}
    signatures: tuple[Signature, ...] = ()
    runs: dict[str, dict[str, Any]] = {}
    root_names: dict[str, str] = {}

    @classmethod
    def of(cls, config: Config) -> Tuning:
        names = {public_path(root.path): root.name for root in config.sources if root.name}
        tuning = cls(dict(config.aliases), config.signatures, config.runs, names)
        # As it compares once stored.
        return msgspec.msgpack.decode(msgspec.msgpack.encode(tuning), type=cls)

    def options(self, names: Sequence[str], edits: Sequence[Edit]) -> RunOptions:
        """What the config says of a run under any of its names, then what people set since."""
        options = options_for(names, self.runs)
        if choice := next((edit for edit in reversed(edits) if edit.kind == "headline"), None):
            goal: Goal | None = None if not choice.value else "max" if choice.value > 0 else "min"
            options = replace(options, headline=choice.text or None, goal=goal)
        planned = {
            *options.planned_steps,
            *(edit.step for edit in edits if edit.kind == "planned" and edit.step is not None),
        }
        sensitivity = next(
            (edit.value for edit in reversed(edits) if edit.kind == "sensitivity"), None
        )
        return replace(
            options,
            planned_steps=tuple(sorted(planned)),
            sensitivity=sensitivity or options.sensitivity,
        )


class Analysed(Struct, frozen=True):
    """What the stored run records take into account."""

    tuning: Tuning = Tuning()
    version: int = ANALYSIS_VERSION
    revision: int = 0  # of the catalog, as the sources were read
    edit: int = 0  # the last one's id
    grouped: bool = True  # whether the grouping has seen all that the records have

    @classmethod
    def load(cls, catalog: Catalog) -> Analysed:
        return (
            msgspec.msgpack.decode(stored, type=cls)
            if (stored := catalog.state("analysed"))
            else cls()
        )

    def save(self, catalog: Catalog) -> None:
        catalog.set_state("analysed", msgspec.msgpack.encode(self))
