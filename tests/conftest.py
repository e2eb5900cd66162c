import os

# The tests run in parallel and on small matrices, where BLAS threads only compete for the cores.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def pytest_configure():
    """Every test runs the compiled kernels, whatever the state of Numba's cache."""
    from tlambda.util import jit

    jit.allowance = 0
