"""The judge of small problems: a solver in high precision that shares nothing with the library.

It minimizes L + λ·g by Newton's method, with each norm smoothed to √(‖·‖² + ε²) and each constraint
charged (violation)²/ε. Least squares has 200 digits, and ε falls to 1e-66; other losses have 110
and 1e-30. Every input is taken as the exact number that its float stands for.
"""

from decimal import Decimal, localcontext

import numpy as np
from battery.cases import DISCRETE, FLAT
from battery.terms import Terms, UndecidedError

precise = np.vectorize(lambda value: Decimal(float(value)), otypes=[object])


class Reference:
    """The minimum of loss + λ·g. Unless `is_quadratic`, it needs a start near the answer."""

    def __init__(self, loss, g, is_quadratic):
        first = 6 if loss.exps or loss.log_sum_exps else 2  # exp is slow, and needs fewer stages
        loss, self.g = (terms.mapped(lambda *part: [*map(precise, part)]) for terms in (loss, g))
        self.digits, last = (200, 66) if is_quadratic else (110, 30)
        self.smoothings = [Decimal(10) ** -power for power in range(first, last + 1, 4)]
        self.eps, self.loss = self.smoothings[-1], loss.expansion
        self.zero = precise(np.zeros(next(filter(None, vars(loss).values()))[0][1].shape[1]))
        with localcontext(prec=self.digits):
            value, slope, curve = loss.expansion(self.zero, Decimal(1))
            self.stiffness = 1 + curve.max()
        if is_quadratic:  # the Gram matrix is quicker than the rows

            def quadratic(x, *_):
                return value + (slope + (bent := curve @ x) / 2) @ x, slope + bent, curve

            self.loss = quadratic

    def solve(self, lam, start=None):
        """x, and there L and g."""
        with localcontext(prec=self.digits):
            x = before = self.zero if start is None else precise(start)
            for eps in self.smoothings:
                # The minimum is nearly linear in ε, so the last two point to the next.
                guesses = x, x + (x - before) / 10**4
                at = Decimal(lam), eps
                guess = min(guesses, key=lambda each: self._objective(each, *at, False)[0])
                before, x = x, self._minimize(guess, *at)
            return x, self.loss(x, Decimal(0), False)[0], self.g.value(x, Decimal(0))

    def df(self, x, lam):
        """The trace of −∂η/∂offset at the solution x, by differences.

        An offset along column j of the design acts on the loss as a change of xⱼ does, so the
        trace takes one difference a column. Rows at a kink stay there, since the differences are
        far below ε. They yield to the kinks of g, since their own ε is made far larger.
        """
        with localcontext(prec=self.digits):
            step, wide = self.eps / 10**15, self.eps * 10**10
            _, gradient, curve = self.loss(x, wide)
            moved = [self.loss(x + step * e, wide)[1] for e in precise(np.eye(x.size))]
            hessian = self._objective(x, Decimal(lam), self.eps)[2] - self.loss(x, self.eps)[2]
            changes = self._solve(hessian + curve, (np.array(moved) - gradient).T)
            return float(np.trace(changes) / step)

    def _objective(self, x, lam, eps, derivatives=True):
        # The charge dwarfs both the loss and the penalty, in any units.
        charges = Terms(hinges=self.g.below, squares=self.g.equal)
        parts = [f(x, eps, derivatives) for f in (self.loss, self.g.expansion, charges.expansion)]
        return [
            loss + lam * g + (lam + self.stiffness) / eps * charge
            for loss, g, charge in list(zip(*parts, strict=True))[: 3 if derivatives else 1]
        ]

    def _minimize(self, x, lam, eps):
        for _ in range(3000 if self.digits == 200 else 600):
            value, gradient, hessian = self._objective(x, lam, eps)
            step = self._solve(hessian, -gradient)[:, 0]
            if -gradient @ step <= min(lam, 1) * eps / 10**6:
                return x + step
            length = self._line_search(x, step, value, lam, eps)
            x = x + length * step
        raise UndecidedError("the reference did not converge")

    def _line_search(self, x, step, value, lam, eps):
        """A length of the step that nearly minimizes the objective, which is `value` at 0."""

        def at(length):
            return self._objective(x + length * step, lam, eps, False)[0]

        length, found = Decimal(1), at(1)
        if found < value and found < at(length / 2):
            return length
        while found >= value and length > 1e-150:
            found = at(length := length / 10)
        # Close in on the kink that stopped the step, or the next step would meet it again.
        for power in range(12):
            for factor in (1 + Decimal(2) ** (1 - power), 1 / (1 + Decimal(2) ** (1 - power))):
                if (other := at(length * factor)) < found:
                    length, found = length * factor, other
                    break
        return length

    def _solve(self, matrix, right):
        """Gauss-Jordan elimination, for a positive semidefinite matrix, which it damps."""
        damping = Decimal(10) ** (-self.digits // 4)
        matrix = matrix + np.diag(matrix.diagonal() * damping**3 + damping**2)
        table = np.column_stack([matrix, right])
        for k in range(len(matrix)):
            row = table[k] / table[k, k]
            table = table - np.outer(table[:, k], row)
            table[k] = row
        return table[:, len(matrix) :]


class PreciseJudge:
    """Compares answers with the reference's. A fit that it is given only starts the reference."""

    def __init__(self, case):
        self.case, self.is_squared, self._solved = case, case.loss_name == "squared", {}
        self.reference = Reference(case.loss, case.g, self.is_squared)
        size = case.gradient_size
        # Levels that stand for λ = 0 and λ = inf, and the least change that smoothing cannot cause.
        self.tiny, self.vast = (1e-30, 1e40) if self.is_squared else (1e-16, 1e16 * size)
        self.faint = 1e-39 if self.is_squared else 1e-22
        near_zero = Terms(squares=[(1, np.eye(case.A.shape[1]), 0)])
        floor = Reference(near_zero.padded(case.A.shape[1]), case.g, True)
        lowest, _, t_min = self._at(1e40) if self.is_squared else floor.solve(1e40)
        self.t_min, lowest = float(t_min), abs(lowest[: case.p].astype(float))
        # g at the last digit of a coefficient: no float can place t more finely.
        self.grain = 1e-14 * (abs(self.t_min) + lowest.sum() * max(1, lowest.max())) + self.faint

    def _at(self, lam, fit=None):
        lam = min(lam or self.tiny, self.vast)
        if lam not in self._solved:
            start = None if fit is None else self.case.point(fit)
            self._solved[lam] = self.reference.solve(lam, start)
        return self._solved[lam]

    def _g(self, lam, fit):
        return float(self._at(lam, fit)[2])

    def _eta_error(self, fit):
        """How far the fitted values are from the reference's, relative to their size."""
        case, right = self.case, self._at(fit.lam, fit)[0]
        errors = (precise(case.A) @ (precise(case.point(fit)) - right)).astype(float)
        errors = errors.reshape(-1, case.K)
        if case.K > 1:
            errors -= errors.mean(axis=1, keepdims=True)
        if case.size == "hard":  # the intercept is rounded at the size of the columns' means
            errors -= errors.mean(axis=0)
        return np.linalg.norm(errors) / self._size(right)

    def _size(self, x):
        case = self.case
        spread = case.y.std() if self.is_squared else case.unit
        return np.sqrt(len(case.y)) * (spread + abs(x[: case.p].astype(float)) @ case.spread)

    def is_t_min(self, t, lowest):
        return abs(t - self.t_min) <= 1e-9 * abs(self.t_min) + self.grain

    def is_t_max(self, t, fit):
        return abs(t - self._g(0, fit)) <= 1e-6 * abs(t) + self.grain

    def is_lam_max(self, lam, lowest):
        x, least, _ = self._at(np.inf, lowest)
        with localcontext(prec=self.reference.digits):
            slope = 1 + float(abs(self.reference.loss(x, self.reference.eps)[1]).max())

        def moves(level):
            return abs(self._at(level, lowest)[1] - least) > self.faint * slope

        if lam == np.inf:
            return moves(1e26 if self.is_squared else self.vast / 1e8)
        above = lam * (1 + 1e-6) or (0 if self.is_squared else 1e-6)
        return not moves(above) and (lam == 0 or moves(lam * (1 - 1e-6)))

    def is_solution(self, fit):
        case, (right, loss, g) = self.case, self._at(fit.lam, fit)
        with localcontext(prec=self.reference.digits):
            x, lam = precise(case.point(fit)), Decimal(min(fit.lam, self.vast))
            own = self.reference.loss(x, Decimal(0), False)[0], self.reference.g.value(x, 0)
            excess = float(own[0] - loss + lam * (own[1] - g)) - float(lam) * self.grain
        if not self.is_squared and excess > 1e-8 * abs(float(loss + lam * g)) + 1e-11 * case.unit:
            return False
        coef, right = fit.coef.ravel(), right[: case.p].astype(float)
        errors, is_zero = abs(coef - right) * case.spread, abs(right) < max(self.faint, 1e-30)
        is_free = case.K > 1 and not case.held(errors >= 0).all() and not case.g.squares
        rank = np.linalg.matrix_rank(case.A_centred / case.spread, 1e-12)
        tol = 1e-8 if self.is_squared and case.size == "small" else 1e-6
        if case.loss_name in FLAT or rank < case.p or is_free:  # other coefficients may be as good
            is_nearly_zero = case.held(is_zero) & (errors < 1e-13 * errors.max(initial=case.unit))
            is_tied = case.loss_name in FLAT and (case.loss_name != "sqrt" or case.kind == "wide")
            return not coef[is_nearly_zero].any() and (is_tied or self._eta_error(fit) <= tol)
        is_zero = case.held(is_zero) if case.kind in DISCRETE else is_zero  # ties make other zeros
        is_near = errors.max() * np.sqrt(len(case.y)) <= tol * self._size(right)
        return is_near and not coef[is_zero].any()

    def is_multiplier(self, fit, t):
        """Whether λ is within 1e-6 of λ* at some budget within 1e-12 of t."""
        near = 1e-12 * abs(t) + self.grain
        if fit.lam == 0:
            return self._g(0, fit) <= t + near + (not self.is_squared) * 1e-6 * t
        low, high = (self._g(fit.lam * (1 + sign * 1e-6), fit) for sign in (1, -1))
        return low <= t + near and t - near <= high

    def df(self, fit):
        """The degrees of freedom, or None where the fit has no derivative."""
        if self._eta_error(fit) > 1e-6:
            return None
        df = self.reference.df(self._at(fit.lam, fit)[0], fit.lam) - max(1, self.case.K - 1)
        is_between = self.case.loss.absolutes and abs(df - round(df)) > 1e-6  # a row leaves a kink
        return None if is_between else df
