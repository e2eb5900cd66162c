"""One certified solution."""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from tlambda.data.centring import require_finite_entries
from tlambda.data.stream_dask import is_dask, predict_lazily
from tlambda.data.transform import Transform
from tlambda.results.certificate import Certificate
from tlambda.results.display import Displayed, Summary
from tlambda.results.solution import Attempt, Form, SolverStats
from tlambda.util.arrays import Array, Indices

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False)
class Setting:
    """What a result remembers of its problem: plain data, and no function."""

    transform: Transform
    tss: float
    """RSS with every coefficient at 0."""
    penalty: str
    """As it prints, such as 'ElasticNet(l1_ratio=0.5)'."""
    penalty_name: str | None
    """The catalogue's name, such as 'elastic_net'; None for any other penalty."""
    penalty_parameters: dict[str, Any]
    has_side_constraints: bool

    def predict(self, X: Any, coefs: Array, intercepts: Any) -> Array:
        if is_dask(X):
            by_block = partial(self.predict, coefs=coefs, intercepts=intercepts)
            return predict_lazily(by_block, X, coefs.shape[:-1])  # type: ignore[no-any-return]
        matrix = self.transform.features.encode(X)
        require_finite_entries(matrix)
        return np.asarray(matrix @ coefs.T + intercepts)


@dataclass(frozen=True, eq=False, repr=False)
class Fit(Displayed):
    """A solution of one form, with its place (t, λ, RSS) in all three.

    Attributes:
        coef: the coefficients, in the data's own units.
        intercept: b₀, which is never penalized.
        scaled_coef: the coefficients that g, t and λ refer to.
        t: g at the solution.
        lam: the multiplier λ; exactly 0 where a budget is slack.
        rss: the weighted residual sum of squares.
        df: degrees of freedom without the intercept, or None where they cannot be known.
        duals: the multipliers of the `subject_to` constraints, in their order.
        solver: the method that produced the answer.
        attempts: each `(method, outcome)` on the way to it, in order.
        stats: time, iterations and model size, where cvxpy solved it.
    """

    coef: Array
    intercept: float
    scaled_coef: Array
    t: float
    lam: float
    rss: float
    df: float | None
    certificate: Certificate
    duals: tuple[Any, ...]
    form: Form
    solver: str
    stats: SolverStats | None
    exact_zeros: bool
    setting: Setting
    attempts: tuple[Attempt, ...] = ()

    @property
    def feature_names(self) -> tuple[str, ...]:
        return self.setting.transform.features.names

    @property
    def loss(self) -> float:
        """L at the solution, which for squared loss is `rss`."""
        return self.rss

    @property
    def support(self) -> Indices | None:
        """The positions of the nonzero coefficients, or None where zeros are only approximate."""
        return np.flatnonzero(self.coef) if self.exact_zeros else None

    @property
    def binding(self) -> bool:
        """Whether the penalty holds the fit back from least squares: λ > 0."""
        return self.lam > 0

    def predict(self, X: Any) -> Array:
        """b₀ + X·coef, for X in the data's own units."""
        return self.setting.predict(X, self.coef, self.intercept)

    def to_frame(self) -> "pd.DataFrame":
        """One row per feature, with `coef` and `scaled_coef`."""
        import pandas as pd

        index = pd.Index(self.feature_names, name="feature")
        return pd.DataFrame({"coef": self.coef, "scaled_coef": self.scaled_coef}, index=index)

    def summary(self) -> Summary:
        facts = [("t", self.t), ("lam", self.lam), ("rss", self.rss), ("df", self.df)]
        return Summary(
            f"{self.setting.penalty}, {self.form} form, by {self.solver}",
            [*facts, ("intercept", self.intercept), ("certificate", self.certificate)],
            ["feature", "coef", "scaled_coef"],
            list(zip(self.feature_names, self.coef, self.scaled_coef, strict=True)),
        )
