"""Cases with known answers. Those on GPL data are read from outside the project, if present."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tlambda as tl
from tlambda.conic.backend import TESTED, installed
from tlambda.penalties import CATALOGUE, applied
from tlambda.penalties.function import FunctionPenalty

ROOT = Path(__file__).parents[1]
FOLDER = ROOT.parent / "shared" / "reference"
DIABETES = ROOT / "examples" / "diabetes.csv"
SOLVERS = [name for name in TESTED if name in installed()]

ABSENT = "the folder of reference data is absent"
needs_reference = pytest.mark.skipif(not FOLDER.exists(), reason=ABSENT)


def load(name):
    """The entries of a reference file, or one skipped parameter."""
    if not FOLDER.exists():
        return [pytest.param(None, marks=pytest.mark.skip(reason=ABSENT))]
    return [pytest.param(case, id=case["id"]) for case in json.loads((FOLDER / name).read_text())]


def published(name):
    return next(c for c in json.loads((FOLDER / "published.json").read_text()) if c["id"] == name)


def table(name):
    return pd.read_csv(FOLDER / "data" / name)


def arrays(case, key="data"):
    frame = table(case[key])
    return frame[case["features"]].to_numpy(float), frame[case["target"]].to_numpy()


def penalty_of(case):
    return CATALOGUE[case["penalty"]](**case["params"])


def problem_of(case, penalty=None):
    penalty = penalty or penalty_of(case)
    if "X" in case:
        return tl.Problem(case["X"], case["y"], penalty, **case["options"])
    return tl.Problem(*arrays(case), penalty, scale=case["scale"])


HARD_CASES = [
    pytest.param(case, id=case["kind"])
    for case in json.loads((ROOT / "tests" / "hard_cases.json").read_text())
]


def diabetes():
    data = np.loadtxt(DIABETES, delimiter=",", skiprows=1)
    return data[:, :-1], data[:, -1]


def regression(n, p, seed=0, rho=0.5, noise=1.0):
    """AR(1) columns, and a target that depends on the first few."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(n, p))
    for j in range(1, p):
        X[:, j] = rho * X[:, j - 1] + np.sqrt(1 - rho**2) * X[:, j]
    coef = np.zeros(p)
    coef[:4] = [3, -2, 1.5, 0.5][:p]
    return X, X @ coef + 1 + noise * random.normal(size=n)


def error(actual, expected):
    """The largest difference, relative to the largest expected value."""
    expected = np.asarray(expected, dtype=float)
    return np.abs(actual - expected).max() / (np.abs(expected).max() or 1.0)


class _Opaque(FunctionPenalty):
    def _known(self, p, read):
        return super()._known(p, None)


def _read_unless_opaque(penalty, p, read=applied.read_separable):
    return None if isinstance(penalty, _Opaque) else read(penalty, p)


applied.read_separable = _read_unless_opaque


def opaque(*functions, **options):
    """`tl.penalty`, but never recognised: it takes the general route, or the given prox."""
    return _Opaque(*vars(tl.penalty(*functions, **options)).values())
