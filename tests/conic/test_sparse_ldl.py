import numpy as np
from numpy.testing import assert_allclose
from scipy import sparse

from tlambda.conic.sparse_ldl import SparseLDL


def test_it_solves_like_a_dense_factor():
    random = np.random.default_rng(0)
    B, root = (sparse.random_array((k, 30), density=0.1, rng=random).tocsr() for k in (40, 9))
    H, rho, right = (root.T @ root).tocsr(), random.uniform(1, 2, 30), random.normal(size=30)
    whole = (H + B.T @ B).toarray() + np.diag(rho)
    assert_allclose(SparseLDL.of(H, rho, B).solve(right), np.linalg.solve(whole, right), rtol=1e-12)


def test_stiff_rows_do_not_round_the_diagonal_away():
    differences = sparse.csr_array(np.pi * 1e7 * np.diff(np.eye(20), axis=0))
    factor = SparseLDL.of(sparse.csr_array((20, 20)), np.full(20, 1e-7), differences)
    assert_allclose(factor.solve(np.ones(20)), 1e7, rtol=1e-8)
