"""The log evidence of a sampled model, by bridge sampling on its PyMC graph's normalised density."""

from contextlib import suppress

import numpy as np

from bayesreg.analysis.evidence.bridge import solve_bridge
from bayesreg.analysis.evidence.coordinates import WhitenedDensity
from bayesreg.analysis.evidence.copula import fit_copula
from bayesreg.analysis.posterior import Posterior, create_rng
from bayesreg.convergence import Diagnostics
from bayesreg.draws import Draws, shift_group_intercepts
from bayesreg.errors import ConvergenceError, InputError
from bayesreg.graph.centred import CentredDensity
from bayesreg.graph.evaluate import build_numpy_function
from bayesreg.graph.factory import build_pymc_model
from bayesreg.sampling import sample_regression
from bayesreg.sampling.custom_graph import list_variables
from bayesreg.sampling.executor import limit_blas_threads
from bayesreg.sites import Values

MAX_MCSE = 0.2  # above it the two samples overlap in so few draws that the error is itself unreliable
MIN_DRAWS = 100  # in each chain
_ROUNDING = 1e-10  # relative; the only error where the proposal equals the posterior
_TARGET_MCSE = 0.003
_MAX_ROUNDS = 16  # of proposal draws
_MAX_COST = 2e8  # array elements, after which no round is added. It is not a time, so a seed fixes the result


def estimate_log_evidence(posterior: Posterior, seed: int) -> tuple[float, float]:
    """Return the log evidence on the formula's scale, and its Monte Carlo standard error.

    The first half of each chain chooses the coordinates and the proposal. Only the second half enters the
    estimator, since draws that the proposal was fitted to would bias it. An improper prior has the constant
    that its PyMC distribution gives it.

    Raises:
        InputError: The chains are too short, or the model is too large.
        ConvergenceError: The draws or the estimate are unreliable.
    """
    if not any(site.size for site in posterior.variables):  # with no unknowns, the evidence is the likelihood
        model = build_pymc_model(posterior.resolved, posterior.design)
        return float(build_numpy_function([], model.logp())()), 0.0
    if (draw_count := posterior.draws.values["coef"].shape[1]) < MIN_DRAWS:
        raise InputError(f"The evidence needs at least {MIN_DRAWS} `draws` in each chain, not {draw_count}.")
    _require_trusted_draws(posterior.diagnostics, posterior)
    density = CentredDensity(posterior.resolved, posterior.design)
    points, sites = _collect_points(posterior, density)
    log_evidence, mcse = np.nan, np.inf
    # A scale can underflow or overflow. A draw then has no coordinates, or a precision has no factor.
    if np.isfinite(points).all():
        with np.errstate(all="ignore"), limit_blas_threads(), suppress(np.linalg.LinAlgError):
            log_evidence, mcse = _run_bridge_sampling(density, points, sites, create_rng(seed, "evidence"))
    if not mcse <= MAX_MCSE:
        raise ConvergenceError(
            f"The log evidence is unreliable: its Monte Carlo error is at least {mcse:.2g} (limit "
            f"{MAX_MCSE}), because the proposal of bridge sampling barely overlaps the posterior. Fit again "
            "with more `draws`, or rank the models with `compare`.",
            posterior,
        )
    return log_evidence, max(mcse, _ROUNDING * abs(log_evidence))


def _run_bridge_sampling(
    density: CentredDensity, points: np.ndarray, sites: Values, rng: np.random.Generator
) -> tuple[float, float]:
    """Return the result of `solve_bridge` for the centred draws `points` (chain, draw, size)."""
    chain_count, draw_count, size = points.shape
    half = draw_count // 2
    training_sites = Draws({name: values[:, :half] for name, values in sites.items()}, {}).pool_chains()
    target = WhitenedDensity(density, points[:, :half].reshape(-1, size), training_sites)
    whitened = target.whiten_draws(points.reshape(-1, size), rng)
    is_training = np.tile(np.arange(draw_count) < half, chain_count)
    proposal = fit_copula(whitened[is_training], target.correlated)

    def compute_log_ratios(draws: np.ndarray) -> np.ndarray:
        return target.compute_log_density(draws) - proposal.compute_log_density(draws)

    ratios, proposal_ratios = compute_log_ratios(whitened[~is_training]), np.empty(0)
    for _ in range(_MAX_ROUNDS):
        proposal_ratios = np.r_[proposal_ratios, compute_log_ratios(proposal.draw_points(len(ratios), rng))]
        log_evidence, mcse = solve_bridge(ratios.reshape(chain_count, -1), proposal_ratios)
        if mcse <= _TARGET_MCSE or len(proposal_ratios) * target.cost > _MAX_COST:
            break
    return log_evidence, mcse


def _collect_points(posterior: Posterior, density: CentredDensity) -> tuple[np.ndarray, Values]:
    """Return posterior draws as points (chain, draw, size), and by site with group intercepts centred.

    If the fit does not store some hyperparameter, such as a local scale, the model is sampled again.
    """
    resolved, draws = posterior.resolved, posterior.draws
    sites = Draws(shift_group_intercepts(resolved, draws.values, to_zero=False), {})
    if (points := density.convert_draws(sites.pool_chains(), {})) is None:
        model = build_pymc_model(resolved, posterior.design)  # its variables are in the sampler's order
        free = list_variables(model)[: len(model.free_RVs)]
        run = sample_regression(resolved, posterior.design, posterior.settings, free=free)
        _require_trusted_draws(run.diagnostics, posterior)
        sites = Draws(shift_group_intercepts(resolved, run.draws.values, to_zero=False), {})
        points = density.convert_draws(sites.pool_chains(), run.draws.pool_chains())
        assert points is not None
    return points.reshape(*sites.values["coef"].shape[:2], -1), sites.values


def _require_trusted_draws(diagnostics: Diagnostics, posterior: Posterior) -> None:
    if not diagnostics.trusted:
        raise ConvergenceError(f"The evidence needs converged draws. {diagnostics}", posterior)
