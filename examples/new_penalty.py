"""A new penalty, from its definition to cross-validation."""

from pathlib import Path

import cvxpy as cp
import numpy as np
import pandas as pd

import tlambda as tl


@tl.penalty
def top_three(b):
    """The lasso, with the three largest coefficients charged twice."""
    return cp.norm1(b) + cp.sum_largest(cp.abs(b), 3)


tl.check_penalty(top_three, reference=lambda b: np.abs(b).sum() + np.sort(np.abs(b))[-3:].sum())

frame = pd.read_csv(Path(__file__).parent / "diabetes.csv")
problem = tl.Problem.from_frame(frame, "y", top_three, scale="standard")
print(f"t runs from {problem.t_min:g} to {problem.t_max:g}, and λ up to {problem.lam_max:g}")
print(tl.verify(problem, t=80))

grid = problem.lam_max * np.geomspace(1, 1e-3, 12)
print(tl.cross_validate(problem, folds=5, grid=grid).one_se)
