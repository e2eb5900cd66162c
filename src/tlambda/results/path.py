"""Certified solutions at many levels."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, overload

import numpy as np

from tlambda.errors import InputError, PositionError
from tlambda.results.certificate import Certificate
from tlambda.results.display import Displayed, Summary
from tlambda.results.fit import Fit, Setting
from tlambda.results.solution import Attempt, Deferred, Df, Form, Solution, SolverStats, found
from tlambda.util.arrays import Array, Indices, read_only, reciprocal

if TYPE_CHECKING:
    import pandas as pd


class Provenance(NamedTuple):
    """How one point of a path was reached."""

    certificate: Certificate
    duals: tuple[Any, ...]
    solver: str
    attempts: tuple[Attempt, ...]
    stats: SolverStats | None
    exact_zeros: bool
    df: Df
    lam_max: float | None
    shift: Any
    """As in a `Solution`. `Fit.unique` needs both."""


@dataclass(frozen=True, eq=False, repr=False)
class Path(Displayed):
    """Fits along t or λ, in the order asked for. `path[i]` is a `Fit`, `path[i:j]` a `Path`.

    Attributes:
        lams: λ at each point; for a list of penalties, a row for each point, as `ts` has.
        ts: g as achieved at each point.
        coefs: (points, p) or (points, p, K), in the data's own units.
        losses: L at each point.
        highest_lams: on a path from `knots()`, each budget's highest multiplier; `lams` has its
            lowest. λ*(t) jumps where they differ.
    """

    lams: Array
    ts: Array
    coefs: Array
    intercepts: Array
    scaled_coefs: Array
    losses: Array
    provenance: tuple[Provenance, ...]
    form: Form
    setting: Setting
    _problem: Callable[[], Any] | None = None
    """For `fractions` and `unique`. On large data it is weak, so that a path holds no copy of X."""
    highest_lams: Array | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_problem": None}

    @property
    def dfs(self) -> Array:
        """Degrees of freedom, NaN where they cannot be known."""
        return read_only(np.array([found(point.df) for point in self.provenance], dtype=float))

    @property
    def fractions(self) -> Array:
        """How far each t is from `t_min` to `t_max`."""
        if (problem := self._problem and self._problem()) is None:
            raise InputError(
                "fractions need t_max, and this path's Problem no longer exists; keep the "
                "problem in "
                "a variable, or pass the problem in place of the path"
            )
        low, high = problem.t_min, problem._t_max
        if np.any(high == np.inf):
            raise InputError(
                "fractions need an unpenalized fit, and there is none (t_max is inf); use t"
            )
        return np.asarray(np.clip((self.ts - low) * reciprocal(high - low), 0, 1))

    @property
    def feature_names(self) -> tuple[str, ...]:
        return self.setting.transform.features.names

    @property
    def rss(self) -> Array | None:
        """The weighted residual sums of squares; None unless they are the losses."""
        return self.losses if self.setting.is_squared else None

    @property
    def classes(self) -> Any:
        return self.setting.classes

    def __len__(self) -> int:
        return len(self.lams)

    def __iter__(self) -> Iterator[Fit]:
        return map(self._fit, range(len(self)))

    @overload
    def __getitem__(self, key: int) -> Fit: ...

    @overload
    def __getitem__(self, key: slice | list[int] | Indices) -> "Path": ...

    def __getitem__(self, key: Any) -> "Fit | Path":
        try:
            chosen = np.arange(len(self))[key]
        except (IndexError, TypeError, ValueError):
            chosen = np.zeros(0)
        if chosen.size == 0 or chosen.ndim > 1:
            raise PositionError(
                f"path[{key!r}] selects no point; use positions from 0 to {len(self) - 1}"
            )
        if chosen.ndim == 0:
            return self._fit(int(chosen))
        arrays: dict[str, Any] = {
            name: read_only(value[chosen])
            for name, value in vars(self).items()
            if isinstance(value, np.ndarray)
        }
        return replace(self, **arrays, provenance=tuple(self.provenance[i] for i in chosen))

    def _fit(self, i: int) -> Fit:
        point, lam = self.provenance[i], _item(self.lams[i])
        coef, exact = self.scaled_coefs[i].ravel(), point.exact_zeros
        bare = Solution(coef, lam, None, exact, lam_max=point.lam_max, shift=point.shift)
        unique = partial(_is_unique, self._problem, self.form, bare, lam)
        return Fit(
            coef=self.coefs[i],
            intercept=_item(self.intercepts[i]),
            scaled_coef=self.scaled_coefs[i],
            t=_item(self.ts[i]),
            lam=lam,
            loss=float(self.losses[i]),
            form=self.form,
            setting=self.setting,
            certificate=point.certificate,
            duals=point.duals,
            solver=point.solver,
            attempts=point.attempts,
            stats=point.stats,
            exact_zeros=exact,
            _df=point.df,
            _unique=Deferred(unique, is_pickled=False),
        )

    def linear_predictor(self, X: Any, offset: Any = None) -> Array:
        """(rows, points), or (rows, points, K): `[:, i]` is η at point i."""
        return self.setting.predict(X, self.coefs, self.intercepts, offset, link=False)

    def predict(self, X: Any, offset: Any = None) -> Array:
        """(rows, points), or (rows, points, K): `[:, i]` is the prediction at point i."""
        return self.setting.predict(X, self.coefs, self.intercepts, offset)

    def to_frame(self) -> "pd.DataFrame":
        """One row per point: lam, t, rss or loss, df, intercept, then each coefficient."""
        import pandas as pd

        setting = self.setting
        levels = dict(setting.named("lam", self.lams) + setting.named("t", self.ts))
        names = setting.by_response("intercept", *self.feature_names)
        table = [self.losses, self.dfs, self.intercepts, self.coefs.reshape(len(self), -1)]
        columns = [*levels, setting.loss_label, "df", *names]
        return pd.DataFrame(np.column_stack([*levels.values(), *table]), columns=columns)

    def summary(self) -> Summary:
        def row(i: int, fit: Fit) -> list[Any]:
            nonzero = None if fit.support is None else fit.support.size
            return [i, *np.append(fit.lam, fit.t), fit.loss, fit.df, nonzero]

        levels = dict(self.setting.named("lam", self.lams) + self.setting.named("t", self.ts))
        worst = max(self.provenance, key=lambda point: point.certificate.gap).certificate
        return Summary(
            f"{self.setting.title}, path of {len(self)} points",
            [("worst certificate", worst)],
            ["point", *levels, self.setting.loss_label, "df", "nonzero"],
            [row(i, fit) for i, fit in enumerate(self)],
        )


def _is_unique(problem: Any, *question: Any) -> bool | None:
    known = problem and problem()
    return None if known is None else known._is_unique(*question)


def _item(value: Any) -> Any:
    """A plain float, unless it is an array."""
    return value if value.ndim else float(value)
