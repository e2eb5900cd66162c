"""The fused lasso as it was published, with one budget on sizes and one on jumps."""

from pathlib import Path

import numpy as np
import pandas as pd

import tlambda as tl

data = pd.read_csv(Path(__file__).parent / "diabetes.csv")
problem = tl.Problem.from_frame(data, "y", [tl.Lasso(), tl.FusedLasso()], scale="standard")

fit = problem.constrained(t=(50, 40))
back = problem.penalized(fit.lam)
print(
    f"budgets {fit.t.round(6)} have multipliers {fit.lam.round(2)}, which spend {back.t.round(6)}"
)
print(tl.verify(problem, t=(50, 40)))

# Choose both multipliers on a grid, with one row a point.
lams = np.geomspace(1e4, 1, 6)
cv = tl.cross_validate(problem, folds=5, grid=[(a, b) for a in lams for b in lams])
print(cv)
tl.plot.save(tl.plot.cross_validation(cv), "two_budgets.png")
