"""The constrained, penalized and residual forms as cvxpy models."""
