"""The lasso path of Efron, Hastie, Johnstone and Tibshirani, "Least Angle Regression" (2004)."""

from pathlib import Path

import numpy as np
import pandas as pd

import tlambda as tl

data = pd.read_csv(Path(__file__).parent / "diabetes.csv")
X, y = data.drop(columns="y"), data["y"]
X = (X - X.mean()) / np.linalg.norm(X - X.mean(), axis=0)  # the paper's columns have length 1

problem = tl.Problem(X, y, tl.Lasso())
knots = problem.knots()
print(knots)
print(f"Least squares has t = {problem.t_max:.2f}")

ax = tl.plot.path(knots, against="t", mark=problem.constrained(t=1000))
tl.plot.save(ax, "diabetes_path.png")
