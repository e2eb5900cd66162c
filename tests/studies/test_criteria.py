import cvxpy as cp
import numpy as np
import pytest
from reference import diabetes, error, regression
from scipy import stats
from sklearn.linear_model import LassoLarsIC, TweedieRegressor

import tlambda as tl


@pytest.mark.parametrize("name", ["aic", "bic"])
def test_the_lasso_agrees_with_scikit_learn(name):
    X, y = diabetes()
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    problem, theirs = tl.Problem(X, y, tl.Lasso()), LassoLarsIC(name).fit(X, y)
    criteria = tl.information_criteria(problem, problem.knots())
    assert criteria.noise_variance == pytest.approx(theirs.noise_variance_, rel=1e-10)
    # Where a feature leaves, scikit-learn may count what rounding has left of it.
    stays = np.append(True, ~(np.diff(1 * (criteria.path.coefs != 0), axis=0) < 0).any(axis=1))
    assert error(criteria.to_frame()[name].to_numpy()[stays], theirs.criterion_[stays]) < 1e-10
    assert error(getattr(criteria, f"best_{name}").coef, theirs.coef_) < 1e-8
    assert name in repr(criteria)


def test_a_weight_counts_as_repeated_rows_and_chunks_as_the_whole():
    X, y = regression(30, 4)
    counts = np.arange(30) % 3
    problems = [
        tl.Problem(X.repeat(counts, axis=0), y.repeat(counts), tl.Lasso()),
        tl.Problem(X, y, tl.Lasso(), weights=counts),
        tl.Problem.from_chunks([(X, y, counts)], tl.Lasso()),
    ]
    repeated, *others = (tl.information_criteria(problem).bic for problem in problems)
    assert error(np.array(others), repeated) < 1e-10


def test_wide_data_needs_the_variance():
    X, y = regression(10, 20)
    problem = tl.Problem(X, y, tl.Ridge(), intercept=False)
    with pytest.raises(tl.InputError, match="pass noise_variance"):
        tl.information_criteria(problem)
    hat = X @ np.linalg.solve(X.T @ X + 3 * np.eye(20), X.T)
    expected = 10 * np.log(4 * np.pi) + np.sum((y - hat @ y) ** 2) / 2 + 2 * np.trace(hat)
    criteria = tl.information_criteria(problem, problem.path(lams=[3]), noise_variance=2)
    assert criteria.aic[0] == pytest.approx(expected, rel=1e-10)


@pytest.mark.parametrize("shape", [(200, 130), (60, 200)], ids=str)
def test_an_elastic_net_path_with_many_nonzeros(shape):
    X, y = regression(*shape)
    problem = tl.Problem(X, y, tl.ElasticNet(0.02), intercept=False)
    path = tl.information_criteria(problem, problem.path([300, 10, 1, 0]), noise_variance=1).path
    assert path[2].support.size > 100
    for fit in path[:3]:
        squares = np.linalg.svd(X[:, fit.support], compute_uv=False) ** 2
        assert fit.df == pytest.approx(np.sum(squares / (squares + 0.49 * fit.lam)))
    assert path[3].df == min(shape)


def test_the_df_of_many_groups_is_the_divergence_of_the_fit():
    X = np.linalg.qr(regression(200, 120)[0])[0]
    y = np.random.default_rng(1).normal(size=200)
    problem = tl.Problem(X, y, tl.GroupLasso(np.arange(120) // 3), intercept=False)
    kept = 1 - 0.1 * np.sqrt(3) / np.linalg.norm((X.T @ y).reshape(40, 3), axis=1)
    criteria = tl.information_criteria(problem, problem.path([1, 0.2]))
    assert criteria.path[1].df == pytest.approx(np.sum(1 + 2 * kept[kept > 0]))


def test_what_cannot_be_known_is_refused():
    X, y = regression(20, 3)
    lasso = tl.Problem(X, y, tl.Lasso())
    custom = tl.Problem(X, y, tl.penalty(lambda b: cp.sum(cp.huber(b))))
    for arguments, message in [
        (
            (custom, custom.path(lams=[1], solver="cvxpy", polish=False)),
            "degrees of freedom of custom are not known",
        ),
        ((tl.Problem(X, X[:, 0], tl.Lasso()),), "fits y exactly"),
        ((tl.Problem(X, 2 * y, tl.Lasso()), lasso.path()), "other data"),
        ((lasso, None, 0), "must be positive"),
    ]:
        with pytest.raises(tl.InputError, match=message):
            tl.information_criteria(*arguments)


def tweedie_log_density(y, mean, phi, p=1.4):
    """A Poisson number of gamma claims."""
    rate, counts = mean ** (2 - p) / (phi * (2 - p)), np.arange(1, 200)[:, None]
    sums = stats.gamma.pdf(y, counts * (2 - p) / (p - 1), scale=phi * (p - 1) * mean ** (p - 1))
    return np.log(np.where(y > 0, (stats.poisson.pmf(counts, rate) * sums).sum(0), np.exp(-rate)))


LOG_DENSITIES = {
    "logistic": (tl.losses.Logistic(), lambda y, mean, _: stats.bernoulli.logpmf(y, mean)),
    "multinomial": (tl.losses.Multinomial(), lambda y, mean, _: np.log(mean[range(len(y)), y])),
    "poisson": (tl.losses.Poisson(), lambda y, mean, _: stats.poisson.logpmf(y, mean)),
    "negative_binomial": (
        tl.losses.NegativeBinomial(3),
        lambda y, mean, _: stats.nbinom.logpmf(y, 3, 3 / (3 + mean)),
    ),
    "gamma": (tl.losses.Gamma(), lambda y, m, phi: stats.gamma.logpdf(y, 1 / phi, scale=m * phi)),
    "tweedie": (tl.losses.Tweedie(1.4), tweedie_log_density),
    "quantile": (
        tl.losses.Quantile(0.2),
        lambda y, centre, phi: stats.laplace_asymmetric.logpdf(y, 0.5, centre, phi / 0.4),
    ),
}


def counts(n=80, p=4):
    X, eta = regression(n, p, noise=0)
    return X, np.random.default_rng(1).poisson(np.exp(eta / 5))


@pytest.mark.parametrize("name", LOG_DENSITIES)
def test_a_likelihood_is_that_of_scipy(name):
    (X, y), (loss, log_density), weights = counts(), LOG_DENSITIES[name], 1 + np.arange(80) % 2
    y = {"logistic": y.clip(0, 1), "multinomial": y.clip(0, 2), "gamma": y + 0.5}.get(name, y)
    criteria = tl.information_criteria(tl.Problem(X, y, tl.Lasso(), loss=loss, weights=weights))
    for values, cost, best in [(criteria.aic, 2, "aic"), (criteria.bic, np.log(120), "bic")]:
        fit = getattr(criteria, f"best_{best}")
        likelihood = weights @ log_density(y, fit.predict(X), criteria.dispersion)
        assert values.min() == pytest.approx(cost * fit.df - 2 * likelihood, rel=1e-9)
    assert (criteria.dispersion == 1) == (name not in ("gamma", "tweedie", "quantile"))
    assert "loss" in criteria.to_frame() and "dispersion" in repr(criteria)


@pytest.mark.parametrize("power", [1.4, 2])
def test_the_dispersion_is_pearsons_in_memory_and_streamed(power):
    X, y = counts()
    y, loss = y + 0.5, tl.losses.Gamma() if power == 2 else tl.losses.Tweedie(power)
    theirs = TweedieRegressor(power=power, alpha=0, solver="newton-cholesky", tol=1e-12)
    mean, chunks = theirs.fit(X, y).predict(X), [(X[:30], y[:30]), (X[30:], y[30:])]
    whole, streamed = (
        tl.information_criteria(problem, problem.path(lams=[5]))
        for problem in (
            tl.Problem(X, y, tl.Lasso(), loss=loss, scale="standard"),
            tl.Problem.from_chunks(chunks, tl.Lasso(), loss=loss, scale="standard"),
        )
    )
    assert whole.dispersion == pytest.approx(np.sum((y - mean) ** 2 / mean**power) / 75)
    assert streamed.aic == pytest.approx(whole.aic)


def test_cox_counts_events():
    X, y = regression(40, 3)
    status = np.arange(40) % 4 > 0
    problem = tl.Problem(X, np.c_[np.exp(-y / 9), status], tl.Lasso(), loss="cox")
    criteria = tl.information_criteria(problem, problem.path(lams=[2]))
    eta = X @ criteria.path.coefs[0]
    likelihood = status @ (eta - np.log((y <= y[:, None]) @ np.exp(eta)))
    assert criteria.bic[0] == pytest.approx(
        np.log(30) * np.count_nonzero(criteria.path.coefs) - 2 * likelihood
    )


def test_a_users_loss_is_a_likelihood_once_it_has_a_dispersion():
    X, y = counts()
    own = tl.Problem(
        X, y, tl.Lasso(), loss=tl.loss(lambda eta, y: cp.exp(eta) - cp.multiply(y, eta))
    )
    with pytest.raises(tl.InputError, match="pass dispersion=1"):
        tl.information_criteria(own)
    with pytest.raises(tl.InputError, match="give dispersion instead"):
        tl.information_criteria(own, noise_variance=1)
    fit = (path := own.path(lams=[9]))[0]
    expected = fit.loss + 2 * fit.support.size
    assert tl.information_criteria(own, path, dispersion=2).aic[0] == pytest.approx(expected)


def test_a_grid_reaches_the_maximum_likelihood_where_every_feature_matters():
    X, y = counts(400, 3)
    criteria = tl.information_criteria(tl.Problem(X, y, tl.Lasso(), loss="poisson"))
    assert criteria.best_aic.lam == 0 and not criteria.at_edge
