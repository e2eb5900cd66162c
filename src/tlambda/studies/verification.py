"""What `verify` found."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from tlambda.results.display import Displayed, Summary
from tlambda.studies.witnesses import Witness

if TYPE_CHECKING:
    import pandas as pd

Verdict = Literal["equivalent", "different", "inconclusive"]


@dataclass(frozen=True, eq=False, repr=False)
class Verification(Displayed):
    """Whether the constrained form at `t` and the penalized form at `lam` are the same fit.

    Attributes:
        verdict: "equivalent", "different", or "inconclusive" if too few witnesses were certified.
        reason: the verdict in a sentence.
        lam_dual: λ as the dual of the budget constraint.
        lam_root: λ as the root of g(b(λ)) = t.
        lam_slope: λ as −dRSS/dt.
        multipliers: the interval of λ that belongs to `t`.
        unique: False where witnesses reach the same fit with other coefficients.
        distances: each witness's fitted values from the first's, relative to their size.
    """

    penalty: str
    t: float
    lam: float | None
    verdict: Verdict
    reason: str
    lam_dual: float | None
    lam_root: float | None
    lam_slope: float | None
    multipliers: tuple[float, float] | None
    unique: bool
    witnesses: tuple[Witness, ...]
    distances: tuple[float | None, ...]

    @property
    def ok(self) -> bool:
        return self.verdict == "equivalent"

    def __bool__(self) -> bool:
        return self.ok

    def _rows(self) -> list[dict[str, Any]]:
        def row(witness: Witness, distance: float | None) -> dict[str, Any]:
            fit = witness.fit
            return {
                "form": witness.form,
                "encoding": witness.encoding,
                "solver": witness.solver,
                **{name: getattr(fit, name, None) for name in ("t", "lam", "rss")},
                "gap": fit and fit.certificate.gap,
                "distance": distance,
                "passed": witness.passed,
                "failure": witness.failure,
            }

        return list(map(row, self.witnesses, self.distances))

    def to_frame(self) -> "pd.DataFrame":
        """One row per witness."""
        import pandas as pd

        return pd.DataFrame(self._rows())

    def to_dict(self) -> dict[str, Any]:
        names = "ok verdict reason penalty t lam lam_dual lam_root lam_slope multipliers unique"
        return {name: getattr(self, name) for name in names.split()} | {"witnesses": self._rows()}

    def summary(self) -> Summary:
        def row(witness: Witness, distance: float | None) -> list[Any]:
            if (fit := witness.fit) is None:
                return [witness.label, witness.solver, None, None, "failed", None]
            gap = f"{fit.certificate.gap:.0e}" + ("" if witness.passed else " !")
            return [witness.label, witness.solver, fit.t, fit.rss, gap, f"{distance:.0e}"]

        facts: list[tuple[str, Any]] = [("t", self.t), ("lam", self.lam)]
        facts += [("lam, the budget's dual", self.lam_dual), ("lam, root of g = t", self.lam_root)]
        facts += [("lam, -dRSS/dt", self.lam_slope)]
        if self.multipliers and self.multipliers[0] != self.multipliers[1]:
            facts += [("multipliers", "{:.7g} to {:.7g}".format(*self.multipliers))]
        return Summary(
            f"{self.penalty}: {self.verdict}",
            [*facts, ("verdict", self.reason)],
            ["form", "solver", "g", "rss", "gap", "fit differs"],
            list(map(row, self.witnesses, self.distances)),
        )
