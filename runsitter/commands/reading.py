"""`ingest` and `check`: reading logs."""

from __future__ import annotations

import os
import sys
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from domain.errors import UsageError
from runsitter.commands import Command, open_store, warn

if TYPE_CHECKING:
    from domain.logs import Problem
    from domain.options import Root
    from domain.runs import Run
    from monitor.config import Config
    from monitor.store_client import StoreClient

PATIENCE_SECONDS = 1.0  # a shorter read needs no progress bar
MOST_PASSED_OVER = 5  # a folder of data may hold thousands
MOST_LISTED = 20  # runs in the table of `check`, worst first
MOST_TOLD = 8  # of those that need somebody


@contextmanager
def progress_bar() -> Iterator[Callable[[int, int], None]]:
    """A bar on a terminal, and a line every ten seconds anywhere else."""
    due = time.monotonic() + (PATIENCE_SECONDS if sys.stderr.isatty() else 10)
    with ExitStack() as stack:
        bar = None

        def show(done: int, total: int) -> None:
            nonlocal bar, due
            if time.monotonic() < due:
                return
            if not sys.stderr.isatty():
                due += 10
                print(f"Read {done / 1e6:,.0f} of {total / 1e6:,.0f} MB", file=sys.stderr)
                return
            if bar is None:
                from rich.console import Console
                from rich.progress import DownloadColumn, Progress

                bar = Progress(
                    *Progress.get_default_columns(),
                    DownloadColumn(),
                    console=Console(stderr=True),
                    transient=True,
                )
                stack.enter_context(bar).add_task("Reading")
            bar.update(bar.task_ids[0], completed=done, total=total)

        yield show


def start_logging() -> None:
    import logging

    logging.basicConfig(format="%(asctime)s runsitter: %(message)s", datefmt="%Y-%m-%d %H:%M:%S %Z")
    logging.getLogger("runsitter").setLevel(
        logging.DEBUG if os.environ.get("RUNSITTER_DEBUG") else logging.INFO
    )


def _roots(config: Config, paths: Sequence[str]) -> list[Root]:
    from monitor.loop import roots_of

    if roots := roots_of(config, paths):
        return roots
    raise UsageError("Name a log file, a folder or a URL, or list sources in runsitter.toml.")


def _read_once(client: StoreClient, paths: Sequence[str]) -> tuple[list[Run], list[Problem]]:
    """The runs and the problems under these paths."""
    from monitor.loop import Monitor

    start_logging()
    with (
        closing(
            Monitor(client, _roots(client.config, paths), time.time(), follow=False)
        ) as monitor,
        progress_bar() as progress,
    ):
        monitor.read_all(progress=progress)
        from monitor.lookout import look_once  # only now, so that reading begins sooner

        look_once(client, monitor.runs(time.time()), time.time())
        runs, problems = monitor.findings(time.time())
        return runs, problems if runs or problems else _passed_over(client, monitor.watched)


def _passed_over(client: StoreClient, roots: Sequence[str]) -> list[Problem]:
    """Why the first few files gave nothing.

    Beside a run this is noise, but with no run it is the answer.
    """
    from domain.logs import Problem

    skipped = [
        report
        for report in client.sources()
        if report.source.root in roots and report.source.state == "skipped"
    ]
    return [
        Problem(report.source.path, report.reason)
        for report in skipped[:MOST_PASSED_OVER]
        if report.reason
    ]


def _report(runs: Sequence[Run], problems: Sequence[Problem]) -> None:
    for problem in problems:
        warn(f"{problem.path}: {problem.message}")
    if not runs:
        raise UsageError(
            "No training run was found."
            if problems
            else "No file there holds a step and a loss or another metric."
        )


def _needs_action(run: Run) -> bool:
    return run.status == "failed" or any(incident.severity == "critical" for incident in run.alarms)


def _has_recipe(run: Run) -> bool:
    pieces = (run.advice, *(incident.advice for incident in run.alarms))
    return any(advice and advice.recipe for advice in pieces)


def _print_findings(runs: Sequence[Run], others: Sequence[Run], args: Namespace) -> None:
    """One run in full. Of several, a short table and then only those that need somebody."""
    from render.terminal import (
        MOST_ROWS,
        print_bystanders,
        print_history,
        print_runs,
        print_verdict,
    )

    now = time.time()
    if len(runs) == 1:
        told = runs
        print_verdict(runs[0], now, recipes=args.recipes, all_caveats=args.all)
        print_history(runs[0], most=None if args.all else MOST_ROWS)
        print_bystanders(others)
    else:
        print_runs(runs, now, most=None if args.all else MOST_LISTED)
        print_bystanders(others)
        needy = [run for run in runs if _needs_action(run) or (args.recipes and _has_recipe(run))]
        told = needy if args.all or args.recipes else needy[:MOST_TOLD]
        for run in told:
            print()
            print_verdict(run, now, recipes=args.recipes, all_caveats=args.all)
        if untold := len(needy) - len(told):
            print(f"\nAnd {untold:,} more that need somebody. --all shows them.")
    if not args.recipes and any(_has_recipe(run) for run in told if _needs_action(run)):
        print("\nAdd --recipes for the steps to take.")


def _check(args: Namespace) -> int:
    import signal
    from tempfile import TemporaryDirectory

    from monitor.config import load_config
    from monitor.settle import apart_from_bystanders
    from monitor.store_client import StoreClient
    from render.records import dumps, runs_json

    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # so that the scratch store is removed
    config = load_config(args.config)
    with (
        TemporaryDirectory(prefix="runsitter-") as scratch,
        closing(StoreClient(Path(scratch), config, durable=False)) as client,
    ):
        runs, problems = _read_once(client, args.paths)
    listed, others = apart_from_bystanders(runs, time.time())
    if args.json:
        print(dumps(runs_json(runs, problems)))
    elif args.all and runs:
        _print_findings(runs, (), args)
    elif runs:
        _print_findings(listed, others, args)
    _report(runs, problems)
    return int(any(map(_needs_action, listed)))


def _ingest(args: Namespace) -> None:
    if args.notify and not args.follow:
        raise UsageError("--notify needs --follow: reading old logs once sends nothing.")
    with closing(open_store(args)) as client:
        if args.follow:
            _follow(client, args)
            return
        runs, problems = _read_once(client, args.paths)
    _report(runs, problems)
    _print_count(runs, client.folder)


def _print_count(runs: Sequence[Run], store: Path) -> None:
    from monitor.settle import apart_from_bystanders
    from render import words

    listed, others = apart_from_bystanders(runs, time.time())
    found = words.count(len(listed), "run")
    found += f" and {words.count(len(others), 'other job')}" if others else ""
    points = sum(run.loss.points for run in runs)
    print(f"{found}, with {points:,} loss points, in {store}. `runsitter runs` lists them.")


def _follow(client: StoreClient, args: Namespace) -> None:
    import signal

    from monitor.loop import Monitor
    from monitor.oncall import OnCall

    start_logging()
    stop: list[int] = []
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda number, _: stop.append(number))
    parent = int(os.environ.get("RUNSITTER_PARENT") or 0)
    with (
        closing(
            Monitor(client, _roots(client.config, args.paths), time.time(), follow=True)
        ) as monitor,
        closing(OnCall(client, args.notify, os.environ.get("RUNSITTER_LINK"))) as on_call,
    ):
        if not parent:
            warn(f"Watching {', '.join(monitor.watched)}. Ctrl-C stops.")
        monitor.follow(on_call, lambda: not stop and parent in (0, os.getppid()))


def _paths(parser: ArgumentParser) -> None:
    parser.add_argument(
        "paths", nargs="*", metavar="PATH", help="a file, folder, glob or URL; - is standard input"
    )


def _check_arguments(parser: ArgumentParser) -> None:
    _paths(parser)
    parser.add_argument(
        "--recipes", action="store_true", help="add the commands that carry out the advice"
    )
    parser.add_argument("--all", action="store_true", help="leave out no run, job or caveat")
    parser.add_argument("--json", action="store_true", help="print the runs as JSON")


def _ingest_arguments(parser: ArgumentParser) -> None:
    _paths(parser)
    parser.add_argument(
        "--follow", action="store_true", help="go on watching, with alerts and no web app"
    )
    parser.add_argument(
        "--notify",
        action="append",
        default=[],
        metavar="URL",
        help="send alerts to this Apprise URL",
    )


COMMANDS = [
    Command(
        "check",
        "judge logs once, storing nothing; exit 1 if a run needs action",
        _check,
        _check_arguments,
        takes_store=False,
    ),
    Command("ingest", "read logs into the store", _ingest, _ingest_arguments),
]
