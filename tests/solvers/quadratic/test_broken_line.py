import numpy as np

from tlambda.solvers.quadratic.broken_line import broken_line


def test_it_bends_only_at_the_nodes():
    nodes, heights = np.array([0, 7, 8, 500, 999]), np.array([0.1, -1 / 3, 0.7, np.pi, -2.2])
    line = broken_line(nodes, heights)
    assert np.abs(line - np.interp(np.arange(1000), nodes, heights)).max() < 1e-12
    assert (np.flatnonzero(np.diff(line, 2)) + 1).tolist() == [7, 8, 500]
