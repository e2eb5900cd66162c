"""Where t and λ are not equivalent: best-subset selection on the diabetes data.

With g(b) the number of nonzeros, min RSS + λ·g(b) finds only the sizes at which a line of slope −λ
touches the least RSS from below. A size above the convex hull of that curve has no λ at all.
For a convex g the curve is convex too, so every budget has its tangent.
"""

from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd

data = pd.read_csv(Path(__file__).parent / "diabetes.csv")
data -= data.mean()
y = data.pop("y")


def rss(names):
    X = data[list(names)].to_numpy()
    return np.sum((y - X @ np.linalg.lstsq(X, y)[0]) ** 2)


least = [min(map(rss, combinations(data.columns, size))) for size in range(11)]

print(f"{'size':>4} {'least RSS':>10}  the λ that choose it")
for size, here in enumerate(least):
    # λ must be high enough to turn down every larger model, yet not prefer a smaller one.
    low = max(((here - least[k]) / (k - size) for k in range(size + 1, 11)), default=0)
    high = min(((least[k] - here) / (size - k) for k in range(size)), default=np.inf)
    print(f"{size:4} {here:10.0f} ", f"{low:.0f} to {high:.0f}" if low <= high else "none")
