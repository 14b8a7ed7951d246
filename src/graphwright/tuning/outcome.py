"""What tuning found, and how two sets of times are compared."""

import math
import statistics
from dataclasses import asdict, dataclass, field
from typing import Any

LEAST_GAIN = 0.02
_FEWEST_ROUNDS = 6


@dataclass
class Candidate:
    """One way to optimize the model, and how it did."""

    flags: str
    """What it adds to the command line. Empty for the first candidate."""
    verdict: str = ""
    """One of "kept", "beaten", "slower", "no gain", "same model", "failed" and "out of time"."""
    latency_ms: float | None = None
    speedup: float | None = None
    """Against the first candidate."""
    compile_seconds: float | None = None
    """With XLA: how much longer the first call with a new input shape takes."""
    reason: str | None = None
    """Why it failed."""


@dataclass
class Tuning:
    """What `tune` tried, and what it kept."""

    candidates: list[Candidate] = field(default_factory=list)
    speedup: float | None = None
    """Of the result against the original, if there was time to measure it."""
    seconds: float = 0.0

    @property
    def winner(self) -> Candidate | None:
        return next((each for each in self.candidates if each.verdict == "kept"), None)

    def to_json(self) -> dict[str, Any]:
        return {"winner": self.winner and self.winner.flags, **asdict(self)}


@dataclass
class Race:
    """Seconds for the leader and for a challenger, measured in turns."""

    rounds: list[tuple[float, float]] = field(default_factory=list)

    @property
    def speedup(self) -> float:
        return statistics.median(self._ratios())

    @property
    def verdict(self) -> str | None:
        """One of "faster", "slower" and "no gain", once the noise leaves no doubt."""
        ratios = self._ratios()
        if len(ratios) < _FEWEST_ROUNDS:
            return None
        # A sign test: the true median lies between these, about 19 times in 20.
        margin = max(0, int(len(ratios) / 2 - math.sqrt(len(ratios))))
        low, high = ratios[margin], ratios[-1 - margin]
        if low > 1 + LEAST_GAIN:
            return "faster"
        if high < 1 - LEAST_GAIN:
            return "slower"
        return "no gain" if high <= 1 + LEAST_GAIN else None

    def latencies_ms(self) -> list[float]:
        return [1e3 * statistics.median(times) for times in zip(*self.rounds)]

    def _ratios(self) -> list[float]:
        return sorted(leader / challenger for leader, challenger in self.rounds)
