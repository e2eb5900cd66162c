"""Each form as a cvxpy model. Start with `formulas`; the rest keeps solvers accurate."""
