"""Four rules for λ on an inverse problem: the discrepancy principle, the L-curve, GCV and SURE."""

import numpy as np
from matplotlib.figure import Figure

import tlambda as tl

n, sigma = 128, 0.02
x = np.arange(n)
signal = (abs(x - 45) < 20) + np.exp(-((x - 100) ** 2) / 40)
blur = np.exp(-(np.subtract.outer(x, x) ** 2) / 30) / 9.7
y = blur @ signal + sigma * np.random.default_rng(0).normal(size=n)
problem = tl.Problem(blur, y, tl.Tikhonov(np.diff(np.eye(n), axis=0)), intercept=False)

curve, loo = tl.l_curve(problem), tl.leave_one_out(problem)
fits = {
    "L-curve": curve.corner,
    "discrepancy": problem.residual(rss=n * sigma**2),
    "GCV": problem.penalized(loo.lams[loo.gcv.argmin()]),
    "SURE": tl.information_criteria(problem, noise_variance=sigma**2).best_aic,
    "best": min(curve.path, key=lambda fit: np.linalg.norm(fit.coef - signal)),
}
for name, fit in fits.items():
    error = np.linalg.norm(fit.coef - signal) / np.linalg.norm(signal)
    print(f"{name:12} lam = {fit.lam:<8.3g} df = {fit.df:<6.1f} relative error = {error:.3f}")

left, right = Figure((10, 4), layout="constrained").subplots(1, 2)
for name, marker in ("discrepancy", "s"), ("GCV", "x"), ("SURE", "+"):
    left.plot(fits[name].rss, fits[name].t, marker, label=name, zorder=5, fillstyle="none", ms=9)
tl.plot.l_curve(curve, left, color="black")
right.plot(signal, color="grey", label="signal")
tl.plot.coefficients({name: fits[name] for name in ("discrepancy", "L-curve")}, right)
tl.plot.save(left, "deblurring.png")
