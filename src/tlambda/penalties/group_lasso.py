"""g(b) = Σ w_g‖b_g‖₂."""

from typing import Any

import cvxpy as cp
import numpy as np

from tlambda.data.features import Features
from tlambda.errors import InputError
from tlambda.penalties.arguments import (
    excluding,
    finite,
    held_at_zero,
    optional_weights,
    require_length,
)
from tlambda.penalties.base import Catalogued, changed, joined
from tlambda.penalties.structure import Structure
from tlambda.penalties.terms import Groups
from tlambda.util.arrays import Indices


class GroupLasso(Catalogued):
    """g(b) = Σ w_g‖b_g‖₂.

    `groups` has one label per feature, in any order; without it each column of the input is a
    group, so a text column's indicators enter together. `weights` default to √size. Give them
    as a mapping from label to weight, or as a list in the sorted order of the labels. An infinite
    weight excludes its group.
    """

    def __init__(self, groups: Any = None, weights: Any = None) -> None:
        self.groups = None if groups is None else _labels(groups)
        keyed = hasattr(weights, "keys")
        self.weights: Any = dict(weights) if keyed else optional_weights(weights)
        if groups is not None:
            require_length(self.group_weights, self.sizes.size, "weights", "group")

    def bind(self, features: Features) -> "GroupLasso":
        if self.groups is None:
            return changed(self, groups=features.groups)
        require_length(self.groups, features.count, "groups")
        return self

    @property
    def index(self) -> Indices:
        """For each feature, the place of its label in sorted order."""
        if self.groups is None:
            raise InputError(
                "GroupLasso() takes its groups from the data; pass groups= to use it alone"
            )
        return np.unique(self.groups, return_inverse=True)[1]

    @property
    def sizes(self) -> Indices:
        """The number of features in each group."""
        return np.bincount(self.index)

    @property
    def group_weights(self) -> Any:
        """Each group's weight, in the sorted order of the labels."""
        if self.weights is None:
            return np.sqrt(self.sizes)
        if not isinstance(self.weights, dict):
            require_length(self.weights, self.sizes.size, "weights", "group")
            return self.weights
        labels = np.unique(np.asarray(self.groups)).tolist()
        if odd := set(labels) ^ set(self.weights):
            raise InputError(f"weights and groups must have the same labels; see {odd.pop()!r}")
        return optional_weights([self.weights[label] for label in labels])

    def expression(self, b: Any) -> Any:
        index, sizes, weights = self.index, self.sizes, self.group_weights
        order, starts = np.argsort(index, kind="stable"), np.cumsum(sizes) - sizes
        total = 0
        for size in np.unique(sizes):  # one atom for each size: cvxpy compiles thousands slowly
            alike = np.flatnonzero(sizes == size)
            members = order[starts[alike, None] + np.arange(size)]
            rows = cp.reshape(b[members.ravel()], members.shape, order="C")
            total += finite(weights[alike]) @ cp.norm(rows, 2, axis=1)
        return joined(total, held_at_zero(b, weights[index]))

    def _structure(self, p: int) -> Structure:
        index, weights = self.index, self.group_weights
        return excluding(Groups(finite(weights), index), weights[index])


def _labels(groups: Any) -> Any:
    """The labels as a checked array."""
    labels = np.array(groups, dtype=object if not isinstance(groups, np.ndarray) else None)
    if labels.ndim != 1 or (labels.dtype == object and not all(map(np.isscalar, labels))):
        raise InputError("groups must hold one label per feature, such as ['a', 'a', 'b']")
    labels = np.array(labels.tolist()) if labels.dtype == object else labels
    if (labels != labels).any():
        raise InputError("groups contains NaN; give every feature a label")
    return labels
