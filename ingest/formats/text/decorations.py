"""What surrounds a line's own words: colour codes, rank labels, logger names and progress bars."""

from __future__ import annotations

import re
from functools import lru_cache

_CODE = r"(?:\[[0-9;?]{0,40}[A-Za-z]|[()][A-Z])"
ESCAPE = rf"\x1b{_CODE}"
_ESCAPE = re.compile(ESCAPE)
# It begins with the escape itself, which `re` can skip ahead to.
_ESCAPE_BETWEEN_DIGITS = re.compile(rf"\x1b(?<=\d\x1b){_CODE}(?:{ESCAPE}){{0,7}}(?=\d)")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f\xa0\u2007\u200b\u202f\ufeff]")

_COLLECTED = re.compile(
    r"\d+-\d+-\d+T\d+:\d+:[\d.]+(?:Z|[+-]\d+:\d+) (?:std(?:out|err) [FP] )?"  # Docker, Kubernetes
    r"|\d+\.\d+s[ \t]\d+[ \t]"  # Kaggle
)
_LABEL = re.compile(
    r"""(?:
      [ ]{0,6}\d{1,6}:(?:[ ]|$|(?=\[))                      # srun --label
    | [ ]?\[(?:rank|default|trainer|worker|node|gpu|proc|process|r)
      [ _:=-]?\d+(?:/\d+)?\]:?                              # torchrun, home-made
    | \[\d+,\d+\]<std(?:out|err)>:                          # mpirun --tag-output
    | \[pod/[\w./-]{1,200}\][ ]                             # kubectl logs --prefix
    | \((?:[\w.]{1,60}(?:\[rank=\d+\])?,?[ ](?:rank=\d+,[ ])?)?pid=\d+
      (?:,[ ]ip=[\d.]+)?\)[ ]                               # Ray, SkyPilot
    | [a-z][\w-]{0,40}ing/\d+[ ]                            # NeMo-Run
    | [a-z][\w.-]{0,60}[-_]\d+[ ]{1,20}\|[ ]                # docker compose
    | (?!step|iter|epoch|it\d|ep\d|batch|loss|top|fp|bf|layer|stage|acc|beta)
      (?:[a-z][a-z0-9.-]{0,60}\d(?:\.[a-z][a-z.-]{1,60})?|\d+\.\d+\.\d+\.\d+)
      :[ ](?![-\d.]+$)                                      # pdsh
    )+""",
    re.VERBOSE | re.IGNORECASE,
)
# A rank named after the time stamp.
_INNER_LABEL = re.compile(
    r"[\[(|] ?(?:rank|gpu|process)[ _:=-]{0,2}\d+|\brank[ _:=]{0,2}\d+\b", re.IGNORECASE
)
_NAMED_RANK = re.compile(
    r"(?:(?<!local.)(?<!node.)(?<!lora.)(?<![dtpe]p.)(?<![a-z])rank|\[gpu|\[process)"
    r"[ _:=-]{0,2}(\d{1,6})\b",
    re.IGNORECASE,
)
_NAMED_WITHIN = 120  # characters
_RANK_LABEL = re.compile(
    r" *(\d{1,6}): ?| ?\[[A-Za-z]+[ _:=-]?(\d{1,6})(?:/\d+)?\]:?|\[\d+,(\d{1,6})\]<\w+>:"
    r"|\(.*\brank=(\d{1,6}),.*"
)
_LEVEL = r"(?:INFO|WARNING|WARN|DEBUG|ERROR|CRITICAL|NOTICE)"
_LOGGER = re.compile(
    rf"""(?:\s*(?:
      \[[^\]\n]{{0,80}}(?:\d:\d+:\d|\.py|{_LEVEL}|[Rr]ank)[^\]\n]{{0,80}}\]
    | \[[a-zA-Z_][\w.]{{0,60}}\]
    | (?:[IWE]?[\d/.-]{{2,10}}[ T])?\d+:\d+:\d+(?:[.,]\d+)?Z?
    | [-|:][ ]?[\w.]{{1,60}}[ ]?(?=[-|:][ ]?{_LEVEL})
    | [-|:]?[ ]?{_LEVEL}\b(?::[\w.]{{1,60}}:|[ ]{{1,6}}[-|][ ][\w.:<>]{{1,80}}[ ](?=[-|]))?
    | [\w./]{{1,80}}:\d+[ ]>> | >> | [-|:](?=\s)
    )){{1,10}}+""",
    re.VERBOSE,
)
_BAR_SIGNS = ("%|", "% |", "it [", "batch [", "step [", "steps [", "/? [")
_BAR = re.compile(
    r"(?<![\d.])(?:\d+%\s?\|[^|]{0,300}\|\s*(?P<count>\d+)/(?P<total>\d+)"
    r"|(?P<alone>\d+)(?:it|batch|steps?|/\?))"
    r" \[[\d:]+(?:<[\d:?]+)?, *[^,\]]{1,40}(?P<postfix>(?:[^\[\]]|\[[^\[\]]{0,200}\]){0,2000}+)\]"
)


def plain(raw: bytes) -> str:
    """A line as a terminal would show it. Numbers that only a colour code separates stay apart."""
    text = raw.decode(errors="replace")
    if "\x1b" in text:
        text = _ESCAPE.sub("", _ESCAPE_BETWEEN_DIGITS.sub(" ", text))
    return text if text.isprintable() else _CONTROL.sub(" ", text)


# This and `message_start` are asked several times about one line.
@lru_cache(maxsize=8)
def prefix_length(text: str) -> int:
    """How many of a line's first characters a launcher or a log collector put there."""
    end = found.end() if (found := _LABEL.match(text)) else 0
    if not (collected := _COLLECTED.match(text, end)):
        return end
    return (_LABEL.match(text, collected.end()) or collected).end()


def label_span(text: str) -> tuple[int, int]:
    """Where a line names the process that printed it; empty if it does not."""
    start = collected.end() if (collected := _COLLECTED.match(text)) else 0
    found = _LABEL.match(text, start) or _named(_INNER_LABEL, text, 0)
    return found.span() if found else (0, 0)


def rank_span(text: str) -> tuple[int, int]:
    """Where a line gives the rank that printed it; empty if it does not.

    Under two launchers' labels, one is a node and the other a rank within it, so neither will do.
    """
    start = collected.end() if (collected := _COLLECTED.match(text)) else 0
    end = labels.end() if (labels := _LABEL.match(text, start)) else start
    found = _named(_NAMED_RANK, text, end) or _RANK_LABEL.fullmatch(text, start, end)
    return found.span(found.lastindex or 0) if found else (0, 0)


def _named(pattern: re.Pattern[str], text: str, start: int) -> re.Match[str] | None:
    """A rank that is named soon after `start`. Both patterns are slow to find nothing."""
    lowered = text[start : start + _NAMED_WITHIN].lower()
    possible = "rank" in lowered or "gpu" in lowered or "process" in lowered
    return pattern.search(text, start, start + _NAMED_WITHIN) if possible else None


@lru_cache(maxsize=8)
def message_start(text: str) -> int:
    """Where the program's own words begin, after the labels, the time and the logger's name."""
    start = prefix_length(text)
    return found.end() if (found := _LOGGER.match(text, start)) else start


def find_bar(text: str) -> re.Match[str] | None:
    """A tqdm progress bar. Its groups are `count` and `total`, or else `alone`, and `postfix`."""
    possible = " [" in text and any(map(text.__contains__, _BAR_SIGNS))
    return _BAR.search(text) if possible else None


def own_words(text: str) -> str:
    """A line without its process's label, or a progress bar that it was printed after."""
    return words_after(text, prefix_length(text), find_bar(text))


def words_after(text: str, prefix: int, bar: re.Match[str] | None) -> str:
    """`own_words`, where the line's label and bar have been looked for."""
    if bar:
        return text[bar.end() :]
    return text[prefix:].removeprefix(" ") if prefix else text
