"""Posteriors with external reference values, on default sampler settings."""

import os

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bayesreg as br

CLOSED_FORMS = {"line": 1e-6, "nist/longley": 1e-9, "nist/norris": 1e-9}
FROM_STAN = [
    "diamonds-diamonds",
    "earnings-logearn_height",
    "kidiq-kidscore_interaction",
    "mesquite-logmesquite",
    "sblri-blr",
]


def load_case(reference, name):
    directory = reference / name
    if not directory.is_dir():
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"The case {name} is missing.")
    expected = pd.read_csv(directory / "expected.csv", index_col="parameter")
    return br.load_model(directory / "model.yaml"), directory / "data.csv", expected


def fit_case(model, data, expected):
    fit = br.fit(model, data, seed=1)
    assert fit.diagnostics.ok
    assert set(fit.summary().index) == set(expected.index)
    return fit, fit.summary().loc[expected.index]


def assert_agrees_with_stan(summary, expected, mcse):
    errors = np.hypot(mcse, expected["mcse_mean"])
    assert_allclose((summary["mean"] - expected["mean"]) / errors, 0, atol=4)
    assert_allclose(summary["sd"], expected["sd"], rtol=0.1)


@pytest.mark.parametrize("name", CLOSED_FORMS)
def test_exact(reference, name):
    model, data, expected = load_case(reference, name)
    summary = br.exact(model, data).summary()
    assert list(summary.index) == list(expected.index)
    assert_allclose(summary[["mean", "sd"]], expected[["mean", "sd"]], rtol=CLOSED_FORMS[name])


@pytest.mark.parametrize("name", CLOSED_FORMS)
def test_fit_against_a_closed_form(reference, name):
    model, data, expected = load_case(reference, name)
    fit, summary = fit_case(model, data, expected)
    assert_allclose((summary["mean"] - expected["mean"]) / summary["mcse_mean"], 0, atol=4)
    statistics = fit.diagnostics.statistics.values()
    assert_allclose(
        (summary["sd"] - expected["sd"]) / np.hstack([table["mcse_sd"] for table in statistics]), 0, atol=4
    )
    assert br.compare_exact(fit).ok


@pytest.mark.parametrize("name", FROM_STAN)
def test_fit_against_stan(reference, name):
    model, data, expected = load_case(reference, f"posteriordb/{name}")
    _, summary = fit_case(model, data, expected)
    assert_agrees_with_stan(summary, expected, summary["mcse_mean"])


@pytest.mark.parametrize("name", FROM_STAN[1:])  # the first has a Student-t prior, and so no closed form
def test_exact_against_stan(reference, name):
    model, data, expected = load_case(reference, f"posteriordb/{name}")
    assert_agrees_with_stan(br.exact(model, data).summary().loc[expected.index], expected, 0.0)


def test_empirical_bayes_on_the_line(reference):
    result = br.empirical_bayes("y ~ x", load_case(reference, "line")[1])
    assert_allclose(result.mean, [-1.09407, 0.44756], atol=5e-6)
    assert_allclose([result.noise_precision, result.coef_precision], [5.5998, 4.9757], atol=5e-5)


def test_every_case_is_listed_here(reference):
    names = {path.parent.relative_to(reference).as_posix() for path in reference.rglob("expected.csv")}
    assert names <= {*CLOSED_FORMS, *(f"posteriordb/{name}" for name in FROM_STAN)}
