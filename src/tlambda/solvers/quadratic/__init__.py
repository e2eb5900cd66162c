"""Native engines for min ‖z − A·b‖² + λ·g(b), with their Numba kernels.

Throughout, r = z − A·b. A `gradient` is that of the loss, −2Aᵀr, and a `correlation` is Aᵀr.
"""
