"""Finds the time stamp in a line whose digits are all 0, and reads it from many lines at once."""

from __future__ import annotations

import re
from functools import lru_cache

import numpy as np
from msgspec import Struct

from domain.curves import Floats, Ints
from ingest.formats.text.decorations import ESCAPE, prefix_length
from ingest.formats.text.numbers import windows

_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_NAME = rf"(?:[A-Z][a-z]{{2}},? )?(?P<name>{'|'.join(_MONTHS)})[a-z]{{0,6}}"
# Groups are named for the parts that their digits fill; O and P are the hours and minutes of a
# zone.
_PARTS = "YMDhmsfOP"
_CLOCK = re.compile(
    r"(?<![0:])(?P<h>00?):(?P<m>00):(?P<s>00)(?:[.,](?P<f>0{1,6})0*)?(?: (?P<half>[AP])M)?"
    r"(?:(?P<utc>Z)| ?(?P<sign>[+-])(?P<O>00):?(?P<P>00)(?![0:]))?(?:(?: [A-Z]{2,5}| [+-]00)?"
    r" (?P<Y>0000)(?![0.]))?"
)
_WHOLE_CLOCK = re.compile(r"\S{0,32}(?: (?:[AP]M|[+-]\S{0,7}|[A-Z]{2,5}|0000)){0,4}.?")
_DATE = [
    re.compile(rf"(?<!0)(?:{pattern})(?:[T_|,-]|,? {{1,2}}| - |\] ?\[)$")
    for pattern in (
        r"(?P<Y>0000)[-/.](?P<M>00?)[-/.](?P<D>00?)",
        r"(?P<Y>00)-(?P<M>00)-(?P<D>00)",
        r"(?P<M>00?)(?P<either>[-/])(?P<D>00?)[-/](?P<Y>0000|00)",
        r"(?P<D>00?)\.(?P<M>00?)\.(?P<Y>0000)",
        r"(?P<M>00)(?:-|(?P<either>/))(?P<D>00)",
        r"[IWEF](?P<M>00?)(?P<D>00)",
        r"[IWEF]?(?P<Y>0000)(?P<M>00)(?P<D>00)",
        rf"(?:[A-Z][a-z]{{2}},? )?(?P<D>00?)[ /-]{_NAME}[ /-](?P<Y>0000)",
        rf"{_NAME} {{1,2}}(?P<D>00?)(?:,? (?P<Y>0000))?",
    )
]
_EPOCH = re.compile(r'"time_ms": (?P<s>0{10})(?P<f>000)\b')
_NOT_WORDS = re.compile(rf"{ESCAPE}|\[[^\[\]]*\]|\[[^\[\]]*$|^[^\]]*%\|.*\]")
_ANNOUNCED = re.compile(
    r"(?:(?:date|\b)time ?:|\bdate ?[:=]|(?:CANCELLED|FAILED) AT"
    r"|(?:start|end|finish)(?:ed|ing)?(?: at)?:?) *$",
    re.I,
)
_WORD = re.compile(r"[A-Za-z]{2,}")


class Stamp(Struct, frozen=True, gc=False):
    """How a time is spelled."""

    template: str  # for each byte, the letter of the part that it is a digit of, or a space
    month: int = 0  # where it is given by name
    half: str = ""  # "A" or "P" on a 12-hour clock
    # The sign of the printed offset; 0 for UTC, None where there is no zone.
    zone: int | None = None
    either_order: bool = False  # month first or day first

    def read(self, data: bytes, starts: Ints) -> Floats:
        """A row a stamp: year, month, day, seconds into the day, and the zone's offset.

        Absent parts are 0.
        """
        digits = windows(data, len(self.template))[starts] - np.uint8(48)
        year, month, day, hour, minute, second, micro, zone_hour, zone_minute = (
            _weights(self.template) @ digits.T
        )
        if self.half:
            hour = hour % 12 + 12 * (self.half == "P")
        if self.template.count("Y") == 2:
            year = year + 2000
        seconds = hour * 3600 + minute * 60 + second + micro / 1e6
        offset = (self.zone or 0) * (zone_hour * 3600 + zone_minute * 60)
        return np.array([year, month + self.month, day, seconds, offset]).T

    @property
    def has_date(self) -> bool:
        return "D" in self.template

    @property
    def has_year(self) -> bool:
        return "Y" in self.template


@lru_cache(maxsize=256)
def _weights(template: str) -> Floats:
    """A row for each part, with what each byte's digit counts in it."""
    weights = np.zeros((len(_PARTS), len(template)))
    for row, part in zip(weights, _PARTS, strict=True):
        offsets = [at for at, letter in enumerate(template) if letter == part]
        top = 5 if part == "f" else len(offsets) - 1
        row[offsets] = [10 ** (top - place) for place in range(len(offsets))]
    return weights


def find_stamps(masked: bytes, *, anywhere: bool) -> tuple[tuple[int, Stamp], ...]:
    """The offset and spelling of a line's time, and of a local one after a collector's UTC one.

    A date in the middle of a sentence is some other time than now, so it counts only with
    `anywhere`, which is for records.
    """
    text = masked.decode("latin-1")
    if "0:00:00" not in text:
        epoch = _EPOCH.search(text) if "time_ms" in text else None
        return (_spelling([epoch], zone=0),) if epoch else ()
    # Lines that open alike share the work.
    last = text.rfind("0:00:00", 0, 600 if anywhere else 400)
    end = tail.end() if last >= 0 and (tail := _WHOLE_CLOCK.match(text, last)) else 0
    return _find_stamps(text[:end], anywhere)


@lru_cache(maxsize=1024)
def _find_stamps(text: str, anywhere: bool) -> tuple[tuple[int, Stamp], ...]:
    found: list[tuple[int, Stamp]] = []
    origin = prefix_length(text)
    for clock in _CLOCK.finditer(text, 0, 600):
        date = next(
            filter(
                None,
                (form.search(text, max(0, clock.start() - 32), clock.start()) for form in _DATE),
            ),
            None,
        )
        lead = text[origin : (date or clock).start()]
        if date:
            wanted = (
                anywhere
                or len(_WORD.findall(_NOT_WORDS.sub("", lead))) <= 1
                or bool(_ANNOUNCED.search(lead[-24:]))
            )
        else:
            wanted = len(clock["h"]) == 2 and not re.sub(ESCAPE, "", lead).strip("[( ")
        if not wanted:
            continue
        zone = 0 if clock["utc"] else {"+": 1, "-": -1}.get(clock["sign"])
        found.append(_spelling([date, clock] if date else [clock], zone))
        if len(found) == 2 or zone != 0:
            break
        origin = clock.end()
    return tuple(found)


def _spelling(matches: list[re.Match[str]], zone: int | None) -> tuple[int, Stamp]:
    groups: dict[str, str] = {}
    letters: dict[int, str] = {}
    for match in matches:
        for name, value in match.groupdict().items():
            # Four digits after the clock are a year only in the spelling of `date`.
            if (
                value
                and name not in groups
                and not (name == "Y" and match.re is _CLOCK and "name" not in groups)
            ):
                groups[name] = value
                if len(name) == 1:
                    letters.update(dict.fromkeys(range(*match.span(name)), name))
    start = min(letters)
    template = "".join(letters.get(at, " ") for at in range(start, max(letters) + 1))
    month = _MONTHS.index(groups["name"]) + 1 if "name" in groups else 0
    return start, Stamp(template, month, groups.get("half", ""), zone, "either" in groups)
