from dataclasses import replace

import numpy as np
import pytest

from analysis.planning.forecasts import forecast
from domain.curves import Curve
from domain.goodput import Goodput, TimeSplit
from domain.history import AttemptLog, RunLog
from domain.logs import Facts, Mark, SegmentId
from domain.options import RunOptions

STEPS = np.arange(1, 1001)
LOSS = Curve.of(STEPS, 2 + 12 * STEPS**-0.35, 1e9 + 3.6 * STEPS)
ATTEMPT = AttemptLog(
    SegmentId(1, 0),
    1,
    {"loss": LOSS},
    facts=Facts(total_steps=2000, devices=8),
    first_step=1,
    last_step=1000,
    ended=1e9 + 3600,
)


def ahead(goodput=None, options=None, **changes):
    return forecast(RunLog("a", [replace(ATTEMPT, **changes)]), goodput, options or RunOptions())


def test_the_rest_takes_its_steps_at_the_goodput_so_far():
    found = ahead(Goodput(split=TimeSplit(kept=3600, down=3600), cost=32), RunOptions(price=2))
    assert (found.progress, found.goodput) == (0.5, 0.5)
    assert (found.remaining_seconds, found.finish - 1e9) == pytest.approx(
        (7200, 3600 + 7200), rel=1e-4
    )
    assert (found.remaining_cost, found.cost) == pytest.approx((32, 64), rel=1e-4)
    assert found.final_loss.low < 2 + 12 * 2000**-0.35 < found.final_loss.high


def test_a_pause_or_a_clock_of_whole_seconds_does_not_bend_the_pace():
    times = np.floor(0.25 * STEPS) + 600 * (STEPS > 900)
    assert ahead(
        series={"loss": Curve.of(LOSS.steps, LOSS.values, times)}
    ).step_seconds == pytest.approx(0.25, rel=0.03)


def test_with_no_clock_the_logged_step_time_counts_from_the_last_write():
    series = {
        "loss": Curve.of(STEPS, LOSS.values),
        "step_time": Curve.of(STEPS, np.full(1000, 2.0)),
    }
    assert ahead(series=series, ended=None, last_write=5000.0).finish == 7000


def test_what_the_logs_do_not_tell_is_not_guessed():
    found = ahead(series={"loss": Curve.of(STEPS, LOSS.values)})
    assert (found.finish, found.remaining_seconds, found.cost) == (None, None, None)


@pytest.mark.parametrize(
    "changes",
    [{"facts": Facts()}, {"last_step": 2000}, {"marks": [Mark(9, "finish")]}, {"first_step": None}],
)
def test_a_run_with_no_known_end_ahead_has_no_forecast(changes):
    assert ahead(**changes) is None


@pytest.mark.parametrize(
    ("epochs", "withheld"), [(STEPS / 2000, False), (np.ones(1000), False), (STEPS / 700, True)]
)
def test_the_final_loss_is_withheld_for_several_epochs(epochs, withheld):
    assert (
        ahead(series={"loss": LOSS, "epoch": Curve.of(STEPS, epochs)}).final_loss is None
    ) == withheld
