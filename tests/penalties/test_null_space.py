import numpy as np
import pytest
from scipy import linalg, sparse

from tlambda.penalties.null_space import null_space


def filtered(*taps, p=300):
    shape = p - len(taps) + 1, p
    return sparse.diags_array(taps, offsets=range(len(taps)), shape=shape, dtype=float)


@pytest.mark.parametrize(
    "parts",
    [
        [filtered(1, -0.5), filtered(0.3, 0, 1)],
        [filtered(1, -2, 1), filtered(1, -3, 3, -1)],
        [filtered(1, -1.9, 1)],
        [sparse.block_diag([filtered(1, -2, 1, p=30)] * 20)] * 2,
    ],
    ids=["none", "dependent rows", "independent rows", "more than first tried"],
)
def test_it_is_that_of_a_dense_svd(parts):
    rows = sparse.vstack(parts, format="csr")
    found, right = null_space(rows), linalg.null_space(rows.toarray())
    assert found.shape == right.shape
    assert np.abs(found @ found.T - right @ right.T).max() < 1e-9
