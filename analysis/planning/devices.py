"""Peak speeds of accelerators, for MFU."""

from __future__ import annotations

import re

from msgspec import Struct


class Device(Struct, frozen=True):
    name: str
    # Dense 16-bit, for one device as the job sees it; vendors' headline figures assume sparsity and
    # are double.
    tflops: float
    # Matched as whole words in a lower-case name; the device's own name by default.
    pattern: str = ""


# A variant comes before the plain name that would also match it. The figures for B300, GB300,
# MI350X and MI355X are their makers', as torchtitan 0.4 quotes them.
DEVICES = (
    Device("H100 PCIe", 756, r"h[18]00\b.*\bpcie"),
    Device("H100 NVL", 835, r"h[12]00\b.*\bnvl"),
    Device("H100", 989),
    Device("H200", 989, "g?h200"),
    Device("H800", 989),
    Device("H20", 148),
    Device("GB300", 2500),
    Device("B300", 2250),
    Device("GB200", 2500),
    Device("B200", 2250),
    Device("A100", 312),
    Device("A800", 312),
    Device("A40", 150),
    Device("A10", 125),
    Device("V100", 125),
    Device("T4", 65),
    Device("L40S", 362),
    Device("L40", 181),
    Device("L4", 121),
    Device("RTX A6000", 155, "a6000"),
    Device("RTX 5090", 209.5, "(rtx)?5090"),
    Device("RTX 4090", 165, "(rtx)?4090"),
    Device("RTX 3090", 71, "(rtx)?3090"),
    Device("MI250X", 191.5),  # a card shows as two devices
    Device("MI300X", 1307),
    Device("MI325X", 1307),
    Device("MI350X", 2300),
    Device("MI355X", 2500),
    Device("TPU v4", 275, "tpu ?v4"),
    Device("TPU v5e", 197, "(tpu)?v5(e| ?lite(pod)?)"),
    Device("TPU v5p", 459, "(tpu)?v5p|tpu v5"),
    Device("TPU v6e", 918, "(tpu)?v6(e| ?lite)"),
    # Google gives 2,307 for a chip, which shows as two devices.
    Device("TPU v7", 1153.5, "tpu ?v?7x?|v7x|ironwood"),
    # 910B1 to 910B4 differ from it, so they are left to the config
    Device("Ascend 910B", 354, "(ascend)?910b"),
)


def peak_tflops(name: str) -> float | None:
    """The peak of a device as a driver, a scheduler or a person names it; None if unknown."""
    words = re.sub(r"[^a-z0-9]+", " ", name[:200].lower())
    return next(
        (d.tflops for d in DEVICES if re.search(rf"\b({d.pattern or d.name.lower()})\b", words)),
        None,
    )
