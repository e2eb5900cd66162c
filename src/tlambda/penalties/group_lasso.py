"""g(b) = Σ w_g‖b_g‖₂."""

from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from tlambda.data.features import Features
from tlambda.errors import InputError
from tlambda.penalties.arguments import (
    coordinate_basis,
    optional_weights,
    reciprocal,
    require_length,
)
from tlambda.penalties.base import Blocks, Catalogued
from tlambda.util.arrays import Array, Indices


class GroupLasso(Catalogued):
    """g(b) = Σ w_g‖b_g‖₂.

    `groups` has one label per feature, in any order; without it each column of the input is a
    group, so a text column's indicators enter together. `weights` default to √size. Give them
    as a mapping from label to weight, or as a list in the sorted order of the labels.
    """

    def __init__(self, groups: Any = None, weights: Any = None) -> None:
        self.groups = None if groups is None else _labels(groups)
        keyed = hasattr(weights, "keys")
        self.weights: Any = dict(weights) if keyed else optional_weights(weights)
        if groups is not None:
            require_length(self.group_weights, self.sizes.size, "weights", "group")

    def bind(self, features: Features) -> "GroupLasso":
        if self.groups is None:
            return self.replace(groups=features.groups)
        require_length(self.groups, features.count, "groups")
        return self

    @cached_property
    def index(self) -> Indices:
        """For each feature, the place of its label in sorted order."""
        if self.groups is None:
            raise InputError(
                "GroupLasso() takes its groups from the data; pass groups= to use it alone"
            )
        return np.unique(self.groups, return_inverse=True)[1]

    @cached_property
    def sizes(self) -> Indices:
        return np.bincount(self.index)

    @cached_property
    def group_weights(self) -> Any:
        if not isinstance(self.weights, dict):
            return np.sqrt(self.sizes) if self.weights is None else self.weights
        labels = np.unique(np.asarray(self.groups)).tolist()
        if odd := set(labels) ^ set(self.weights):
            raise InputError(f"weights and groups must have the same labels; see {odd.pop()!r}")
        return optional_weights([self.weights[label] for label in labels])

    @cached_property
    def members(self) -> list[tuple[Indices, Indices]]:
        """For each size of group: those groups, and their features with one group to a row."""
        order, starts = np.argsort(self.index, kind="stable"), np.cumsum(self.sizes) - self.sizes
        alike = [(np.flatnonzero(self.sizes == size), size) for size in np.unique(self.sizes)]
        return [(which, order[starts[which, None] + np.arange(size)]) for which, size in alike]

    @cached_property
    def _summing(self) -> Any:
        p = self.index.size
        return sparse.csr_array((np.ones(p), (self.index, np.arange(p))))

    def _norms(self, b: Array) -> Array:
        return np.sqrt((self._summing @ (b**2).T).T)  # type: ignore[no-any-return]

    def expression(self, b: Any) -> Any:
        # One atom for all groups of a size: cvxpy compiles thousands of atoms slowly.
        return sum(
            self.group_weights[which]
            @ cp.norm(cp.reshape(b[rows.ravel()], rows.shape, order="C"), 2, axis=1)
            for which, rows in self.members
        )

    def value(self, b: Array) -> Any:
        return self._norms(b) @ self.group_weights

    def prox(self, v: Array, step: float) -> Array:
        kept = np.maximum(1 - step * self.group_weights * reciprocal(self._norms(v)), 0)
        return v * kept[self.index]  # type: ignore[no-any-return]

    def dual_norm(self, v: Array) -> Any:
        return (self._norms(v) * reciprocal(self.group_weights)).max(axis=-1)

    def null_space(self, p: int) -> Array:
        return coordinate_basis(self.group_weights[self.index] == 0)

    def blocks(self, p: int) -> Blocks:
        return Blocks(np.zeros(p), np.zeros(p), self.index, self.group_weights)


def _labels(groups: Any) -> Any:
    labels = np.array(groups, dtype=object if not isinstance(groups, np.ndarray) else None)
    if labels.ndim != 1 or (labels.dtype == object and not all(map(np.isscalar, labels))):
        raise InputError("groups must hold one label per feature, such as ['a', 'a', 'b']")
    labels = np.array(labels.tolist()) if labels.dtype == object else labels
    if (labels != labels).any():
        raise InputError("groups contains NaN; give every feature a label")
    return labels
