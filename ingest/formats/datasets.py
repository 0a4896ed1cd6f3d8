"""Tables and JSON that are no logs.

Recognising them keeps the text reader from searching a dataset for steps.
"""

from __future__ import annotations

import re

from domain.errors import LogError
from ingest.formats.base import Context, Format, Parser

_OPENING = 8192
_KEY = re.compile(rb'"([^"\\]{1,80})"\s*:')
_NUMBERS = re.compile(rb"\s*\d[-+.\deE:TZ]*(?:[ ,;\t|]+[-+.\d][-+.\deE:TZ]*){1,30}\r?\n")
# A JSON line with one of these is a logging library's: the text in it may hold the metrics.
_MESSAGE_KEYS = frozenset({b"message", b"msg", b"log", b"levelname", b"severity", b"textPayload"})


class NotALog(LogError):
    """A file that is plainly something else, and deserves no warning."""


def _recognise(head: bytes, context: Context) -> bool | None:
    path = context.path.lower()
    if context.options.patterns:
        return False  # the user's own pattern may find what no reader does
    if path.endswith((".json", ".jsonl", ".ndjson")):
        keys = set(_KEY.findall(head[:_OPENING]))
        return head.lstrip()[:1] in (b"{", b"[") and bool(keys) and not keys & _MESSAGE_KEYS
    # Rows of bare numbers may be a log with no header, which the text reader offers for a pattern.
    return path.endswith((".csv", ".tsv")) and b"\n" in head.strip() and not _NUMBERS.match(head)


def _refuse(state: bytes, context: Context) -> Parser:
    raise NotALog("it holds no step with a loss, so it is taken for a dataset or a config file")


DATASET = Format(
    "dataset", "Datasets and config files, which are passed over", "text", _recognise, _refuse
)
