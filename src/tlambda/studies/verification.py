"""What `verify` found."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from tlambda.problem import Problem
from tlambda.results.display import Displayed, Summary
from tlambda.results.fit import Fit
from tlambda.studies.runs import Run, distance, fit_scale
from tlambda.util.tolerances import AGREEMENT_TOL

if TYPE_CHECKING:
    import pandas as pd

Verdict = Literal["equivalent", "different", "inconclusive"]
Finding = tuple[Verdict, str]

SAME_FIT = "the two forms give the same fit"
SAME_OBJECTIVE = "the two forms reach the same L + λ·g; the fitted values are not unique"


@dataclass(frozen=True, eq=False, repr=False)
class Verification(Displayed):
    """Whether the constrained form at `t` and the penalized form at `lam` are the same fit.

    For a list of penalties each t and λ is an array, and `lam_slope` and `multipliers` are None.

    Attributes:
        verdict: "equivalent", "different", or "inconclusive" if too few answers were certified.
        reason: the verdict in a sentence.
        lam_dual: λ as the dual of the budget constraint.
        lam_root: λ as the root of g(b(λ)) = t.
        lam_slope: λ as minus the slope of the loss in t.
        multipliers: the interval of λ that belongs to `t`.
        unique: False where the same fit was reached with other coefficients.
        witnesses: each solve's `form`, `encoding`, `solver`, and its `fit` or `failure`.
        distances: each one's fitted values from the first's, relative to their size.
    """

    penalty: str
    t: Any
    lam: Any
    verdict: Verdict
    reason: str
    lam_dual: Any
    lam_root: Any
    lam_slope: float | None
    multipliers: tuple[float, float] | None
    unique: bool
    witnesses: tuple[Run, ...]
    distances: tuple[float | None, ...]
    loss_label: str = "rss"

    @property
    def ok(self) -> bool:
        return self.verdict == "equivalent"

    def __bool__(self) -> bool:
        return self.ok

    def _rows(self) -> list[dict[str, Any]]:
        return [
            {name: getattr(w, name) for name in ("form", "encoding", "solver")}
            | {name: getattr(w.fit, name, None) for name in ("t", "lam")}
            | {self.loss_label: w.fit and w.fit.loss}
            | {"gap": w.fit and w.fit.certificate.gap, "distance": apart}
            | {"passed": w.passed, "failure": w.failure}
            for w, apart in zip(self.witnesses, self.distances, strict=True)
        ]

    def to_frame(self) -> "pd.DataFrame":
        """One row per solve."""
        import pandas as pd

        return pd.DataFrame(self._rows())

    def to_dict(self) -> dict[str, Any]:
        names = "ok verdict reason penalty t lam lam_dual lam_root lam_slope multipliers unique"
        return {name: getattr(self, name) for name in names.split()} | {"witnesses": self._rows()}

    def summary(self) -> Summary:
        def row(witness: Run, apart: float | None) -> list[Any]:
            if (fit := witness.fit) is None:
                return [witness.label, witness.solver, None, None, "failed", None]
            gap = f"{fit.certificate.gap:.0e}" + ("" if witness.passed else " !")
            return [witness.label, witness.solver, fit.t, fit.loss, gap, f"{apart:.0e}"]

        facts: list[tuple[str, Any]] = [("t", self.t), ("lam", self.lam)]
        facts += [("lam, the budget's dual", self.lam_dual), ("lam, root of g = t", self.lam_root)]
        slope = "lam, -dRSS/dt" if self.loss_label == "rss" else "lam, -dL/dt"
        facts += [] if np.ndim(self.t) else [(slope, self.lam_slope)]
        if self.multipliers and self.multipliers[0] != self.multipliers[1]:
            facts += [("multipliers", "{:.7g} to {:.7g}".format(*self.multipliers))]
        return Summary(
            f"{self.penalty}: {self.verdict}",
            [*facts, ("verdict", self.reason)],
            ["form", "solver", "g", self.loss_label, "gap", "fit differs"],
            list(map(row, self.witnesses, self.distances)),
        )


def allowance(fit: Fit, lead: Fit) -> float:
    """The `distance` between two answers to one problem that their gaps can explain."""
    return float(AGREEMENT_TOL + 2 * (lead.certificate.gap**0.5 + fit.certificate.gap**0.5))


def has_moved(problem: Problem, fit: Fit, lead: Fit) -> bool:
    """Whether the coefficients differ by far more than the fitted values do."""
    step = np.abs(problem.design.matrix.norms * (fit.scaled_coef - lead.scaled_coef).ravel()).max()
    allowed = 1e3 * max(AGREEMENT_TOL, distance(problem, fit, lead))
    return step > allowed * fit_scale(problem, lead) ** 0.5 and not problem.design.has_full_rank


def are_unique(problem: Problem, witnesses: tuple[Run, ...], lead: Fit | None) -> bool:
    """Whether every certified answer has the coefficients of `lead`."""
    fits = (w.fit for w in witnesses if w.fit and w.passed)
    return lead is None or not any(has_moved(problem, fit, lead) for fit in fits)


def distances(
    problem: Problem, witnesses: tuple[Run, ...], lead: Fit | None
) -> tuple[float | None, ...]:
    return tuple(distance(problem, w.fit, lead) if w.fit and lead else None for w in witnesses)
