"""Timing that stays fair on a noisy machine."""

import random
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

NATIVE = Path(__file__).parent.parent / "target/release/gate"

Sample = Callable[[], float]
"""Takes one measurement, in seconds."""


@dataclass(frozen=True)
class Figure:
    name: str
    value: float
    bound: Literal[">=", "<="] | None = None
    target: float = 0
    detail: str = ""

    @property
    def met(self) -> bool:
        return self.bound is None or (self.value >= self.target if self.bound == ">=" else self.value <= self.target)

    def __str__(self) -> str:
        target = f"{'ok' if self.met else 'MISSED'} ({self.bound} {self.target:g})" if self.bound else ""
        return f"  {self.name:<58}{self.value:>9.2f}  {target:<18}{self.detail}"


def medians(samples: dict[str, Sample], rounds: int = 21) -> dict[str, float]:
    """Contenders take turns in shuffled order, so that a slow moment hits them all. The first round only warms up."""
    shuffler = random.Random(0)
    taken: dict[str, list[float]] = {name: [] for name in samples}
    for _ in range(rounds + 1):
        for name in shuffler.sample(list(samples), len(samples)):
            taken[name].append(samples[name]())
    return {name: statistics.median(times[1:]) for name, times in taken.items()}


def per_call(call: Callable[[int], object], calls: int) -> float:
    """The mean time of `call(0)`, `call(1)` and so on."""
    start = time.perf_counter()
    for n in range(calls):
        call(n)
    return (time.perf_counter() - start) / calls


def versus(first: float, second: float) -> str:
    scale, unit = (1e3, "ms") if max(first, second) >= 2e-3 else (1e6, "µs")
    return f"{first * scale:.1f} / {second * scale:.1f} {unit}"


def resident_mb(field: str, process: int | str = "self") -> float:
    """`VmRSS`, or `VmHWM` for the peak."""
    line = next(line for line in Path(f"/proc/{process}/status").read_text().splitlines() if line.startswith(field))
    return int(line.split()[1]) * 1024 / 1e6
