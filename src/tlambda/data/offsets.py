"""The known part of the linear predictor."""

from typing import Any

import numpy as np

from tlambda.data.columns import Column, Marks
from tlambda.data.features import is_frame
from tlambda.data.stream import one_per_row
from tlambda.errors import InputError
from tlambda.losses import Loss
from tlambda.util.arrays import Array, as_floats, as_vector, require_finite

WIDEST_LOG = 50.0
"""No two exposures differ by a factor of the exponential of this."""


def checked_offset(offset: Any, n: int, K: int) -> Array:
    """n numbers, or zeros for None. For K > 0 responses, one column for all or one for each."""
    if offset is None:
        return np.zeros((n, 1) if K else n)
    numbers = as_floats(offset, "offset")
    if not K or numbers.shape[1:] in ((), (1,)):
        vector: Array = one_per_row(as_vector(numbers, "offset"), "offset", n)
        return vector[:, None] if K else vector
    if numbers.shape != (n, K):
        raise InputError(f"offset has shape {numbers.shape}; give {n} numbers, or {n} × {K}")
    require_finite(numbers, "offset")
    return numbers.copy()


def require_logged(loss: Loss, offset: Array) -> None:
    """Refuse an offset that, under a log link, is plainly an exposure and not its log."""
    is_log_link = getattr(loss, "mean", loss.predict) is np.exp
    if is_log_link and offset.size and offset.min() >= 0 and np.ptp(offset) > WIDEST_LOG:
        raise InputError(
            f"offset runs from {offset.min():g} to {offset.max():g}, and under loss {loss} it "
            "multiplies the mean by exp(offset), so it looks like an exposure that was not "
            "logged; pass offset=np.log(exposure), or in a command use --exposure for --offset"
        )


def logged(exposure: Array, name: str | None) -> Array:
    """The offset that a column of exposures stands for."""
    if (exposure <= 0).any():
        raise InputError(
            f"the exposure {name!r} holds {exposure.min():g}, which has no log; drop the rows "
            "with no exposure, or use --offset if the column is logged already"
        )
    return np.log(exposure)


def offset_in(X: Any, marks: Marks) -> Array | None:
    """The column that a fit took its offset from, if X is a frame that has it."""
    if marks.offset is None or not is_frame(X):
        return None
    from tlambda.data.frames import as_pandas, encode_frame

    frame = as_pandas(X)
    has_it = marks.offset in map(str, frame.columns)
    known = encode_frame(frame, [Column(marks.offset)], marks) if has_it else None
    return logged(known, marks.offset) if marks.is_exposure and known is not None else known
