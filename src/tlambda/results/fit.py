"""One certified solution."""

from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from tlambda.data.centring import require_finite_entries
from tlambda.data.stream import one_per_row
from tlambda.data.stream_dask import is_dask, predict_lazily
from tlambda.data.transform import Transform
from tlambda.errors import InputError
from tlambda.losses import LOSSES, Loss
from tlambda.results.certificate import Certificate
from tlambda.results.display import Displayed, Summary
from tlambda.results.solution import Attempt, Form, SolverStats
from tlambda.util.arrays import Array, Indices, as_vector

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
    loss: str = "Squared()"
    """As it prints."""
    loss_name: str = "squared"
    """Such as 'huber'; 'custom' for a user's own."""
    loss_parameters: dict[str, Any] = field(default_factory=dict)
    classes: Any = None

    @property
    def is_squared(self) -> bool:
        return self.loss_name == "squared"

    @property
    def loss_label(self) -> str:
        """What tables call L."""
        return "rss" if self.is_squared else "loss"

    @property
    def title(self) -> str:
        return self.penalty if self.is_squared else f"{self.penalty} under loss {self.loss}"

    def predict(
        self, X: Any, coefs: Array, intercepts: Any, offset: Any = None, link: bool = True
    ) -> Array:
        """Without `link`, the linear predictor."""
        if is_dask(X):
            if offset is not None:
                raise InputError("Dask data takes no offset; add it to linear_predictor(X)")
            by_block = partial(self.predict, coefs=coefs, intercepts=intercepts, link=link)
            return predict_lazily(by_block, X, coefs.shape[:-1])  # type: ignore[no-any-return]
        matrix = self.transform.features.encode(X)
        require_finite_entries(matrix)
        eta = np.asarray(matrix @ coefs.T + intercepts)
        if offset is not None:
            eta = (eta.T + one_per_row(as_vector(offset, "offset"), "offset", len(eta))).T
        return LOSSES.get(self.loss_name, Loss).predict(eta) if link else eta


@dataclass(frozen=True, eq=False, repr=False)
class Fit(Displayed):
    """A solution of one form, with its place (t, λ, L) in all three.

    Attributes:
        coef: the coefficients, in the data's own units.
        intercept: b₀, which is never penalized.
        scaled_coef: the coefficients that g, t and λ refer to.
        t: g at the solution.
        lam: the multiplier λ; exactly 0 where a budget is slack.
        loss: L at the solution.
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
    loss: float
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
    def rss(self) -> float | None:
        """The weighted residual sum of squares; None unless that is the loss."""
        return self.loss if self.setting.is_squared else None

    @property
    def classes(self) -> Any:
        """Under logistic loss, the two labels, sorted; otherwise None."""
        return self.setting.classes

    @property
    def support(self) -> Indices | None:
        """The positions of the nonzero coefficients, or None where zeros are only approximate."""
        return np.flatnonzero(self.coef) if self.exact_zeros else None

    @property
    def binding(self) -> bool:
        """Whether the penalty holds the fit back from the least loss: λ > 0."""
        return self.lam > 0

    def linear_predictor(self, X: Any, offset: Any = None) -> Array:
        """η = b₀ + X·coef + offset, for X in the data's own units."""
        return self.setting.predict(X, self.coef, self.intercept, offset, link=False)

    def predict(self, X: Any, offset: Any = None) -> Array:
        """η; but the probability of `classes[1]` under logistic loss, and exp η under Poisson."""
        return self.setting.predict(X, self.coef, self.intercept, offset)

    def to_frame(self) -> "pd.DataFrame":
        """One row per feature, with `coef` and `scaled_coef`."""
        import pandas as pd

        index = pd.Index(self.feature_names, name="feature")
        return pd.DataFrame({"coef": self.coef, "scaled_coef": self.scaled_coef}, index=index)

    def summary(self) -> Summary:
        facts = [
            ("t", self.t),
            ("lam", self.lam),
            (self.setting.loss_label, self.loss),
            ("df", self.df),
        ]
        return Summary(
            f"{self.setting.title}, {self.form} form, by {self.solver}",
            [*facts, ("intercept", self.intercept), ("certificate", self.certificate)],
            ["feature", "coef", "scaled_coef"],
            list(zip(self.feature_names, self.coef, self.scaled_coef, strict=True)),
        )
