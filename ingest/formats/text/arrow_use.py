"""Loads Arrow's kernels, and spares a process that reads only short logs the loading."""

from __future__ import annotations

import sys
from typing import Any

LOADING_SECONDS = 0.07


class _ArrowUse:
    missed = 0.0  # the seconds that it would have saved so far

    def pays_for(self, seconds: float) -> bool:
        """Whether to use Arrow for work in which it would save about so long."""
        self.missed += seconds
        return self.missed >= LOADING_SECONDS or "pyarrow" in sys.modules


ARROW = _ArrowUse()


def kernels() -> Any:
    """The module with `call_function` and its options.

    `pyarrow.compute` has them too, but takes 60 ms to write a wrapper for each of its functions.
    """
    try:
        import pyarrow._compute as module
    except ImportError:
        import pyarrow.compute as module
    return module
