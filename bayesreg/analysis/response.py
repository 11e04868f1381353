"""The distribution of the response in some rows, under each posterior draw."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self, cast

import numpy as np

from bayesreg.analysis.intervals import compute_variance
from bayesreg.analysis.posterior import Posterior, create_rng, get_noise, list_effect_names
from bayesreg.design.arrays import GroupRows
from bayesreg.design.encoder import Design
from bayesreg.draws import build_noise_arguments, compute_group_cholesky, compute_linear_predictor
from bayesreg.errors import InputError
from bayesreg.likelihoods import Likelihood
from bayesreg.likelihoods.bounds import BOUND_ROLES
from bayesreg.likelihoods.categories import CategoryLikelihood
from bayesreg.likelihoods.incomplete import Incomplete
from bayesreg.noise import Conditioning, Moments, NoiseConditional
from bayesreg.sites import MEAN, Values

_DIFFERENCE_STEP = 1e-3  # of the central differences in a linear predictor


@dataclass(frozen=True, eq=False)
class Responses:
    """The response distribution of a block of rows. Every array broadcasts to (draws, rows)."""

    likelihood: Likelihood
    rows: Design
    predictors: Values  # the linear predictors, by name
    inputs: Values  # the likelihood's data columns by role, and its learned fields that have no formula
    noise_factor: Any = None  # by which a noise structure multiplies the noise's scale
    noise_mean: Any = 0.0  # of the standardised noise, given other rows' residuals
    # Under censoring or truncation, the likelihood of `rows.y`. `likelihood` is then the latent one.
    incomplete: Incomplete | None = None

    def __post_init__(self) -> None:
        if isinstance(likelihood := self.likelihood, Incomplete):
            vars(self).update(likelihood=likelihood.latent, incomplete=likelihood)

    @cached_property
    def observed_arguments(self) -> dict[str, Any]:
        """The keywords for the methods of `incomplete`: `arguments` with `noise_factor`, and the bounds."""
        factor, arguments = self.noise_factor, self.arguments
        arguments = arguments if factor is None else self.likelihood.rescale_noise(arguments, factor)
        return arguments | {
            role: self.rows.columns[role] for role in BOUND_ROLES if role in self.rows.columns
        }

    @property
    def eta(self) -> np.ndarray:
        """The mean's linear predictor."""
        return self.predictors[MEAN]

    @cached_property
    @np.errstate(over="ignore", divide="ignore")
    def mu(self) -> np.ndarray:
        """The likelihood's location, which includes the noise's conditional mean."""
        mu = self.likelihood.link_function.inverse(self.eta)
        return mu if self.noise_factor is None else mu + self._get_base_scale() * self.noise_mean

    @cached_property
    @np.errstate(over="ignore", divide="ignore")
    def arguments(self) -> dict[str, Any]:
        """The keywords for the likelihood's methods, without `noise_factor`."""
        columns = {role: self.inputs[role] for role in self.likelihood.column_supports}
        return self.likelihood.build_arguments(self.inputs, columns, self.predictors)

    def compute_mean(self) -> np.ndarray:
        """Return the regression function."""
        return self.likelihood.mean(self.mu, **self.arguments)

    def compute_probabilities(self) -> np.ndarray:
        """Return (categories, draws, rows): the probabilities of an ordinal or categorical response."""
        return cast(CategoryLikelihood, self.likelihood).compute_probabilities(self.mu, **self.arguments)

    def compute_probability(self, category: int) -> np.ndarray:
        """Return the probability of the category at the index `category`."""
        return cast(CategoryLikelihood, self.likelihood).compute_probability(
            category, self.mu, **self.arguments
        )

    def compute_expectation(self) -> np.ndarray:
        """Return E[y], which equals the regression function unless that is a quantile."""
        return self.likelihood.compute_expectation(self.mu, **self.arguments)

    def compute_variance(self) -> np.ndarray:
        """Return the response's conditional variance."""
        variance = np.atleast_2d(self.likelihood.variance(self.mu, **self.arguments))
        return variance if self.noise_factor is None else variance * self.noise_factor**2

    def compute_sd(self) -> np.ndarray:
        """Return each row's posterior predictive sd, by the law of total variance."""
        return np.sqrt(compute_variance(self.compute_expectation()) + self.compute_variance().mean(axis=0))

    def noise_scale(self) -> Any:
        """Return the scale that multiplies `draw_unit_noise`."""
        return self._get_base_scale() * (1.0 if self.noise_factor is None else self.noise_factor)

    def compute_logp(self, y: Any) -> np.ndarray:
        """Return the log density of `y`."""
        if self.likelihood.gaussian_noise:  # avoids importing PyMC
            sd = self.noise_scale()
            return -0.5 * ((y - self.mu) / sd) ** 2 - np.log(np.sqrt(2 * np.pi) * sd)
        if isinstance(self.likelihood, CategoryLikelihood):
            return self.likelihood.compute_logp(np.asarray(y), self.mu, **self.arguments)
        from bayesreg.graph import compute_log_likelihood

        if self.noise_factor is None:
            return compute_log_likelihood(self.likelihood, y, self.eta, self.arguments)
        noise, eta = (y - self.mu) / self.noise_factor, self.remove_location().eta
        return compute_log_likelihood(self.likelihood, noise, eta, self.arguments) - np.log(self.noise_factor)

    def compute_loglik(self, y: Any = None) -> np.ndarray:
        """Return the log likelihood of the observed responses, or of `y` under the same bounds."""
        y = self.rows.y if y is None else y
        if self.incomplete is None:
            return self.compute_logp(y)
        from bayesreg.graph import compute_log_likelihood

        return compute_log_likelihood(self.incomplete, y, self.eta, self.observed_arguments)

    def compute_residuals(self) -> np.ndarray:
        """Return the residuals of the observed responses, in units of the noise's scale."""
        return (self.rows.y - self.mu) / self.noise_scale()

    def compute_irls_terms(self, predictor: str, y: Any) -> tuple[np.ndarray, np.ndarray]:
        """Return the information about the linear predictor `predictor`, and the score of `y` in it.

        A likelihood supplies them only for the mean. For another predictor they are central differences,
        and the information is at least |score|, which limits a Newton step to 1.
        """
        if predictor == MEAN:
            likelihood = self.incomplete or self.likelihood
            return likelihood.compute_irls_terms(y, self.eta, **self.observed_arguments)
        step = _DIFFERENCE_STEP
        below, centre, above = (self.add_shifts({predictor: k * step}).compute_loglik(y) for k in (-1, 0, 1))
        score = (above - below) / (2 * step)
        return np.maximum((2 * centre - above - below) / step**2, np.abs(score)), score

    def draw_samples(self, rng: np.random.Generator) -> np.ndarray:
        """Return an independent observation for each draw and row."""
        if self.likelihood.additive:
            return self.mu + self.noise_scale() * self.draw_unit_noise(self.eta.shape, rng)
        from bayesreg.graph import draw_response

        return draw_response(self.likelihood, self.eta, self.arguments, rng)

    def draw_observed(self, rng: np.random.Generator) -> np.ndarray:
        """Return `draw_samples` under the rows' truncation, clipped to the bounds `lower` and `upper`."""
        draws = self.draw_samples(rng)
        if self.incomplete is None:
            return draws
        return self.incomplete.apply_bounds(draws, rng, self.mu, self.observed_arguments)

    def draw_common(self, seed: int) -> np.ndarray:
        """Return an observation for each draw and row, with common random numbers across rows."""
        draws = np.empty(self.eta.shape, order="F")
        for row in range(draws.shape[1]):
            responses = self._index_arrays(slice(row, row + 1), draws.shape[1])
            draws[:, row : row + 1] = responses.draw_samples(create_rng(seed, "noise"))
        return draws

    def draw_unit_noise(self, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        """Draw an additive likelihood's noise at scale 1."""
        if self.likelihood.gaussian_noise:
            return rng.standard_normal(shape[::-1]).T
        from bayesreg.graph import draw_response

        unit = {self.likelihood.noise_scale[0]: 1.0} if self.likelihood.noise_scale else {}
        eta = np.broadcast_to(self.remove_location().eta, shape).copy()
        return draw_response(self.likelihood, eta, self.arguments | unit, rng)

    def check_support(self) -> Self:
        """Return `self`. Raise `InputError` if a draw of a row's mean is outside the likelihood's support."""
        support = self.likelihood.support
        low, high = self.mu.min(axis=0), self.mu.max(axis=0)
        outside = ~((low >= support.low) & (high <= support.high) & np.isfinite(low + high))
        if outside.any():
            row = int(outside.argmax())
            raise InputError(
                f"At {self.rows.describe_row(row)} the draws of the mean run from {low[row]:.4g} to "
                f"{high[row]:.4g}, outside the range of the {self.likelihood.kind} likelihood. The "
                f"{self.likelihood.link_name} link cannot extrapolate that far from the training rows."
            )
        return self

    def replace_predictor(self, name: str, values: np.ndarray) -> Self:
        """Return these responses with `values` as the linear predictor `name`."""
        return replace(self, predictors={**self.predictors, name: values})

    def add_shifts(self, shifts: Mapping[str, Any]) -> Self:
        """Return these responses with each of `shifts` added to the linear predictor that its key names."""
        shifted = {name: np.add(self.predictors[name], shift, order="F") for name, shift in shifts.items()}
        return replace(self, predictors={**self.predictors, **shifted})

    def remove_location(self) -> Self:
        """Return additive responses with a location of 0, which rows with equal parameters share."""
        with np.errstate(divide="ignore"):
            eta = self.likelihood.link_function.forward(np.zeros((len(self.eta), 1)))
        return replace(self.replace_predictor(MEAN, eta), noise_mean=0.0)

    def take_rows(self, indices: np.ndarray) -> Self:
        """Return the responses of the rows at `indices`, which may repeat."""
        return replace(self._index_arrays(indices, len(self.rows)), rows=self.rows.take_rows(indices))

    def _index_arrays(self, indices: np.ndarray | slice, row_count: int) -> Self:
        """Index the last axis of each array that has `row_count` entries there. `rows` is unchanged."""

        def take_columns(value: Any) -> Any:
            return value[..., indices] if np.shape(value)[-1:] == (row_count,) else value

        predictors = {name: take_columns(value) for name, value in self.predictors.items()}
        inputs = {name: take_columns(value) for name, value in self.inputs.items()}
        noise = map(take_columns, (self.noise_factor, self.noise_mean))
        return type(self)(self.incomplete or self.likelihood, self.rows, predictors, inputs, *noise)

    def _get_base_scale(self) -> Any:
        scale = self.likelihood.compute_noise_scale(self.arguments)
        return 1.0 if scale is None else scale


type ResponsesAt = Callable[[Any], Responses]  # takes a slice or indices of rows
type GroupEffects = tuple[np.ndarray, np.ndarray]


def build_responses(posterior: Posterior, rows: Design, seed: int = 0) -> Responses:
    """Return the responses at `rows` without the noise structure. `seed` fixes unseen groups' effects."""
    resolved, values, groups = posterior.resolved, dict(posterior.pooled), []
    for index, (site, term) in enumerate(zip(list_effect_names(resolved), rows.groups, strict=False)):
        values[site], levels = draw_group_effects(posterior, index, term, seed)
        groups.append(GroupRows(levels, term.matrix))
    evaluate = partial(compute_linear_predictor, resolved, values, rows.replace_groups(groups))
    # In Fortran order, each row's draws are contiguous, for sorting and summing.
    predictors = {name: np.asfortranarray(evaluate(name)) for name in rows.predictors}
    scalars = {
        name: values[name][..., None] for name in resolved.likelihood.list_settings() if name in values
    }
    return Responses(resolved.likelihood, rows, predictors, {**scalars, **rows.columns})


def draw_group_effects(posterior: Posterior, term_index: int, rows: GroupRows, seed: int) -> GroupEffects:
    """Return a group term's effects (draws, levels, columns), and each row's index on their level axis.

    An unseen level's effects are drawn from the population, and depend only on `seed` and its label.
    """
    prior = posterior.resolved.groups[term_index]
    known = posterior.pooled[prior.effect_site]
    n_draws, n_known, width = known.shape
    if (rows.index < n_known).all():
        return known, rows.index
    levels, index = np.unique(rows.index, return_inverse=True)
    labels = (rows.new_levels[level - n_known] for level in levels[levels >= n_known])
    whitened = [create_rng(seed, prior.name, label).standard_normal((n_draws, width)) for label in labels]
    unseen = np.einsum("dij,ldj->dli", compute_group_cholesky(prior, posterior.pooled), whitened)
    return np.concatenate([known[:, levels[levels < n_known]], unseen], axis=1), index


def forecast_responses(
    posterior: Posterior, new: Design, seed: int = 0, omitted: Collection[int] = ()
) -> ResponsesAt:
    """Return the responses of new observations at the rows `new`, given the training rows' residuals.

    The effects of the group terms whose indices are in `omitted` are 0.
    """
    noise, arguments = get_noise(posterior), get_noise_draws(posterior)
    residuals = partial(_compute_residuals, posterior)
    moments = noise.predict_moments(posterior.design, new, residuals, **arguments) if noise else None
    groups = (replace(g, matrix=0 * g.matrix) if k in omitted else g for k, g in enumerate(new.groups))
    rows = new.replace_groups(groups if len(omitted) < len(new.groups) else ())
    return partial(_apply_moments, posterior, rows, moments, seed)


def condition_responses(posterior: Posterior, on: Conditioning = "retained") -> ResponsesAt:
    """Return the responses of the training rows, each given the other rows that `on` selects."""
    known = np.ones(len(posterior.design), dtype=bool)
    return apply_conditional(posterior, build_conditional(posterior, known, on))


def build_conditional(posterior: Posterior, known: np.ndarray, on: Conditioning) -> NoiseConditional | None:
    """Return `Noise.build_conditional` for the training rows and draws, or None without a noise structure."""
    noise, arguments = get_noise(posterior), get_noise_draws(posterior)
    return noise.build_conditional(posterior.design, known, on, **arguments) if noise else None


def apply_conditional(posterior: Posterior, conditional: NoiseConditional | None) -> ResponsesAt:
    """Return the responses of the training rows, with `conditional` applied to their residuals."""
    moments = conditional(partial(_compute_residuals, posterior)) if conditional else None
    return partial(_apply_moments, posterior, posterior.design, moments, 0)


def get_noise_draws(posterior: Posterior) -> dict[str, np.ndarray]:
    """Return the draws of the noise structure's parameters, as keywords for its methods."""
    return build_noise_arguments(posterior.resolved, posterior.pooled)


def _apply_moments(
    posterior: Posterior, rows: Design, moments: Moments | None, seed: int, block: Any
) -> Responses:
    """Return the responses of `rows[block]`, whose standardised noise has the mean and sd of `moments`."""
    responses = build_responses(posterior, rows.take_rows(block), seed)
    mean, factor = moments(block) if moments else (0.0, None)
    return replace(responses, noise_factor=factor, noise_mean=mean)


def _compute_residuals(posterior: Posterior, indices: np.ndarray) -> np.ndarray:
    """Return the standardised residuals (draws, rows) of the training rows at `indices`."""
    return build_responses(posterior, posterior.design.take_rows(indices)).compute_residuals()
