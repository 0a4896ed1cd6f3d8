"""Tells quickly which of many texts, or which of many patterns, a line may hold.

`re` tries each alternative of a pattern at each character, which takes most of the time spent on a
line that matches none. Logs use few distinct words, so here each word is searched once, and a line
costs one look-up a word.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property, lru_cache

_ONLY_LETTERS = bytes(byte if bytes([byte]).islower() else ord(" ") for byte in range(256))
_MOST_WORDS = 1 << 15  # that are remembered
_LONGEST_WORD = 100
_START = 3  # letters by which a word of a hint is looked up, as `Hints.__missing__` zips them

_REPEAT = r"(?:[*+?]|\{\d*,?\d*\})[+?]?"
_TOKEN = re.compile(
    rf"""(?P<text>(?:(?:[^\\\[()|.^$*+?{{]|\\\W)(?![*+?{{]))+)
    | (?P<opens>\((?:\?(?:[:>]|<?[=!]|-?i:|P<\w+>))?(?!\?))
    | (?P<closes>\))(?P<repeat>{_REPEAT})?
    | (?P<bar>\|)
    | (?P<unknown>\(|\\[0-9NUux])
    | (?:\[\^?\]?(?:\\.|[^\]])*\]|\\.|.)(?:{_REPEAT})?""",
    re.VERBOSE | re.DOTALL,
)
_ESCAPED = re.compile(r"\\(.)", re.DOTALL)
_OPTIONAL = ("*", "?", "{0", "{,")

# What a line must hold for a pattern to match in it: one lower-case text from each set.
Needs = list[set[str]]


@lru_cache(maxsize=2)  # several tables are asked about one line
def _words_of(lowered: str) -> list[bytes]:
    """The runs of the letters a to z."""
    return lowered.encode("ascii", "replace").translate(_ONLY_LETTERS).split()


class Hints(dict[bytes, tuple[str, ...]]):
    """Some lower-case texts. For each word met so far, it holds those that the word suggests."""

    def __init__(self, hints: Iterable[str]) -> None:
        self._wordless: set[str] = set()
        self._by_start: dict[tuple[int, ...], list[tuple[bytes, str]]] = {}
        for hint in set(hints):
            word = max(_words_of(hint), key=len, default=b"")
            if len(word) < _START:
                self._wordless.add(hint)
            else:
                self._by_start.setdefault(tuple(word[:_START]), []).append((word, hint))

    def __missing__(self, word: bytes) -> tuple[str, ...]:
        hints: tuple[str, ...] = ()
        for start in self._by_start.keys() & zip(word, word[1:], word[2:], strict=False):
            hints += tuple(hint for part, hint in self._by_start[start] if part in word)
        if len(self) >= _MOST_WORDS:
            self.clear()
        if len(word) <= _LONGEST_WORD:
            self[word] = hints
        return hints

    def found_in(self, lowered: str) -> list[str]:
        """Those that a lower-case line holds, in no order."""
        suggested = self._wordless.union(*filter(None, map(self.__getitem__, _words_of(lowered))))
        return [*filter(lowered.__contains__, suggested)]


class Patterns:
    """Patterns that are compiled, and tried, only on a line that holds their plain text."""

    def __init__(self, patterns: Sequence[str]) -> None:
        self._patterns = patterns
        self._compiled: dict[int, re.Pattern[str]] = {}

    def __getitem__(self, row: int) -> re.Pattern[str]:
        if row not in self._compiled:
            self._compiled[row] = re.compile(self._patterns[row])
        return self._compiled[row]

    @cached_property
    def _alternatives(self) -> dict[str, list[tuple[int, Needs]]]:
        """Under the rarest text that each needs: its pattern's place, and what else it needs."""
        alternatives: dict[str, list[tuple[int, Needs]]] = {}
        for row, pattern in enumerate(self._patterns):
            for needs in needs_of(pattern):
                rarest = _rarest(needs)
                others = [texts for texts in needs if texts is not rarest]
                for hint in rarest:
                    alternatives.setdefault(hint, []).append((row, others))
        return alternatives

    @cached_property
    def _hints(self) -> Hints:
        return Hints(self._alternatives)

    @property
    def hints(self) -> Collection[str]:
        """Lower-case texts. None of the patterns matches a line that holds none of them."""
        return self._alternatives.keys()

    def possible(self, text: str) -> list[int]:
        """The places, in order, of those that may match."""
        lowered = text.lower()
        if not (hints := self._hints.found_in(lowered)):
            return []
        rows = set()
        for hint in hints:
            for row, others in self._alternatives[hint]:
                if meets(lowered, others):
                    rows.add(row)
        return sorted(rows)

    def search(self, text: str) -> tuple[int, re.Match[str]] | None:
        """The place of the first pattern that matches, and its match."""
        for row in self.possible(text):
            if found := self[row].search(text):
                return row, found
        return None


def needs_of(pattern: str) -> list[Needs]:
    """What each of a pattern's alternatives needs: nothing, if it has rare syntax."""
    tokens = list(_TOKEN.finditer(pattern))
    return [[]] if any(token["unknown"] for token in tokens) else _read_group(iter(tokens))[0]


def meets(lowered: str, needs: Needs) -> bool:
    holds = lowered.__contains__
    for texts in needs:  # noqa: SIM110 (twice as fast as `all`)
        if not any(map(holds, texts)):
            return False
    return True


def _read_group(tokens: Iterator[re.Match[str]]) -> tuple[list[Needs], bool]:
    """What each alternative up to the end of a group needs, and whether it may be left out."""
    alternatives: list[Needs] = [[]]
    for token in tokens:
        if token["text"]:
            alternatives[-1].append({_ESCAPED.sub(r"\1", token["text"]).lower()})
        elif token["opens"]:
            inner, optional = _read_group(tokens)
            if not optional and not token["opens"].endswith("!"):
                alternatives[-1] += _either(inner)
        elif token["bar"]:
            alternatives.append([])
        elif token["closes"]:
            return alternatives, (token["repeat"] or "").startswith(_OPTIONAL)
    return alternatives, False


def _either(alternatives: list[Needs]) -> Needs:
    if len(alternatives) == 1:
        return alternatives[0]
    return [{text for needs in alternatives for text in _rarest(needs)}]


def _rarest(needs: Needs) -> set[str]:
    """Longer texts are taken to be rarer. Every line holds the empty one."""
    return max(needs, key=lambda texts: min(map(len, texts)), default={""})
