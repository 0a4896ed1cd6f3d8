"""MFU for logs that print only tokens a second or TFLOPS."""

from __future__ import annotations

from collections.abc import Collection
from typing import Literal

from msgspec import Struct

from analysis.planning.devices import peak_tflops
from domain.logs import Facts


class Derivation(Struct, frozen=True):
    """`metric` in percent is the logged metric `source` times `factor`."""

    metric: Literal["mfu", "hfu"]
    source: str
    factor: float
    basis: str


def derive(metrics: Collection[str], facts: Facts) -> Derivation | None:
    """How to compute utilisation; None where MFU is logged already or an input is missing."""
    peak = _peak(facts)
    if "mfu" in metrics or not peak:
        return None
    of_peak = f"a peak of {peak:g} TFLOPS"
    if "tflops" in metrics and not facts.recompute:
        return Derivation("mfu", "tflops", 100 / peak, f"logged TFLOPS over {of_peak}")
    for source in ("tokens_per_sec", "samples_per_sec"):
        if source in metrics and facts.parameters and not _lacking(source, facts):
            flops, formula = _flops_a_token(facts.parameters, facts)
            factor = 100 * flops * _tokens_a_device(source, facts) / (peak * 1e12)
            return Derivation(
                "mfu", source, factor, f"tokens a second a device × {formula}, over {of_peak}"
            )
    if "tflops" in metrics and "hfu" not in metrics:
        return Derivation(
            "hfu",
            "tflops",
            100 / peak,
            f"HFU, not MFU: logged TFLOPS, which count recomputation, over {of_peak}",
        )
    return None


def missing_inputs(metrics: Collection[str], facts: Facts) -> list[str] | None:
    """The config keys that the nearest way to MFU lacks; None if no logged metric leads to it."""
    device = [] if _peak(facts) else ["peak_tflops" if facts.device_name else "device_name"]
    if "tflops" in metrics and not facts.recompute:
        return device
    ways = [
        _lacking(source, facts)
        for source in ("tokens_per_sec", "samples_per_sec")
        if source in metrics
    ]
    return device + min(ways, key=len) if ways else None


def _peak(facts: Facts) -> float | None:
    return facts.peak_tflops or (peak_tflops(facts.device_name) if facts.device_name else None)


def _lacking(source: str, facts: Facts) -> list[str]:
    by_tokens = source == "tokens_per_sec"
    needs = {
        "parameters": not facts.parameters,
        "seq_len": not by_tokens and not facts.seq_len,
        "devices": not facts.devices and not (by_tokens and facts.tokens_per_device),
        # Frameworks differ in whether the figure is the job's or one device's, and a wrong guess is
        # off by the device count.
        "tokens_per_device": by_tokens and facts.tokens_per_device is None and facts.devices != 1,
    }
    return [key for key, needed in needs.items() if needed]


def _tokens_a_device(source: str, facts: Facts) -> float:
    """What one unit of the logged speed is in tokens a second on one device."""
    if source == "samples_per_sec":
        return (facts.seq_len or 1) / (facts.devices or 1)
    return 1.0 if facts.tokens_per_device else 1 / (facts.devices or 1)


def _flops_a_token(parameters: float, facts: Facts) -> tuple[float, str]:
    size = f"N = {parameters / 1e9:.3g}B"
    if facts.layers and facts.hidden and facts.seq_len:
        return (
            6 * parameters + 12 * facts.layers * facts.hidden * facts.seq_len,
            f"(6N + 12·layers·hidden·seq_len), {size}",
        )
    return (
        6 * parameters,
        f"6N, {size} (a lower bound: counting attention needs layers, hidden and seq_len)",
    )
