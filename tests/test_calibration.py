import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot

import bayesreg as br
from bayesreg import likelihoods, priors
from bayesreg.calibration import Calibration, run_calibration
from bayesreg.resolve import prepare_model
from bayesreg.settings import Settings

QUICK = {"seed": 1, "draws": 300, "chains": 2}
MODEL = br.Model(
    "y ~ x",
    likelihood=likelihoods.Normal(sigma=priors.HalfStudentT(sigma=1)),
    prior=priors.Normal(mu=0, sigma=1),
    intercept_prior=priors.Normal(mu=0, sigma=1),
)


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(0)
    return pd.DataFrame({"x": rng.normal(size=12), "y": rng.normal(size=12), "w": [0, 1, 3] * 4})


@pytest.mark.parametrize("fields", [{"prior": "laplace"}, {"likelihood": "student_t"}])
def test_the_sampler_is_calibrated(rows, fields):
    result = br.calibrate("y ~ x", rows, n_simulations=100, **fields, **QUICK)
    assert result.ok
    assert {"Intercept", "x", "sigma", "log likelihood"} <= set(result.table.index)
    assert len(result.ranks) == 100


def test_fitting_another_prior_than_the_one_simulated_from_fails(rows):
    source, design = prepare_model(MODEL, rows)
    narrow, _ = prepare_model(MODEL.replace(prior=priors.Normal(mu=0, sigma=0.3)), rows)
    result = run_calibration(source, narrow, design, 50, Settings(**QUICK))
    assert not result.ok
    assert result.table.loc["x", "spread"] > 1.3
    assert "NOT uniform" in repr(result)
    axes = result.plot()
    assert axes[1].get_title() == "x: not uniform"
    axes[0].figure.canvas.draw()
    pyplot.close("all")


def test_uniform_ranks_seldom_fail_however_many_quantities_there_are():
    rng = np.random.default_rng(0)
    verdicts = [Calibration(MODEL, pd.DataFrame(rng.random((50, 20))), 0, 0, 0).ok for _ in range(200)]
    assert sum(verdicts) >= 195


def test_tied_indicators_are_ranked_at_random(rows):
    prior = priors.Mixture(weights=[0.5, 0.5], components=[priors.Normal(mu=m, sigma=0.1) for m in (-9, 9)])
    result = br.calibrate(MODEL, rows, n_simulations=30, prior=prior, **QUICK | {"draws": 100})
    assert result.ok
    assert result.ranks["component(x)"].nunique() == 30


def test_weights_are_repeated_rows_and_the_response_is_not_needed(rows):
    weighted = br.calibrate(MODEL, rows.drop(columns="y"), 10, weights="w", **QUICK)
    repeated = br.calibrate(MODEL, rows.loc[rows.index.repeat(rows.w)], 10, **QUICK)
    pd.testing.assert_frame_equal(weighted.ranks, repeated.ranks)


def test_invalid_input_is_refused(rows):
    with pytest.raises(br.InputError, match="improper"):
        br.calibrate("y ~ x", rows, prior="flat")
    with pytest.raises(br.InputError, match="whole numbers"):
        br.calibrate("y ~ x", rows.assign(w=0.5), weights={"column": "w", "kind": "frequency"})
    with pytest.raises(br.InputError, match="n_simulations"):
        br.calibrate("y ~ x", rows, n_simulations=0)
