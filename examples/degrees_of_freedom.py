"""A lasso with k nonzeros has k degrees of freedom at fixed lambda, and k - 1 at fixed t.

Degrees of freedom are Σ cov(fittedᵢ, yᵢ)/σ², less 1 for the intercept. Here that is simulated.
"""

import numpy as np

import tlambda as tl

rng = np.random.default_rng(0)
X, draws = rng.normal(size=(40, 8)), 500
mean = X @ [3, -2, 1, 0, 0, 0, 0, 0]
noises = rng.normal(size=(draws, 40))
lam = 15.0
t = tl.Problem(X, mean + noises[0], tl.Lasso()).budget(lam)

print("form          nonzeros   simulated df")
for form, level in ("penalized", lam), ("constrained", t):
    centre = getattr(tl.Problem(X, mean, tl.Lasso()), form)(level).predict(X)
    rows = []
    for noise in noises:
        fit = getattr(problem := tl.Problem(X, mean + noise, tl.Lasso()), form)(level)
        covariance = (fit.predict(X) - centre) @ noise
        rows.append([fit.support.size, covariance - 1])
    k, simulated = np.mean(rows, axis=0)
    error = np.std(rows, axis=0)[1] / np.sqrt(draws)
    print(f"{form:12} {k:9.2f} {simulated:9.2f} +- {error:.2f}")
    print(f"  last draw: {fit.support.size} nonzeros, df {tl.sensitivity(problem, fit).df:g}")
