"""Works out a line's layout: which number is the step, and whether the rest speak of training."""

from __future__ import annotations

import re
from collections.abc import Iterator

from msgspec import Struct

from domain.metrics import TRAINING_METRICS
from ingest.formats.names import Claim
from ingest.formats.text import layouts
from ingest.formats.text.bullets import read_bullet
from ingest.formats.text.decorations import find_bar, message_start, prefix_length
from ingest.formats.text.layouts import LineField, LineLayout, LocatedLayout, Role, best_claim
from ingest.formats.text.meanings import (
    IN_EPOCH,
    NEVER_NEGATIVE,
    PLURAL,
    claim_of,
    evaluating,
    is_epoch,
    step_rank,
)
from ingest.formats.text.pairs import Pair, Span, blank, find_pairs, pairs_by
from ingest.formats.text.styles import GENERIC, Style, find_style

MAX_FIELDS = 5000  # numbers on one line; a log of every layer has a thousand or two
# Each begins with a letter or a space, which `re` can skip ahead to.
_HINT = re.compile(
    r"loss|step|iter|epoch|batch|reward|update|gnorm|mse=|up\. 0|损失|it(?<!\wit)[ =:]|ep(?<!\wep) "
    r"| (?:(?<=\d )|(?<=\d: ))(?:train|val) [\dn]"
)
# For `chatter`: those hints in bytes, and how an entry begins or ends.
SIGNS = (
    r"loss|step|iter|epoch|batch|reward|\bit[ =:]|update|gnorm|mse=|up\. 0|\bep "
    r"|0:? (?:train|val) [0n]"
    r"|\xe6\x8d\x9f\xe5\xa4\xb1|\xe2\x80\xa2 |- E0E|[=:]\s*-?(?:0[-+0,.e]*|nan|inf)\s*$"
)
_ENTRY = re.compile(
    r"(?:\s*(?:Train|Eval) (?=\S*/)|\s+)(?P<name>[A-Za-z][^=:|,]{0,120}?) ?(?:=|: )\s*"
    r"(?P<number>-?(?:\d[\d,]*(?:\.\d+)?(?:[eE][-+]?\d+)?|nan|inf))\s*"
)
_CONFIG = re.compile(
    r"namespace\(|config\(|arguments\(|args\(|(?<![\w-])--[a-z]{2}|<\||\bprint\(|\bnccl info"
    # Source code: a format, or a number that is multiplied by something.
    r"|\{[^{}]{1,80}:[,>\d]{0,4}\.\d+[efg%]\}|%\d*\.\d+[efg]|\w = [\d.]+ [*+/] [a-z(]"
    r"|(?:max|warmup|save|eval|logging|accumulation)_(?:steps|iters|interval)['\"]?[=:]"
    r" ?\d(?![\d,]*/)"
)
_PROSE = re.compile(
    r"\b(?:the|was|we|and|that|you|should|which|this|are|than|to|a|of|is|in|by|if|be|will|not)\b"
)
_SAMPLE = re.compile(
    r"(?i:sample|generat\w{2,3}|prompt|completion|text|output)s?\W?[:=] ?[\"'<A-Za-z]"
)
_NULL_LOSS = re.compile(r"(?i)(?<![\w/])([\w/]*loss)['\"]? ?[=: ] *['\"]?(none|null|n/a)\b")
_HELD_OUT: dict[str | None, str] = {
    "loss": "val_loss",
    "val_loss": "val_loss",
    "reward": "val_score",
    "val_score": "val_score",
}
_MAX_PROSE = 2  # "at step 10 the loss is 3.2" is a record
_HEADER_WORDS = 6  # a longer line that names a step is a sentence
_PLAINLY_LOSS = 85  # the rank of a name with no unknown word beside "loss"
_LOSSES = ("loss", "val_loss")
_THOUSANDS = ("k", "K")


def may_hold_record(lowered: str) -> bool:
    """A quick test that spares most lines the full reading."""
    if "0" not in lowered:
        return False
    if lowered.endswith(("0", "nan", "inf")):  # like an entry
        return True
    return "• " in lowered or ":::mllog" in lowered or _HINT.search(lowered) is not None


def read_layout(text: str) -> LocatedLayout | None:
    """A line's layout and where its numbers are; None if it is no record.

    Its numbers are spelled in zeros.
    """
    style, start = find_style(text)
    if style.role == "text":
        return None
    start = max(start, prefix_length(text))
    text = " " * start + text[start:]
    if style.noise:
        text = blank(re.compile(style.noise), text)
    if style is GENERIC:
        if reading := read_bullet(text, start) or _read_entry(text, start):
            return reading
        sample = _SAMPLE.search(text) if "loss" in text.lower() else None
        if sample and "loss" in text[: sample.start()].lower():
            text = text[: sample.start()]
        if not _reads_like_record(text[start:].lower()):
            return None
    if bar := find_bar(text):
        # Words after a bar are another line's, printed before the bar was redrawn.
        if text[bar.end() :].strip() and (
            glued := _Line(" " * bar.end() + text[bar.end() :], style).read()
        ):
            return glued
        measures = bar["postfix"] or "loss" in text[: bar.start()].lower()
        return _Line(text[: bar.end()], style, bar).read() if measures else None
    return _Line(text, style).read()


def _reads_like_record(lowered: str) -> bool:
    if not _HINT.search(lowered) or _CONFIG.search(lowered):
        return False
    return len(_PROSE.findall(lowered)) <= _MAX_PROSE


def _read_entry(text: str, start: int) -> LocatedLayout | None:
    """An indented name and number, which mean something only under a header."""
    if not (entry := _ENTRY.fullmatch(text, start)):
        return None
    name, whole = entry["name"], entry["number"].replace(",", "").isdigit()
    if "/" not in name and (
        re.search(r"\s\d", name) or step_rank(name) is not None or is_epoch(name)
    ):
        return None
    if entry[0].lstrip().startswith("Eval ") and not evaluating(name):
        name = f"eval/{name}"
    claim, factor = claim_of(name, "", whole)
    if claim and claim.metric not in _HELD_OUT.values() and evaluating(name):
        claim = None
    if claim and claim.metric in _LOSSES and claim.rank >= _PLAINLY_LOSS and "/" not in name:
        return None  # an indented "loss: 3.2" needs no header
    return LineLayout("entry", (LineField(name, 0, claim, factor),)), (entry.span("number"),)


class _Value(Struct, frozen=True, gc=False):
    name: str
    pair: Pair
    claim: Claim | None
    factor: float
    evaluation: bool = False

    @property
    def metric(self) -> str | None:
        return self.claim.metric if self.claim else None

    def held_out(self) -> _Value:
        """The same value as measured on held-out data, where it can be only a loss or a score."""
        said = evaluating(self.name)
        metric = _HELD_OUT.get(self.metric)
        claim = None
        if self.claim and metric and said is not False:
            claim = self.claim._replace(metric=metric)
        name = self.name if said else f"val/{self.name}"
        return _Value(name, self.pair, claim, self.factor, evaluation=True)


def _is_plainly_named(value: _Value) -> bool:
    return value.claim is not None and value.claim.rank >= _PLAINLY_LOSS


class _Line:
    def __init__(self, text: str, style: Style, bar: re.Match[str] | None = None) -> None:
        self.text, self.style, self.bar = text, style, bar
        if bar:
            start, end = bar.start(), bar.start("postfix")
            text = text[:start] + "|".ljust(end - start) + text[end:]
        pairs = pairs_by(style.pairs, text) if style.pairs else find_pairs(text)
        self.pairs, self.clipped = pairs[:MAX_FIELDS], len(pairs) > MAX_FIELDS
        self.epoch = next((pair for pair in self.pairs if is_epoch(pair.key)), None)
        self.step, self.rank = self._find_step()

    def _find_step(self) -> tuple[Pair | None, int]:
        """The step, and the rank of its key."""
        if key := self.style.step:
            named = (pair for pair in self.pairs if f"_{pair.key}".endswith(f"_{key}"))
            return next(named, None), 0
        best = min(self._named_counts(), key=lambda item: item[1], default=None)
        if best and (best[1] < IN_EPOCH or not self.bar):
            return best
        if bar := self.bar:
            total = bar.span("total") if bar["total"] else None
            return Pair("", bar.span("count" if total else "alone"), total, "", "", True), IN_EPOCH
        return self._nameless_count() or (self._quoted_step(), 0)

    def _named_counts(self) -> Iterator[tuple[Pair, int]]:
        for pair in self.pairs:
            is_count = (pair.whole and not pair.unit) or pair.unit in _THOUSANDS
            if is_count and (rank := step_rank(pair.key)) is not None:
                yield pair, rank

    def _nameless_count(self) -> tuple[Pair, int] | None:
        for index, pair in enumerate(self.pairs):
            if not pair.whole or self.style.stepless:
                break
            if pair is not self.epoch and not pair.unit and self._is_count(index):
                return pair, IN_EPOCH if pair.total or index else PLURAL
        return None

    def _quoted_step(self) -> Pair | None:
        """Only in a dict is "step: 10.0" more likely a count than a duration."""
        text = self.text.replace('"', "'")
        steps = (pair for pair in self.pairs if step_rank(pair.key) in (0, 1))
        return next((pair for pair in steps if f"{pair.key}'" in text), None)

    def _is_count(self, index: int) -> bool:
        """Whether a nameless number counts steps: "[10/100]", "Epoch [1][10]" or a line's first."""
        pair = self.pairs[index]
        if pair.total or pair.key:
            return pair.total is not None and (not pair.key or evaluating(pair.key) is not None)
        if index:
            return self.pairs[index - 1] is self.epoch and self.text[pair.number[0] - 1] in "[( "
        return not self.text[message_start(self.text) : pair.number[0]].strip(" [#")

    def read(self) -> LocatedLayout | None:
        values = self._name_values()
        role = self.style.role or self._role(values)
        if role != "train" and (null := self._null_loss()):
            # Nothing else on the line would show that the steps go on.
            return self._reading("train", [*values, null], doubtful=True)
        needs_step = self.style.role == "train" and not self.style.stepless
        if role is None or (role != "header" and not values) or (needs_step and self.step is None):
            return None
        if role == "header":
            values = []
        elif role == "eval":
            values = [value.held_out() for value in values]
        return self._reading(role, values, self.style.doubtful)

    def _null_loss(self) -> _Value | None:
        """A training loss printed as None or null beside a step, which is read as NaN."""
        if self.step is None or evaluating(self.text) or not (null := _NULL_LOSS.search(self.text)):
            return None
        claim, _ = claim_of(null[1], "", False)
        if claim is None or claim.metric != "loss":
            return None
        return _Value(null[1], Pair(null[1], null.span(2), None, "", "", False), claim, 1.0)

    def _reading(self, role: Role, values: list[_Value], doubtful: bool) -> LocatedLayout:
        step, epoch = self.step, self.epoch
        counters: list[Span | None] = [step.number, step.total] if step else [None, None]
        counters.append(epoch.number if epoch else None)
        spans = sorted({*filter(None, counters), *(value.pair.number for value in values)})
        places = {span: at for at, span in enumerate(spans)}
        by_name = {value.name: value for value in values}
        fields = tuple(
            LineField(name, places[value.pair.number], value.claim, value.factor)
            for name, value in by_name.items()
        )
        loss = best_claim(fields, "loss")
        lead = loss or best_claim(fields, "reward")
        track, priority, prefix = self._track(role, lead, best_claim(fields, "val_loss"))
        whole_loss = loss is not None and by_name[loss.name].pair.whole
        step_at, total_at, epoch_at = (places[span] if span else None for span in counters)
        layout = LineLayout(
            role,
            fields,
            step=step_at,
            total=total_at,
            epoch=epoch_at,
            track=track,
            priority=priority,
            prefix=prefix,
            framework=self.style.framework,
            in_epoch=self._counts_in_epoch(),
            doubtful=doubtful or (whole_loss and not self.style.role),
            step_factor=1e3 if step and step.unit in _THOUSANDS else 1.0,
            bullet=self.style.bullets or self.text.lstrip().startswith("• "),
            one_printer=self.style.one_printer,
            drawn_twice=self.style.drawn_twice,
            redoes_saved_step=self.style.redoes_saved_step,
            clipped=self.clipped,
        )
        return layout, tuple(spans)

    def _counts_in_epoch(self) -> bool:
        if self.step is None or self.rank != IN_EPOCH:
            return self.style.in_epoch
        return self.epoch is None or self.epoch.number < self.step.number

    def _name_values(self) -> list[_Value]:
        values: dict[str, _Value] = {}
        section = self.style.role == "eval"  # whether the loose words so far speak of evaluation
        keyed = False  # and whether the latest key that spoke of either did
        for pair in self.pairs:
            if (said := self._loose_words(pair)) is not None:
                section = said
            if (value := self._value(pair)) is None:
                continue
            own = evaluating(value.name)
            keyed = keyed if own is None else own
            # "Train loss 1.2 acc 0.5 Val loss 1.3 acc 0.6" has two of one name.
            by_place = section or (keyed and value.name in values)
            if self.style.role != "train" and (by_place if own is None else own):
                value = value.held_out()
            values.setdefault(value.name, value)
        return list(values.values())

    def _loose_words(self, pair: Pair) -> bool | None:
        """Whether the words before a pair turn to evaluation or to training; None if neither."""
        if self.style.role:
            return None
        is_counter = pair is self.step or pair is self.epoch
        return evaluating(f"{pair.lead} {pair.key}" if is_counter else pair.lead)

    def _value(self, pair: Pair) -> _Value | None:
        name = "epoch" if pair is self.epoch else pair.key
        if not name and ("/" in pair.unit or pair.unit == "ms"):
            name = pair.unit
        if pair is self.step or not name:
            return None
        meaning = self.style.means.get(name, name)
        claim, factor = claim_of(meaning, pair.unit, pair.whole) if meaning else (None, 1.0)
        if claim and claim.metric in NEVER_NEGATIVE and not self.text[pair.number[0]].isdigit():
            return None
        return _Value(name, pair, claim, factor)

    def _role(self, values: list[_Value]) -> Role | None:
        measured = [value for value in values if value.pair is not self.epoch]
        decimal = [value for value in measured if not value.pair.whole]
        sure = measured if self.step or self.epoch else filter(_is_plainly_named, decimal)
        metrics = {value.metric for value in sure}
        if "loss" in metrics:
            return "train"
        if "val_loss" in metrics:
            return "eval"
        if self.step and "reward" in {value.metric for value in decimal}:
            return "train"
        if decimal and self._has_plain_step():
            if any(value.evaluation for value in decimal):
                return "eval"
            return "extra" if metrics.isdisjoint(TRAINING_METRICS) else "train"
        return self._as_header(bool(measured))

    def _has_plain_step(self) -> bool:
        return self.step is not None and self.rank < PLURAL

    def _as_header(self, measures: bool) -> Role | None:
        """A step alone heads the lines under it. In a sentence, only an epoch counts."""
        words = self.text[message_start(self.text) :].split()
        short = not measures and len(words) <= _HEADER_WORDS
        bare_batch = self.rank == IN_EPOCH and len(words) == 2 and self.step and self.step.key
        if self.bar or not (self.epoch or (short and (self._has_plain_step() or bare_batch))):
            return None
        self.step = self.step if short else None
        return "header"

    def _track(
        self, role: Role, lead: LineField | None, val_loss: LineField | None
    ) -> tuple[str, int, str]:
        """The line's track, its priority and its names' prefix. `lead` is its loss or reward."""
        step, style = self.step, self.style
        if style.role:
            priority = layouts.FRAMEWORK if style.stepless and step else style.priority
            track = style.prefix.rstrip("/") or style.track or style.framework
            return track or "", priority, style.prefix
        if step is None:
            kind, priority = ("epoch", layouts.EPOCHS) if self.epoch else ("line", layouts.BARE)
        elif self.bar:
            kind, priority = "bar", layouts.BAR
        else:
            kind = step.key.split()[-1] if step.key else "count"
            with_lead = layouts.SUMMARY if val_loss else layouts.STEPPED
            priority = with_lead if lead else layouts.LOSSLESS
        prefix = f"{kind}/" if priority <= layouts.BAR and role == "train" else ""
        return f"{kind} {lead.name}" if lead else kind, priority, prefix
