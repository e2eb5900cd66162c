import numpy as np
import pytest
from scipy import sparse

from tlambda.util import products


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", [(23, 101), (101, 23)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_blocks_make_up_the_product(order, shape, dtype, monkeypatch):
    monkeypatch.setattr(products, "UNPACKED", 1000)
    random = np.random.default_rng(0)
    rows, X = random.integers(-9, 9, (3, shape[0])), random.integers(-9, 9, shape)
    found = products.product(rows.astype(dtype), X.astype(dtype, order))
    assert found.dtype == dtype
    assert (found == rows @ X).all()


@pytest.mark.parametrize("kind", [sparse.csc_array, sparse.csr_array, sparse.coo_array])
@pytest.mark.parametrize("count", [1, 3, 8, 19])
def test_lanes_make_up_a_sparse_product(kind, count, monkeypatch):
    monkeypatch.setattr(products, "SMALL", 0)
    random = np.random.default_rng(0)
    rows, X = (
        random.integers(-9, 9, s) * (random.random(s) < 0.2) for s in [(count, 23), (23, 41)]
    )
    assert (products.product(1.0 * rows, kind(1.0 * X)) == rows @ X).all()
