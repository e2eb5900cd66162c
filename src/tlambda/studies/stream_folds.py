"""Folds of streamed data that one factor does not sum up: each is read anew, by its weights."""

import operator
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np

from tlambda.data.design import Design
from tlambda.data.stream import Chunk, Stream
from tlambda.data.stream_sample import Outcomes
from tlambda.errors import blaming
from tlambda.losses.base import OneOutcomeError
from tlambda.results.path import Path
from tlambda.studies.held_out import Rows, excess_losses
from tlambda.studies.splits import Splits
from tlambda.util.arrays import Array


class StreamFold(NamedTuple):
    train: Design
    test: Stream
    outcomes: Outcomes

    def errors(self, path: Path) -> tuple[Array, float]:
        """The held-out error, in one pass, and its rows' weight; empty if they have none."""
        *sums, weight = self.test.scan(partial(_held_out, self.outcomes, path), operator.add)
        return np.divide(sums, weight) ** self.outcomes.loss.growth, weight


def stream_folds(design: Design, splits: Splits) -> Iterator[StreamFold]:
    assert design.source is not None
    stream, transform = design.source.stream, design.transform
    outcomes = Outcomes(design.loss, design.classes)
    for k in range(splits.count):
        trained, tested = splits.sets(k)
        rows = stream.only(splits.select, trained)
        with suppress(OneOutcomeError), blaming(f"in the training rows of fold {k}"):
            train = Design.from_stream(rows, transform.intercept, transform.scale, design.loss)
            yield StreamFold(train, stream.only(splits.select, [tested]), outcomes)


def _held_out(outcomes: Outcomes, path: Path, chunk: Chunk) -> Array:
    """Each point's excess loss, as a sum over the rows; and last their weight."""
    assert chunk.weights is not None
    rows = Rows(chunk.X, *outcomes.read(chunk)[:2], chunk.weights)
    rows = rows.take(np.flatnonzero(chunk.weights)).known_to(path, outcomes.classes)
    if not len(rows.y):
        return np.zeros(1)
    losses = excess_losses(outcomes.loss, path, rows)
    return np.append(losses ** (1 / outcomes.loss.growth), rows.weights.sum())
