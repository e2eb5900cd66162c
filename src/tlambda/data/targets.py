"""Several targets on the same columns, centred and factored once."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from tlambda.data.design import Design
from tlambda.data.features import Features
from tlambda.data.matrix import DenseMatrix
from tlambda.data.row_space import RowSpace
from tlambda.data.transform import Scale
from tlambda.errors import InputError
from tlambda.util.arrays import Array, squared_norms


@dataclass(frozen=True, eq=False)
class _Sibling(Design):
    """Another target on the matrix of `first`, whose SVD it borrows if it needs one."""

    first: Design = field(kw_only=True)

    @cached_property
    def row_space(self) -> RowSpace | None:
        return self.first.row_space


def designs_for_targets(
    X: Any, targets: Array, features: Features, intercept: bool, scale: Scale, weights: Any
) -> list[Design]:
    """A design for each column of `targets`, all with one matrix, from a numeric X.

    All targets but the last ride along as columns of X, so that a single factorization
    [X Y] = Q·[R C; 0 E] gives every RSS as ‖cₖ − R·b‖² + ‖eₖ‖².
    """
    n, p = X.shape
    if n != len(targets):
        raise InputError(f"X has {n} rows but y has length {len(targets)}; they must match")
    beside = sparse.hstack if sparse.issparse(X) else np.hstack
    joint = Design.from_numbers(
        beside([X, targets[:, :-1]]), targets[:, -1], features, intercept, scale, weights
    )
    learned, reduced = joint.transform, joint.reduced
    riders = reduced.matrix.take(np.arange(p, joint.p)).rows() * learned.x_scale[p:]
    columns = np.vstack([riders.T, reduced.target])
    matrix, offsets = reduced.matrix.take(np.arange(p)), np.zeros(len(columns))
    if reduced is not joint:
        matrix = DenseMatrix(matrix.rows(slice(p)), matrix.norms)
        columns, offsets = columns[:, :p], squared_norms(columns[:, p:])
        offsets[-1] += reduced.offset

    transform = replace(learned, x_mean=learned.x_mean[:p], x_scale=learned.x_scale[:p])
    means = [*learned.x_mean[p:], learned.y_mean]
    parts = [
        (matrix, target.copy(), replace(transform, y_mean=float(mean)), float(offset))
        for target, mean, offset in zip(columns, means, offsets, strict=True)
    ]
    first = Design(*parts[0])
    return [first, *(_Sibling(*part, first=first) for part in parts[1:])]
