import os
import shutil
import subprocess
import sys

import numba
import numpy as np
import pytest
from numba import TypingError
from sklearn.datasets import load_diabetes

import tlambda as tl
from tlambda.util import jit
from tlambda.util.jit import compiled, kernel, soonest


def test_a_kernel_runs_where_no_folder_can_hold_the_cache(tmp_path):
    (blocked := tmp_path / "__pycache__").touch()  # a file stops even root from making the folder
    (script := tmp_path / "script.py").write_text(
        "from tlambda.util.jit import compiled\n"
        "@compiled\ndef double(x):\n    return 2 * x\n"
        "print(double(21), double.stats.cache_path)"
    )
    folders = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(blocked))
    done = subprocess.run([sys.executable, script], env=os.environ | folders, capture_output=True)
    assert done.stdout.split()[:1] == [b"42"], done.stderr
    assert sys.platform == "win32" or done.stdout.split()[1] == b"None"


def test_numba_still_honours_its_undocumented_options():
    advice = "Numba has changed an option that util/jit.py passes; remove or rename it there"
    inner = kernel(lambda x: x[0])
    assert compiled(lambda x: inner(x) + 1)(np.ones(1)) == 2, advice
    (built,) = inner.twin.overloads.values()
    code = str(built.library._get_module_for_linking())
    assert "cpython" not in code and "cfunc." not in code, advice
    assert "alloca" in code and not list(built.library.get_defined_functions()), advice
    with pytest.raises((RuntimeError, TypingError), match="NRT"):
        compiled(lambda: np.zeros(1))()


def test_a_cached_kernel_is_not_stale_after_an_upgrade(tmp_path):
    (util := tmp_path / "package" / "util").mkdir(parents=True)
    shutil.copy(jit.__file__, util)
    start = "from package.util.jit import compiled\n"
    (util.parent / "outer.py").write_text(
        f"{start}from package.inner import inner\n@compiled\ndef outer():\n    return inner()\n"
    )
    for value in (1, 22):
        (util.parent / "inner.py").write_text(f"{start}@compiled\ndef inner():\n    return {value}")
        command = [sys.executable, "-c", "from package.outer import outer; print(outer())"]
        assert int(subprocess.check_output(command, cwd=tmp_path)) == value


def test_only_small_jobs_that_would_have_to_compile_are_interpreted(monkeypatch, tmp_path):
    monkeypatch.setattr(jit, "allowance", 10)
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))

    def fresh():
        def inverse(x):
            return 1 / x[0]

        return compiled(inverse)

    first, zero = fresh(), np.zeros(1)
    assert soonest(first, 6)(zero) == np.inf and not first.signatures
    assert soonest(first, 6)(zero) == np.inf and first.signatures
    assert soonest(first, 1) is first
    assert soonest(cached := fresh(), 1) is cached


def test_a_first_small_lasso_path_compiles_nothing_and_has_the_same_answer(tmp_path):
    script = (
        "import logging, sys, numpy as np, tlambda as tl\n"
        "from sklearn.datasets import load_diabetes\n"
        "logging.basicConfig(level=logging.INFO)\n"
        "np.save(sys.argv[1], tl.Problem(*load_diabetes(return_X_y=True), tl.Lasso()).path().coefs)"
    )
    command = [sys.executable, "-c", script, tmp_path / "coefs.npy"]
    env = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    assert b"compiling" not in subprocess.run(command, env=env, capture_output=True).stderr
    expected = tl.Problem(*load_diabetes(return_X_y=True), tl.Lasso()).path().coefs
    np.testing.assert_allclose(np.load(command[-1]), expected, rtol=1e-10)
