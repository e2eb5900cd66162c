"""Every loss, penalty and form on random problems, judged by code that is not the library's.

`python tests/test_battery.py 0 100` runs seeds 0 to 99, and prints the tables of docs/accuracy.md.
`python tests/test_battery.py 17` runs seed 17 alone, and prints each call and any traceback.
"""

import sys
import traceback
from collections import Counter
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from battery.cases import HARD, LOSSES, ORDINARY, Case
from battery.kkt import KktJudge
from battery.precise import PreciseJudge
from battery.terms import UndecidedError

import tlambda as tl

VERDICTS = "right", "refused", "wrong", "not judged"
NEEDED_BY = {
    "t_min": ("lam_max", "zeros", "residual"),
    "lam_max": ("zeros",),
    "penalized": ("df", "budget", "residual"),
}


class NoCaseError(Exception):
    """This problem has no such call, as when its budgets have no range."""


class Trial:
    """The calls on one case. Each `check_` method asserts that its call's answer is right."""

    CALLS = "t_min", "lam_max", "zeros", "t_max", "penalized", "df", "path", "budget", "residual"

    def __init__(self, case):
        self.case, random = case, case.random
        self.problem = cache(lambda: tl.Problem(*case.arguments, **case.options))
        self.judge = cache(lambda: (KktJudge if case.size == "middling" else PreciseJudge)(case))
        self.lowest = cache(lambda: self.problem().constrained(self.problem().t_min))
        self.lam = cache(self._lam)
        self.fit = cache(lambda: self.problem().penalized(self.lam()))
        self.is_exacting = case.loss_name == "squared" and case.size != "middling"
        self.depth = random.uniform(
            0, 8 if self.is_exacting else 4 if case.size != "middling" else 3
        )
        shares = [1e-9, 1e-4, 0.05, 0.5, 0.999] if self.is_exacting else [0.05, 0.5, 0.9, 1]
        self.share = random.choice(shares)

    def _lam(self):
        try:
            top = self.problem().lam_max
        except tl.SolverError:
            top = np.inf
        usual = self.case.gradient_size / self.case.typical
        return float(f"{(top if 0 < top < np.inf else usual) * 10**-self.depth:.6g}")

    def require_consistent(self, fit):
        """Assert that the fit is feasible, and has the t and the loss of its coefficients."""
        case, x = self.case, self.case.point(fit)
        for name, terms, found in ("t", case.g, fit.t), ("loss", case.loss, fit.loss):
            value, size = terms.value(x), 1e-6 * (case.unit if name == "loss" else case.typical)
            rounding = sum(
                abs(terms.value(x * (1 + 1e-14 * e)) - value) for e in np.eye(x.size)[:9]
            )
            assert abs(found - value) <= 1e-7 * (abs(value) + size) + rounding, f"its {name}"
        for _, D, c in case.g.below + case.g.equal + [(w, -D, -c) for w, D, c in case.g.equal]:
            near = 1e-9 * (abs(D) @ abs(x) + abs(c)) + 1e-13 * abs(fit.coef).max()
            assert (D @ x - c <= near + 1e-15 * case.typical).all(), "infeasible"

    def require_solution(self, fit):
        self.require_consistent(fit)
        assert self.judge().is_solution(fit), f"not the solution at lam={fit.lam!r}"

    def check_t_min(self):
        self.require_consistent(self.lowest())
        assert self.judge().is_t_min(t := self.problem().t_min, self.lowest()), t

    def check_lam_max(self):
        assert self.judge().is_lam_max(lam := self.problem().lam_max, self.lowest()), lam

    def check_zeros(self):
        """At t_min and at lam_max, no coefficient that can be exactly 0 is nearly 0."""
        case, lam, fits = self.case, self.problem().lam_max, [self.lowest()]
        fits += [self.problem().penalized(lam)] if 0 < lam < np.inf else []
        for coef in (fit.coef.ravel() for fit in fits):
            is_small = abs(coef) * case.spread < 1e-11 * case.unit * case.spread / case.spread.max()
            assert not (zeros := coef[case.held(is_small)]).any(), zeros

    def check_t_max(self):
        t = self.problem().t_max
        assert (t == np.inf) == self.case.separates(), t
        if t < np.inf:
            self.require_consistent(fit := self.problem().penalized(0))
            assert self.judge().is_t_max(t, fit), t

    def check_penalized(self):
        assert self.fit().lam == self.lam()
        self.require_solution(self.fit())

    def check_df(self):
        if (df := self.fit().df) is None:
            raise tl.SolverError("df is None")
        right = self.judge().df(self.fit())
        if right is None:
            raise NoCaseError
        assert abs(df - right) <= 1e-5 * (1 + right), f"{df} for {right}"

    def check_path(self):
        path = self.problem().path(lams=self.lam() * np.geomspace(9, 1, 6))
        self.require_solution(path[-1])

    def check_budget(self):
        t_min = self.problem().t_min
        top = self.problem().t_max if self.is_exacting else self.fit().t
        if top - t_min <= 1e-12 * (abs(t_min) + self.case.typical):
            raise NoCaseError
        fit = self.problem().constrained(t := t_min + self.share * (top - t_min))
        self.require_consistent(fit)
        excess, near = fit.t - t, 1e-8 * abs(t) + 1e-13 * top
        assert (abs(excess) if fit.lam else excess) <= near, f"g is {fit.t!r} at t={t!r}"
        assert self.judge().is_multiplier(fit, t), f"lam={fit.lam!r} at t={t!r}"

    def check_residual(self):
        low, high = self.fit().loss, self.lowest().loss
        if high - low <= 1e-9 * (abs(high) + self.case.unit):
            raise NoCaseError
        fit = self.problem().residual(bound := low + 0.3 * (high - low))
        assert abs(fit.loss - bound) <= 1e-8 * (abs(bound) + high - low), f"{fit.loss} for {bound}"
        self.require_solution(fit)

    def outcomes(self, is_verbose=False):
        """For each call that has a right answer: its name, its verdict and the reason."""
        if self.case.separates(at_no_cost=True):
            return  # no level has a solution
        skipped = set()
        for call in (each for each in self.CALLS if each not in skipped):
            try:
                getattr(self, f"check_{call}")()
                yield call, "right", ""
            except NoCaseError:
                continue
            except Exception as error:  # a crash is as bad as a wrong answer
                verdict = "refused" if isinstance(error, tl.TlambdaError) else "wrong"
                if verdict == "refused":  # count it once
                    skipped.update(NEEDED_BY.get(call, ()))
                if is_verbose:
                    traceback.print_exc()
                reason = f"{type(error).__name__}: {error}".removeprefix("AssertionError: ")
                yield call, "not judged" if type(error) is UndecidedError else verdict, reason


@pytest.mark.parametrize("seed", [3, 4, 6, 30, 34, 51, 52, 58, 65, 83, 87, 94])
def test_every_call_is_right(seed):
    outcomes = list(Trial(Case(seed)).outcomes())
    assert outcomes and [each for each in outcomes if each[1] != "right"] == []


@pytest.mark.parametrize("seed", [80, 93])
def test_the_judges_see_a_small_error(seed):
    trial = Trial(Case(seed))
    judge, problem = trial.judge(), trial.problem()
    assert judge.is_solution(fit := problem.penalized(0.7 * problem.lam_max))
    assert not judge.is_solution(replace(fit, lam=1.001 * fit.lam))
    assert not judge.is_solution(replace(fit, coef=fit.coef + 1e-17))
    assert not judge.is_lam_max(problem.lam_max * 1.00001, trial.lowest())
    assert not judge.is_lam_max(problem.lam_max * 0.99999, trial.lowest())


def main(first, last=None):
    counts = Counter()
    for seed in range(first, last or first + 1):
        case = Case(seed)
        group = "hard" if case.size == "hard" else "ordinary"
        for call, verdict, reason in Trial(case).outcomes(is_verbose=not last):
            for row in (case.kind, case.size, case.loss_name, call, "all"):
                counts[group, row, verdict] += 1
            if verdict != "right" or not last:
                reason = " ".join(reason.split())[:160]
                print(f"seed {seed}: {call} {verdict}: {case.title}: {reason}", flush=True)
    for group, kinds in ("ordinary", (*ORDINARY, "small", "middling")), ("hard", HARD):
        print(f"\n| On {group} data |", " | ".join(VERDICTS), "|\n|---|--:|--:|--:|--:|")
        for row in (*kinds, *LOSSES, *Trial.CALLS, "all"):
            if any(found := [counts[group, row, verdict] for verdict in VERDICTS]):
                print("|", " | ".join(map(str, [row, *found])), "|")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
