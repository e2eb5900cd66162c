"""Four penalties of one's own. Use them from Python, or at the command line:

tlambda verify examples/diabetes.csv --target y --penalty examples/penalties.py:huber --t 100
"""

import cvxpy as cp
import numpy as np

import tlambda as tl


@tl.penalty
def huber(b):
    """Ridge near zero and the lasso far from it. The expression is all that is needed."""
    return cp.sum(cp.huber(b))


@tl.learned
def adaptive_lasso(X, y):
    """Σ |bⱼ|/|least squaresⱼ| (Zou 2006). Each fold learns the weights from its own rows."""
    return tl.Lasso(1 / np.abs(np.linalg.lstsq(X, y)[0]))


bridge = tl.penalty(lambda b: cp.sum(cp.abs(b) ** 1.5))


class KSupport(tl.Penalty):
    """The k-support norm (Argyriou, Foygel and Srebro 2012), through auxiliary variables."""

    def __init__(self, k=3):
        self.k = k

    def expression(self, b):
        # The least s with bⱼ² <= θⱼ·uⱼ, 0 <= θⱼ <= s, Σθ <= k·s and Σu <= s.
        s, theta, u = cp.Variable(), cp.Variable(b.size), cp.Variable(b.size)
        rotated_cones = cp.norm(cp.vstack([2 * b, theta - u]), axis=0) <= theta + u
        return s, [rotated_cones, theta <= s, cp.sum(theta) <= self.k * s, cp.sum(u) <= s]

    def dual_norm(self, v):
        return np.linalg.norm(np.sort(np.abs(v))[-self.k :])


k_support = KSupport(3)

if __name__ == "__main__":
    for penalty in (huber, bridge, k_support):
        print(penalty, "obeys:", ", ".join(tl.check_penalty(penalty)))
