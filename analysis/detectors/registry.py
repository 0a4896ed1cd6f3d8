"""Every detector, one row each."""

from __future__ import annotations

from collections.abc import Callable

from msgspec import Struct

from analysis.detectors.crash_loop import CrashLoopCheck
from analysis.detectors.frozen import FrozenScan
from analysis.detectors.gaps import GapScan
from analysis.detectors.gradients import GradientScan
from analysis.detectors.learning import LearningScan
from analysis.detectors.loss import LossScan
from analysis.detectors.loss_scale import LossScaleScan
from analysis.detectors.memory import MemoryScan
from analysis.detectors.missing import MissingCheck
from analysis.detectors.overfitting import OverfittingScan
from analysis.detectors.overflow import OverflowScan
from analysis.detectors.post_training.at_reference import AtReferenceScan
from analysis.detectors.post_training.drift import EntropyCollapseScan, EntropyRunawayScan, KlScan
from analysis.detectors.post_training.held_out import HeldOutScan
from analysis.detectors.post_training.length_cap import LengthCapScan
from analysis.detectors.post_training.not_a_number import NotANumberScan
from analysis.detectors.post_training.reward import RewardScan
from analysis.detectors.post_training.signal import SignalScan
from analysis.detectors.ranks.megatron_report import StragglerReportScan
from analysis.detectors.ranks.stragglers import StragglerCheck
from analysis.detectors.replay import ReplayCheck
from analysis.detectors.restores import BadRestoreCheck, WarmupRestartCheck
from analysis.detectors.rules import Rules
from analysis.detectors.scan import AttemptCheck, RunCheck, Scan
from analysis.detectors.skipped import SkipScan
from analysis.detectors.slow_saves import SlowSaveCheck
from analysis.detectors.speed import speed_metric
from analysis.detectors.stalls import StallScan
from analysis.detectors.throughput import ThroughputScan
from analysis.detectors.training_type import TrainingType
from analysis.detectors.validation import ValidationScan
from analysis.detectors.zero_rate import ZeroRateCheck
from domain.history import AttemptLog

# Picks the metric that a scan reads in an attempt. Scans with equal ones share one read.
Choice = Callable[[AttemptLog, TrainingType], str | None]


class FirstLogged(Struct, frozen=True):
    metrics: tuple[str, ...]

    def __call__(self, attempt: AttemptLog, training: TrainingType) -> str | None:
        for metric in self.metrics:
            if metric in attempt.series:
                return metric
        return None


def logged(*metrics: str) -> Choice:
    """The first of these metrics that an attempt logs."""
    return FirstLogged(metrics)


WITH_LOSS: tuple[TrainingType, ...] = ("supervised", "preference")  # an RL loss says nothing
RL: tuple[TrainingType, ...] = ("reinforcement",)
ALL = WITH_LOSS + RL


class ScanRow(Struct, frozen=True):
    name: str
    make: Callable[[Rules, str], Scan]
    reads: Choice
    speaks_in: tuple[TrainingType, ...]


class CheckRow(Struct, frozen=True):
    name: str
    make: Callable[[Rules], AttemptCheck]
    speaks_in: tuple[TrainingType, ...]


class RunCheckRow(Struct, frozen=True):
    name: str
    make: Callable[[Rules], RunCheck]
    speaks_in: tuple[TrainingType, ...]


DETECTORS: tuple[ScanRow | CheckRow | RunCheckRow, ...] = (
    ScanRow("spikes and divergence", LossScan, logged("loss"), WITH_LOSS),
    ScanRow("frozen loss", FrozenScan, logged("loss"), WITH_LOSS),
    ScanRow("gaps", GapScan, logged("loss"), WITH_LOSS),
    ScanRow("gaps", GapScan, logged("reward"), RL),
    ScanRow("loss at ln 2", AtReferenceScan, logged("loss"), WITH_LOSS),
    ScanRow("not learning", LearningScan, logged("loss"), WITH_LOSS),
    ScanRow("overfitting", OverfittingScan, logged("val_loss"), WITH_LOSS),
    ScanRow("broken validation", ValidationScan, logged("val_loss"), WITH_LOSS),
    ScanRow("gradient norm", GradientScan, logged("grad_norm"), WITH_LOSS),
    # Where the log does not count skips, a gradient norm that is not a number shows one.
    ScanRow("skipped steps", SkipScan, logged("skipped_steps", "grad_norm"), WITH_LOSS),
    ScanRow("overflows", OverflowScan, logged("skipped_steps"), WITH_LOSS),
    ScanRow("reward collapse", RewardScan, logged("reward"), RL),
    ScanRow("NaN reward", NotANumberScan, logged("reward"), RL),
    ScanRow("NaN gradients", NotANumberScan, logged("grad_norm", "loss"), RL),
    ScanRow("uniform groups", SignalScan, logged("uniform_group_share"), RL),
    ScanRow("zero gradients", SignalScan, logged("grad_norm"), (*RL, "preference")),
    ScanRow("constant reward", SignalScan, logged("reward"), RL),
    ScanRow("entropy collapse", EntropyCollapseScan, logged("entropy"), RL),
    ScanRow("entropy runaway", EntropyRunawayScan, logged("entropy"), RL),
    ScanRow("KL blow-up", KlScan, logged("kl"), RL),
    ScanRow("length cap", LengthCapScan, logged("cut_off_share"), RL),
    ScanRow("held-out score", HeldOutScan, logged("val_score"), RL),
    ScanRow("loss scale", LossScaleScan, logged("loss_scale"), ALL),
    ScanRow("memory", MemoryScan, logged("memory"), ALL),
    ScanRow("throughput", ThroughputScan, speed_metric, ALL),
    ScanRow("stalls", StallScan, speed_metric, WITH_LOSS),
    ScanRow("straggler report", StragglerReportScan, logged("slowest_rank"), ALL),
    CheckRow("stragglers", StragglerCheck, ALL),
    CheckRow("slow saves", SlowSaveCheck, ALL),
    CheckRow("missing loss or reward", MissingCheck, ALL),
    CheckRow("zero learning rate", ZeroRateCheck, ALL),
    CheckRow("bad restore", BadRestoreCheck, WITH_LOSS),
    CheckRow("warm-up restart", WarmupRestartCheck, ALL),
    RunCheckRow("data replay", ReplayCheck, WITH_LOSS),
    RunCheckRow("crash loop", CrashLoopCheck, ALL),
)
