"""Certified solutions at many levels."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple, overload

import numpy as np

from tlambda.errors import PositionError
from tlambda.results.certificate import Certificate
from tlambda.results.display import Displayed, Summary
from tlambda.results.fit import Fit, Setting
from tlambda.results.solution import Attempt, Form, SolverStats
from tlambda.util.arrays import Array, Indices, read_only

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


@dataclass(frozen=True, eq=False, repr=False)
class Path(Displayed):
    """Fits along t or λ, in the order asked for. `path[i]` is a `Fit`, `path[i:j]` a `Path`.

    Attributes:
        lams: λ at each point.
        ts: g as achieved at each point.
        coefs: (points, p), in the data's own units.
        losses: L at each point.
        dfs: degrees of freedom, NaN where they cannot be known.
    """

    lams: Array
    ts: Array
    coefs: Array
    intercepts: Array
    scaled_coefs: Array
    losses: Array
    dfs: Array
    provenance: tuple[Provenance, ...]
    form: Form
    setting: Setting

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
        return self.lams.size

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
        return Fit(
            coef=self.coefs[i],
            intercept=float(self.intercepts[i]),
            scaled_coef=self.scaled_coefs[i],
            t=float(self.ts[i]),
            lam=float(self.lams[i]),
            loss=float(self.losses[i]),
            df=None if np.isnan(self.dfs[i]) else float(self.dfs[i]),
            form=self.form,
            setting=self.setting,
            **self.provenance[i]._asdict(),
        )

    def linear_predictor(self, X: Any, offset: Any = None) -> Array:
        """(rows, points): a column of η for each point."""
        return self.setting.predict(X, self.coefs, self.intercepts, offset, link=False)

    def predict(self, X: Any, offset: Any = None) -> Array:
        """(rows, points): a column of predictions for each point."""
        return self.setting.predict(X, self.coefs, self.intercepts, offset)

    def to_frame(self) -> "pd.DataFrame":
        """One row per point: lam, t, rss or loss, df, intercept, then each coefficient."""
        import pandas as pd

        columns = ["lam", "t", self.setting.loss_label, "df", "intercept", *self.feature_names]
        table = [self.lams, self.ts, self.losses, self.dfs, self.intercepts, self.coefs]
        return pd.DataFrame(np.column_stack(table), columns=columns)

    def summary(self) -> Summary:
        def row(i: int, fit: Fit) -> list[Any]:
            nonzero = None if fit.support is None else fit.support.size
            return [i, fit.lam, fit.t, fit.loss, fit.df, nonzero]

        worst = max(self.provenance, key=lambda point: point.certificate.gap).certificate
        return Summary(
            f"{self.setting.title}, path of {len(self)} points",
            [("worst certificate", worst)],
            ["point", "lam", "t", self.setting.loss_label, "df", "nonzero"],
            [row(i, fit) for i, fit in enumerate(self)],
        )
