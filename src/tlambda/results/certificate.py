"""How far a fit can be from optimal."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Certificate:
    """Computed from the answer itself, never from a solver's status.

    Attributes:
        gap: the duality gap plus complementary slackness, relative to the objective's size.
        infeasibility: the largest relative violation of the budget or a side constraint.
        rigorous: whether `gap` comes from a dual-feasible point, or is an estimate.
        tol: what both were held to: the tolerance asked for, or the gap's own rounding floor.
    """

    gap: float
    infeasibility: float
    rigorous: bool
    tol: float

    @property
    def passed(self) -> bool:
        """Whether both are within `tol`. A returned fit can fail only with `polish=False`."""
        return self.gap <= self.tol and self.infeasibility <= self.tol

    @property
    def miss(self) -> float:
        """The worse of the gap and the infeasibility, in multiples of `tol`."""
        return max(self.gap, self.infeasibility) / self.tol

    def __str__(self) -> str:
        kind = "rigorous" if self.rigorous else "estimated"
        verdict = "" if self.passed else f", NOT within {self.tol:.0e}"
        return f"gap {self.gap:.1e} ({kind}), infeasibility {self.infeasibility:.1e}{verdict}"
