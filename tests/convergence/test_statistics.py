import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy import signal

from bayesreg.convergence import compute_ess, summarise_chains
from bayesreg.convergence.ranks import sort_rows


def simulate_draws(n_chains, n_draws):
    """Return (chain, draw, parameter) with eight kinds of parameter.

    They are independent, autocorrelated, antithetic, heavy-tailed, tied, far from 0, and shifted or scaled
    by chain.
    """
    white = np.random.default_rng(n_draws).normal(size=(8, n_chains, n_draws))
    chain = np.arange(n_chains)[:, None]
    autocorrelated, antithetic = (
        signal.lfilter([1], [1, -rho], noise) for rho, noise in [(0.95, white[1]), (-0.6, white[2])]
    )
    others = [
        np.sinh(3 * white[3]),
        np.round(white[4]),
        1e6 + white[5],
        white[6] + chain,
        white[7] * (1 + chain),
    ]
    return np.stack([white[0], autocorrelated, antithetic, *others], axis=-1)


@pytest.mark.parametrize("shape", [(4, 500), (4, 101), (2, 25), (1, 400), (1, 99), (2, 4), (3, 7)])
def test_the_statistics_equal_those_of_arviz(shape):
    draws, axes = simulate_draws(*shape), {"chain_axis": 0, "draw_axis": 1}
    expected = {
        "mean": draws.mean(axis=(0, 1)),
        "sd": draws.std(axis=(0, 1), ddof=1),
        "mcse_mean": array_stats.mcse(draws, method="mean", **axes),
        "ess_bulk": array_stats.ess(draws, method="bulk", **axes),
        "ess_tail": array_stats.ess(draws, method="tail", prob=(0.05, 0.95), **axes),
    }
    if shape[0] > 1:  # ArviZ gives one chain no R-hat
        expected["r_hat"] = array_stats.rhat(draws, **axes)
    if shape[1] % 2 == 0:
        expected["mcse_sd"] = array_stats.mcse(draws, method="sd", **axes)
    actual = summarise_chains(draws)
    for name, values in expected.items():
        np.testing.assert_allclose(actual[name], values, rtol=1e-6, err_msg=name)
    np.testing.assert_allclose(compute_ess(draws), array_stats.ess(draws, method="mean", **axes), rtol=1e-6)


def test_the_results_are_shaped_as_one_draw():
    draws = simulate_draws(4, 100)
    actual = summarise_chains(draws.reshape(4, 100, 2, 4))["r_hat"]
    assert actual[1, 2] == summarise_chains(draws[..., 6])["r_hat"]


def test_a_constant_has_no_error_and_no_r_hat():
    actual = summarise_chains(np.full((4, 100), 0.1))
    assert (actual["mean"], actual["sd"], actual["mcse_mean"], actual["ess_bulk"]) == (0.1, 0, 0, 400)
    assert np.isnan(actual["r_hat"])


def test_statistics_do_not_depend_on_the_number_of_cores():
    draws = np.random.default_rng(0).normal(size=(4, 500, 200))
    serial, parallel = summarise_chains(draws), summarise_chains(draws, cores=3)
    for name, expected in serial.items():
        np.testing.assert_array_equal(parallel[name], expected)


@pytest.mark.parametrize("dtype", [np.float32, np.int8, bool])
def test_statistics_do_not_depend_on_the_dtype_or_the_strides(dtype):
    stored = (3 * np.random.default_rng(0).normal(size=(2, 90, 4, 201))).astype(dtype)
    draws = stored.transpose(2, 3, 1, 0)[:, ::-1, 5:]
    actual = summarise_chains(draws)
    for name, expected in summarise_chains(np.ascontiguousarray(draws, dtype=float)).items():
        np.testing.assert_array_equal(actual[name], expected)


@pytest.mark.parametrize("size", [4, 37, 4000, 70_000])
def test_rows_are_sorted_exactly_even_if_their_keys_collide(size):
    rng = np.random.default_rng(size)
    white = rng.normal(size=size)
    clusters = np.sign(white) + 1e-12 * rng.normal(size=size)
    rows = np.array([white, white.round(1), np.exp(30 * white), clusters, 1e15 + white, 0 * white])
    ordered, orders = sort_rows(rows, rows.mean(axis=1), rows.std(axis=1))
    np.testing.assert_array_equal(ordered, np.sort(rows))
    np.testing.assert_array_equal(ordered, np.take_along_axis(rows, orders, axis=1))
    assert (np.sort(orders) == np.arange(size)).all()
