"""Patterns that people apply to a file from the Sources page.

They are kept in the store, where the monitor looks for them in each round. A pattern is also used
for files whose paths differ only in their numbers, such as the logs of later launches.
"""

from __future__ import annotations

from collections import defaultdict

import msgspec
from msgspec import Struct

from domain.errors import UsageError
from ingest.pattern_sandbox import try_safely
from store.catalog import Catalog
from store.mirror import stored_sources

MAX_APPLIED = 100  # each is tried on every line of its files
_KEY = "patterns"


class AppliedPattern(Struct, frozen=True, kw_only=True):
    path: str
    pattern: str
    author: str
    time: float


def applied(catalog: Catalog) -> tuple[AppliedPattern, ...]:
    stored = catalog.state(_KEY)
    return msgspec.msgpack.decode(stored, type=tuple[AppliedPattern, ...]) if stored else ()


def patterns_by_path(catalog: Catalog) -> dict[str, tuple[str, ...]]:
    found: dict[str, tuple[str, ...]] = defaultdict(tuple)
    for item in applied(catalog):
        found[item.path] += (item.pattern,)
    return dict(found)


def apply_pattern(catalog: Catalog, path: str, pattern: str, author: str, now: float) -> None:
    """Store a pattern for a file. Raises `UsageError` unless it reads one of the lines shown."""
    sources = [s for s in stored_sources(catalog) if s.path == path and s.state != "replaced"]
    if not sources:
        raise UsageError(f"{path} is not one of the store's sources.")
    if any((item.path, item.pattern) == (path, pattern) for item in applied(catalog)):
        return
    lines = sources[-1].preview
    if not any(try_safely(pattern, lines)) and lines:
        raise UsageError("The pattern reads none of the lines shown, so it was not applied.")
    new = AppliedPattern(path=path, pattern=pattern, author=author, time=now)
    with catalog.writing():
        if len(others := _others(catalog, path, pattern)) >= MAX_APPLIED:
            raise UsageError(f"At most {MAX_APPLIED} patterns can be applied. Remove one first.")
        catalog.set_state(_KEY, msgspec.msgpack.encode([*others, new]))


def remove_pattern(catalog: Catalog, path: str, pattern: str) -> None:
    """The files that were read with it are read again without it."""
    with catalog.writing():
        catalog.set_state(_KEY, msgspec.msgpack.encode(_others(catalog, path, pattern)))


def _others(catalog: Catalog, path: str, pattern: str) -> list[AppliedPattern]:
    return [item for item in applied(catalog) if (item.path, item.pattern) != (path, pattern)]
