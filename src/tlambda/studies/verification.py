"""The result of `verify`, and the rules by which its witnesses are compared."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from tlambda.problem import Problem
from tlambda.results.display import Displayed, Summary
from tlambda.results.fit import Fit
from tlambda.studies.runs import Run, distance, fit_scale, loss_scale, objective_tolerance
from tlambda.util.tolerances import AGREEMENT_TOL

if TYPE_CHECKING:
    import pandas as pd

Verdict = Literal["equivalent", "different", "inconclusive"]
Finding = tuple[Verdict, str]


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
        witnesses: each solve's `form`, `encoding`, `solver`, `is_plain`, and `fit` or `failure`.
        distances: each one's fitted values from the first's, relative to their size.
    """

    penalty: str
    t: Any
    lam: Any
    verdict: Verdict
    reason: str
    lam_dual: Any
    lam_root: Any
    unique: bool
    witnesses: tuple[Run, ...]
    distances: tuple[float | None, ...]
    loss_label: str = "rss"
    lam_slope: float | None = None
    multipliers: tuple[float, float] | None = None

    @property
    def ok(self) -> bool:
        return self.verdict == "equivalent"

    def __bool__(self) -> bool:
        return self.ok

    def _rows(self) -> list[dict[str, Any]]:
        return [
            {
                name: getattr(w, name)
                for name in ("form", "encoding", "is_plain", "columns", "solver")
            }
            | {name: getattr(w.fit, name, None) for name in ("t", "lam")}
            | {self.loss_label: w.fit and w.fit.loss}
            | {"gap": w.fit and w.fit.certificate.gap, "distance": apart}
            | {"passed": w.passed, "failure": w.failure}
            for w, apart in zip(self.witnesses, self.distances, strict=True)
        ]

    def to_frame(self) -> "pd.DataFrame":
        """Return a frame with one row per solve."""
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
    """Return the `distance` between two answers to one problem that their gaps can explain."""
    return float(AGREEMENT_TOL + 2 * (lead.certificate.gap**0.5 + fit.certificate.gap**0.5))


def has_moved(problem: Problem, fit: Fit, lead: Fit) -> bool:
    """Whether the coefficients differ by far more than the fitted values do."""
    step = np.abs(problem.design.matrix.norms * (fit.scaled_coef - lead.scaled_coef).ravel()).max()
    allowed = 1e3 * max(AGREEMENT_TOL, distance(problem, fit, lead))
    return (
        step > allowed * fit_scale(problem, lead.scaled_coef) ** 0.5
        and not problem.design.has_full_rank
    )


def are_unique(problem: Problem, witnesses: tuple[Run, ...], lead: Fit | None) -> bool:
    """Whether every certified answer has the coefficients of `lead`."""
    fits = (w.fit for w in witnesses if w.fit and w.passed)
    return lead is None or not any(has_moved(problem, fit, lead) for fit in fits)


def penalty_term(lam: Any, change: Any) -> float:
    """Return Σ λₖ·changeₖ over the λ that are neither 0 nor inf."""
    counted = (np.ravel(lam) > 0) & (np.ravel(lam) < np.inf)
    return float(np.ravel(lam)[counted] @ np.ravel(change)[counted])


def verification(
    problem: Problem,
    witnesses: list[Run],
    lead: Fit | None,
    finding: Finding | None,
    doubt: Finding | None = None,
    **levels: Any,
) -> Verification:
    """Compare the witnesses with `lead`, and return the verdict with the given t and λ.

    A better plain answer decides first, then the caller's `finding`, then any disagreement, and
    last the caller's `doubt`.
    """
    shown = tuple(w for w in witnesses if w.status != "unsupported")
    # At λ = 0 a plain model gives any fit of least loss, and not that of least g.
    unique = are_unique(problem, tuple(w for w in shown if not w.is_plain), lead)
    failed = "; ".join(f"{w.label} by {w.solver}" for w in shown if not w.passed)
    certified = [(w, w.fit) for w in shown if w.fit and w.passed]
    if refutation := next((w.refutation for w in shown if w.refutation), None):
        finding = "different", refutation
    if lead is None or len({w.form for w, _ in certified if not w.is_plain}) < 2:
        finding = finding or (
            "inconclusive",
            f"a solver was inaccurate or failed: {failed or 'the search for λ'}",
        )
    else:
        for witness, fit in certified:
            if not finding and (what := _difference(problem, fit, lead, witness.is_plain)):
                finding = "different", f"{witness.label} by {witness.solver} differs in {what}"
    verdict, reason = finding or doubt or ("equivalent", "the two forms give the same fit")
    if verdict == "equivalent":
        reason += "" if unique else "; its coefficients are not unique"
        if (
            lead
            and not problem.loss.is_strictly_convex
            and any(
                distance(problem, fit, lead) > 15 * allowance(fit, lead) for _, fit in certified
            )
        ):
            reason = "the two forms reach the same L + λ·g; the fitted values are not unique"
            unique = False
        reason += f"; set aside as inaccurate: {failed}" if failed else ""
    return Verification(
        problem._setting.title,
        verdict=verdict,
        reason=reason,
        unique=unique,
        witnesses=shown,
        distances=tuple(distance(problem, w.fit, lead) if lead and w.fit else None for w in shown),
        loss_label=problem._setting.loss_label,
        **levels,
    )


def _difference(problem: Problem, fit: Fit, lead: Fit, is_plain: bool) -> str | None:
    """Return what two certified answers differ in by more than their gaps allow, if anything."""
    allowed, coef = allowance(fit, lead), lead.scaled_coef
    in_loss = 4 * allowed * loss_scale(problem, coef)
    # Only for a quadratic does a small gap bound the fitted values, and g with them.
    if problem.loss.is_quadratic and distance(problem, fit, lead) > allowed:
        return "fitted values"
    if problem.loss.is_strictly_convex and abs(fit.loss - lead.loss) > in_loss + 1e-12 * abs(
        lead.loss
    ):
        return "the loss"
    if problem.loss.is_quadratic and not (is_plain or problem._several):
        in_g = 1e-4 * max(abs(lead.t), lead.t - problem.t_min) + in_loss / (lead.lam or np.inf)
        return "g" if abs(fit.t - lead.t) > in_g and has_moved(problem, fit, lead) else None
    lam = (fit if fit.form == "penalized" else lead).lam
    excess = fit.loss - lead.loss + penalty_term(lam, fit.t - lead.t)
    return "L + λ·g" if abs(excess) > objective_tolerance(problem, coef, lead.loss) else None
