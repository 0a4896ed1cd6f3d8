"""A run's history from its layout: each attempt's curves, marks and times, and the kept steps."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from functools import partial

from msgspec import Struct
from msgspec.structs import replace as amend

from analysis.lineage.ancestry import kept_limits, origin_of
from analysis.lineage.curves import (
    Chosen,
    Share,
    chosen_curves,
    printed_names,
    rank_hosts,
    rank_series,
    step_at,
)
from analysis.planning.mfu import derive
from domain.curves import Scaled, Series
from domain.history import AttemptLog, Excerpt, RunLog
from domain.logs import Facts, Mark, SegmentId
from domain.metrics import TRAINING_METRICS
from domain.options import RunOptions
from domain.segments import Layout, Segment, pooled_facts

# A file whose times lie further than this from the attempt's own is taken to be in another zone.
SAME_CLOCK_SECONDS = 1200
_OVERRIDES = [field.name for field in fields(RunOptions) if hasattr(Facts, field.name)]


def attempt_log(
    shares: Sequence[Share], number: int, options: RunOptions, renames: Mapping[str, str]
) -> AttemptLog:
    """One attempt, before its place in a run is known."""
    segments = [share.segment for share in shares]
    chosen = chosen_curves(shares, renames)
    lead = _lead(chosen, segments[0])
    main = lead.primary if lead else segments[0]
    facts = _facts(segments, options)
    series = _with_mfu({metric: found.series for metric, found in chosen.items()}, facts)
    started, ended = _period(shares, main)
    step_rule = main.header.step_rule
    # A trainer state holds only part of the launch, and settings as they were worked out.
    surest = sorted(segments, key=lambda segment: segment.source.cumulative)
    last_step = _last_step(lead.series, series) if lead else None
    return AttemptLog(
        id=segments[0].id,
        number=number,
        series=series,
        marks=_marks(shares, last_step),
        rank_series=rank_series(shares),
        rank_hosts=rank_hosts(segments),
        facts=facts,
        framework=options.framework or _framework(segments),
        cluster=_first([s.source.cluster for s in segments]),
        first_step=step_at(lead.series, 0) if lead else None,
        last_step=last_step,
        started=started,
        ended=ended,
        wall_clock=main.header.wall_clock,
        last_write=_latest([s.modified for s in segments]),
        last_loss_write=_latest([s.loss_write for s in segments]),
        inferred_steps=(step_rule.basis or "the order of the records") if step_rule else None,
        text_revision=max(s.text_revision for s in segments),
        paths=tuple(dict.fromkeys(s.source.path for s in surest)),
        segments=tuple(s.id for s in segments),
        settings=partial(_settings, surest),
        excerpts=partial(_excerpts, segments),
    )


def _first(values: Sequence[str | None]) -> str | None:
    return next(filter(None, values), None)


def _framework(segments: Sequence[Segment]) -> str | None:
    """A tool that is built on the Trainer writes the Trainer's files too, so its own name wins."""
    names = filter(None, (segment.header.framework for segment in segments))
    return min(names, key=lambda name: name == "hf-trainer", default=None)


def _latest(times: Sequence[float | None]) -> float | None:
    return max((time for time in times if time is not None), default=None)


def _lead(chosen: Mapping[str, Chosen], first: Segment) -> Chosen | None:
    """The curve whose steps stand for the attempt's."""
    for metric in TRAINING_METRICS:
        if metric in chosen:
            return chosen[metric]
    # Metrics with no known name give steps only where nothing else says what the segment is.
    known = "launch" in first.kinds or first.header.framework
    other = None if known else next(iter(chosen.values()), None)
    # An evaluation before training is no step.
    return other if other and step_at(other.series, -1) > 0 else None


def _last_step(lead: Series, series: Mapping[str, Series]) -> int:
    """A step that overflowed may be logged without a loss."""
    skipped = series.get("skipped_steps")
    return max(step_at(lead, -1), step_at(skipped, -1)) if skipped else step_at(lead, -1)


def _facts(segments: Sequence[Segment], options: RunOptions) -> Facts:
    facts = pooled_facts([segment.facts for segment in segments])
    given = {name: value for name in _OVERRIDES if (value := getattr(options, name)) is not None}
    return replace(facts, **given) if given else facts


def _with_mfu(series: dict[str, Series], facts: Facts) -> dict[str, Series]:
    if (mfu := derive(series.keys(), facts)) is not None and mfu.metric not in series:
        series[mfu.metric] = Scaled(series[mfu.source], mfu.factor, derived=True)
    return series


def _period(shares: Sequence[Share], main: Segment) -> tuple[float | None, float | None]:
    """When it started and ended. A file in another zone must not stretch it by hours."""
    periods = [share.segment.period for share in shares if share.whole and share.segment.period]
    if not periods:
        return None, None
    start, end = main.period if main.period and main.period in periods else periods[0]
    near = [
        (first, last)
        for first, last in periods
        if first <= end + SAME_CLOCK_SECONDS and last >= start - SAME_CLOCK_SECONDS
    ]
    return min(first for first, _ in near), max(last for _, last in near)


def _marks(shares: Sequence[Share], last_step: int | None) -> Sequence[Mark]:
    """A mark that several segments print counts once."""
    if len(shares) == 1 and shares[0].whole:
        return shares[0].segment.marks
    marks: list[Mark] = []
    seen: set[tuple[str, int | None]] = set()
    for share in sorted(shares, key=lambda share: share.segment.source.format != "text"):
        new = [
            _at_true_step(mark, share.segment, last_step)
            for mark in share.segment.marks
            if (mark.kind, mark.step) not in seen and _in_share(mark, share)
        ]
        marks += new
        seen.update((mark.kind, mark.step) for mark in new)
    return marks


def _at_true_step(mark: Mark, segment: Segment, last_step: int | None) -> Mark:
    """A closing line has the step of the record before it, which a denser file may have passed."""
    if mark.kind != "finish" or last_step is None or not segment.trains:
        return mark
    unlogged = segment.last_step < last_step < segment.last_step + (segment.interval or 0)
    if unlogged and mark.step == segment.last_step:
        return amend(mark, step=last_step)
    return mark


def _in_share(mark: Mark, share: Share) -> bool:
    since, until = share.member.since, share.member.until
    if until is not None and (mark.kind == "finish" or (mark.step or 0) > until):
        return False
    return mark.step is None or mark.step >= (since or 0)


def _settings(segments: Sequence[Segment]) -> dict[str, str]:
    return {key: text for segment in reversed(segments) for key, text in segment.settings().items()}


def _excerpts(segments: Sequence[Segment]) -> list[Excerpt]:
    """A text log of nothing but records counts too: its time shows which errors it outlived."""
    texts = ((s, lines) for s in segments if (lines := s.lines()) or s.source.format == "text")
    return [Excerpt(s.source.path, lines, s.header.last_record, s.modified) for s, lines in texts]


class _Built(Struct):
    """One attempt at each stage, and what it was built from."""

    inputs: object
    placed: AttemptLog  # with its ancestor, but before any step is abandoned
    final: AttemptLog | None = None


class HistoryBuilder:
    """Builds a run's history again and again. An unchanged attempt stays the same object."""

    def __init__(self) -> None:
        self._built: list[_Built] = []

    def log(
        self, name: str, layout: Layout, segments: Mapping[SegmentId, Segment], options: RunOptions
    ) -> RunLog:
        shares = [
            [Share(segments[m.segment], m) for m in members if m.segment in segments]
            for members in layout
        ]
        renames = printed_names([share.segment for own in shares for share in own])
        built: list[_Built] = []
        placed: list[AttemptLog] = []
        all_same = True  # so far; an attempt's ancestor depends on every attempt before it
        for index, own in enumerate(shares):
            inputs = (layout[index], own, options, renames)
            old = self._built[index] if index < len(self._built) else None
            same = old is not None and old.inputs == inputs
            all_same &= same
            if old and all_same:
                built.append(old)
            elif not own:  # removed since the layout was made
                built.append(_Built(inputs, AttemptLog(layout[index][0].segment, index + 1)))
            else:
                bare = old.placed if old and same else attempt_log(own, index + 1, options, renames)
                parent, resume_step = origin_of(bare, placed)
                built.append(_Built(inputs, replace(bare, parent=parent, resume_step=resume_step)))
            placed.append(built[-1].placed)
        self._built = built
        limits = kept_limits(placed)
        return RunLog(name, [_with_limit(one, limits) for one in built])


def _with_limit(built: _Built, limits: Mapping[int, int | None]) -> AttemptLog:
    number = built.placed.number
    kept, until = number in limits, limits.get(number)
    if built.final is None or (built.final.kept, built.final.kept_until) != (kept, until):
        built.final = replace(built.placed, kept=kept, kept_until=until)
    return built.final
