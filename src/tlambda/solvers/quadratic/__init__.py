"""Native engines for least squares, each beside its Numba kernels."""
