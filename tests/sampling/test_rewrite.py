"""Every rewrite changes coordinates or cost, and never the posterior."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy.special import logsumexp

import bayesreg as br
from bayesreg import resolve
from bayesreg.graph.evaluate import build_numpy_function
from bayesreg.sampling.custom_graph import list_variables
from bayesreg.sampling.frames import expand_predictors
from bayesreg.sampling.layout import FREE, ONE_HOT
from bayesreg.sampling.task import build_task
from tests.sampling.symbolic import build_numpy_density

ROW_COUNT = 48
COVARIANCE = 0.6 ** np.abs(np.subtract.outer(range(ROW_COUNT), range(ROW_COUNT)))
MIXTURE = {"kind": "mixture", "components": [{"kind": "normal", "mu": -1}, {"kind": "laplace", "mu": 1}]}
MODELS = {
    "sufficient statistics": br.Model("y ~ a + b + offset(c)", prior="laplace", weights="w"),
    "collinear, no intercept": br.Model("y ~ 0 + a + I(2 * a)"),
    "log-normal as Gaussian": br.Model("exp(y) ~ a", likelihood="log_normal"),
    "known covariance": br.Model("y ~ a", noise={"kind": "covariance", "matrix": COVARIANCE}),
    "AR(1), with gaps": br.Model("y ~ a + offset(b)", noise={"kind": "ar1", "time": "t", "series": "h"}),
    "a block for each scale": br.Model(
        "y ~ a + b + c", prior="ridge", term_priors={"c": {"kind": "normal", "times_noise": True}}
    ),
    "full covariance and flat": br.Model(
        "y ~ a + b", prior={"kind": "mv_normal", "cov": [[1, 0.5], [0.5, 2]]}, intercept_prior="flat"
    ),
    "partial centring": br.Model("y ~ a + b + c", prior="horseshoe", term_priors={"c": "normal"}),
    "heavy-tail reparameterisation": br.Model("y ~ a + b", prior={"kind": "cauchy", "beta": 0.001}),
    "group slopes, known errors": br.Model("y ~ a + (a | g)", noise={"kind": "known_se", "column": "w"}),
    "crossed groups": br.Model("y ~ a + (a || g) + (b | h)"),
    "wide group term": br.Model("y ~ 1 + (a + b + c | h)"),
    "counts in groups": br.Model("k ~ a + (1 | g) + (1 | h)", likelihood="poisson", prior="flat"),
    "group terms in sigma": br.Model(
        "y ~ a + (1 | g)", likelihood={"kind": "normal", "sigma": "~ b + offset(c) + (a | g) + (1 | h)"}
    ),
    "shrinkage in sigma, under AR(1)": br.Model(
        "y ~ a",
        likelihood={"kind": "normal", "sigma": "~ a + b + c"},
        term_priors={"sigma[a]": "ard", "sigma[b]": "ridge"},
        noise={"kind": "ar1", "time": "t", "series": "h"},
    ),
    "a shape with groups, beside a mixture": br.Model(
        "k ~ a", likelihood={"kind": "negative_binomial", "alpha": "~ (1 | h)"}, prior=MIXTURE
    ),
    "no coefficients": br.Model("y ~ 0 + (1 | g)"),
    "indicators": br.Model("y ~ a + b + (1 | g) + (1 | h)", prior=MIXTURE),
}


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(1)
    columns = {name: rng.normal(size=ROW_COUNT) for name in "abc"}
    return pd.DataFrame(columns).assign(
        y=lambda rows: 1 + rows.a + rng.normal(size=ROW_COUNT),
        k=rng.poisson(3, ROW_COUNT),
        w=rng.integers(1, 4, ROW_COUNT),
        g=np.arange(ROW_COUNT) % 4,
        h=np.arange(ROW_COUNT) % 3,
        t=np.arange(ROW_COUNT) // 3 + 2 * (np.arange(ROW_COUNT) > 20) + (np.arange(ROW_COUNT) > 40),
    )


def iterate_density_differences(model, table):
    """Yield the sampler's log density at random positions, less the graph's and the log Jacobian."""
    graph = br.build(model, table)
    free = list_variables(graph)[: len(graph.free_RVs)]
    task = build_task(*resolve.prepare_model(model, table), lambda: None, free)
    runner, slots = build_numpy_density(
        task.problem, expand_predictors(task, task.initial_point), [FREE.format(k) for k in range(len(free))]
    )
    plain = build_numpy_function(graph.value_vars, graph.logp(sum=False))

    natural = [free.type() for free in graph.free_RVs]
    transforms = [graph.rvs_to_transforms[free] for free in graph.free_RVs]
    by_variable = zip(graph.free_RVs, natural, transforms, strict=True)
    to_values = build_numpy_function(
        natural, [t.forward(x, *rv.owner.inputs) if t else x for rv, x, t in by_variable]
    )
    n_labels = sum(length for slot, length in slots if slot.name == ONE_HOT)
    labellings = [np.r_[first, 1 - np.array(first)] for first in product((0.0, 1.0), repeat=n_labels // 2)]

    def compute_values(z):
        return to_values(*runner(np.r_[z, labellings[0]])[1])

    rng, size = np.random.default_rng(2), sum(length for _, length in slots) - n_labels
    for z in rng.normal(scale=0.5, size=(3, size)):
        slopes = [
            np.hstack(compute_values(z + h)) - np.hstack(compute_values(z - h)) for h in 1e-5 * np.eye(size)
        ]
        ours = logsumexp([runner(np.r_[z, one_hot])[0] for one_hot in labellings])
        yield ours - sum(map(np.sum, plain(*compute_values(z)))) - np.linalg.slogdet(slopes)[1]


@pytest.mark.parametrize("name", MODELS)
def test_the_density_is_the_plain_graphs_up_to_a_constant(name, table):
    assert np.ptp(list(iterate_density_differences(MODELS[name], table))) < 1e-5


def test_merging_repeated_rows_keeps_the_density(table):
    repeated = pd.concat([table] * 25, ignore_index=True)
    model = br.Model(
        "k ~ a + offset(b)",
        likelihood={"kind": "negative_binomial", "alpha": "~ offset(c) + (1 | h)"},
        weights="w",
    )
    assert len(build_task(*resolve.prepare_model(model, repeated), lambda: None).problem.y) == ROW_COUNT
    assert np.ptp(list(iterate_density_differences(model, repeated))) < 1e-5


@pytest.mark.parametrize(
    ("model", "max_rows"),
    [
        (br.Model("y ~ a + b"), 5),
        (br.Model("y ~ a + (1 | g)"), 7),
        (br.Model("y ~ a", noise={"kind": "ar1", "time": "t", "series": "h"}), 30),
    ],
)
def test_gaussian_rows_reduce_to_a_few(model, max_rows, table):
    assert len(build_task(*resolve.prepare_model(model, table), lambda: None).problem.y) <= max_rows


def test_leaving_out_zeros_keeps_the_density():
    rng, n = np.random.default_rng(0), 10_000
    table = {
        "a": rng.normal(size=n),
        "y": rng.normal(size=n),
        "g": rng.choice([f"g{k}" for k in range(40)], n),
    }
    model = br.Model("y ~ a * g", likelihood={"kind": "student_t", "sigma": "~ 0 + g"})
    task = build_task(*resolve.prepare_model(model, table), lambda: None)
    sparse_problem = task.sparse_problem
    assert [len(predictor.columns.entries) for predictor in sparse_problem.predictors.values()] == [2, 1]
    (plain, slots), (sparse, _) = (
        build_numpy_density(problem, expand_predictors(task, task.initial_point))
        for problem in (task.problem, sparse_problem)
    )
    position = rng.normal(scale=0.1, size=sum(length for _, length in slots))
    np.testing.assert_allclose(
        *(np.hstack([evaluate_at(position)[0], *evaluate_at(position)[1]]) for evaluate_at in (sparse, plain))
    )


def test_far_more_columns_than_rows_keep_the_density():
    rng = np.random.default_rng(0)
    wide = {"X": rng.normal(size=(8, 210)), "y": rng.normal(size=8), "g": [1, 2] * 4}
    assert np.ptp(list(iterate_density_differences(br.Model("y ~ X + (1 | g)", prior="lasso"), wide))) < 1e-5
