"""The runner: sample, check, and extend or retune the chains until the checks pass or the budget is spent."""

import math
import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol

import numpy as np

from bayesreg.convergence import Diagnostics, check_convergence
from bayesreg.convergence.checks import MAX_DIVERGENCE_RATE
from bayesreg.deadline import SamplingTimeoutError, limit_time
from bayesreg.design.encoder import Design
from bayesreg.draws import Draws, list_mixture_columns, list_sites, shift_group_intercepts
from bayesreg.errors import InputError
from bayesreg.resolve import Resolved
from bayesreg.sampling.compile.density_cache import disable_gc
from bayesreg.sampling.executor import ChainExecutor, count_cores, exclude_compilation, limit_blas_threads
from bayesreg.sampling.modes import ModeSearch, find_missed_mass
from bayesreg.sampling.nuts_sampler import RegressionSampler
from bayesreg.sampling.progress import ProgressReporter
from bayesreg.sampling.task import build_task, rename_groups
from bayesreg.settings import Settings
from bayesreg.sites import Site, Values

MAX_STORED_VALUES = 10**9  # 8 GB
MAX_MIXTURE_COEFFICIENTS = 1000  # each draw factorises a matrix of this size
_MAX_ROUNDS, _MAX_RETUNES = 7, 3
_MAX_DRAWS = 25_000  # in each chain
_MAX_ADDED_VALUES = 16 * 10**7
# Cost is counted in numbers read by gradients, not in seconds, so that a seed fixes the draws.
_CHEAP_GRADIENT_COST, _MAX_GRADIENT_COST = 4e9, 4e11  # roughly a second, and two minutes


@dataclass(frozen=True)
class Postprocess:
    """The steps from a sampler's draws to those that users see."""

    convert: Callable[[Values], Values] = dict  # each round's values, under the sampler's names
    adjust: Callable[[Draws], Draws] = replace  # all draws so far, under the users' names


@dataclass(frozen=True)
class Run:
    draws: Draws
    diagnostics: Diagnostics
    settings: Settings  # with the seed that was used


class Sampler(Protocol):
    first_draws: int
    step_cost: float  # the numbers that one step reads
    search: ModeSearch

    def draw_samples(self, n_draws: int, stage: str) -> Draws:
        """Return more draws of the same chains."""

    def retune_chains(self) -> None:
        """Prepare for an attempt with a smaller step size than the latest."""

    def thin_chains(self, factor: float) -> bool:
        """Prepare to make `factor` times as many moves for each draw. Return False if it cannot."""


def sample_regression(
    resolved: Resolved,
    design: Design,
    settings: Settings,
    free: Sequence[Site] = (),
    adjust: Callable[[Draws], Draws] | None = None,
) -> Run:
    """Sample a regression. The verdict is in the result's diagnostics: nothing is raised for it.

    `free` describes the PyMC model's free variables, if their draws are requested as well. `adjust` changes
    the draws before they are checked.
    """
    sites = list_sites(resolved, design.encoder)
    # In the order that the sampler reports them, in which any indicators come last.
    reported = sorted([*sites, *free], key=lambda site: site.kind == "indicator")
    _refuse_too_many_values(reported, settings)
    if (
        list_mixture_columns(resolved)
        and (size := len(design.encoder.mean_labels)) > MAX_MIXTURE_COEFFICIENTS
    ):
        raise InputError(
            f"A model with a mixture prior may have at most {MAX_MIXTURE_COEFFICIENTS:,} coefficients, not "
            f"{size:,}. The horseshoe prior has no such limit."
        )

    if not any(site.size for site in sites):  # a null model with no unknowns, such as a fair coin
        diverging = np.zeros((settings.chains, settings.draws or 1000), dtype=bool)
        values = {site.name: np.empty((*diverging.shape, 0)) for site in sites}
        draws = Draws(values, {"diverging": diverging})
        return Run(draws, check_convergence(sites, draws), settings)

    def build_sampler(executor: ChainExecutor) -> Sampler:
        task = build_task(resolved, design, executor.progress.report_compilation, free)
        if task.has_variance_components:
            from bayesreg.sampling.collapsed import create_collapsed_sampler

            if sampler := create_collapsed_sampler(task, executor):
                return sampler
        if not task.has_mixture:
            return RegressionSampler(task, executor)
        from bayesreg.sampling.mixture import JumpSampler

        with disable_gc():  # the first such model compiles the jumps
            return JumpSampler(task, executor)

    shift = partial(shift_group_intercepts, rename_groups(resolved), to_zero=True, overwrite=True)
    return run_sampler(build_sampler, reported, settings, Postprocess(shift, adjust or Postprocess.adjust))


def run_sampler(
    build_sampler: Callable[[ChainExecutor], Sampler],
    sites: Sequence[Site],
    settings: Settings,
    postprocess: Postprocess = Postprocess(),
) -> Run:
    if settings.seed is None:
        settings = settings.replace(seed=secrets.randbits(32))
    # Overflow on the way to the posterior is expected: such points are given no density.
    with (
        limit_time(settings.max_seconds) as deadline,
        exclude_compilation(deadline),
        limit_blas_threads(),
        ProgressReporter(settings.progress) as progress,
        np.errstate(all="ignore"),
    ):
        sampler = build_sampler(ChainExecutor(settings, progress, deadline))
        return Run(*_sample_until_converged(sampler, sites, settings, postprocess), settings)


def _sample_until_converged(
    sampler: Sampler, sites: Sequence[Site], settings: Settings, postprocess: Postprocess
) -> tuple[Draws, Diagnostics]:
    def draw_samples(n_draws: int, stage: str) -> Draws:
        draws = sampler.draw_samples(n_draws, stage)
        return Draws(postprocess.convert(draws.values), draws.stats)

    def check_draws(raw: Draws) -> tuple[Draws, Diagnostics]:
        names = (site.name for site in sites)
        draws = postprocess.adjust(Draws(dict(zip(names, raw.values.values(), strict=True)), raw.stats))
        diagnostics = check_convergence(sites, draws, settings.cores or count_cores())
        if problem := find_missed_mass(sampler.search, raw):
            diagnostics = replace(diagnostics, problems=(problem, *diagnostics.problems), trusted=False)
        return draws, diagnostics

    raw = draw_samples(settings.draws or sampler.first_draws, "Sampling")
    _, diagnostics = best = check_draws(raw)
    max_draws = min(_MAX_DRAWS, _MAX_ADDED_VALUES // (settings.chains * sum(site.size for site in sites)))
    retune_count, total_cost = 0, 0.0
    for round_number in range(0 if settings.draws else _MAX_ROUNDS):
        n_draws, cost = raw.stats["n_steps"].shape[1], raw.stats["n_steps"].sum() * sampler.step_cost
        total_cost += cost
        if round_number and total_cost > _MAX_GRADIENT_COST:
            break
        # Even one divergence is worth another attempt where that is cheap.
        max_divergences = 0 if cost < _CHEAP_GRADIENT_COST else MAX_DIVERGENCE_RATE * diagnostics.n_draws
        needs_retuning = diagnostics.divergences > max_divergences or _has_stuck_chain(raw)
        factor = min(1.3 * diagnostics.draws_multiplier, 5)
        required = min(max_draws, 100 * math.ceil(n_draws * factor / 100))
        # Storing and checking many more draws would cost more than replacing these with better ones.
        needs_thinning = diagnostics.draws_multiplier > (2 if n_draws * factor <= max_draws else 1)
        try:
            if needs_retuning and retune_count < _MAX_RETUNES:
                sampler.retune_chains()
                raw, retune_count = draw_samples(n_draws, "Retuning"), retune_count + 1
            elif needs_thinning and sampler.thin_chains(factor):
                raw = draw_samples(n_draws, "Sampling on")
            elif diagnostics.draws_multiplier > 1 and required > n_draws:
                raw = _concatenate_draws(raw, draw_samples(required - n_draws, "Sampling on"))
            else:
                break
            _, diagnostics = latest = check_draws(raw)
        except SamplingTimeoutError:
            break
        if _rank_diagnostics(diagnostics) >= _rank_diagnostics(best[1]) or not best[1].ok:
            best = latest
    return best


def _has_stuck_chain(draws: Draws) -> bool:
    """Return whether a chain never reached the typical set. Chains in other modes are left to R-hat."""
    log_density = draws.stats["lp"]
    return bool(np.ptp(log_density.mean(axis=1)) > 20 + 5 * log_density.std(axis=1).min())


def _rank_diagnostics(diagnostics: Diagnostics) -> tuple[bool, float]:
    return diagnostics.ok, -diagnostics.divergences / diagnostics.n_draws


def _concatenate_draws(first: Draws, second: Draws) -> Draws:
    pairs = (first.values, second.values), (first.stats, second.stats)
    return Draws(*({name: np.concatenate([a[name], b[name]], axis=1) for name in a} for a, b in pairs))


def _refuse_too_many_values(sites: Sequence[Site], settings: Settings) -> None:
    n_parameters = sum(site.size for site in sites)
    n_draws = settings.chains * (settings.draws or 1000)
    if n_parameters * n_draws > MAX_STORED_VALUES:
        raise InputError(
            f"{n_draws:,} draws of {n_parameters:,} parameters are more than the limit of "
            f"{MAX_STORED_VALUES:,} values. Request fewer draws or chains."
        )
