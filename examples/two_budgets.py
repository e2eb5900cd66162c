"""Two budgets at once, on the lasso and on the fused lasso, and both their multipliers."""

import cvxpy as cp
import numpy as np

import tlambda as tl

random = np.random.default_rng(0)
X = random.normal(size=(60, 12))
y = X @ np.repeat([0.0, 2.0, 0.0, -1.0], 3) + random.normal(size=60)

# One budget is the penalty's; the other is a side constraint, and its multiplier is a dual.
problem = tl.Problem(X, y, tl.Lasso(), subject_to=lambda b: [cp.norm1(cp.diff(b)) <= 3.5])
fit = problem.constrained(t=7)
lam_lasso, lam_fused = fit.lam, fit.duals[0]
print(f"budgets (7, 3.5) have multipliers ({lam_lasso:.4f}, {lam_fused:.4f})")

# And back: penalizing with both multipliers spends exactly both budgets.
both = lam_lasso * tl.Lasso() + lam_fused * tl.FusedLasso()
back = tl.Problem(X, y, both).penalized(lam=1).coef
spent = np.abs(back).sum(), np.abs(np.diff(back)).sum()
print("those multipliers spend ({:.6f}, {:.6f})".format(*spent))
assert np.allclose(spent, (7, 3.5)) and np.allclose(back, fit.coef, atol=1e-6)
