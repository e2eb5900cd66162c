"""What the estimators share: a penalty's parameters as their own, and scikit-learn's checks."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

from tlambda.data.design import Design
from tlambda.data.features import is_frame
from tlambda.data.stream_dask import is_dask
from tlambda.data.transform import Scale
from tlambda.errors import InputError
from tlambda.losses import Loss, as_loss
from tlambda.model import SideConstraints
from tlambda.penalties import Penalty
from tlambda.problem import Penalties, Problem
from tlambda.results.fit import Fit
from tlambda.studies.trace import fit_at
from tlambda.util.arrays import as_floats


class PenalizedEstimator(BaseEstimator):  # type: ignore[misc]
    """An estimator whose `penalty` shows its parameters as `penalty__name`."""

    penalty: Penalties | None
    intercept: bool
    scale: Scale
    subject_to: SideConstraints | None

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        own: dict[str, Any] = super().get_params(deep)
        if deep and isinstance(loss := own.get("loss"), Loss):
            own |= {f"loss__{name}": value for name, value in loss.parameters.items()}
        return own | dict(_nested("penalty", self.penalty)) if deep else own

    def set_params(self, **params: Any) -> Self:
        """As in scikit-learn. A penalty may be shared, so it is replaced and never changed."""
        nested = {key: params.pop(key) for key in sorted(params) if key.startswith("penalty__")}
        of_loss = {key[6:]: params.pop(key) for key in sorted(params) if key.startswith("loss__")}
        super().set_params(**params)
        if of_loss:
            loss = as_loss(vars(self).get("loss", "squared"))
            if unknown := sorted(of_loss.keys() - loss.parameters.keys()):
                raise InputError(f"loss {loss} has no parameter {unknown[0]!r}")
            super().set_params(loss=type(loss)(**loss.parameters | of_loss))
        for key, value in nested.items():
            self.penalty = _replaced(self.penalty, key.split("__")[1:], value)
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coef_")

    def _checked(self, X: Any, *y: Any, **options: Any) -> Any:
        """X, or X and y, with the number and names of the columns recorded or compared."""
        if any(map(np.ma.is_masked, (X, *y))):  # scikit-learn would drop the mask
            raise InputError("X or y has masked (missing) values; drop or fill them")
        if hasattr(X, "matvec"):  # scikit-learn would advise reshaping a LinearOperator
            as_floats(X, "X")
        # Frames keep their names and text columns, and Dask data stays where it is.
        as_it_is = is_frame(X) or is_dask(X)
        options |= {"accept_sparse": ("csc", "csr"), "ensure_all_finite": False}
        try:
            return validate_data(self, X, *y, skip_check_array=as_it_is, **options)
        except ValueError as error:
            raise InputError(str(error)) from error

    def _new_rows(self, X: Any) -> Any:
        check_is_fitted(self)
        return self._checked(X, reset=False)


class FixedLevelEstimator(PenalizedEstimator):
    """An estimator that is given its t or λ."""

    t: Any
    lam: Any
    solver: str
    tol: float | None
    _default_penalty: Penalty
    _default_lam: float
    """Used only where no penalty, t or λ is given at all."""

    def _solve(self, design: Design) -> Fit:
        penalty = self._default_penalty if self.penalty is None else self.penalty
        unset = self.penalty is None and self.t is None and self.lam is None
        problem = Problem.from_design(design, penalty, self.subject_to)
        lam = self._default_lam if unset else self.lam
        return fit_at(problem, self.t, lam, solver=self.solver, tol=self.tol)


def _nested(prefix: str, penalty: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(penalty, Penalty):
        for name, value in penalty.parameters.items():
            yield f"{prefix}__{name}", value
            yield from _nested(f"{prefix}__{name}", value)


def _replaced(penalty: Any, names: list[str], value: Any) -> Penalty:
    """A copy of `penalty` with the parameter at the end of a chain of `names` changed."""
    name, *deeper = names
    if not isinstance(penalty, Penalty):
        raise InputError(
            f"cannot set the parameter {name!r} of {penalty!r}; first give a penalty that has it"
        )
    if deeper and name in penalty.parameters:
        value = _replaced(penalty.parameters[name], deeper, value)
    return penalty.replace(**{name: value})
