"""The facade: data and a penalty, to be solved in any form."""

import weakref
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np

from tlambda.data.design import Design
from tlambda.data.matrix import BLOCK_ENTRIES
from tlambda.data.stream import Chunks
from tlambda.data.transform import Scale
from tlambda.duality import solve
from tlambda.duality.ends import Ends
from tlambda.duality.knots import knots
from tlambda.duality.levels import budget_at, checked_level, checked_levels, default_grid, one_of
from tlambda.duality.several import Several
from tlambda.duality.solver import Request
from tlambda.duality.unique import is_unique
from tlambda.errors import InputError, require_instance
from tlambda.forms.formulas import encoding_for, plain_model
from tlambda.losses import Loss, as_loss
from tlambda.model import SideConstraints
from tlambda.penalties.base import Penalty
from tlambda.penalties.learned import built
from tlambda.penalties.matrices import as_matrix
from tlambda.results.assemble import assemble, describe
from tlambda.results.display import Displayed, Summary
from tlambda.results.fit import Fit
from tlambda.results.path import Path
from tlambda.results.solution import Certified, Form, Solution
from tlambda.solvers.plan import ends_of, knots_engine
from tlambda.util.arrays import Array, as_number, read_only
from tlambda.validation import checked_model, parameter_values

Penalties = Penalty | Sequence[Penalty]


class Problem(Displayed):
    """A loss L(b) and a penalty g(b). It is safe to share between threads.

    By default L is RSS = Σ wᵢ(yᵢ − ηᵢ)², for η = b₀ + X·b + offset.

    Args:
        X: an array, a SciPy sparse matrix, a pandas or Polars frame, or a Dask array or frame.
        y: one number per row, or K for K responses; under a loss for classes, a label.
        penalty: g, such as `tl.Lasso()` or `tl.penalty(function)`. With a list of penalties, each
            has its own budget, and every t and λ is a sequence of as many numbers.
        intercept: whether to fit b₀, which is never penalized.
        scale: "none", "standard" or "minmax". g, t and λ refer to the scaled coefficients.
        weights: wᵢ >= 0, not normalized: weight 2 is a repeated row.
        subject_to: a function from the coefficients, in the data's units, to cvxpy constraints.
        loss: a name such as "logistic", `tl.losses.Huber(m=2)`, or `tl.loss(function)`.
        offset: a known part of η, one number per row.
        strata: under Cox's loss, a label per row. Only rows of one stratum are compared.
    """

    def __init__(
        self,
        X: Any,
        y: Any,
        penalty: Penalties,
        intercept: bool = True,
        scale: Scale = "none",
        weights: Any = None,
        subject_to: SideConstraints | None = None,
        *,
        loss: Loss | str = "squared",
        offset: Any = None,
        strata: Any = None,
    ) -> None:
        rows = {"weights": weights, "offset": offset, "strata": strata}
        design = Design.from_data(X, y, intercept=intercept, scale=scale, loss=loss, **rows)
        design.require_classes(y)
        self._pose(design, penalty, subject_to)

    @classmethod
    def from_frame(
        cls, frame: Any, target: str | Sequence[str], penalty: Penalties, **options: Any
    ) -> Self:
        """Regress the `target` columns on the others.

        `weights`, `offset` and `strata` may name columns.
        """
        from tlambda.data.frames import split_frame

        vectors = options.pop("weights", None), options.pop("offset", None)
        labels = as_loss(options.get("loss", "squared")).takes_labels([0])
        if isinstance(name := options.get("strata"), str):
            frame, options["strata"] = split_frame(frame, name, labels=True)
        X, y, weights, offset = split_frame(frame, target, *vectors, labels=labels)
        subject_to = options.pop("subject_to", None)
        design = Design.from_data(X, y, weights=weights, offset=offset, **options)
        design.require_classes(y)
        return cls.from_design(design.with_offset_column(vectors[1]), penalty, subject_to)

    @classmethod
    def from_design(
        cls, design: Design, penalty: Penalties, subject_to: SideConstraints | None = None
    ) -> Self:
        """Another problem on prepared data, such as `problem.design`, with its loss and factors."""
        require_instance(design, Design, "design")
        problem = cls.__new__(cls)
        problem._pose(design, penalty, subject_to)
        return problem

    @classmethod
    def from_chunks(
        cls,
        chunks: Chunks,
        penalty: Penalties,
        intercept: bool = True,
        scale: Scale = "none",
        subject_to: SideConstraints | None = None,
        *,
        loss: Loss | str = "squared",
    ) -> Self:
        """A problem on more rows than fit in memory.

        `chunks` holds tuples (X, y), (X, y, weights) or (X, y, weights, offset), or is a function
        that yields them. Squared loss reads them once, and cross-validation once more. A smooth
        loss reads them at each Newton step.
        """
        design = Design.from_chunks(chunks, intercept, scale, loss=loss)
        return cls.from_design(design, penalty, subject_to)

    def _pose(self, design: Design, penalty: Penalties, subject_to: SideConstraints | None) -> None:
        self.design, self.loss, self.subject_to = design, design.loss, subject_to
        self.penalty: Any = list(penalty) if isinstance(penalty, list | tuple) else penalty
        self._built = built(self.penalty, design)
        is_list = isinstance(self.penalty, list)
        if is_list and not self.penalty:
            raise InputError("the list of penalties is empty; pass at least one")
        each = self._built if is_list else [self._built]
        self._models = [checked_model(design, g, subject_to) for g in each]
        self._parameters = parameter_values(self._models)
        self._several = Several(self._models, ends_of) if is_list else None
        self._model = self._several.model if self._several else self._models[0]
        self._ends = ends_of(self._model)
        self._setting = describe(self._model, self.penalty, self._built)

    def constrained(
        self,
        t: Any = None,
        solver: str = "auto",
        encoding: str | None = None,
        polish: bool = True,
        tol: float | None = None,
        *,
        fraction: Any = None,
    ) -> Fit:
        """min L(b) subject to g(b) <= t.

        Args:
            t: the budget. At or above `t_max` it is slack, and λ is exactly 0.
            solver: "auto", "native", "cvxpy" or the name of a cvxpy solver.
            encoding: how the budget is written for cvxpy; see the penalty's `encodings`.
            polish: False returns a cvxpy solver's own answer, with its gap, even if that is large.
            tol: the gap to reach; by default 1e-8 if it is rigorous and 1e-6 if estimated.
            fraction: in place of t, how far the budget is from `t_min` (0) to `t_max` (1).
        """
        one_of(t, fraction, ("t", "fraction"))
        t = budget_at(fraction, self.t_min, self._t_max) if t is None else t
        return self._fit("constrained", t, Request(solver, encoding, polish, tol))

    def penalized(
        self, lam: Any, solver: str = "auto", polish: bool = True, tol: float | None = None
    ) -> Fit:
        """min L(b) + λ·g(b). At λ = 0 it is, of the fits of least loss, that of least g."""
        return self._fit("penalized", lam, Request(solver, None, polish, tol))

    def residual(
        self,
        loss: float | None = None,
        solver: str = "auto",
        polish: bool = True,
        tol: float | None = None,
        *,
        rss: float | None = None,
    ) -> Fit:
        """min g(b) subject to L(b) <= loss. A slack bound gives the fit at `t_min`.

        Under squared loss the bound may also be called `rss`.
        """
        self._require_one("residual()", "give budgets or multipliers")
        one_of(loss, rss, ("loss", "rss"))
        if loss is None:
            self.design.require_squared("a bound on rss", "use residual(loss=...)")
        level = as_number(rss, "rss") if loss is None else as_number(loss, "loss")
        return self._fit("residual", level, Request(solver, None, polish, tol))

    def lambda_star(
        self, t: Any, solver: str = "auto", polish: bool = True, tol: float | None = None
    ) -> Any:
        """The least λ >= 0 with g(b(λ)) <= t, by root-finding on the penalized form."""
        return self._fit("constrained", t, Request(solver, None, polish, tol, by_root=True)).lam

    def budget(
        self, lam: Any, solver: str = "auto", polish: bool = True, tol: float | None = None
    ) -> Any:
        """t(λ) = g(b(λ)), the inverse of `lambda_star`. Of an interval, it is the lower end."""
        if polish and not self._several:
            return self.budgets(lam, solver, tol)[0]
        return self.penalized(lam, solver, polish, tol).t

    def budgets(
        self, lam: float, solver: str = "auto", tol: float | None = None
    ) -> tuple[float, float]:
        """The lowest and the highest budget of which λ is a multiplier."""
        self._require_one("budgets()", "use budget()")
        self._require_unchanged()
        level = float(checked_level("penalized", lam)[0])
        point = solve.solve_at(self._ends, "penalized", level, Request(solver, tol=tol))
        return solve.budgets(self._ends, point)

    def multipliers(
        self, t: float, solver: str = "auto", tol: float | None = None
    ) -> tuple[float, float]:
        """The lowest and the highest λ whose penalized solution solves the budget t."""
        self._require_one("multipliers()", "lambda_star() gives a valid set")
        self._require_unchanged()
        request = Request(solver, tol=tol, by_root=str(solver).lower() == "osqp")
        t = float(checked_level("constrained", t)[0])
        point = solve.solve_at(self._ends, "constrained", t, request)
        return solve.multipliers(self._ends, t, point.solution)

    @property
    def t_min(self) -> Any:
        """The least value of g. Like the other ends, for a list it is that of each g alone."""
        return self._end(lambda ends: ends.floor.t_min)

    @property
    def t_max(self) -> Any:
        """The least g among the fits of least loss; inf if the loss has no minimum."""
        return self._end(partial(solve.t_max_of, is_reported=True))

    @property
    def _t_max(self) -> Any:
        """For a grid or an axis, where a few digits will do."""
        return self._end(solve.t_max_of)

    @property
    def lam_max(self) -> Any:
        """The least λ that reaches `t_min`; inf where none does."""
        return self._end(lambda ends: ends.lam_max)

    def _end(self, end: Callable[[Ends], float]) -> Any:
        self._require_unchanged()
        if self._several:
            return np.array([end(ends) for ends in self._several.alone])
        return float(end(self._ends))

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
        n <= p). Where `lam_max` is inf it is even in t, from `t_min` to `t_max`; but on an
        ill-posed problem, whose `t_max` is vast, it is geometric in λ. For a list of
        penalties, give a row of levels for each point.
        """
        request = Request(solver, encoding, polish, tol)
        if lams is None and ts is None:
            self._require_one("the default grid", "give lams or ts, with one row a point")
            return self._solve(*default_grid(self._ends, points, ratio), request)
        form, levels = one_of(ts, lams, ("ts", "lams"))
        return self._solve(form, checked_levels(form, levels, len(self._setting.several)), request)

    def knots(self, max_fits: int = 20_000) -> Path:
        """A piecewise linear path: the fits at `t_min`, at each budget where it bends, and `t_max`.

        It takes a piecewise linear penalty and linear side constraints, under squared, Huber,
        quantile, hinge or any piecewise quadratic loss. From fit i to the next, the coefficients
        are linear in t, and λ goes linearly from `lams[i]` to `highest_lams[i + 1]`.

        Args:
            max_fits: the most fits to solve in the search, which takes one to three a knot. Least
                squares with the lasso, fusion or a trend needs no search.
        """
        self._require_one("knots()", "use path()")
        self._require_unchanged()
        engine = knots_engine(self._model)
        points, highest = knots(self._ends, engine, as_number(max_fits, "max_fits"))
        path = self._assembled("penalized" if engine else "constrained", points)
        return replace(path, highest_lams=read_only(highest))

    def to_cvxpy(
        self, t: Any = None, lam: Any = None, encoding: str | None = None
    ) -> tuple[Any, Any]:
        """The plainly written cvxpy problem and its variable, the scaled coefficients."""
        form, level = one_of(t, lam)
        level, model = checked_level(form, level, len(self._setting.several))[0], self._model
        if self._several:
            model, level = self._several.posed(form, level)
        elif form == "constrained":
            self._ends.is_lowest(level)
        plain, terms = plain_model(model, form, float(level), encoding_for(model, form, encoding))
        transform = self.design.transform
        return plain, as_matrix(terms.b, transform.K) if transform.responses else terms.b

    def _solve(self, form: Form, levels: Array, request: Request) -> Path:
        """Any form at checked levels: what the other methods, and the studies, call."""
        self._require_unchanged()
        how = self._several.solve if self._several else partial(solve.solve, self._ends)
        points = how(form, np.asarray(levels, dtype=float), request)
        return self._assembled(form, points)

    def _assembled(self, form: Form, points: Sequence[Certified]) -> Path:
        is_small = self.design.base.stored <= BLOCK_ENTRIES / 2
        source = (lambda: self) if is_small else weakref.ref(self)
        return assemble(self._model, self._setting, form, points, source)

    def _is_unique(self, form: Form, fit: Solution, lams: Any) -> bool | None:
        """`lams` has the multiplier of each of a list of penalties."""
        if self._several is None:
            return is_unique(self._ends, form, fit)
        model, lam = self._several.posed("penalized", lams)
        found = is_unique(ends_of(model), "penalized", fit._replace(lam=lam, lam_max=None))
        # The other solutions of the penalized form may break a budget.
        is_same = form == "penalized" or (self.loss.is_strictly_convex and lams.all())
        return found if found or is_same else None

    def _fit(self, form: Form, level: Any, request: Request) -> Fit:
        return self._solve(form, checked_level(form, level, len(self._setting.several)), request)[0]

    def _require_unchanged(self) -> None:
        """Refuse once a cvxpy Parameter has changed, as what is cached holds its old value."""
        if self._parameters and parameter_values(self._models) != self._parameters:
            raise InputError(
                "a cvxpy Parameter has changed since this Problem was made; make a new Problem "
                "for each value"
            )

    def _require_one(self, what: str, remedy: str) -> None:
        if self._several:
            raise InputError(f"{what} is for one penalty, and this problem has a list; {remedy}")

    def summary(self) -> Summary:
        transform = self.design.transform
        facts = [
            ("rows", transform.n),
            ("features", transform.shape[0]),
            ("scale", transform.scale),
        ]
        facts += [("responses", transform.K)] if transform.responses else []
        facts += [("intercept", transform.intercept), ("subject_to", self.subject_to is not None)]
        return Summary(f"Problem with penalty {self._setting.title}", facts)
