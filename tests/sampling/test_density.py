"""The compiled density against the graph that it was compiled from."""

import numpy as np
import pytest

import bayesreg as br
from bayesreg import resolve
from bayesreg.sampling.modes import search_modes
from bayesreg.sampling.task import build_task
from tests.sampling.symbolic import build_numpy_density

QUANTILE = {"kind": "asymmetric_laplace", "q": 0.8}
OTHER_LINKS = [{"kind": "bernoulli", "link": link} for link in ("probit", "cloglog")]


def find_mode(likelihood):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(150, 5)) @ rng.normal(size=(5, 5))
    y = rng.poisson(np.exp(X[:, 0] / 3))
    model = br.Model("y ~ X", likelihood=likelihood)
    task = build_task(
        *resolve.prepare_model(model, {"X": X, "y": y > 0 if model.likelihood.binary else y}), lambda: None
    )
    (mode,) = search_modes(task).select_modes()
    return task, mode.frame, mode.whitening


@pytest.mark.parametrize(
    "likelihood", ["normal", "student_t", "bernoulli", "negative_binomial", QUANTILE, *OTHER_LINKS]
)
def test_compiling_keeps_the_density_and_its_gradient(likelihood):
    task, frame, whitening = find_mode(likelihood)
    evaluate_at, _ = build_numpy_density(task.problem, frame.expansions)
    positions = whitening.centre + np.random.default_rng(1).normal(size=(4, frame.density.size))
    for position, value, gradient in zip(positions, *frame.density(positions), strict=True):
        expected = evaluate_at(position)
        assert value == pytest.approx(expected[0], rel=1e-11)
        np.testing.assert_allclose(gradient, np.hstack(expected[1]), rtol=1e-8, atol=1e-9)


def test_a_position_that_overflows_has_no_density():
    _, frame, _ = find_mode("normal")
    values, _ = frame.density(np.array([[np.nan], [1e308]]) * np.ones(frame.density.size))
    assert values.tolist() == [-np.inf, -np.inf]
