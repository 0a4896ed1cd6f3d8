import numpy as np
import pytest

from domain.runs import Exit
from tests.analysis.detectors.curves import (
    attempt,
    bump,
    diagnose,
    during,
    incidents,
    noise,
    only,
    pretraining,
    steps,
)

AT = steps(3000)
LOSS = pretraining(AT)


def test_a_sudden_fall_is_suspicious():
    fall = only(incidents(AT, loss=LOSS - (AT >= 2000)), "suspicious_fall")
    assert (fall.start, fall.severity, fall.outcome) == (2000, "warning", "open")


def test_the_loss_coming_back_from_a_fall_is_no_spike():
    assert (
        only(incidents(AT, loss=LOSS - during(AT, 2000, 2400)), "suspicious_fall").outcome
        == "healed"
    )


@pytest.mark.parametrize("start", range(288, 292))
@pytest.mark.parametrize("length", [7, 9])
def test_a_few_junk_batches_set_no_floor_to_creep_from(start, length):
    found = incidents(
        AT, loss=np.where(during(AT, start, start + length), 0.002 + noise(AT, 1e-4), LOSS)
    )
    assert [incident.kind for incident in found] == ["suspicious_fall"] * (length > 7)


def test_a_cut_in_the_rate_explains_a_fall():
    assert incidents(AT, loss=LOSS - 0.4 * (AT >= 2000), lr=np.where(AT < 2000, 1e-3, 1e-4)) == []


def test_leaving_an_early_plateau_is_not_suspicious():
    assert incidents(AT, loss=LOSS + 2 / (1 + np.exp(np.clip((AT - 150) / 15, -50, 50)))) == []


@pytest.mark.parametrize(("value", "cause"), [(0.0, "zero"), (2.7, "constant")])
def test_a_loss_that_stops_moving_is_frozen(value, cause):
    found = only(incidents(AT, loss=np.where(AT < 2000, LOSS, value)), "frozen_loss")
    assert (found.start, found.detected_at, found.cause, found.severity) == (
        2000,
        2009,
        cause,
        "critical",
    )


def test_a_loss_that_never_moved_is_frozen_if_there_is_no_gradient():
    assert (
        only(incidents(AT, loss=np.full(3000, 10.8), grad_norm=np.zeros(3000)), "frozen_loss").cause
        == "no_gradient"
    )


@pytest.mark.parametrize(
    "loss", [pretraining(AT, 0.002).round(2), (2 * np.exp(-AT / 100 + noise(AT, 0.5))).round(4)]
)
def test_a_rounded_loss_is_not_frozen(loss):
    assert incidents(AT, loss=loss) == []


def test_a_hole_in_a_regular_log_is_a_gap():
    logged = ~during(AT, 1000, 1500)
    gap = only(incidents(AT[logged], loss=LOSS[logged]), "gap")
    assert (gap.start, gap.end, gap.evidence["missing_steps"], gap.alarming) == (
        999,
        1500,
        500,
        False,
    )


def test_a_new_logging_interval_is_no_gap():
    logged = (AT < 100) | (AT % 50 == 0)
    assert incidents(AT[logged], loss=LOSS[logged]) == []


def resumed(resume=2800, extra=lambda at: 0, rate=lambda at: np.full(len(at), 1e-3), **options):
    later = steps(400, after=resume)
    second = attempt(
        later, 2, resume=resume, loss=pretraining(later, seed=1) + extra(later), lr=rate(later)
    )
    return diagnose(attempt(AT, loss=LOSS, lr=np.full(3000, 1e-3)), second, **options)


def test_a_clean_resume_is_quiet():
    assert resumed() == resumed(3000) == resumed(extra=lambda at: bump(at, 2800, 0.05)) == []


@pytest.mark.parametrize(("resume", "cause"), [(2800, "mismatch"), (3000, "jump")])
def test_a_loss_that_does_not_join_up_is_a_bad_restore_and_no_spike(resume, cause):
    found = only(resumed(resume, lambda at: bump(at, resume, 0.8, 20)), "bad_restore")
    assert (found.attempt, found.start, found.cause, found.outcome) == (
        2,
        resume + 1,
        cause,
        "healed",
    )


def test_skipping_junk_that_lowered_the_parents_loss_is_no_bad_restore():
    later = steps(400, after=2800)
    first = attempt(AT, loss=LOSS - 2 * during(AT, 2801, 2808))
    assert diagnose(first, attempt(later, 2, resume=2800, loss=pretraining(later, seed=1))) == []


def test_a_missing_log_between_attempts_is_a_gap():
    assert only(resumed(4000), "gap").cause == "resume"


def test_warm_up_starting_again_is_found():
    found = only(resumed(rate=lambda at: (at - 2800) / 1000 * 1e-3), "warmup_restart")
    assert (found.start, found.detected_at, found.evidence["expected"]) == (2801, 2803, 1e-3)


def test_a_cut_in_the_rate_is_no_warm_up():
    assert (
        resumed(rate=lambda at: np.full(len(at), 3e-4))
        == resumed(rate=lambda at: at / 2800 * 3e-4)
        == []
    )


def replaying(seeds, exits=None):
    """Three attempts of 1,100 steps, each resumed 1,000 steps on.

    The seed gives the order of the batches.
    """
    parts = [(index, steps(1100, after=1000 * index), seed) for index, seed in enumerate(seeds)]
    return diagnose(
        *(
            attempt(
                at,
                index + 1,
                resume=1000 * index or None,
                loss=pretraining(at, 0.05, seed) + noise(at, 0.01, 9 + index),
            )
            for index, at, seed in parts
        ),
        exits=exits,
    )


def test_a_loader_that_starts_over_is_one_incident_that_blames_no_host():
    found = only(
        replaying([0, 0, 0], {1: Exit("cuda_error"), 2: Exit("cuda_error")}), "data_replay"
    )
    assert (found.attempt, found.start, found.end, found.outcome) == (2, 1001, 3100, "open")
    assert found.evidence["correlation"] > 0.9 and found.evidence["crash_offset"] == 1100
    assert "not at a host" in found.summary


def test_a_loader_that_was_fixed_is_no_longer_open():
    assert only(replaying([0, 0, 1]), "data_replay").outcome == "lasting"


def test_a_replay_is_found_where_the_attempts_log_at_different_intervals():
    at = steps(1100)
    batches, later = noise(at, 0.05, 0), at[4::5] + 1000
    first = attempt(at, loss=pretraining(at, 0) + batches)
    second = attempt(later, 2, resume=1000, loss=pretraining(later, 0) + batches[4::5])
    assert only(diagnose(first, second), "data_replay").evidence["correlation"] > 0.9


def test_fresh_batches_are_no_replay():
    assert replaying([0, 1, 2]) == []


def test_meeting_the_same_batches_at_the_same_steps_is_no_replay():
    assert (
        diagnose(
            attempt(AT, loss=LOSS),
            *(attempt(AT[2000:], n, resume=2000, loss=LOSS[2000:]) for n in (2, 3)),
        )
        == []
    )


def launches(*ends):
    """Each is its last step and its ending; all but the first resume from the last thousand
    reached."""
    attempts, reached = [], 0
    for number, (last, _) in enumerate(ends, 1):
        at = AT[reached : last or 0]
        attempts.append(attempt(at, number, resume=reached or None, loss=LOSS[reached : last or 0]))
        reached = max(reached, (last or 0) // 1000 * 1000)
    return diagnose(
        *attempts, exits={number: Exit(ending) for number, (_, ending) in enumerate(ends, 1)}
    )


def test_failing_again_and_again_at_one_place_is_a_crash_loop():
    loop = only(
        launches((1200, "oom"), (1200, "oom"), (None, "oom"), (1195, "cuda_error")), "crash_loop"
    )
    assert (loop.severity, loop.outcome, loop.cause, loop.evidence["failures"]) == (
        "critical",
        "open",
        "oom",
        4,
    )


def test_a_crash_loop_ends_when_an_attempt_gets_further():
    assert only(launches(*[(1200, "oom")] * 3, (1500, None)), "crash_loop").outcome == "healed"


def test_failures_with_progress_between_and_time_limits_are_no_crash_loop():
    assert launches((1200, "hardware"), (2100, "hardware"), (2900, "hardware")) == []
    assert (
        launches(
            (1200, "time_limit"), (2200, "time_limit"), (2400, "time_limit"), (2400, "time_limit")
        )
        == []
    )


def test_jobs_that_never_last_until_a_save_are_a_loop():
    short = [(1200, "time_limit"), (1230, "time_limit"), (1190, "time_limit"), (1260, "time_limit")]
    assert only(launches(*short), "crash_loop").cause == "time_limit"
    assert only(launches(*short, (1500, "finished")), "crash_loop").outcome == "healed"
