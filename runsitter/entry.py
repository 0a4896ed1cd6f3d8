"""The console script."""

import atexit
import gc
import os
import sys
from contextlib import suppress
from pathlib import Path

# A wheel keeps the project's folders under this one, so that site-packages gains a single name.
_BUNDLED = Path(__file__).resolve().parent / "app"
APP_FOLDER = _BUNDLED if _BUNDLED.is_dir() else _BUNDLED.parent.parent
# New objects between collections. At the default of 700, collecting takes a tenth of start-up and
# of watching many runs, and finds next to nothing. A short command ends before the first.
_FIRST_COLLECTION, _LATER_COLLECTIONS = 250_000, 50_000


def _collect_sooner(*_: object) -> None:
    """Before the first collection, which is spared what start-up made: that is kept for good."""
    gc.callbacks.remove(_collect_sooner)
    gc.freeze()
    gc.set_threshold(_LATER_COLLECTIONS, 50)


def _leave(statuses: list[int]) -> None:
    """End the process without freeing each object and module, which takes up to 60 ms."""
    with suppress(OSError, ValueError):  # Python's own exit reports what cannot be written
        sys.stdout.flush()
        sys.stderr.flush()
        for status in statuses:
            os._exit(status)


def main() -> None:
    # Nothing here multiplies matrices, and NumPy would start a thread for each core of a shared
    # login node.
    for name in ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"):
        os.environ.setdefault(name, "1")
    gc.set_threshold(_FIRST_COLLECTION)
    gc.callbacks.append(_collect_sooner)
    # Registered first, so that it runs last: after the threads have ended and libraries tidied up.
    statuses: list[int] = []
    atexit.register(_leave, statuses)
    sys.path.insert(0, str(APP_FOLDER))
    from runsitter.cli import run

    statuses.append(run(sys.argv[1:]))
    sys.exit(statuses[0])
