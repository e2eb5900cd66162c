"""A penalty sees the size of a coefficient, so a column's units change the fit, unless scaled."""

from pathlib import Path

import numpy as np
import pandas as pd

import tlambda as tl

data = pd.read_csv(Path(__file__).parent / "diabetes.csv")
X, y = data.drop(columns="y"), data["y"]
other_units = X.assign(bmi=X["bmi"] / 1000)  # tonnes, not kilograms, per square metre

for scale in ("none", "standard"):
    first = tl.Problem(X, y, tl.Lasso(), scale=scale).penalized(lam=10_000)
    second = tl.Problem(other_units, y, tl.Lasso(), scale=scale).penalized(lam=10_000)
    change = np.abs(first.predict(X) - second.predict(other_units)).max()
    print(f"scale={scale!r}: predictions change by up to {change:.3g}")
    for units, fit in (("kilograms", first), ("tonnes", second)):
        print(f"  with bmi in {units}:", *(fit.feature_names[j] for j in fit.support))
