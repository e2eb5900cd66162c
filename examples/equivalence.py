"""A budget t and its multiplier λ*(t) give the same fit, for ridge and for the lasso."""

from pathlib import Path

import numpy as np
import pandas as pd

import tlambda as tl

data = pd.read_csv(Path(__file__).parent / "diabetes.csv")
X, y = data.drop(columns="y"), data["y"]

for penalty in (tl.Ridge(), tl.Lasso()):
    problem = tl.Problem(X, y, penalty, scale="standard")
    print(f"\n{penalty}: budgets bind below t_max = {problem.t_max:.6g}")
    print(f"{'t':>10} {'lam':>12} {'t again':>10} {'fits differ by':>15}")
    for t in problem.t_max * np.array([0.1, 0.5, 0.9, 1.5]):
        lam = problem.lambda_star(t)  # by root-finding on penalized fits
        constrained = problem.constrained(t, solver="clarabel", polish=False)
        penalized = problem.penalized(lam)
        difference = np.abs(constrained.scaled_coef - penalized.scaled_coef).max()
        print(f"{t:10.6g} {lam:12.6g} {penalized.t:10.6g} {difference:15.0e}")

print()
print(tl.verify(problem, t=50))
