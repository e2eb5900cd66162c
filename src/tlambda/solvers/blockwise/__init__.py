"""What `batch_newton` and `quadratic` share, for absolute values, squares and group norms."""

ENTRY_MARGIN = 1e-5
"""A coefficient leaves 0 only if its KKT violation exceeds the residuals of those in use, or this
share of its gradient. A copy of a column in use has just that column's residual, so it stays at 0
instead of collecting the solver's errors."""
