"""Numba kernels: short functions of arrays, compiled on first use and cached on disk."""
