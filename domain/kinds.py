"""Every kind of incident, with all that the rest of the program needs to know about it."""

from __future__ import annotations

from typing import Literal

from msgspec import Struct

IncidentKind = str  # a key of `KINDS`

Harm = Literal[
    "none",
    "possible",  # a checkpoint saved during it is second best
    "certain",  # a checkpoint saved during it is damaged, and its advice speaks for the whole run
]


class Kind(Struct, frozen=True, kw_only=True):
    title: str
    advice: str  # the row of `analysis/advice/policy.py` that answers it while it is open
    harm: Harm = "none"  # what it does to the weights
    ruins: bool = False  # the run stays worse until it is rolled back, and the cure is on trial
    early_warning: bool = False  # trouble that follows it had its first sign here
    foretold: bool = False  # an early warning that runs into it gives its first sign
    grows_from: IncidentKind | None = None  # one of that kind can become this, and keeps its id
    # It says nothing new if it began during one of these, which was reported no later.
    echoes: tuple[IncidentKind, ...] = ()
    # It is better explained by one of these, whichever was seen first.
    explained_by: tuple[IncidentKind, ...] = ()


_RL_FAILURES = ("reward_collapse", "nan_gradients")


def _policy_drift(title: str, echoes: tuple[IncidentKind, ...] = ()) -> Kind:
    return Kind(
        title=title,
        advice="policy_drift",
        harm="possible",
        early_warning=True,
        echoes=_RL_FAILURES + echoes,
    )


KINDS: dict[IncidentKind, Kind] = {
    "divergence": Kind(
        title="Divergence",
        advice="divergence",
        harm="certain",
        ruins=True,
        foretold=True,
        grows_from="spike",
        echoes=("divergence",),
    ),
    "frozen_loss": Kind(
        title="Frozen loss", advice="frozen_loss", harm="certain", echoes=("spike", "divergence")
    ),
    "bad_restore": Kind(title="Bad restore", advice="bad_restore", harm="certain"),
    "spike": Kind(
        title="Loss spike",
        advice="spike",
        harm="possible",
        foretold=True,
        explained_by=("bad_restore",),
    ),
    "warmup_restart": Kind(title="Warm-up started again", advice="bad_restore"),
    "frequent_spikes": Kind(title="Frequent spikes", advice="instability", harm="possible"),
    "grad_norm_rising": Kind(
        title="Gradient norm rising",
        advice="instability",
        harm="possible",
        early_warning=True,
        echoes=("spike", "divergence", "bad_restore"),
    ),
    "loss_scale_collapse": Kind(
        title="Loss scale collapse",
        advice="instability",
        harm="possible",
        early_warning=True,
        echoes=("divergence",),
    ),
    "skipped_steps": Kind(
        title="Skipped steps",
        advice="instability",
        early_warning=True,
        echoes=("divergence", "frozen_loss", "loss_scale_collapse"),
    ),
    "suspicious_fall": Kind(
        title="Suspicious fall in loss",
        advice="suspicious_fall",
        harm="possible",
        explained_by=("frozen_loss",),
    ),
    "overfitting": Kind(
        title="Overfitting",
        advice="overfitting",
        echoes=("spike", "divergence", "broken_validation"),
    ),
    "broken_validation": Kind(
        title="Broken validation",
        advice="broken_validation",
        harm="possible",
        echoes=("spike", "divergence", "frozen_loss"),
    ),
    "not_learning": Kind(
        title="Not learning",
        advice="not_learning",
        echoes=("not_learning",),
        explained_by=("frozen_loss", "divergence", "zero_lr"),
    ),
    "loss_missing": Kind(
        title="Loss no longer logged", advice="loss_missing", echoes=("divergence",)
    ),
    "reward_missing": Kind(title="Reward no longer logged", advice="loss_missing"),
    "zero_lr": Kind(title="Learning rate stuck at 0", advice="zero_lr"),
    "throughput_drop": Kind(
        title="Throughput drop", advice="throughput_drop", echoes=("throughput_drop",)
    ),
    "data_replay": Kind(title="Replayed data", advice="data_replay"),
    "gap": Kind(title="Gap in the curve", advice="gap"),
    "crash_loop": Kind(title="Crash loop", advice="crash_loop"),
    "memory_creep": Kind(title="Memory creep", advice="memory_creep"),
    "planned_change": Kind(title="Planned change", advice="planned_change"),
    "checkpoint_at_risk": Kind(title="Checkpoint at risk", advice="checkpoint_at_risk"),
    "remedy_missed": Kind(title="Relaunch went wrong", advice="remedy_missed"),
    # Post-training.
    "reward_collapse": Kind(
        title="Reward collapse",
        advice="reward_collapse",
        harm="certain",
        ruins=True,
        foretold=True,
        echoes=("nan_gradients",),
    ),
    "nan_gradients": Kind(
        title="NaN gradients",
        advice="nan_gradients",
        harm="certain",
        foretold=True,
        echoes=("reward_collapse",),
    ),
    "no_learning_signal": Kind(
        title="No learning signal",
        advice="no_learning_signal",
        echoes=(*_RL_FAILURES, "no_learning_signal"),
        explained_by=("not_learning", "frozen_loss"),
    ),
    "entropy_collapse": _policy_drift("Entropy collapse", echoes=("kl_blowup",)),
    "entropy_runaway": _policy_drift("Entropy running away", echoes=("kl_blowup",)),
    "kl_blowup": _policy_drift("KL blow-up"),
    "length_cap": Kind(
        title="Responses at the length cap",
        advice="length_cap",
        early_warning=True,
        echoes=(*_RL_FAILURES, "kl_blowup", "entropy_runaway"),
    ),
    "held_out_falling": Kind(
        title="Held-out score falling", advice="held_out_falling", echoes=_RL_FAILURES
    ),
}
RUINOUS = frozenset(name for name, kind in KINDS.items() if kind.ruins)
