"""Harrell's concordance, in O(n log² n) time."""

import numpy as np

from tlambda.errors import InputError
from tlambda.losses.cox import spells
from tlambda.util.arrays import Array


def concordance(eta: Array, y: Array, weights: Array) -> float:
    """Of the pairs of an event and a row that outlives it, the share in which the event has the
    higher η. A tie in η counts half, and a pair counts by the product of its weights."""
    # In order of time within each stratum, a row's weight enters at its start and leaves at its
    # stop. At one time, events leave and are compared, and then other rows leave and enter.
    start, stop, status, stratum = spells(y).T
    events = np.flatnonzero(status)
    rows = np.r_[: len(y), : len(y), events]
    turns = np.r_[2 + 0 * status, 2 - 2 * status, status[events]]
    order = np.lexsort((turns, np.r_[start, stop, stop[events]], stratum[rows]))
    changes = np.r_[weights, -weights, 0 * events][order]
    asking = np.r_[np.zeros(2 * len(y)), weights[events]][order]
    ranks = np.unique(eta, return_inverse=True)[1][rows[order]]
    if not (pairs := asking @ changes.cumsum()) > 1e-9 * weights.max() * asking.sum():
        raise InputError("no row outlives an event here, so there is no concordance")
    lead = 0.0
    for bit in range(int(ranks.max()).bit_length()):  # the pairs whose ranks first differ there
        order = np.argsort(ranks >> bit + 1, kind="stable")
        is_high, own = ranks[order] >> bit & 1, changes[order]
        lower, higher = (own * (1 - is_high)).cumsum(), (own * is_high).cumsum()
        lead += asking[order] @ np.where(is_high, lower, -higher)
    return float(1 + lead / pairs) / 2
