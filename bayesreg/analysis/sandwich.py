"""The sandwich adjustment of draws from a pseudo-posterior: quantile regression, and survey weights.

There the log likelihood's curvature H is not the variance J of its score, so the posterior covariance
S = (H + P)^-1, with prior precision P, is not that of the estimate. The draws are moved linearly around
their mean until their covariance is S (J + P) S (Yang, Wang and He 2016; Williams and Savitsky 2021).
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from bayesreg.analysis.blocks import map_blocks
from bayesreg.analysis.posterior import get_row_weights, list_effect_names
from bayesreg.analysis.response import Responses
from bayesreg.design.arrays import GroupRows
from bayesreg.design.encoder import Design
from bayesreg.draws import Draws, compute_linear_predictor
from bayesreg.priors import PositivePrior
from bayesreg.resolve import Resolved
from bayesreg.sites import MEAN, Values, format_coefficient_site

# In posterior sds: the three-point Gauss-Hermite rule. It averages the curvature across a kink.
_STEP = 3**0.5
_SD_DRAW_COUNT = 200


@dataclass(frozen=True)
class _LogFields:
    """The likelihood's learned fields as scalars log(entry - bound), one for each entry of a vector."""

    layouts: Mapping[str, tuple[float, tuple[int, ...]]]  # each field's lower bound and shape

    @property
    def names(self) -> list[str]:
        return [name for field in self.layouts for name in self._list_names(field)]

    def split_values(self, pooled: Values) -> dict[str, np.ndarray]:
        """Return the draws (draws, 1) of each scalar."""
        return {
            name: np.log(column - bound)[:, None]
            for field, (bound, _) in self.layouts.items()
            for name, column in zip(self._list_names(field), np.atleast_2d(pooled[field].T), strict=True)
        }

    def join_values(self, scalars: Values) -> dict[str, np.ndarray]:
        """Return each field from `scalars`. A vector's entries are along a new first axis."""
        stacked = {
            field: np.exp([scalars[name] for name in self._list_names(field)]) for field in self.layouts
        }
        return {
            field: (stacked[field] if shape else stacked[field][0]) + bound
            for field, (bound, shape) in self.layouts.items()
        }

    def _list_names(self, field: str) -> list[str]:
        return [f"{field}{list(index)}" for index in np.ndindex(self.layouts[field][1])]


def needs_adjustment(resolved: Resolved) -> bool:
    """Return whether the model's posterior is a pseudo-posterior."""
    return resolved.model.weight_kind == "survey" or resolved.likelihood.is_working_likelihood


def adjust_draws(resolved: Resolved, design: Design, draws: Draws) -> Draws:
    """Return the adjusted draws. The sampler's own are kept as their `unadjusted` values."""
    pooled, likelihood = draws.pool_chains(), resolved.likelihood
    # A learned field without a formula counts as a predictor with an intercept only: log(field - bound).
    settings = likelihood.list_settings().items()
    bounds = {field: prior.shift or 0.0 for field, prior in settings if isinstance(prior, PositivePrior)}
    parameters = {name: pooled[format_coefficient_site(name)] for name in resolved.predictors}
    fields = _LogFields({field: (bound, pooled[field].shape[1:]) for field, bound in bounds.items()})
    parameters |= fields.split_values(pooled)
    names, stacked = list(parameters), np.hstack(list(parameters.values()))
    if not np.isfinite(stacked).all() or len(stacked) < 2:
        return draws  # the convergence checks report it
    ones = np.ones((len(design), 1))
    matrices = [design.predictors[name].matrix if name in design.predictors else ones for name in names]
    whitened, factor = _whiten_draws(stacked - stacked.mean(axis=0))
    factors = np.split(factor, np.cumsum([matrix.shape[1] for matrix in matrices])[:-1], axis=1)
    loadings = np.array([matrix @ block.T for matrix, block in zip(matrices, factors, strict=True)])
    sds, means = np.linalg.norm(loadings, axis=2), {site: pooled[site].mean(axis=0) for site in pooled}
    centres = [compute_linear_predictor(resolved, means, design, name) for name in resolved.predictors]
    centres += [np.full(len(design), parameters[name].mean()) for name in fields.names]
    for index, (name, rows) in enumerate(design.predictors.items()):
        sds[index] = _compute_predictor_sds(resolved, design, pooled, name) if rows.groups else sds[index]
    variance, curvature = _compute_row_information(resolved, design, fields, np.array(centres), sds)

    # The Monte Carlo errors of many effects would add up in a square, but cancel in a product of two halves.
    first, second, midpoint = loadings.copy(), loadings, len(whitened) // 2
    indices = [names.index(term.predictor) for term in design.encoder.groups]
    terms = list(zip(indices, list_effect_names(resolved), design.groups, strict=True))
    for index, site, group in terms:
        first[index] += _compute_effect_loadings(group, pooled[site][:midpoint], whitened[:midpoint])
        second[index] += _compute_effect_loadings(group, pooled[site][midpoint:], whitened[midpoint:])

    def project_information(information: np.ndarray) -> np.ndarray:
        product = np.tensordot(first, np.einsum("kln,lnp->knp", information, second), ([0, 1], [0, 1]))
        return (product + product.T) / 2

    # In whitened coordinates S is the identity, so P = I - H.
    hessian, meat = project_information(curvature), project_information(variance)
    prior_precision = _map_eigenvalues(hessian, lambda values: np.clip(1 - values, 0, 1))
    if not likelihood.is_working_likelihood:  # H is exact, so an eigenvalue over 1 is an error in S
        correction = _map_eigenvalues(hessian, lambda values: 1 / np.maximum(values, 1))
        meat = correction @ meat @ correction
    scale = _map_eigenvalues(meat + prior_precision, lambda values: np.sqrt(np.abs(values)))
    shifts = whitened @ scale - whitened
    adjusted = {name: parameters[name] + shifts @ block for name, block in zip(names, factors, strict=True)}
    values = {format_coefficient_site(name): adjusted[name] for name in resolved.predictors}
    for name, priors in resolved.predictors.items():  # a linear adjustment can leave a prior's support
        for block in priors.blocks:
            coefficients, columns = adjusted[name], list(block.columns)
            coefficients[:, columns], derived = block.prior.project_draws(coefficients[:, columns])
            values |= {block.format_site(key): array for key, array in derived.items()}
    values |= {field: array[..., 0].T for field, array in fields.join_values(adjusted).items()}
    powers = likelihood.map_fields().items()
    values |= {name: values[field] ** power for name, (field, power) in powers if field in bounds}
    values |= likelihood.compute_derived_values(values)
    for k, site, group in terms:
        values[site] = _adjust_effects(pooled[site], group, whitened, shifts, variance[k, k], curvature[k, k])
    values = {name: array.reshape(draws.values[name].shape) for name, array in values.items()}
    return Draws({**draws.values, **values}, draws.stats, {name: draws.values[name] for name in values})


def _whiten_draws(deviations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return whitened draws (draws, rank) and a factor (rank, size) whose product is `deviations`."""
    r_factor = np.linalg.qr(deviations, mode="r") / np.sqrt(len(deviations))
    sds = np.linalg.norm(r_factor, axis=0) + np.finfo(float).tiny
    _, singular, directions = np.linalg.svd(r_factor / sds, full_matrices=False)
    singular, directions = singular[kept := singular > 1e-13], directions[kept]
    return deviations / sds @ directions.T / singular, singular[:, None] * directions * sds


def _compute_predictor_sds(resolved: Resolved, design: Design, pooled: Values, name: str) -> np.ndarray:
    """Return the posterior sd of the linear predictor `name` in each row, from a subset of the draws."""
    subset = {site: array[:: len(array) // _SD_DRAW_COUNT + 1] for site, array in pooled.items()}
    blocks = map_blocks(design.take_rows, len(design), _SD_DRAW_COUNT, cores=1)
    return np.hstack([compute_linear_predictor(resolved, subset, rows, name).std(axis=0) for rows in blocks])


def _compute_effect_loadings(rows: GroupRows, effects: np.ndarray, whitened: np.ndarray) -> np.ndarray:
    """Return the covariance (rows, rank) of a group term's summand in each row with `whitened`."""
    covariances = np.tensordot(effects, whitened - whitened.mean(axis=0), (0, 0)) / len(whitened)
    return np.einsum("nc,ncp->np", rows.matrix, covariances[rows.index])


def _compute_row_information(
    resolved: Resolved, design: Design, fields: _LogFields, centres: np.ndarray, sds: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's score variance and curvature (predictors, predictors, rows), weights included.

    `centres` and `sds` have a row for each predictor, and then for each of `fields.names`.
    """
    likelihood, count = resolved.likelihood, len(centres)
    steps = np.where(sds > 0, _STEP * sds, 1.0)

    def build_perturbed(offsets: np.ndarray) -> Responses:
        predictors = dict(
            zip([*design.predictors, *fields.names], centres + offsets[:, None] * steps, strict=True)
        )
        inputs = {**fields.join_values(predictors), **design.columns}
        return Responses(
            likelihood, design, {name: predictors[name] for name in design.predictors}, inputs, design.se
        )

    def evaluate_both_sides(offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return build_perturbed(offsets).compute_loglik(), build_perturbed(-offsets).compute_loglik()

    axes, central = np.eye(count), build_perturbed(np.zeros(count))
    logp = central.compute_loglik()
    above, below = np.stack([evaluate_both_sides(axis) for axis in axes], 1)
    scores, differences = (above - below) / (2 * steps), 2 * logp - above - below
    curvature = axes[..., None] * differences
    for i, j in combinations(range(count), 2):
        diagonal = 2 * logp - np.add(*evaluate_both_sides(axes[i] + axes[j]))
        curvature[i, j] = curvature[j, i] = (diagonal - differences[i] - differences[j]) / 2
    curvature /= steps * steps[:, None]

    weights, variance = get_row_weights(design), scores * scores[:, None]
    if likelihood.is_working_likelihood:
        variance[0] = variance[:, 0] = 0.0
        variance[0, 0] = central.compute_irls_terms(MEAN, central.mu)[0]
    # Leverage correction: a row's residual understates its variance by the factor 1 - leverage.
    for k in range(likelihood.is_working_likelihood, len(design.predictors)):
        variance[k, k] += np.clip(weights * curvature[k, k] * sds[k] ** 2, 0, 1) * np.abs(curvature[k, k])
    # A row of weight 3 is one unit of the sample under survey weights, and three under frequency weights.
    variance *= weights**2 if resolved.model.weight_kind == "survey" else weights
    curvature *= weights
    return np.where(np.isfinite(variance), variance, 0), np.where(np.isfinite(curvature), curvature, 0)


def _adjust_effects(
    effects: np.ndarray, rows: GroupRows, whitened: np.ndarray, shifts: np.ndarray, *information: np.ndarray
) -> np.ndarray:
    """Return `effects` (draws, levels, columns), adjusted by regression on the whitened parameters.

    The fitted part follows the parameters' `shifts`. The residual is rescaled by a scalar sandwich for each
    effect, from `information`: the rows' score variance and curvature in the linear predictor.
    """
    variance, curvature = (
        np.column_stack([np.bincount(rows.index, values * x**2, effects.shape[1]) for x in rows.matrix.T])
        for values in information
    )
    mean = effects.mean(axis=0)
    slopes = np.tensordot(whitened, effects - mean, (0, 0)) / len(whitened)
    residuals = effects - mean - np.tensordot(whitened, slopes, 1)
    residual_variance = residuals.var(axis=0)
    scale = np.sqrt(variance * residual_variance + np.clip(1 - curvature * residual_variance, 0, 1))
    return mean + np.tensordot(whitened + shifts, slopes, 1) + scale * residuals


def _map_eigenvalues(matrix: np.ndarray, function: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    values, vectors = np.linalg.eigh(matrix)
    return vectors * function(values) @ vectors.T
