"""The plain graph's density of the response, against densities that are written out here."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import bayesreg as br
from bayesreg import likelihoods, priors
from bayesreg.graph.numbers import map_numbers, split_numbers
from bayesreg.graph.problem import build_problem
from bayesreg.resolve import prepare_model

RNG = np.random.default_rng(0)
TIME = np.array([4, 0, 1, 2, 7, 8, 9, 12, 13, 5])
DATA = pd.DataFrame(RNG.normal(size=(10, 3)), columns=[*"xyz"]).assign(
    t=TIME, w=np.arange(10) % 3 + 0.5, g=np.arange(10) % 3, count=np.arange(10) % 4
)
x, y, z, w, g = (DATA[name].to_numpy() for name in "xyzwg")
LAGS = np.abs(TIME[:, None] - TIME)
MATRIX = np.eye(10) + 0.5**LAGS


def compute_line(v):
    return v["coef"][0] + v["coef"][1] * x


CASES = {
    "weights and an offset": (
        br.Model("count ~ x + offset(z)", likelihood="poisson", weights={"column": "w", "kind": "frequency"}),
        lambda v: w @ stats.poisson(np.exp(compute_line(v) + z)).logpmf(DATA["count"]),
    ),
    "a formula for the precision": (
        br.Model("y ~ x", likelihood=likelihoods.Normal(tau="~ z")),
        lambda v: (
            stats.norm(compute_line(v), np.exp(-(v["tau_coef"][0] + v["tau_coef"][1] * z) / 2))
            .logpdf(y)
            .sum()
        ),
    ),
    "group slopes": (
        br.Model("y ~ x + (z | g)"),
        lambda v: (
            stats.norm(compute_line(v) + v["g_effect"][g, 0] + v["g_effect"][g, 1] * z, v["sigma"])
            .logpdf(y)
            .sum()
        ),
    ),
    "known errors": (
        br.Model("y ~ x", likelihood="student_t", noise={"kind": "known_se", "column": "w"}),
        lambda v: stats.t(v["nu"], compute_line(v), w).logpdf(y).sum(),
    ),
    "a known covariance": (
        br.Model("y ~ x", noise={"kind": "covariance", "matrix": MATRIX}),
        lambda v: stats.multivariate_normal(compute_line(v), v["sigma"] ** 2 * MATRIX).logpdf(y),
    ),
    "AR(1) with gaps": (
        br.Model("y ~ x", noise={"kind": "ar1", "time": "t"}),
        lambda v: stats.multivariate_normal(
            compute_line(v), v["sigma"] ** 2 * v["rho"] ** LAGS / (1 - v["rho"] ** 2)
        ).logpdf(y),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_the_density_of_the_response(name):
    model, expected = CASES[name]
    graph, rng = br.build(model, DATA), np.random.default_rng(1)
    assert isinstance(graph, pm.Model)
    named = {variable.name: variable for variable in graph.unobserved_value_vars}
    function = graph.compile_fn(
        [graph.datalogp, *named.values()],
        inputs=graph.value_vars,
        mode="FAST_COMPILE",
        on_unused_input="ignore",
    )
    shapes = {"normal_raw": 2, "default_raw": 2, "tau_default_raw": 2, "g_raw0": 3, "g_raw1": 3}
    density, *values = function(
        {
            variable.name: np.asarray(rng.normal(0, 0.5, shapes.get(variable.name)))
            for variable in graph.value_vars
        }
    )
    assert density == pytest.approx(expected(dict(zip(named, values, strict=True))))


def get_structure(formula, data=DATA, **fields):
    return split_numbers(build_problem(*prepare_model(br.Model(formula, **fields), data)))[0]


def test_names_numbers_and_sizes_are_no_part_of_a_structure():
    narrow = {"z": priors.Normal(mu=3, sigma=0.1)}
    assert get_structure("y ~ x") == get_structure("x ~ z + y + C(g)", DATA.head(8), term_priors=narrow)
    assert get_structure("y ~ x") != get_structure("y ~ x", prior="laplace")
    assert get_structure("y ~ x") != get_structure("y ~ x", likelihood=likelihoods.Normal(link="log"))


def test_numbers_are_mapped_in_the_order_in_which_they_are_split():
    problem, seen = build_problem(*prepare_model(CASES["group slopes"][0], DATA)), []
    doubled = map_numbers(lambda array: seen.append(array) or np.asarray(2 * array), problem)
    for first, second, third in zip(seen, split_numbers(problem)[1], split_numbers(doubled)[1], strict=True):
        np.testing.assert_array_equal(first, second)
        np.testing.assert_array_equal(2 * first, third)
