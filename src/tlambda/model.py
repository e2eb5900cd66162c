"""Data, loss, penalty and side constraints: everything but the level t or λ."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tlambda.data.design import Design
from tlambda.data.row_space import RowSpace
from tlambda.data.sample import Sample
from tlambda.losses import LOSSES, Loss
from tlambda.losses.base import SmoothLoss
from tlambda.penalties.applied import Applied
from tlambda.penalties.box import Box, read_box
from tlambda.penalties.face import Piece
from tlambda.penalties.null_space import error_in_image
from tlambda.penalties.piecewise import Univariate
from tlambda.penalties.structure import Structure
from tlambda.util.arrays import Array
from tlambda.util.threads import cached_property

SideConstraints = Callable[[Any], Any]

FAINT = 1e-6
"""A singular value of A·N above this is far more than the rounding error of N could make."""


@dataclass(frozen=True, eq=False)
class Model:
    design: Design
    penalty: Applied
    subject_to: SideConstraints | None = None
    """A function of the flat coefficients, in the data's units."""

    _about_g: dict[str, Any] = field(default_factory=dict, repr=False)
    """A cache that `replace` hands on, so that the same model on another design shares it."""

    def __post_init__(self) -> None:
        # With their columns zero, excluded features need no care from any engine.
        if np.count_nonzero(self.design.matrix.norms[excluded := self.penalty.excluded]):
            matrix = self.design.matrix.zeroed(excluded)
            object.__setattr__(self, "design", replace(self.design, matrix=matrix))

    @property
    def loss(self) -> Loss:
        """With what is recognised in its expression."""
        return (self.design.sample or self.design).loss

    @cached_property
    def sample(self) -> Sample:
        """The rows themselves, with their loss."""
        return self.design.as_sample()

    def offers(self, method: str) -> bool:
        """Whether a closed form of the penalty applies: side constraints void them all."""
        return self.subject_to is None and self.penalty.offers(method)

    @property
    def structure(self) -> Structure | None:
        """g as plain data; None where it is unknown, or leaves out side constraints."""
        return self.penalty.structure if self.subject_to is None else None

    @property
    def reads_users_loss(self) -> bool:
        """Whether the loss is a user's, and something was recognised in it."""
        return self.loss is not self.loss.given and type(self.loss.given) not in LOSSES.values()

    @cached_property
    def as_written(self) -> "Model":
        """The same model known only by its expressions. What is built in stays known."""
        model = self
        if self.reads_users_loss:
            sample = replace(self.sample, loss=self.loss.given)
            model = replace(self, design=replace(self.design, sample=sample))
        if self.subject_to is None and not self.penalty.is_users:
            return model
        written = Applied(self.penalty.given, self.penalty.features, False, self.penalty.K)
        return replace(model, penalty=written, _about_g={})

    @property
    def is_lasso(self) -> bool:
        return self.structure is not None and self.structure.is_lasso

    @cached_property
    def box(self) -> Box | None:
        """The side constraints, in the data's units, where they are bounds and nothing else."""
        if self.subject_to is None or not self.penalty.recognises:
            return None
        if "box" not in self._about_g:
            self._about_g["box"] = read_box(self.subject_to, self.design.p)
        return self._about_g["box"]  # type: ignore[no-any-return]

    @cached_property
    def bounds(self) -> Array | None:
        """The lower and upper bounds on b; None where the side constraints say anything else."""
        if self.subject_to is None:
            return np.array([[-np.inf], [np.inf]]).repeat(self.design.p, axis=1)
        return self.box.bounds * self.design.transform.units if self.box else None

    @cached_property
    def lasso(self) -> tuple[Array, Array] | None:
        """The weights and the bounds of a lasso with, at most, signs on penalized coefficients."""
        known, bounds = self.penalty.structure, self.bounds
        if known is None or not known.is_lasso or bounds is None:
            return None
        if self.subject_to is None:
            return known.l1, bounds
        is_absent = bounds == [[-np.inf], [np.inf]]
        return (known.l1, bounds) if (is_absent | ((bounds == 0) & (known.l1 > 0))).all() else None

    @cached_property
    def piecewise(self) -> Univariate | None:
        """g within the bounds, if it is separable.

        None for a blockwise or quadratic g without side constraints, which has its own engine.
        """
        if (known := self.structure) and (known.is_blockwise or known.is_quadratic):
            return None
        if self.bounds is None or self.penalty.piecewise is None:
            return None
        g = self.penalty.piecewise.within(*self.bounds)
        return g if (g.lower <= g.upper).all() else None

    @property
    def trusted(self) -> bool:
        """Whether the closed forms in use are the library's. A user's may be wrong."""
        return self.penalty.trusted or self.piecewise is not None

    @property
    def is_quadratic(self) -> bool:
        return self.structure is not None and self.structure.is_quadratic

    @cached_property
    def has_pieces(self) -> bool:
        """Whether a closed form gives the smooth pieces of g and the bounds."""
        return bool(self.piecewise) or self.offers("face")

    def piece(self, coef: Array) -> Piece | None:
        """The smooth piece of g and the bounds on which coef lies, if a closed form gives it."""
        if self.piecewise:
            return self.piecewise.piece(coef)
        return self.structure.face(coef) if self.structure and self.offers("face") else None

    @property
    def may_have_kinks(self) -> bool:
        """Whether a budget may have several multipliers. A smooth loss and a norm give one."""
        is_smooth = self.penalty.smooth_rays or self.offers("dual_norm")
        return not (self.has_gradient and (self.lasso or (self.subject_to is None and is_smooth)))

    @property
    def has_gradient(self) -> bool:
        """Whether the loss is known to be differentiable."""
        return self.loss.is_quadratic or isinstance(self.loss, SmoothLoss)

    @property
    def reduced(self) -> "Model":
        """The same model on the design's triangular factor, where that gives the same loss."""
        is_reducible = self.loss.is_quadratic and self.design.reduced is not self.design
        return self._reduced if is_reducible else self

    @cached_property
    def _reduced(self) -> "Model":
        return replace(self, design=self.design.reduced)

    @cached_property
    def null_space(self) -> Array | None:
        """A basis N of the subspace on which g = 0 = t_min; None if no closed form gives it."""
        is_known = self.penalty.trusted and (self.offers("null_space") or bool(self.lasso))
        return self.penalty.null_space(self.design.p) if is_known else None

    @cached_property
    def free_space(self) -> RowSpace | None:
        """The SVD of A·N, the part of the fit that costs nothing; None if there is none."""
        basis, matrix = self.null_space, self.design.matrix
        if basis is None or basis.shape[1] == 0:
            return None
        sizes = np.linalg.norm(matrix.norms[:, None] * basis, axis=0)
        space = RowSpace.of(matrix.dot(basis.T).T, self.design.tolerance, sizes)
        # N is itself rounded, so a direction that X cannot see may keep a faint image.
        if (known := self.penalty.structure) and (faint := space.values < FAINT).any():
            lengths = np.linalg.norm(space.right[faint] / space.units @ basis.T, axis=1)
            errors = lengths * error_in_image(known.terms, basis, matrix.tdot(space.left.T[faint]))
            faint[faint] = space.values[faint] <= errors
            return space.without(faint)
        return space

    @cached_property
    def free_fit(self) -> Array:
        """The least-squares fit within N; zeros where none is known."""
        if self.null_space is None or self.free_space is None:
            return np.zeros(self.design.p)
        return self.null_space @ self.free_space.solve(self.design.target)

    def unexplained(self, residuals: Array) -> Array:
        """Residuals less the part that the null space can fit."""
        return residuals - self.free_space.project(residuals) if self.free_space else residuals
