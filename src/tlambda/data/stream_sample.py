"""Streamed rows as a loss sees them: each pass hands it one small `Sample` after another."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, NoReturn, TypeVar

import numpy as np

from tlambda.data.misreads import require_classes
from tlambda.data.offsets import checked_offset, require_logged
from tlambda.data.sample import Sample
from tlambda.data.stream import Chunk, Stream, changed_error, one_per_row
from tlambda.data.transform import Transform
from tlambda.errors import InputError
from tlambda.losses import Logistic, Loss, Squared, SquareRoot
from tlambda.losses.base import CoupledLoss, SmoothLoss
from tlambda.losses.logistic import are_proportions
from tlambda.losses.reading import read
from tlambda.util.arrays import Array, as_floats, as_labels, require_finite

T = TypeVar("T")


def can_stream(loss: Loss, y: Array, K: int) -> bool:
    """Whether a loss is known to be a smooth sum over rows, to judge by a few rows of y."""
    if isinstance(loss, SmoothLoss | Squared | SquareRoot):
        return not isinstance(loss, CoupledLoss)
    parts = [read(loss, rows, K) for rows in (y, np.concatenate([y, y[:1]]), y[:1])]
    if not all(isinstance(part, SmoothLoss) for part in parts):
        return False
    some, more, one = (part.value(np.ones((len(part.y), K)), part.y) for part in parts)  # type: ignore[attr-defined]
    return bool(np.isclose(some + one, more, 1e-9, 0))


def _in_memory_error(loss: Loss) -> InputError:
    return InputError(
        f"loss {loss} needs all its rows in memory, since it is not known to be a smooth sum over "
        "rows; pass X and y whole"
    )


@dataclass(frozen=True, eq=False)
class Outcomes:
    """How a loss reads each chunk's y and offset, given the classes of the whole."""

    loss: Loss
    classes: Any = None
    few: Any = None
    """A few rows of y, where the loss has to be read."""

    @classmethod
    def of(cls, stream: Stream, loss: Loss, intercept: bool) -> "Outcomes":
        """A loss that some y leave without a fit takes a pass to look at it."""
        if isinstance(loss, CoupledLoss):
            raise _in_memory_error(loss)
        if stream.runs_once and not isinstance(loss, Squared):
            raise InputError(
                f"loss {loss} reads the data once for each Newton step, but an iterator runs only "
                "once; pass a list of chunks, or a function that yields them afresh"
            )
        if not loss.separation and isinstance(loss, SmoothLoss | Squared | SquareRoot):
            return cls(loss)
        seen = stream.scan(partial(_seen, loss), partial(_both_seen, loss))
        y, classes = loss.encode(seen)
        if not can_stream(loss, y, len(loss.responses(seen, classes) or [0])):
            raise _in_memory_error(loss)
        loss.require_fit(y, intercept)
        if not stream.is_categorical:  # only the labels are known, so none counts as a lone row
            require_classes(classes, y.repeat(2))
        return cls(loss, classes, y)

    def read(self, chunk: Chunk) -> tuple[Array, Array, tuple[str, ...]]:
        """y as numbers, the offset, and the names of the responses."""
        n, responses = chunk.X.shape[0], self.loss.responses(chunk.y, self.classes) or ()
        if self.classes is None:
            require_finite(y := as_floats(chunk.y, "y"), "y", chunk.start)
            y = y.ravel() if self.loss.takes_labels(y) else self.loss.encode(y)[0]
        else:  # a class of only weight 0 is unknown, and its rows are dropped
            labels, codes = as_labels(chunk.y, "y")
            y = 1.0 * np.searchsorted(self.classes[:-1], labels)[codes]
        offset = checked_offset(chunk.offset, n, len(responses))
        return one_per_row(y, "y", n, chunk.start), offset, responses

    def targets(self, chunk: Chunk) -> tuple[Array, Array, tuple[str, ...]]:
        y, offset, responses = self.read(chunk)
        offset = np.broadcast_to(offset, (len(y), len(responses))) if responses else offset
        require_logged(self.loss, offset)
        K = len(responses) or 1
        rough = read(self.loss, y, K).rough_predictor(y, offset) if len(y) else offset
        return y, rough.reshape(len(y), K), responses


def _seen(loss: Loss, chunk: Chunk) -> Any:
    counted = slice(None) if chunk.weights is None else chunk.weights > 0
    y = one_per_row(np.asarray(chunk.y), "y", chunk.X.shape[0], chunk.start)
    if loss.takes_labels(y):
        labels, codes = as_labels(chunk.y, "y")
        return labels[np.unique(codes[counted])]
    require_finite(y := as_floats(y, "y"), "y", chunk.start)
    return _both_seen(loss, loss.encode(y)[0][counted])


def _both_seen(loss: Loss, *parts: Any) -> Any:
    """The labels; or three proportions; or else the least and the greatest y."""
    y = np.concatenate([part for part in parts if len(part)] or parts)
    if loss.takes_labels(y):
        y = as_labels(y, "y")[0]
        is_many = isinstance(loss, Logistic) and y.size > 3 and are_proportions(y)
        return y[[0, 1, -1]] if is_many else y
    return np.array([y.min(axis=0), y.max(axis=0)]) if len(y) else y


class StreamedSample(Sample):
    """Whatever needs all the rows at once is refused."""

    is_sparse = False

    def __init__(self, stream: Stream, outcomes: Outcomes, transform: Transform) -> None:
        loss = read(outcomes.loss, outcomes.few, transform.K)
        known = {"loss": loss, "classes": outcomes.classes, "origin": 0 * transform.x_mean}
        vars(self).update(known)
        self._stream, self._outcomes, self._transform = stream, outcomes, transform
        self._checksums: Array | None = None

    def _refuse(self) -> NoReturn:
        raise InputError(
            f"under loss {self.loss}, cvxpy's solvers and the cone program need the rows in "
            "memory, and these are streamed; pass X and y whole, or a sample of the rows"
        )

    X = y = weights = offset = base = rows = property(_refuse)

    @property
    def K(self) -> int:
        return self._transform.K

    def scan(self, visit: Callable[[Sample], T], merge: Callable[[T, T], T] = operator.add) -> T:
        both = partial(_merged, merge)
        each = partial(_visited, self._outcomes, self._transform, visit, both)
        result, sums = self._stream.scan(each, both)
        first = self._checksums = sums if self._checksums is None else self._checksums
        if sums[0] != self._transform.n or not np.allclose(sums, first, rtol=1e-9, atol=0):
            raise changed_error("now holds other rows")
        return result  # type: ignore[no-any-return]


def _visited(
    outcomes: Outcomes,
    transform: Transform,
    visit: Callable[[Sample], Any],
    merge: Callable[[Any, Any], Any],
    chunk: Chunk,
) -> tuple[Any, Array]:
    """A result, which is None without rows; and sums that show whether the data has changed."""
    y, offset, _ = outcomes.read(chunk)
    weights = np.ones(len(y)) if chunk.weights is None else chunk.weights
    origin = 0 * transform.x_mean

    def of_piece(piece: slice, X: Array) -> tuple[Any, Array]:
        if not (kept := np.flatnonzero(weights[piece])).size:
            return None, np.zeros(3)
        X, rows = X[kept] - transform.x_mean, kept + piece.start
        X /= transform.x_scale
        parts = y[rows], weights[rows], offset[rows], offset[rows] + transform.y_mean
        loss = read(outcomes.loss, y[rows], transform.K)
        if outcomes.few is not None and not isinstance(loss, SmoothLoss):
            raise _in_memory_error(loss)
        sample = Sample(loss, X, origin, *parts, rows, len(y), outcomes.classes)
        return visit(sample), np.array([len(X), np.vdot(X, X), sample.total(np.abs(sample.y))])

    return reduce(merge, (of_piece(*piece) for piece in chunk.pieces()))


def _merged(merge: Callable[[T, T], T], first: Any, second: Any) -> tuple[Any, Array]:
    if first[0] is None or second[0] is None:
        return second if first[0] is None else first  # type: ignore[no-any-return]
    return merge(first[0], second[0]), first[1] + second[1]
