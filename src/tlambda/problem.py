"""The facade: data and a penalty, to be solved in any form."""

from typing import Any, Self

import numpy as np

from tlambda.data.design import Design
from tlambda.data.stream import Chunks
from tlambda.data.transform import Scale
from tlambda.duality import solve
from tlambda.duality.ends import Ends
from tlambda.duality.levels import checked_level, checked_levels, default_grid, one_of
from tlambda.errors import require_instance
from tlambda.forms.formulas import encoding_for, plain_model
from tlambda.model import SideConstraints
from tlambda.penalties.base import Penalty
from tlambda.results.assemble import assemble, describe
from tlambda.results.display import Displayed, Summary
from tlambda.results.fit import Fit
from tlambda.results.path import Path
from tlambda.results.solution import Form
from tlambda.solvers.plan import Request
from tlambda.util.arrays import Array
from tlambda.validation import checked_model


class Problem(Displayed):
    """RSS(b) = Σ wᵢ(yᵢ − b₀ − xᵢ·b)² and a penalty g. It is safe to share between threads.

    Args:
        X: an array, a SciPy sparse matrix, a pandas or Polars frame, or a Dask array or frame.
        y: one number per row.
        penalty: g, such as `tl.Lasso()` or `tl.penalty(function)`.
        intercept: whether to fit b₀, which is never penalized.
        scale: "none", "standard" or "minmax". g, t and λ refer to the scaled coefficients.
        weights: wᵢ >= 0, not normalized: weight 2 is a repeated row.
        subject_to: a function from the coefficients, in the data's units, to cvxpy constraints.
    """

    def __init__(
        self,
        X: Any,
        y: Any,
        penalty: Penalty,
        intercept: bool = True,
        scale: Scale = "none",
        weights: Any = None,
        subject_to: SideConstraints | None = None,
    ) -> None:
        design = Design.from_data(X, y, intercept=intercept, scale=scale, weights=weights)
        self._pose(design, penalty, subject_to)

    @classmethod
    def from_frame(cls, frame: Any, target: str, penalty: Penalty, **options: Any) -> Self:
        """Regress one column of a frame on all the others. `weights` may name a column too."""
        from tlambda.data.frames import split_frame

        X, y, weights = split_frame(frame, target, options.pop("weights", None))
        return cls(X, y, penalty, weights=weights, **options)

    @classmethod
    def from_design(
        cls, design: Design, penalty: Penalty, subject_to: SideConstraints | None = None
    ) -> Self:
        """Another problem on prepared data, such as `problem.design`, sharing its factors."""
        require_instance(design, Design, "design")
        problem = cls.__new__(cls)
        problem._pose(design, penalty, subject_to)
        return problem

    @classmethod
    def from_chunks(
        cls,
        chunks: Chunks,
        penalty: Penalty,
        intercept: bool = True,
        scale: Scale = "none",
        subject_to: SideConstraints | None = None,
    ) -> Self:
        """A problem on more rows than fit in memory, read in one pass.

        `chunks` holds tuples (X, y) or (X, y, weights), or is a function that yields them.
        Cross-validation reads them once more.
        """
        design = Design.from_chunks(chunks, intercept, scale)
        return cls.from_design(design, penalty, subject_to)

    def _pose(self, design: Design, penalty: Penalty, subject_to: SideConstraints | None) -> None:
        self.design, self.penalty, self.subject_to = design, penalty, subject_to
        self._model = checked_model(design, penalty, subject_to)
        self._ends = Ends(self._model)
        self._setting = describe(self._model, penalty)

    def constrained(
        self,
        t: float,
        solver: str = "auto",
        encoding: str | None = None,
        polish: bool = True,
        tol: float | None = None,
    ) -> Fit:
        """min RSS(b) subject to g(b) <= t.

        Args:
            t: the budget. At or above `t_max` it is slack, and λ is exactly 0.
            solver: "auto", "native", "cvxpy" or the name of a cvxpy solver.
            encoding: how the budget is written for cvxpy; see the penalty's `encodings`.
            polish: False returns a cvxpy solver's own answer, with its gap, even if that is large.
            tol: the gap to reach; by default 1e-8 if it is rigorous and 1e-6 if estimated.
        """
        return self._fit("constrained", t, Request(solver, encoding, polish, tol))

    def penalized(
        self, lam: float, solver: str = "auto", polish: bool = True, tol: float | None = None
    ) -> Fit:
        """min RSS(b) + λ·g(b). At λ = 0 it is the least-squares solution of least g."""
        return self._fit("penalized", lam, Request(solver, None, polish, tol))

    def residual(
        self, rss: float, solver: str = "auto", polish: bool = True, tol: float | None = None
    ) -> Fit:
        """min g(b) subject to RSS(b) <= rss. A slack bound gives the fit at `t_min`."""
        return self._fit("residual", rss, Request(solver, None, polish, tol))

    def lambda_star(
        self, t: float, solver: str = "auto", polish: bool = True, tol: float | None = None
    ) -> float:
        """The least λ >= 0 with g(b(λ)) <= t, by root-finding on the penalized form."""
        return self._fit("constrained", t, Request(solver, None, polish, tol, by_root=True)).lam

    def budget(
        self, lam: float, solver: str = "auto", polish: bool = True, tol: float | None = None
    ) -> float:
        """t(λ) = g(b(λ)), the inverse of `lambda_star`."""
        return self.penalized(lam, solver, polish, tol).t

    def multipliers(
        self, t: float, solver: str = "auto", tol: float | None = None
    ) -> tuple[float, float]:
        """The lowest and the highest λ whose penalized solution solves the budget t."""
        request = Request(solver, tol=tol, by_root=str(solver).lower() == "osqp")
        return solve.multipliers(self._ends, float(checked_level("constrained", t)[0]), request)

    @property
    def t_min(self) -> float:
        """The least value of g."""
        return float(self._ends.floor.t_min)

    @property
    def t_max(self) -> float:
        """The least g among least-squares solutions."""
        return max(self.budget(0.0), self.t_min)

    @property
    def lam_max(self) -> float:
        """The least λ that reaches `t_min`; inf where none does."""
        return float(self._ends.lam_max)

    def path(
        self,
        lams: Any = None,
        ts: Any = None,
        *,
        points: int = 100,
        ratio: float | None = None,
        solver: str = "auto",
        encoding: str | None = None,
        polish: bool = True,
        tol: float | None = None,
    ) -> Path:
        """Fits at the given `lams` or `ts`, in that order, or on a default grid of `points`.

        The grid is geometric from `lam_max` down to `ratio` times it (1e-4, or 1e-2 where
        n <= p). Where `lam_max` is inf it is even in t, from `t_min` to `t_max`.
        """
        request = Request(solver, encoding, polish, tol)
        if lams is None and ts is None:
            return self._solve(*default_grid(self._ends, points, ratio), request)
        form, levels = one_of(ts, lams, ("ts", "lams"))
        return self._solve(form, checked_levels(form, levels), request)

    def knots(self) -> Path:
        """A piecewise linear path at every λ where it bends, from `lam_max` to 0.

        For the lasso a feature enters or leaves there. For the fused lasso on a chain or tree,
        trend filtering and any ‖Db‖₁ whose D has independent rows, an entry of Db does.
        """
        return assemble(self._model, self._setting, "penalized", solve.knots(self._ends))

    def to_cvxpy(
        self, t: float | None = None, lam: float | None = None, encoding: str | None = None
    ) -> tuple[Any, Any]:
        """The plainly written cvxpy problem and its variable, the scaled coefficients."""
        form, level = one_of(t, lam)
        level = float(checked_level(form, level)[0])
        if form == "constrained":
            self._ends.is_lowest(level)
        return plain_model(self._model, form, level, encoding_for(self._model, form, encoding))

    def _solve(self, form: Form, levels: Array, request: Request) -> Path:
        """Any form at checked levels: what the other methods, and the studies, call."""
        points = solve.solve(self._ends, form, np.asarray(levels, dtype=float), request)
        return assemble(self._model, self._setting, form, points)

    def _fit(self, form: Form, level: float, request: Request) -> Fit:
        return self._solve(form, checked_level(form, level), request)[0]

    def summary(self) -> Summary:
        transform = self.design.transform
        facts = [("rows", transform.n), ("features", self.design.p), ("scale", transform.scale)]
        facts += [("intercept", transform.intercept), ("subject_to", self.subject_to is not None)]
        return Summary(f"Problem with penalty {self.penalty}", facts)
