"""The RUN record as strict JSON, and text as safe spreadsheet cells. The keys are a promise."""

from __future__ import annotations

import csv
import json
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields, is_dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Any, TextIO

from msgspec import Struct
from msgspec.structs import asdict

from analysis.time.stop_costs import reliability_of
from domain.edits import Note
from domain.incidents import Incident
from domain.logs import Problem
from domain.runs import Attempt, Checkpoint, Run
from render.why import why_attempt, why_ending, why_status

Json = dict[str, Any]


def iso(seconds: float | None) -> str | None:
    try:
        return (
            None if seconds is None else datetime.fromtimestamp(round(seconds, 3), UTC).isoformat()
        )
    except (OverflowError, OSError, ValueError):
        return None


def plain(value: Any) -> Any:
    """Any value as strict JSON can hold it."""
    if value is None or isinstance(value, bool | int | str):
        return value
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else str(float(value))
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if is_dataclass(value):
        return {field.name: plain(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, Struct):
        return plain(asdict(value))
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, Decimal):
        return int(value) if value == value.to_integral_value() else float(value)
    return value.total_seconds() if isinstance(value, timedelta) else str(value)


def dumps(value: object) -> str:
    return json.dumps(plain(value), allow_nan=False)


def csv_cell(text: str) -> str:
    """Text that a spreadsheet will not run as a formula."""
    return (
        f"'{text}" if text.lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r", "\n")) else text
    )


def write_csv(file: TextIO, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    def cell(value: object) -> object:
        if isinstance(value, str):
            return csv_cell(value)
        return dumps(value) if isinstance(value, bool | list | dict) else plain(value)

    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(map(csv_cell, columns))
    writer.writerows(map(cell, row) for row in rows)


def _attempt(attempt: Attempt) -> Json:
    restart, facts = attempt.restart, attempt.facts
    return {
        "number": attempt.number,
        "first_step": attempt.first_step,
        "last_step": attempt.last_step,
        "started": iso(attempt.started),
        "ended": iso(attempt.ended) if attempt.exit.ending else None,
        "ending": attempt.exit.ending,
        "evidence": attempt.exit.evidence,
        "suspect_hosts": attempt.exit.suspect_hosts,
        "suspect_ranks": attempt.exit.suspect_ranks,
        "parent": attempt.parent,
        "resume_step": attempt.resume_step,
        "kept": attempt.kept,
        "kept_until": attempt.kept_until,
        "changes": restart.changes if restart else (),
        "lost_steps": restart and restart.lost_steps,
        "down_seconds": restart and restart.down_seconds,
        "inferred_steps": attempt.inferred_steps,
        "framework": attempt.framework,
        "cluster": attempt.cluster,
        "job_id": facts.job_id,
        "hosts": facts.hosts,
        "devices": facts.devices,
        "mfu": attempt.mfu,
        "paths": attempt.paths,
    }


def _checkpoint(checkpoint: Checkpoint) -> Json:
    return {**vars(checkpoint), "time": iso(checkpoint.time), "modified": iso(checkpoint.modified)}


def _incident(incident: Incident) -> Json:
    return {**vars(incident), "time": iso(incident.time)}


def _note(note: Note) -> Json:
    return {key: value for key, value in vars(note).items() if key != "history"} | {
        "time": iso(note.time)
    }


def run_json(run: Run) -> Json:
    loss, forecast, stops = run.loss, run.forecast, reliability_of(run)
    record = {
        "name": run.name,
        "status": run.status,
        "status_reason": run.status_reason,
        "advice": run.advice,
        "parent": run.parent,
        "follows": run.follows,
        "might_be": [offer.run for offer in run.merge_offers],
        "bystander": run.bystander,
        "headline": {
            "metric": run.headline.metric,
            "goal": run.headline.goal,
            "last": run.headline.last,
            "points": run.headline.points,
            "time": iso(run.headline.time),
        },
        "aliases": run.aliases,
        "tags": run.tags,
        "hidden": run.hidden,
        "loss": {
            "points": loss.points,
            "first": loss.first,
            "last": loss.last,
            "time": iso(loss.time),
        },
        "metrics": run.metrics,
        "latest": {point.metric: [point.step, point.value] for point in run.latest},
        "mfu_basis": run.mfu_basis,
        "checkpoints": [_checkpoint(checkpoint) for checkpoint in run.checkpoints],
        "best_checkpoint": run.best_checkpoint,
        "attempts": [_attempt(attempt) for attempt in run.attempts],
        "incidents": [_incident(incident) for incident in run.incidents],
        "caveats": run.caveats,
        "goodput": run.goodput,
        "failures": {
            "count": stops.failures,
            "mean_seconds_between": stops.between,
            "mean_seconds_to_recover": stops.recovery,
        },
        "forecast": forecast and {**vars(forecast), "finish": iso(forecast.finish)},
        "notes": [_note(note) for note in run.notes],
    }
    return dict(plain(record))


def runs_json(runs: Sequence[Run], problems: Sequence[Problem]) -> Json:
    return {"runs": [run_json(run) for run in runs], "problems": plain(problems)}


def why_json(run: Run) -> Json:
    attempts = [
        {
            "number": attempt.number,
            "paths": attempt.paths,
            "grouping": why_attempt(attempt).reasons,
            "ending": attempt.exit.ending,
            "why": ending.reasons[0] if (ending := why_ending(attempt)) else None,
        }
        for attempt in run.attempts
    ]
    record = {
        "name": run.name,
        "status": run.status,
        "why": why_status(run).reasons[0],
        "parent": run.parent,
        "follows": run.follows,
        "grouping": run.grouping,
        "merge_offers": run.merge_offers,
        "attempts": attempts,
    }
    return dict(plain(record))
