"""A degree-10 polynomial through 15 noisy points: least squares swings, and ridge does not."""

import numpy as np

import tlambda as tl

random = np.random.default_rng(0)
x = np.sort(random.uniform(0, 3, 15))
y = np.sin(2 * x) + 0.2 * random.normal(size=x.size)

# The powers differ in size by a factor of thousands, so put them on one scale before penalizing.
problem = tl.Problem(tl.polynomial(x, 10), y, tl.Ridge(), scale="standard")
between = np.linspace(x.min(), x.max(), 200)

print(f"{'lam':>8} {'t':>10} {'df':>6} {'rss':>7} {'error from the true curve':>27}")
for fit in problem.path(lams=[0, 1e-6, 1e-4, 1e-2, 1, 100]):
    error = np.sqrt(np.mean((fit.predict(tl.polynomial(between, 10)) - np.sin(2 * between)) ** 2))
    print(f"{fit.lam:8g} {fit.t:10.3g} {fit.df:6.2f} {fit.rss:7.3f} {error:27.3f}")
