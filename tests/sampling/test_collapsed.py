"""The collapsed sampler's target against the plain graph, and its draws against independent posteriors."""

import numba
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bayesreg as br
from bayesreg.convergence import checks
from bayesreg.draws import list_sites
from bayesreg.graph.centred import CentredDensity
from bayesreg.resolve import prepare_model
from bayesreg.sampling import loops
from bayesreg.sampling.collapsed import CollapsedSampler, plan, sampler
from bayesreg.sampling.collapsed.ascent import create_optimiser
from bayesreg.sampling.collapsed.system import BlockSystem
from bayesreg.sampling.scales import locate_scales
from bayesreg.sampling.task import build_task

ONE, TWO, THREE = "y ~ x + (1 | g)", "y ~ x + (1 | g) + (1 | h)", "y ~ x + (1 | g) + (1 | h) + (1 | site)"
SLOPES = "y ~ x + (x | g) + (x | site) + (1 | h)"


def simulate_groups(row_count, g_count, h_count=4, sd=1.0, likelihood="normal", seed=0):
    """Return rows in which `g` is nested in `site` and crossed with `h`."""
    rng = np.random.default_rng(seed)
    g, h, x = (
        np.arange(row_count) % g_count,
        rng.integers(h_count, size=row_count),
        rng.normal(size=row_count),
    )
    predictor = 0.5 * x + rng.normal(0, sd, g_count)[g] + rng.normal(0, sd, h_count)[h] * (h_count > 4)
    responses = {
        "normal": lambda: predictor + rng.normal(size=row_count),
        "bernoulli": lambda: 1 * (rng.logistic(size=row_count) < predictor),
        "poisson": lambda: rng.poisson(np.exp(predictor)),
    }
    return pd.DataFrame({"g": g, "h": h, "site": g % 5, "x": x, "y": responses[likelihood]()})


@pytest.fixture
def separate_blocks(monkeypatch):
    """Give each crossed term a block of its own, as a large one gets."""
    monkeypatch.setattr(plan, "_BASE_COST", 0)
    monkeypatch.setattr(plan, "_COST_PER_ROW", 0)


@pytest.fixture
def samplers(monkeypatch):
    """The collapsed samplers that fits create."""
    created, initialize = [], CollapsedSampler.__init__
    monkeypatch.setattr(
        CollapsedSampler, "__init__", lambda self, *a: created.append(self) or initialize(self, *a)
    )
    return created


def list_blocks(formula, table):
    mean = build_task(*prepare_model(br.Model(formula), table), lambda: None).problem.mean
    return [(block.tiers, block.crossed, block.others) for block in plan.plan_blocks(mean)]


def test_nested_terms_are_tiers_and_a_small_crossed_term_is_in_the_root():
    assert list_blocks(THREE, simulate_groups(400, 40)) == [((0, 2), (1,), ())]


def test_two_large_crossed_terms_get_a_block_each_and_share_a_small_one():
    assert list_blocks(THREE, simulate_groups(4000, 500, 400)) == [((0, 2), (), (1,)), ((1,), (2,), (0,))]


def check_target(formula, table, likelihood):
    """Check that the potential less z'z / 2 is the plain graph's log density plus z's log Jacobian."""
    resolved, design = prepare_model(br.Model(formula, likelihood=likelihood), table)
    system, plain = BlockSystem(build_task(resolved, design, lambda: None)), CentredDensity(resolved, design)
    point, rng = system.task.initial_point, np.random.default_rng(1)
    optimiser = create_optimiser(system, point, locate_scales(system.problem, system.prior, point))
    state, size = optimiser.state, len(optimiser.state.coefficients)
    state.effects[:] = rng.normal(0, 0.3, len(state.effects))
    if likelihood != "normal":
        optimiser.surrogate.tilts[:] = rng.normal(0, 0.1, optimiser.surrogate.tilts.shape)

    def compute_values(number, z):
        state.z[: len(z)] = z
        (potential,) = optimiser.evaluate_block(number)
        return potential, np.r_[state.position[:size], state.effects]

    for number, block in enumerate(system.layout.blocks):
        differences, identity = [], np.eye(block["root_start"] + block["root_size"])
        for _ in range(3):
            state.position[system.get_scale_indices(number)] += rng.normal(0, 0.4, block["scale_count"])
            z = rng.normal(size=len(identity))
            moved = np.array([compute_values(number, z + unit)[1] for unit in identity])
            potential, values = compute_values(number, z)
            log_jacobian = np.log(np.linalg.svdvals(moved - values)).sum()
            by_name = system.read_point(state)
            sites = {
                site.name: by_name[own.name][None]
                for site, own in zip(list_sites(resolved, design.encoder), system.task.sites, strict=True)
            }
            (expected,) = plain.compute_log_density(plain.convert_draws(sites, {}))
            differences.append(potential - z @ z / 2 - log_jacobian - expected)
        np.testing.assert_allclose(differences, differences[0], atol=1e-6)
        optimiser.whiten_block(number)
        np.testing.assert_allclose(state.z[: len(z)], z, atol=1e-8)


@pytest.mark.parametrize("likelihood", ["normal", "poisson"])
@pytest.mark.parametrize("is_split", [False, True])
def test_the_target_is_the_density_of_the_plain_graph(likelihood, is_split, request):
    if is_split:
        request.getfixturevalue("separate_blocks")
    check_target(SLOPES, simulate_groups(90, 15, likelihood=likelihood), likelihood)


@settings(max_examples=10)
@given(st.integers(1, 9), st.integers(1, 30), st.integers(0, 1000))
def test_the_unrolled_products_equal_numpy(row_count, column_count, seed):
    rng = np.random.default_rng(seed)
    matrix, weights = rng.normal(size=(row_count, column_count)), rng.normal(size=column_count)
    index = np.sort(rng.integers(4, size=column_count)).astype(np.uint32)[:: rng.choice([1, -1])].copy()
    gram, sums = np.zeros((row_count, row_count)), np.zeros((row_count, 4))
    run_products(gram, sums, matrix, index, weights)
    np.testing.assert_allclose(np.tril(gram), -np.tril(matrix @ matrix.T), atol=1e-12)
    np.testing.assert_allclose(sums, -(matrix * weights) @ np.eye(4)[index], atol=1e-12)


@numba.njit
def run_products(gram, sums, matrix, index, weights):
    loops.subtract_gram(gram, matrix)
    loops.subtract_level_sums(sums, matrix, index, weights)


def assert_exact(formula, table, samplers):
    fit = br.fit(formula, table, seed=1)
    agreement = br.compare_exact(fit)
    assert len(samplers) == 1
    assert agreement.ok, agreement


@pytest.mark.parametrize(
    ("formula", "arguments"),
    [
        pytest.param(ONE, (200, 20, 4, 0.0), id="an sd of zero"),
        pytest.param(ONE, (24, 3), id="three groups"),
        pytest.param(ONE, (110, 100), id="mostly singletons"),
        pytest.param(ONE, (200, 20, 4, 1000.0), id="an sd far above the noise"),
        pytest.param("y ~ x + (1 | g) + (1 | site)", (150, 30), id="nested"),
        pytest.param(TWO, (150, 20, 8), id="crossed"),
        pytest.param("y ~ x + (x | g)", (120, 12), id="correlated slopes"),
    ],
)
def test_one_block_agrees_with_the_closed_form(formula, arguments, samplers):
    assert_exact(formula, simulate_groups(*arguments), samplers)


@pytest.mark.usefixtures("separate_blocks")
def test_over_relaxed_blocks_agree_with_the_closed_form(samplers):
    table = simulate_groups(300, 30, sd=3.0)
    table["h"] = 5 * table.h + table.site  # five disconnected sets of rows, which plain sweeps hardly shift
    table["y"] += np.random.default_rng(2).normal(0, 3, 20)[table.h]
    assert_exact(TWO, table, samplers)
    assert samplers[0].relaxation > 0.5


def test_a_slope_within_two_large_crossed_factors_is_sampled(samplers):
    rng = np.random.default_rng(0)
    g, h, within = np.arange(4000) // 10, rng.integers(300, size=4000), rng.normal(size=4000)
    x = within + rng.normal(0, 15, 400)[g] + rng.normal(0, 15, 300)[h]
    table = pd.DataFrame({"g": g, "h": h, "x": x, "y": within + rng.normal(0, 0.2, 4000)})
    row = br.fit(TWO, table, seed=1).summary().loc["x"]
    assert len(samplers[0].system.plans) == 2
    assert abs(row["mean"] - 1) < 4 * row["sd"] < 0.02


def test_a_tilted_surrogate_samples_binary_responses_in_tiny_groups(samplers):
    table = simulate_groups(240, 120, sd=4.0, likelihood="bernoulli")
    verification = br.verify_posterior(br.fit(ONE, table, likelihood="bernoulli", seed=1))
    assert samplers[0].surrogate.tilts.any()
    assert verification.ok, verification


@pytest.mark.usefixtures("separate_blocks")
def test_counts_in_separate_blocks_are_verified(samplers):
    table = simulate_groups(200, 25, 10, sd=0.7, likelihood="poisson")
    verification = br.verify_posterior(br.fit(TWO, table, likelihood="poisson", seed=1))
    assert len(samplers[0].system.plans) == 2
    assert verification.ok, verification


def test_surrogate_transitions_are_verified_in_large_groups(samplers):
    table = simulate_groups(600, 6, sd=0.5, likelihood="poisson")
    verification = br.verify_posterior(br.fit(ONE, table, likelihood="poisson", seed=1))
    assert not len(samplers[0].proposal.likelihood)
    assert verification.ok, verification


def test_many_effects_are_stored_in_single_precision_and_the_cores_change_no_draw(monkeypatch):
    table = simulate_groups(120, 12)
    double = br.fit("y ~ x + (x | g)", table, seed=1, cores=1).draws.values["g_effect"]
    monkeypatch.setattr(sampler, "_MAX_FLOAT64_EFFECTS", 10)
    single = br.fit("y ~ x + (x | g)", table, seed=1, cores=2).draws.values["g_effect"]
    assert (double.dtype, single.dtype) == (np.float64, np.float32)
    np.testing.assert_allclose(single, double, atol=1e-6)


def test_chains_that_would_need_many_more_draws_are_thinned_instead(monkeypatch, samplers):
    monkeypatch.setattr(sampler, "_MAX_AUTOCORRELATION_TIME", np.inf)  # the warm-up misses the slow mixing
    monkeypatch.setattr(checks, "MIN_ESS", 3000)
    fit = br.fit(ONE, simulate_groups(110, 100), seed=1)
    assert samplers[0].sweep_count > 1
    assert fit.diagnostics.min_ess > 3000


def test_nuts_takes_over_where_cross_products_would_lose_the_noise(samplers):
    fit = br.fit(ONE, simulate_groups(200, 20, sd=1e7), seed=1)
    assert not samplers
    assert fit.summary().loc["sigma", "mean"] == pytest.approx(1, abs=0.2)
