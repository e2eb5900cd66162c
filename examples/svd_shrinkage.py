"""Ridge keeps a share d²/(d² + λ) of each principal component of the diabetes data."""

from pathlib import Path

import numpy as np

import tlambda as tl

data = np.loadtxt(Path(__file__).parent / "diabetes.csv", delimiter=",", skiprows=1)
X, y = data[:, :-1], data[:, -1]
problem = tl.Problem(X, y, tl.Ridge(), scale="standard")

svd = tl.ridge_svd(problem)
lam = svd.lam_for_df(5)
print(f"Five degrees of freedom need lam = {lam:.1f}\n\nsingular value   share kept")
for value, share in zip(svd.singular_values, svd.shrinkage(lam), strict=True):
    print(f"{value:14.2f} {share:12.3f}")

fitted = y.mean() + svd.components(lam).sum(axis=1)
difference = np.abs(fitted - problem.penalized(lam).predict(X)).max()
print(f"\nThe shrunken components add up to the fit, to within {difference:.0e}")

best = tl.leave_one_out(problem).best
print(f"Leave-one-out chooses lam = {best.lam:.3g}, with {best.df:.2f} degrees of freedom")
