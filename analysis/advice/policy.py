"""The table of advice: one row for each value of `Kind.advice`. docs/advice.md shows it."""

from __future__ import annotations

from collections.abc import Callable

from msgspec import Struct

from analysis.advice import instability, post_training, quiet_failures, restores, slowdowns
from analysis.advice.moves import nothing_to_do
from analysis.advice.situation import Situation
from domain.advice import Decision
from domain.incidents import Incident


class Policy(Struct, frozen=True):
    decide: Callable[[Situation, Incident], Decision]  # while the incident is open
    # A run cannot both wait and roll back, so this yields to trouble that has harmed the weights.
    yields: bool = True
    after_settling: bool = False  # it still wants explaining once it has settled at a new level
    even_as_info: bool = False


def _planned(situation: Situation, incident: Incident) -> Decision:
    return nothing_to_do("This came with a planned change.")


POLICIES: dict[str, Policy] = {
    "divergence": Policy(instability.on_divergence),
    "spike": Policy(instability.on_spike),
    "instability": Policy(instability.on_early_warning),
    "bad_restore": Policy(restores.on_bad_restore),
    "frozen_loss": Policy(quiet_failures.on_frozen_loss),
    "suspicious_fall": Policy(quiet_failures.on_suspicious_fall, after_settling=True),
    "overfitting": Policy(quiet_failures.on_overfitting, after_settling=True),
    "broken_validation": Policy(quiet_failures.on_broken_validation),
    "not_learning": Policy(quiet_failures.on_not_learning),
    "loss_missing": Policy(quiet_failures.on_missing_loss),
    "zero_lr": Policy(quiet_failures.on_zero_rate),
    "data_replay": Policy(quiet_failures.on_data_replay, yields=False, after_settling=True),
    "gap": Policy(quiet_failures.on_gap, yields=False, after_settling=True, even_as_info=True),
    "crash_loop": Policy(quiet_failures.on_crash_loop, yields=False),
    "memory_creep": Policy(slowdowns.on_memory_creep, yields=False, even_as_info=True),
    "throughput_drop": Policy(slowdowns.on_throughput_drop, yields=False, after_settling=True),
    "planned_change": Policy(_planned, yields=False, after_settling=True, even_as_info=True),
    "reward_collapse": Policy(post_training.on_reward_collapse),
    "nan_gradients": Policy(post_training.on_nan_gradients),
    "no_learning_signal": Policy(post_training.on_no_learning_signal, after_settling=True),
    "policy_drift": Policy(post_training.on_policy_drift),
    "length_cap": Policy(post_training.on_length_cap, even_as_info=True),
    "held_out_falling": Policy(post_training.on_held_out_falling, after_settling=True),
}

# These are found by the engine itself, in `followup` and `retention`, each with its decision.
SELF_ADVISED = frozenset({"remedy_missed", "checkpoint_at_risk"})
