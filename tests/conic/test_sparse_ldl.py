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


def test_local_variables_are_eliminated_into_a_schur_complement():
    random, kept = np.random.default_rng(1), 12
    blocks = sparse.block_diag(
        [sparse.csr_array(random.normal(size=(4, k))) for k in (1, 3, 2, 3, 1)]
    )
    B = sparse.hstack([sparse.random_array((20, kept), density=0.2, rng=random), blocks], "csr")
    whole, right = (B.T @ B).toarray() + np.eye(22), random.normal(size=(22, 3))
    factor = SparseLDL.of(sparse.csr_array((22, 22)), np.ones(22), B, kept)
    expected = np.linalg.inv(np.linalg.inv(whole)[:kept, :kept])
    assert_allclose(factor.complement().toarray(), expected, atol=1e-12)
    solution = factor.solve(right, lambda rest: np.linalg.solve(expected, rest))
    assert_allclose(whole @ solution, right, atol=1e-12)
