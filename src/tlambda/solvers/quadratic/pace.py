"""When a costly leap is worth more than further cheap steps."""

from dataclasses import dataclass
from math import inf, log


@dataclass
class Pace:
    """How far the logarithm of the error has lately fallen. It is carried along a path."""

    per_look: float = 3.0
    per_leap: float = 0.0

    def record(self, before: float, after: float, has_leapt: bool) -> None:
        if not (before < inf and after < inf):
            return
        fall = max(log(before / max(after, 1e-3)), 0.0)
        if has_leapt:
            self.per_leap = (self.per_leap + fall) / 2
        else:
            self.per_look = (self.per_look + fall) / 2

    def favours_leap(self, looks: int, error: float, cost: float) -> bool:
        """Whether the cheap steps have cost as much as a leap, or are going to. Both in looks."""
        forgone = 2 * cost * self.per_look
        is_ready = looks >= max(2, cost / 4) or self.per_leap > forgone
        return looks >= cost or (is_ready and log(error) > forgone)
