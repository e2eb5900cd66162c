"""‖b‖₁ <= t is the same set as s·b <= t for all 2^p sign vectors s, at a very different cost."""

from pathlib import Path

import pandas as pd

import tlambda as tl

data = pd.read_csv(Path(__file__).parent / "diabetes.csv")
X, y = data.drop(columns="y"), data["y"]

tables = {}
for p in (4, 7, 10):
    problem = tl.Problem(X.iloc[:, :p], y, tl.Lasso(), scale="standard")
    frame = tl.compare(problem, t=30, solvers="clarabel")
    tables[p] = frame[frame["form"] == "constrained"].set_index("encoding")

# The multipliers of the sign rows are not unique, but they sum to the norm's λ.
table = pd.concat(tables, names=["p"])
print(table[["constraints", "solve_seconds", "lam", "distance"]].to_string())
