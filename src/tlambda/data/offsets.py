"""The known part of the linear predictor."""

from typing import Any

import numpy as np

from tlambda.data.columns import Column, Marks
from tlambda.data.features import is_frame
from tlambda.data.stream import one_per_row
from tlambda.errors import InputError
from tlambda.util.arrays import Array, as_floats, as_vector, require_finite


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


def offset_in(X: Any, marks: Marks) -> Array | None:
    """The column that a fit took its offset from, if X is a frame that has it."""
    if marks.offset is None or not is_frame(X):
        return None
    from tlambda.data.frames import as_pandas, encode_frame

    frame = as_pandas(X)
    has_it = marks.offset in map(str, frame.columns)
    return encode_frame(frame, [Column(marks.offset)], marks) if has_it else None
