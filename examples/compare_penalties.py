"""Least squares, ridge and the lasso on the diabetes data: two tables and a figure for a paper."""

from pathlib import Path

import pandas as pd

import tlambda as tl

data = pd.read_csv(Path(__file__).parent / "diabetes.csv")
ridge = tl.Problem.from_frame(data, "y", tl.Ridge(), scale="standard")
lasso = tl.Problem.from_frame(data, "y", tl.Lasso(), scale="standard")

# Least squares is any penalty at λ = 0. The other two get their default grids.
problems = {"least squares": ridge, "ridge": ridge, "lasso": lasso}
study = tl.cross_validate(problems, grid={"least squares": [0]})
print(study, end="\n\n")

fits = {name: cv.best for name, cv in study.items()}
print(tl.to_markdown(fits))

tl.export(study, "errors.tex")
tl.export(fits, "coefficients.tex")
tl.plot.save(tl.plot.cross_validation(study), "errors.pdf")
