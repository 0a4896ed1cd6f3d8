"""What a restart changed and what it cost."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from analysis.endings.final_errors import end_of
from analysis.settings import changed, is_incidental, value_of
from domain.history import AttemptLog, RunLog
from domain.runs import Change, Restart

MOST_CHANGES = 60  # more than anybody reads: such a restart is another experiment
MOST_HOSTS = 4  # named in one change

# Shown first, under these titles.
FACTS = (
    ("peak_lr", "learning rate"),
    ("batch_size", "batch size"),
    ("devices", "devices"),
    ("device_name", "device"),
    ("seq_len", "sequence length"),
    ("total_steps", "total steps"),
)
# Incidental between runs, but within one run a new folder to save to or load from is a change.
_CHECKPOINT_FOLDER = re.compile(r"(?i)save|load|resume|output|checkpoint|ckpt")
_ALSO_A_FACT = re.compile(r"(?i)lr$|learning.?rate$|batch|world|seq|iters|steps|update")


def restart_of(log: RunLog, attempt: AttemptLog) -> Restart | None:
    """None for the first attempt."""
    if attempt.number == 1:
        return None
    before = log.attempt(attempt.number - 1)
    facts = list(_fact_changes(log, attempt))
    changes = (*facts, *_host_changes(log, attempt), *_setting_changes(log, attempt, facts))
    down = None
    if (
        (ended := end_of(before)) is not None
        and attempt.started is not None
        and before.wall_clock
        and attempt.wall_clock
    ):
        down = max(0.0, attempt.started - ended)
    return Restart(changes[:MOST_CHANGES], _lost_steps(log, attempt), down)


def _lost_steps(log: RunLog, attempt: AttemptLog) -> int | None:
    """The steps that stood before this launch and that it does not build on."""
    if attempt.first_step is None:
        return None
    head = next((other for other in log.before(attempt) if other.last_step is not None), None)
    if head is None or head.last_step is None:
        return 0
    return max(0, head.last_step - (attempt.resume_step or 0))


def _text(value: object) -> str:
    return f"{value:g}" if isinstance(value, float) else str(value)


def _fact_changes(log: RunLog, attempt: AttemptLog) -> Iterator[Change]:
    """Against the last launch that gave each fact, since one that died early printed little."""
    for field, title in FACTS:
        if (now := getattr(attempt.facts, field)) is None:
            continue
        told = (getattr(other.facts, field) for other in log.before(attempt))
        was = next((value for value in told if value is not None), None)
        if was is not None and now != was:
            yield Change(title, _text(was), _text(now))


def _host_changes(log: RunLog, attempt: AttemptLog) -> Iterator[Change]:
    """The hosts that left, and those that came."""
    if not (now := set(attempt.facts.hosts)):
        return
    was = next(
        (set(other.facts.hosts) for other in log.before(attempt) if other.facts.hosts), set()
    )
    if was and was != now:
        yield Change("hosts", _names(was - now), _names(now - was))


def _names(hosts: set[str]) -> str | None:
    more = f" and {len(hosts) - MOST_HOSTS} more" if len(hosts) > MOST_HOSTS else ""
    return ", ".join(sorted(hosts)[:MOST_HOSTS]) + more if hosts else None


def _setting_changes(log: RunLog, attempt: AttemptLog, facts: Sequence[Change]) -> Iterator[Change]:
    if not (now := attempt.settings()):
        return
    before, was = next(
        ((other, settings) for other in log.before(attempt) if (settings := other.settings())),
        (attempt, now),
    )
    # A dump that was cut short, or a script's preamble that only one launch had, lacks keys that
    # nobody removed.
    whole = 5 * len(was) >= 4 * len(now)
    shown = {(value_of(change.before or ""), value_of(change.after or "")) for change in facts}
    for key in sorted(now.keys() if whole else was.keys() & now.keys()):
        old, new = was.get(key), now[key]
        if old == new or (is_incidental(key) and not _CHECKPOINT_FOLDER.search(key)):
            continue
        if old is not None and not _differ(_anonymous(old, before), _anonymous(new, attempt)):
            continue
        if (value_of(old or ""), value_of(new)) not in shown or not _ALSO_A_FACT.search(key):
            yield Change(key, old, new)


def _differ(old: str, new: str) -> bool:
    """By more than their spelling, or a timestamp in them."""
    return bool(changed({"value": old}, {"value": new}))


def _anonymous(text: str, attempt: AttemptLog) -> str:
    """A setting without the launch's own job id in it."""
    job = attempt.facts.job_id
    return text.replace(job, "") if job and isinstance(value_of(text), str) else text
