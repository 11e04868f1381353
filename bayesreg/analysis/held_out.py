"""The predictive distribution of training rows that are left out, by importance sampling or by a refit."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from bayesreg.analysis import psis
from bayesreg.analysis.blocks import BLOCK_SIZE, concatenate_blocks, map_blocks
from bayesreg.analysis.effect_lines import LineBuilder, Lines
from bayesreg.analysis.integration import Integral, integrate_by_sampling, integrate_gaussian, sum_log_values
from bayesreg.analysis.posterior import (
    Posterior,
    create_rng,
    get_correlated_noise,
    get_noise,
    get_row_weights,
    remove_adjustment,
    resolve_seed,
)
from bayesreg.analysis.response import (
    Responses,
    apply_conditional,
    build_conditional,
    build_responses,
    condition_responses,
)
from bayesreg.analysis.scale_moves import add_rescaled_draws
from bayesreg.design.encoder import Design
from bayesreg.noise import Conditioning
from bayesreg.sites import MEAN

# Importance ratios have infinite variance above this Pareto k, and under Normal noise above this leverage.
_FINITE_VARIANCE_LIMIT = 0.5
_MIN_EFFICIENCY = 0.5  # of a plain average of densities over draws, below which effects are integrated


@dataclass(frozen=True, eq=False)
class LeftOutRows:
    """A block of training rows, each left out of its own prediction. Arrays are (draws, rows)."""

    indices: np.ndarray
    fitted: Responses  # at the drawn group effects
    removed: np.ndarray  # (rows,): the weight that each row loses
    tail_length: int
    integral: Integral | None = None

    @property
    def responses(self) -> Responses:
        """The responses whose average under `weights` is the leave-one-out predictive distribution."""
        return self.integral.responses if self.integral else self.fitted

    @cached_property
    def log_density(self) -> np.ndarray:
        """The log density of the observed responses."""
        return self.integral.log_density if self.integral else self.fitted.compute_loglik()

    @property
    def weights(self) -> np.ndarray:
        """The smoothed importance weights, which sum to 1 for each row."""
        return self._smoothed[0].T

    @property
    def pareto_k(self) -> np.ndarray:
        """Each row's Pareto k, from `weights` if they are cached, since `scores` would smooth again."""
        return self._smoothed[1] if "_smoothed" in vars(self) else self.scores[1]

    @cached_property
    def scores(self) -> tuple[np.ndarray, ...]:
        """Each row's leave-one-out log density, its Pareto k, and its log density in sample."""
        if self.integral is None:
            return psis.compute_loo(self.log_density.T, self.removed, self.tail_length)
        with np.errstate(divide="ignore"):
            held_out = sum_log_values(self.log_density + np.log(self.weights))
        return held_out, self._smoothed[1], compute_log_mean(self.fitted.compute_loglik())

    @cached_property
    def _smoothed(self) -> tuple[np.ndarray, np.ndarray]:
        log_ratios = self.integral.log_ratios if self.integral else -self.log_density * self.removed
        return psis.compute_weights(log_ratios.T, self.tail_length)


def list_conditionings(posterior: Posterior, by_block: bool = False) -> tuple[Conditioning, ...]:
    """Return the conditionings under which a fit is scored, the reported one first.

    Only sequential noise has two. Group effects already condition a prediction on later rows, so with them
    the noise does too. `by_block` is whether rows are left out in sets that the user chose.
    """
    noise = get_noise(posterior)
    if not (noise and noise.sequential):
        return ("retained",)
    forecast: Conditioning = "earlier_retained" if by_block else "earlier"
    return ("retained", forecast) if posterior.resolved.groups else (forecast, "retained")


def map_left_out(
    posterior: Posterior,
    indices: np.ndarray,
    summarise: Callable[[LeftOutRows], tuple[np.ndarray, ...]],
    conditioning: Conditioning | None = None,
) -> np.ndarray:
    """Return (statistics, rows): what `summarise` gives for the training rows at the sorted `indices`.

    A row that dominates its group effects is summarised a second time, with those effects integrated out,
    and that result replaces the first. By default, `conditioning` is the reported one.
    """
    posterior = remove_adjustment(posterior)
    tail_length, removed = compute_tail_length(posterior), compute_removed_weights(posterior)
    conditioning = conditioning or list_conditionings(posterior)[0]
    model = _HeldOutModel(posterior, get_row_weights(posterior.design), removed, conditioning)

    def summarise_block(block: slice) -> np.ndarray:
        rows = indices[block]
        left_out = LeftOutRows(rows, model.responses_at(rows), removed[rows], tail_length)
        statistics = summarise(left_out)
        return np.array([left_out.pareto_k if model.predictors else np.zeros(len(rows)), *statistics])

    def summarise_integral(rows: np.ndarray, fitted: Responses, integral: Integral) -> np.ndarray:
        return np.array(summarise(LeftOutRows(rows, fitted, removed[rows], tail_length, integral)))

    table = concatenate_blocks(posterior, len(indices), summarise_block)
    pareto_k, statistics = table[0], table[1:]
    if model.predictors:
        unstable = np.fmax(pareto_k, model.leverages.max(axis=0)[indices]) > _FINITE_VARIANCE_LIMIT
        for rows, values in model.map_integrals(indices[unstable], summarise_integral):
            statistics[:, np.searchsorted(indices, rows)] = values
    return statistics


def score_held_out(
    refit: Posterior, design: Design, weights: np.ndarray, indices: np.ndarray, on: Conditioning = "retained"
) -> np.ndarray:
    """Return the log predictive density of the rows of `design` at the sorted `indices`.

    `refit` is the posterior given `design` under `weights`, and `on` selects the rows whose residuals
    enter a prediction under correlated noise.
    """
    refit, removed = replace(refit, design=design), np.zeros(len(design))
    model = _HeldOutModel(refit, weights, removed, on)

    def score_block(block: slice) -> np.ndarray:
        log_density = model.responses_at(indices[block]).compute_loglik()
        log_mean = compute_log_mean(log_density)
        with np.errstate(invalid="ignore"):
            return np.array([log_mean, 1 / np.exp(2 * (log_density - log_mean)).mean(axis=0)])

    scores, efficiency = concatenate_blocks(refit, len(indices), score_block)
    unstable = indices[~(efficiency >= _MIN_EFFICIENCY)]
    if model.predictors and len(unstable):
        expanded, log_weights = add_rescaled_draws(refit, weights)
        integrals = _HeldOutModel(expanded, weights, removed, on).map_integrals(
            unstable, lambda _, __, integral: sum_log_values(integral.log_density + log_weights[:, None])
        )
        for rows, values in integrals:
            scores[np.searchsorted(indices, rows)] = values
    return scores


def score_in_sample(posterior: Posterior, on: Conditioning) -> np.ndarray:
    """Return the log posterior predictive density of each training row, without leaving it out."""
    responses_at, n_rows = condition_responses(remove_adjustment(posterior), on), len(posterior.design)
    return concatenate_blocks(posterior, n_rows, lambda i: compute_log_mean(responses_at(i).compute_loglik()))


def compute_log_mean(log_values: np.ndarray) -> np.ndarray:
    """Return the log of the mean over draws (axis 0) of exp(`log_values`)."""
    return sum_log_values(log_values) - np.log(len(log_values))


def compute_removed_weights(posterior: Posterior) -> np.ndarray:
    """Return the weight that each row loses when left out: all of a survey weight, else at most one copy."""
    weights = get_row_weights(posterior.design)
    return weights if posterior.resolved.model.weight_kind == "survey" else np.minimum(weights, 1.0)


def compute_tail_length(posterior: Posterior) -> int:
    """Return the number of importance weights to smooth, from the parameters' mean relative ESS."""
    tables = posterior.diagnostics.statistics.values()
    sds, errors = (np.concatenate([table[name].ravel() for table in tables]) for name in ("sd", "mcse_mean"))
    sizes = np.divide(sds, errors, out=np.full(len(sds), np.sqrt(posterior.n_draws)), where=errors > 0) ** 2
    return psis.compute_tail_length(
        posterior.n_draws, sizes.mean() / posterior.n_draws if len(sizes) else 1.0
    )


class _HeldOutModel:
    """Predicts the rows of `posterior`, which were fitted with `weights` and lose `removed` one at a time."""

    def __init__(
        self, posterior: Posterior, weights: np.ndarray, removed: np.ndarray, on: Conditioning
    ) -> None:
        self._posterior, self._weights, self._removed = posterior, weights, removed
        self._correlated, self._forecast = bool(get_correlated_noise(posterior)), on != "retained"
        self._conditional = build_conditional(posterior, weights > 0, on)
        self.responses_at = apply_conditional(posterior, self._conditional)
        # The predictors whose effects can be integrated out. Correlated noise needs the closed form.
        names = [name for name, rows in posterior.design.predictors.items() if rows.groups]
        self.predictors = [name for name in names if self._has_closed_form(name) or not self._correlated]

    @cached_property
    def _builders(self) -> list[LineBuilder]:
        return [LineBuilder(self._posterior, name, self._weights, self._removed) for name in self.predictors]

    @property
    def leverages(self) -> np.ndarray:
        """(predictors, rows): each row's leverage on the effects of each of `predictors`."""
        return np.array([builder.leverage for builder in self._builders])

    def map_integrals[T](
        self, targets: np.ndarray, summarise: Callable[[np.ndarray, Responses, Integral], T]
    ) -> Iterator[tuple[np.ndarray, T]]:
        """Yield blocks of those `targets` that have a line, each with `summarise` of its integral.

        A row's line is in the effects of the predictor on which it has the most leverage.
        """
        choices = self.leverages.argmax(axis=0)[targets]
        blocks = [
            partial(builder.build_lines, block)
            for index, builder in enumerate(self._builders)
            for block in builder.split_targets(targets[choices == index])
        ]

        def integrate_block(block: slice) -> tuple[np.ndarray, T]:
            lines = blocks[block.start]()
            pairs = self.responses_at(lines.pair_rows)
            integral = self._integrate_lines(lines, pairs)
            return lines.targets, summarise(lines.targets, pairs.take_rows(lines.starts), integral)

        if blocks:
            yield from map_blocks(integrate_block, len(blocks), BLOCK_SIZE, self._posterior.settings.cores)

    def _has_closed_form(self, predictor: str) -> bool:
        likelihood = self._posterior.resolved.likelihood
        return predictor == MEAN and likelihood.gaussian_noise and likelihood.is_linear

    def _integrate_lines(self, lines: Lines, pairs: Responses) -> Integral:
        rng = create_rng(resolve_seed(self._posterior, None), "group effects", lines.targets[0])
        weights, removed = self._weights[lines.pair_rows], self._removed[lines.targets]
        pair_removed = np.zeros(len(weights))
        pair_removed[lines.starts] = removed
        if not self._has_closed_form(lines.predictor):
            return integrate_by_sampling(lines, pairs, weights - pair_removed, removed, rng)
        slopes = score_slopes = lines.compute_slopes(lines.pair_rows, lines.pair_lines)
        if self._correlated:
            slopes = slopes - self._compute_residual_slopes(lines)
            # Sequential conditionals multiply to the joint density. A row's conditional on all other rows
            # instead has the joint density's derivative with respect to that row's linear predictor.
            score_slopes = slopes if self._forecast else score_slopes
        factors = weights * score_slopes - pair_removed * slopes
        return integrate_gaussian(lines, pairs, slopes, factors, removed, rng)

    def _compute_residual_slopes(self, lines: Lines) -> np.ndarray:
        """Return the part of each pair's slope that other rows' residuals offset, for a single line."""
        assert self._conditional is not None

        def get_scale(rows: np.ndarray) -> np.ndarray:
            return build_responses(self._posterior, self._posterior.design.take_rows(rows)).noise_scale()

        def compute_scaled_slopes(rows: np.ndarray) -> np.ndarray:
            moved = lines.find_moved_rows(rows)
            slopes = np.zeros((self._posterior.n_draws, len(rows)), order="F")
            scale = get_scale(rows[moved])
            slopes[:, moved] = lines.compute_slopes(rows[moved], np.zeros_like(moved)) / scale
            return slopes

        offsets, _ = self._conditional(compute_scaled_slopes)(lines.pair_rows)
        return get_scale(lines.pair_rows) * offsets
