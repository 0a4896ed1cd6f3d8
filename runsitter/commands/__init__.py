"""Each module here lists its `COMMANDS`.

They import what is heavy only when they run, so that `--help` is quick.
"""

from __future__ import annotations

import os
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from monitor.store_client import StoreClient


class Command(NamedTuple):
    name: str
    help: str
    run: Callable[[Namespace], int | None]  # returns the exit status; None is 0
    arguments: Callable[[ArgumentParser], None] = lambda parser: None
    takes_store: bool = True


def store_folder(args: Namespace) -> Path:
    if not (folder := args.store or os.environ.get("RUNSITTER_STORE")):
        from platformdirs import user_data_path

        folder = user_data_path("runsitter")
    return Path(folder).expanduser().absolute()


def open_store(args: Namespace) -> StoreClient:
    """The store and the config that the arguments name."""
    from monitor.config import load_config
    from monitor.store_client import StoreClient

    return StoreClient(store_folder(args), load_config(args.config))


def warn(message: str) -> None:
    """A line on standard error, in which text from a log or a file's name cannot act on the
    terminal."""
    print("".join(letter if letter.isprintable() else "?" for letter in message), file=sys.stderr)


def run_argument(parser: ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="the run's name, from `runsitter runs`")
