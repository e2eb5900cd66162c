from concurrent.futures import ThreadPoolExecutor

import pytest
from reference import regression
from threadpoolctl import threadpool_info, threadpool_limits

import tlambda as tl
from tlambda.util.threads import one_pool


def threads():
    return [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]


@pytest.fixture
def before():
    with threadpool_limits(2, "blas"):
        yield threads()


def test_one_pool_keeps_its_threads_and_an_error_restores_the_other(before):
    bundled = any("scipy.libs" in pool["filepath"] for pool in threadpool_info())
    with pytest.raises(KeyError), one_pool:
        with one_pool:
            pass
        inside = threads()
        raise KeyError
    assert max(inside) == max(before)
    assert min(inside) == 1 or not bundled
    assert threads() == before


def test_fits_on_several_threads_leave_the_thread_counts_as_they_were(before):
    X, y = regression(60, 200)
    penalties = [tl.Lasso(), tl.Ridge(), tl.ElasticNet(0.5)] * 3
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda g: tl.Problem(X, y, g).penalized(5.0), penalties))
    assert threads() == before
