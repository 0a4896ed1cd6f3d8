"""Finds the messages in a line: what a launch says that it is doing."""

from __future__ import annotations

import re
from collections.abc import Iterable

from ingest.formats.text.framework_messages import FRAMEWORK_MESSAGES
from ingest.formats.text.home_made_messages import HOME_MADE_MESSAGES

MESSAGES = (*FRAMEWORK_MESSAGES, *HOME_MADE_MESSAGES)


def _rows_by_hint() -> dict[str, list[int]]:
    rows: dict[str, list[int]] = {}
    for row, message in enumerate(MESSAGES):
        rows.setdefault(message.hint, []).append(row)
    return rows


_ROWS = _rows_by_hint()
HINTS = _ROWS.keys()
_JOB_STARTS = re.compile(
    r"\b(?:session|run|script|job) (?:started|starting|begins)\b"
    r"|\b(?:starting|new) (?:a )?(?:new )?(?:training )?(?:session|run|job)\b",
    re.IGNORECASE,
)


def says_job_starts(text: str) -> bool:
    """Too loose for any line, but enough for one that also opened the file."""
    return _JOB_STARTS.search(text) is not None and "epoch" not in text.lower()


def only_names_host(rows: tuple[int, ...]) -> bool:
    return len(rows) == 1 and MESSAGES[rows[0]].action == "rank_host"


def find_messages(words: str, hints: Iterable[str]) -> tuple[int, ...]:
    """The rows of `MESSAGES` that fit a line: any number of facts, and one thing that happened.

    `hints` has all of `HINTS` that the line holds.
    """
    found: list[int] = []
    happened, lowered_words = False, words.lower()
    for row in sorted([row for hint in hints for row in _ROWS.get(hint, ())]):
        message = MESSAGES[row]
        is_fact = message.action in ("fact", "rank_host")
        guesses = message.generic and message.action == "fact"
        spoken_for = (guesses and bool(found)) if is_fact else happened
        # "Training interrupted! Saving checkpoint" tells of both.
        spoken_for &= not (message.generic and message.action == "died")
        if not spoken_for and message.may_match(lowered_words) and message.search(words):
            found.append(row)
            happened |= not is_fact
    return tuple(found)
