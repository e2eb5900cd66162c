"""One fit seen three ways. Writes duality.png; the README shows it from docs/images."""

from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

import tlambda as tl

data = pd.read_csv(Path(__file__).parent / "diabetes.csv")
problem = tl.Problem(data[["bp", "bmi"]], data["y"], tl.Lasso(), scale="standard")
t = 15

panels = {
    "The budget t picks a fit": tl.plot.geometry,
    "So does its multiplier λ": tl.plot.lambda_curve,
    "λ is the price of t in RSS": tl.plot.tradeoff,
}
axes = Figure(figsize=(12, 4.1), layout="constrained").subplots(1, 3)
for ax, (title, draw) in zip(axes, panels.items(), strict=True):
    draw(problem, t=t, ax=ax).set_title(title, y=1.03)
    ax.set_box_aspect(1)
axes[0].legend(loc="lower right", fontsize="small", fancybox=False)
tl.plot.save(axes[0], "duality.png", dpi=130)
