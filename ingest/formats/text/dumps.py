"""Settings from the argument dumps that a launch prints before its first step."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import lru_cache

from domain.logs import Mark
from ingest.formats.settings import setting_marks

_KEY = r"(?P<key>[A-Za-z_][\w.-]{0,100}+)"
_ONE = [
    re.compile(pattern)
    for pattern in (
        # Megatron, GPT-NeoX, DeepSpeed
        rf"\s*{_KEY} \.{{2,}} (?P<value>.*?)(?:\.*(?:default|updated))?",
        r"\|? ?(?P<key>[A-Za-z][\w ()]{20}) \| (?P<value>.{50}) \|",  # llm.c's table
        rf"(?:Overriding:|Config param) {_KEY}(?: =|:) (?P<value>.*)",  # nanoGPT, MaxText
        rf'.*"POINT_IN_TIME", "key": "{_KEY}", "value": (?P<value>[^{{,]*), "metadata".*',  # MLPerf
    )
]
# Any "key: value" would take in prose and timings, so the key must look like a variable's name.
_PLAIN = re.compile(
    rf"\s*['\"]?{_KEY}['\"]?\s*[=:]\s*"
    r"(?P<value>[^\s{(\[][^\s(]{0,400}?|\[[^\]]{0,400}\]"
    r"|[.~]{0,2}/[^:|]{1,400}?|'[^']{0,200}/[^']{1,400}'|\"[^\"]{0,200}/[^\"]{1,400}\"),?"  # paths
)
_OPENINGS = ("Overriding", "Config param", ":::MLLOG")
_ONE_WORD = re.compile(
    r"lr|seed|epochs|model|optimizer|steps|dropout|dtype|precision|dataset|output|warmup|beta\d|[bf]f?p?\d+"
)
_MANY = re.compile(r"(?:\b(?:Namespace|\w*Arguments|\w*Args)\((?=\w+=)|\{(?=['\"]\w+['\"]: ))")
_MANY_SIGN = re.compile(r"\{|\(\w+=")  # ten times as quick to look for
# In a call a value may be bare, so a comma with no space after it is part of one: `llama,lr=1e-3`.
_TOKENS = {
    sign: re.compile(rf"""(?<!\w)'[^']*'|"[^"]*"|[\[\](){{}}]|{comma}|$""")
    for sign, comma in ((":", ","), ("=", r",(?!\S)"))
}
_NESTED_KEY = re.compile(r"'([\w.-]{1,100})': ")
_NESTED = re.compile(
    r"(?:(?P<opens>\{)| +)(?P<keys>(?:'[\w.-]{1,100}': \{(?='))*'[\w.-]{1,100}': )"
    r"(?(opens).{1,400},|.{1,400})\s*$"
)
# For `chatter`: every line that one of those patterns matches has one of these.
SIGNS = (
    r"""[\w.'"-]\s*[=:]\s*(?:\S+|\[.*\],?)\s*$|[=:]\s*(?:[.~]{0,2}/|['"])| \.\.|': |\{["']"""
    r"|Overriding|Config param|(?:Namespace|Arguments|Args)\("
)
_MIN_ENTRIES = 5  # a smaller dict is seldom the config
_MAX_NESTING = 30
_MAX_REMEMBERED = 500  # characters of a line


def is_dump(message: str) -> bool:
    """Whether a line's own words may hold settings."""
    if _one(message) or _nested(message):
        return True
    return len(message) > 80 and _many(message) is not None


def read_nested(message: str, sections: list[tuple[int, str]]) -> Mapping[str, object] | None:
    """The entries on one line of a dict that `pprint` spread over many; None for any other line.

    The keys of one section line up, so `sections` holds the column and name of each that is open.
    """
    if not (found := _nested(message)):
        return None
    column = found.start("keys")
    if found["opens"]:
        sections[:] = [(column, "")]
    while sections and sections[-1][0] > column:
        sections.pop()
    if not sections or sections[-1][0] != column:
        return None
    *outer, last = _NESTED_KEY.finditer(message, column, found.end("keys"))
    sections += [(key.end() + 1, key[1]) for key in outer]
    del sections[_MAX_NESTING:]
    prefix = "".join(f"{name}." for _, name in sections if name)
    entries = _entries(message[last.start() :], ":")
    return {prefix + key: value for key, value in entries.items()}


def dump_marks(message: str, position: int) -> list[Mark]:
    """The settings on one line, and the facts among them."""
    entries = _remembered(message) if len(message) <= _MAX_REMEMBERED else _read_marks(message)
    return [Mark(position, mark.kind, None, None, mark.key, mark.text) for mark in entries]


def _read_marks(message: str) -> list[Mark]:
    return setting_marks(_read_dump(message), 0)


# Every launch and rank of a job prints much the same settings.
_remembered = lru_cache(maxsize=1 << 13)(_read_marks)


def _read_dump(message: str) -> Mapping[str, object]:
    if one := _one(message):
        return {one["key"].rstrip(): one["value"].strip().strip("'\"")}
    found = _many(message)
    entries = (
        _entries(message[found.end() :], "=" if found[0].endswith("(") else ":") if found else {}
    )
    return entries if len(entries) >= _MIN_ENTRIES else {}


def _nested(message: str) -> re.Match[str] | None:
    return _NESTED.match(message) if "': " in message else None


def _many(message: str) -> re.Match[str] | None:
    return _MANY.search(message, 0, 120) if _MANY_SIGN.search(message, 0, 120) else None


def _one(message: str) -> re.Match[str] | None:
    message = message[:2000].rstrip()
    if " .." in message or message.startswith(_OPENINGS) or message.endswith("   |"):
        for pattern in _ONE:
            if found := pattern.fullmatch(message):
                return found
        return None
    found = _PLAIN.fullmatch(message)
    return (
        found
        if found and ("_" in found["key"].strip("_") or _ONE_WORD.fullmatch(found["key"]))
        else None
    )


def _entries(text: str, sign: str) -> dict[str, object]:
    """The entries up to the bracket that closes a dict or a call. Values need not be literals."""
    entries: dict[str, object] = {}
    depth = start = 0
    for token in _TOKENS[sign].finditer(text):
        depth += (token[0] in ("(", "[", "{")) - (token[0] in (")", "]", "}"))
        if depth > _MAX_NESTING:
            break
        if depth < 0 or (depth == 0 and token[0] in (",", "")):
            key, _, value = text[start : token.start()].partition(sign)
            if re.fullmatch(_KEY, key := key.strip(" '\"")):
                entries[key] = _value(value.strip())
            start = token.end()
        if depth < 0:
            break
    return entries


def _value(text: str) -> object:
    if text.startswith("{"):
        return _entries(text[1:], ":") or text
    return text[1:-1] if text[:1] in "'\"" and text[-1:] == text[:1] else text
