"""Ridge and Tikhonov regularization, by Cholesky, by the SVD or by iteration."""

from tlambda.solvers.quadratic.spectral.engine import Spectral

__all__ = ["Spectral"]
