import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

from bayesreg.sampling.compile import vector_math

RNG = np.random.default_rng(0)
POSITIVE = np.r_[10 ** RNG.uniform(-300, 300, 2000), RNG.uniform(0, 20, 2000), 1.0, 2.0]
EDGES = [0.0, -1.0, np.inf, np.nan]
SMALL = RNG.choice([-1, 1], 2000) * 10 ** RNG.uniform(-30, 0, 2000)
CASES = {
    "exp": (np.exp, np.r_[RNG.uniform(-700, 700, 2000), SMALL, EDGES, -np.inf, 800, -800], 0),
    "expm1": (np.expm1, np.r_[RNG.uniform(-5, 5, 2000), SMALL, EDGES, -np.inf, 800, -800], 0),
    "log": (np.log, np.r_[POSITIVE, 1 + SMALL, EDGES], 0),
    "log1p": (np.log1p, np.r_[POSITIVE, SMALL, EDGES, -2.0], 0),
    "gammaln": (special.gammaln, POSITIVE, 2e-14),
    "psi": (special.psi, POSITIVE, 2e-15),
}


def wrap_for_python(function):
    return numba.njit(lambda *arguments: function(*arguments))


@pytest.mark.parametrize("name", CASES)
def test_each_function_matches_scipy(name):
    scipy_function, points, atol = CASES[name]
    function = wrap_for_python(getattr(vector_math, name))
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(
            [function(x) for x in points], scipy_function(points), rtol=4e-15, atol=atol
        )


def test_erfcx_matches_scipy():
    points = np.r_[POSITIVE, SMALL, EDGES, RNG.uniform(-8, 0, 500)]
    function = wrap_for_python(vector_math.erfcx)
    np.testing.assert_allclose([function(x) for x in points], special.erfcx(points), rtol=3e-14)


MATVEC = wrap_for_python(vector_math.matvec)
VECMAT = wrap_for_python(vector_math.vecmat)


@given(st.integers(0, 13), st.integers(0, 40))
def test_the_products_match_numpy(n_rows, n_columns):
    rng = np.random.default_rng([n_rows, n_columns])
    matrix, left, right = (rng.normal(size=size) for size in ((n_rows, n_columns), n_rows, n_columns))
    np.testing.assert_allclose(MATVEC(matrix, right), matrix @ right, atol=1e-13)
    np.testing.assert_allclose(VECMAT(matrix, left), left @ matrix, atol=1e-13)
