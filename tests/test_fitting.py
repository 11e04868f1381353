"""The runner's settings and its convergence policy, through `fit`."""

import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pandas as pd
import psutil
import pytest
from threadpoolctl import threadpool_info

import bayesreg as br
from bayesreg.deadline import limit_time
from bayesreg.results import sampled
from bayesreg.sampling.compile import density_cache
from bayesreg.sampling.executor import exclude_compilation


@pytest.fixture(scope="module")
def line():
    rng = np.random.default_rng(0)
    x = rng.normal(size=40)
    return pd.DataFrame({"x": x, "z": rng.normal(size=40), "y": 1 + 2 * x + rng.normal(size=40)})


def sample_coefficients(data, **options):
    return br.fit("y ~ x + z", data, **options).draws.values["coef"]


@pytest.mark.parametrize("prior", ["normal", "spike_slab"])
def test_a_seed_gives_the_same_draws_on_any_number_of_cores(line, prior):
    first = sample_coefficients(line, prior=prior, seed=1, cores=1)
    np.testing.assert_array_equal(first, sample_coefficients(line, prior=prior, seed=1, cores=2))
    assert not np.array_equal(first[0], first[1])
    assert not np.array_equal(first[:, :100], sample_coefficients(line, prior=prior, seed=2)[:, :100])


def test_a_fit_with_no_seed_keeps_the_one_it_chose(line):
    fit = br.fit("y ~ x + z", line)
    np.testing.assert_array_equal(fit.draws.values["coef"], sample_coefficients(line, seed=fit.settings.seed))


def test_fits_in_several_threads_share_no_state(line):
    expected, before, copy = sample_coefficients(line, seed=1), (threadpool_info(), np.geterr()), line.copy()
    with ThreadPoolExecutor(3) as pool:
        for draws in pool.map(lambda _: sample_coefficients(line, seed=1), range(6)):
            np.testing.assert_array_equal(draws, expected)
    assert (threadpool_info(), np.geterr()) == before
    pd.testing.assert_frame_equal(line, copy)


def test_given_draws_and_chains_are_exact(line):
    assert sample_coefficients(line, draws=1234, chains=3, tune=77, seed=1).shape == (3, 1234, 3)


def test_a_near_miss_is_a_warning_that_outputs_repeat(line):
    with pytest.warns(br.ConvergenceWarning, match="effective draws"):
        fit = br.fit("y ~ x", line, draws=120, seed=1)
    assert not fit.diagnostics.ok
    with pytest.warns(br.ConvergenceWarning):
        fit.summary()


def test_draws_that_cannot_be_trusted_are_an_error_that_holds_them(line):
    with pytest.raises(br.ConvergenceError, match="R-hat") as caught:
        br.fit("y ~ x + z", line, draws=6, tune=1, seed=1)
    assert caught.value.fit.draws.values["coef"].shape == (4, 6, 3)


def test_sampling_continues_until_the_checks_pass(line):
    prior = {"kind": "cauchy", "beta": 0.02}  # two modes, between which NUTS passes slowly
    data = {"x": np.full(100, 0.1), "y": np.full(100, 0.35)}
    fit = br.fit("y ~ 0 + x", data, likelihood={"kind": "normal", "sigma": 1}, prior=prior, seed=1)
    assert fit.diagnostics.ok
    assert fit.diagnostics.n_draws > 4000


def test_sampler_retunes_until_there_are_no_divergences(line):
    zeros = {"x": np.random.default_rng(0).normal(size=300), "y": np.zeros(300)}
    normals = {"prior": br.priors.Normal(sigma=1), "intercept_prior": br.priors.Normal(mu=-6.4, sigma=1.5)}
    model = br.Model("y ~ x", likelihood="poisson", **normals)
    with pytest.warns(br.ConvergenceWarning, match="diverged"):
        br.fit(model, zeros, target_accept=0.5, draws=1000, seed=1)
    assert br.fit(model, zeros, target_accept=0.5, seed=1).diagnostics.divergences == 0


@pytest.mark.parametrize("prior", ["normal", "spike_slab"])
def test_exceeding_max_seconds_is_an_error(line, prior):
    with pytest.raises(br.SamplingError, match=r"max_seconds=0\.01"):
        sample_coefficients(line, prior=prior, draws=500_000, max_seconds=0.01)


@pytest.mark.parametrize("prior", ["normal", "spike_slab"])
def test_ctrl_c_returns_nothing_and_stops_every_chain(line, prior):
    sample_coefficients(line, prior=prior, seed=1)
    threads, interrupt = threading.active_count(), threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT))
    interrupt.start()
    with pytest.raises(KeyboardInterrupt):
        sample_coefficients(line, prior=prior, draws=1_000_000)
    interrupt.join()
    assert threading.active_count() == threads
    assert psutil.Process().cpu_percent(interval=0.2) < 50


def test_progress_goes_to_standard_error_and_only_when_requested(line, capfd):
    sample_coefficients(line, seed=1)
    capfd.readouterr()
    sample_coefficients(line, seed=1)
    assert capfd.readouterr() == ("", "")
    sample_coefficients(line, seed=1, progress=True)
    output = capfd.readouterr()
    assert output.out == ""
    assert "Sampling" in output.err
    assert "100%" in output.err


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"draws": 0}, "draws"),
        ({"chains": 1.5}, "chains"),
        ({"seed": -1}, "seed"),
        ({"sead": 1}, "seed"),
        ({"prior": "laplce"}, "laplace"),
        ({"term_priors": {"X": "flat"}}, "'x'"),
        ({"likelihood": "poisson"}, "whole number"),
        ({"draws": 1_000_000, "chains": 256}, "limit"),
        ({"likelihood": "student_t", "stream": True}, "in blocks"),
    ],
)
def test_bad_input_is_refused_before_anything_compiles(line, options, cause, monkeypatch):
    monkeypatch.setattr(density_cache, "_load_density", lambda _: pytest.fail("looked for compiled code"))
    with pytest.raises(br.InputError, match=cause):
        sample_coefficients(line, **options)


def test_the_prior_table_needs_no_sampling(line):
    model = br.Model("y ~ x", prior={"kind": "normal", "sigma": 3})
    pd.testing.assert_frame_equal(br.prior_table(model, line), br.fit(model, line, seed=1).prior_table)


def test_compilation_does_not_count_toward_max_seconds():
    with limit_time(0.2) as deadline, exclude_compilation(deadline):

        @numba.extending.overload(_run_overloaded_function)
        def compile_slowly():
            time.sleep(0.4)
            return lambda: None

        numba.njit(lambda: _run_overloaded_function())()
        assert not deadline.has_passed()


def _run_overloaded_function():
    """Stand in for a function that is slow to compile."""


def test_max_seconds_also_stops_the_choice_of_default_priors(monkeypatch):
    rng = np.random.default_rng(0)
    table = {"g": rng.integers(100, size=20_000), "y": rng.integers(2, size=20_000)}
    monkeypatch.setattr(sampled, "sample_regression", lambda *_, **__: pytest.fail("the sampler started"))
    with pytest.raises(br.SamplingError, match="max_seconds=1e-06"):
        br.fit("y ~ C(g)", table, likelihood="bernoulli", max_seconds=1e-6)


def test_a_model_with_no_unknowns_has_the_likelihood_as_its_score():
    fit = br.fit("y ~ 0", {"y": [0, 1, 1, 0, 1]}, likelihood="bernoulli", seed=1)
    assert fit.summary().empty
    assert fit.loo().elpd == pytest.approx(5 * np.log(0.5))
    with pytest.raises(br.InputError, match="no unknown parameter"):
        br.verify_posterior(fit)
