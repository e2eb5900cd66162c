"""One certified solution."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from tlambda.data.centring import require_finite_entries
from tlambda.data.features import is_frame
from tlambda.data.offsets import checked_offset, offset_in
from tlambda.data.stream_dask import is_dask, predict_lazily
from tlambda.data.transform import Transform
from tlambda.errors import InputError, users_code
from tlambda.losses import LOSSES, Hinge, Loss
from tlambda.results.certificate import Certificate
from tlambda.results.display import Displayed, Summary
from tlambda.results.solution import Attempt, Deferred, Df, Form, SolverStats, found
from tlambda.util.arrays import Array, Indices

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False)
class Setting:
    """What a result remembers of its problem: plain data, and no function but the inverse link."""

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
    several: tuple[str, ...] = ()
    """For a list of penalties, how each prints."""
    has_one_row_class: bool = False
    inverse_link: Callable[[Array], Array] | None = Loss.predict
    """From η to a prediction; None if it is not known."""

    @property
    def is_squared(self) -> bool:
        return self.loss_name == "squared"

    @property
    def loss_label(self) -> str:
        """What tables call L."""
        return "rss" if self.is_squared else "loss"

    @property
    def title(self) -> str:
        title = self.penalty if self.is_squared else f"{self.penalty} under loss {self.loss}"
        if self.classes is None or self.transform.responses:
            return title
        return f"{title} for {str(self.classes[1])!r} against {str(self.classes[0])!r}"

    def by_response(self, *names: str) -> list[str]:
        """Labels for tables: each name, or with matrix coefficients each as 'name: response'."""
        responses = self.transform.responses
        return [f"{name}: {r}" for name in names for r in responses] if responses else list(names)

    def named(self, name: str, level: Any) -> list[tuple[str, Any]]:
        """A t or λ with its label; for a list of penalties t1, t2 and so on, by its last axis."""
        if not self.several:
            return [(name, level)]
        return [(f"{name}{k + 1}", each) for k, each in enumerate(np.moveaxis(level, -1, 0))]

    def predict(
        self, X: Any, coefs: Array, intercepts: Any, offset: Any = None, link: bool = True
    ) -> Array:
        """Without `link`, the linear predictor. Its shape is (rows, *intercepts.shape)."""
        if link and self.inverse_link is None:
            raise no_inverse_link(self.loss)
        if is_dask(X):
            by_block = partial(self.predict, coefs=coefs, intercepts=intercepts, link=link)
            return predict_lazily(by_block, X, offset, np.shape(intercepts))  # type: ignore[no-any-return]
        matrix, K = self.transform.features.encode(X), len(self.transform.responses)
        require_finite_entries(matrix)
        columns = np.moveaxis(coefs, -2 if K else -1, 0).reshape(matrix.shape[1], -1)
        eta = np.asarray(matrix @ columns).reshape(-1, *np.shape(intercepts)) + intercepts
        offset = offset_in(X, self.transform.features.marks) if offset is None else offset
        if offset is not None:
            if is_frame(X):
                from tlambda.data.frames import require_aligned

                require_aligned(X, offset=offset)
            known = checked_offset(offset, len(eta), K)
            eta += known if eta.ndim == known.ndim else known[:, None]
        if not link or self.inverse_link is None:
            return np.asarray(eta)
        with users_code(f"the inverse link of loss {self.loss} failed", "write it with NumPy"):
            if self.inverse_link is Hinge.predict and self.classes is not None:
                return np.asarray(self.classes[self.inverse_link(eta)])
            if eta.ndim == 1 + bool(K) or self.loss_name in LOSSES:
                return np.asarray(self.inverse_link(eta))
            # A user's function knows one fit's η, and may sum over its axis 1.
            return np.asarray(np.stack(list(map(self.inverse_link, eta.swapaxes(0, 1))), axis=1))


def no_inverse_link(loss: object) -> InputError:
    return InputError(
        f"loss {loss} has no known inverse link, so eta cannot be predicted or scored as y; use "
        "linear_predictor for eta (in a command, --linear-predictor), or give the link, as in "
        "tl.loss(function, predict=np.exp)"
    )


@dataclass(frozen=True, eq=False, repr=False)
class Fit(Displayed):
    """A solution of one form, with its place (t, λ, L) in all three.

    Attributes:
        coef: the coefficients, in the data's own units: p, or p × K for K responses or classes.
        intercept: b₀, which is never penalized; one for each column of `coef`.
        scaled_coef: the coefficients that g, t and λ refer to.
        t: g at the solution. For a list of penalties, `t` and `lam` are arrays.
        lam: the multiplier λ; exactly 0 where a budget is slack.
        loss: L at the solution.
        duals: the multipliers of the `subject_to` constraints, in their order.
        solver: the method that produced the answer.
        attempts: each `(method, outcome)` on the way to it, in order.
        stats: time, iterations and model size, where cvxpy solved it.
    """

    coef: Array
    intercept: Any
    scaled_coef: Array
    t: Any
    lam: Any
    loss: float
    _df: Df
    certificate: Certificate
    duals: tuple[Any, ...]
    form: Form
    solver: str
    stats: SolverStats | None
    exact_zeros: bool
    setting: Setting
    attempts: tuple[Attempt, ...] = ()
    _unique: Deferred[bool] | bool | None = None

    @property
    def df(self) -> float | None:
        """Degrees of freedom without the intercept, or None where they cannot be known."""
        return None if (df := found(self._df)) is None else float(df)

    @property
    def unique(self) -> bool | None:
        """Whether these are the only optimal coefficients; None if that is not known.

        It is found when first read. On large data, keep the `Problem` in a variable until then.
        """
        return found(self._unique)

    @property
    def feature_names(self) -> tuple[str, ...]:
        return self.setting.transform.features.names

    @property
    def rss(self) -> float | None:
        """The weighted residual sum of squares; None unless that is the loss."""
        return self.loss if self.setting.is_squared else None

    @property
    def classes(self) -> Any:
        """Under a loss for classes, the labels, sorted; otherwise None."""
        return self.setting.classes

    @property
    def support(self) -> Indices | None:
        """The features with a nonzero coefficient, or None where zeros are only approximate."""
        used = self.coef.reshape(len(self.coef), -1).any(axis=1)
        return np.flatnonzero(used) if self.exact_zeros else None

    @property
    def binding(self) -> bool:
        """Whether the penalty holds the fit back from the least loss: λ > 0."""
        return bool(np.any(self.lam > 0))

    def linear_predictor(self, X: Any, offset: Any = None) -> Array:
        """η = b₀ + X·coef + offset, for X in the data's own units.

        With no `offset`, it is read from its column if the fit named one and X has it; else 0.
        """
        return self.setting.predict(X, self.coef, self.intercept, offset, link=False)

    def predict(self, X: Any, offset: Any = None) -> Array:
        """η, or else the loss's mean: the probability of `classes[1]` or of each class; exp η.

        Under hinge loss it is the label.
        """
        return self.setting.predict(X, self.coef, self.intercept, offset)

    def to_frame(self) -> "pd.DataFrame":
        """One row per feature, or per feature and response, with `coef` and `scaled_coef`."""
        import pandas as pd

        index = pd.Index(self.feature_names, name="feature")
        if responses := self.setting.transform.responses:
            index = pd.MultiIndex.from_product([index, responses], names=["feature", "response"])
        columns = {"coef": self.coef.ravel(), "scaled_coef": self.scaled_coef.ravel()}
        return pd.DataFrame(columns, index=index)

    def summary(self) -> Summary:
        setting, responses = self.setting, self.setting.transform.responses
        facts = [*setting.named("t", self.t), *setting.named("lam", self.lam)]
        facts += [(setting.loss_label, self.loss), ("df", self.df)]
        facts += [("unique", "no: other coefficients are equally good")] * (self.unique is False)
        if responses:
            header, rows = responses, zip(self.feature_names, *self.coef.T, strict=True)
        else:
            header = "coef", "scaled_coef"
            rows = zip(self.feature_names, self.coef, self.scaled_coef, strict=True)
        facts += zip(setting.by_response("intercept"), np.ravel(self.intercept), strict=True)
        return Summary(
            f"{setting.title}, {self.form} form, by {self.solver}",
            [*facts, ("certificate", self.certificate)],
            ["feature", *header],
            list(rows),
        )
