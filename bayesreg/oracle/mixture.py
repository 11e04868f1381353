"""The exact posterior: a weighted mixture of Normals, over labellings and quadrature nodes."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from bayesreg.design.arrays import GroupRows, PredictorRows
from bayesreg.design.terms.groups import GroupTerm
from bayesreg.draws import list_mixture_columns
from bayesreg.oracle.marginals import GridDistribution, Marginals, NormalMixtures
from bayesreg.oracle.prior import NormalPrior, update_concentration
from bayesreg.oracle.quadrature import Grid, QuadratureWeights, find_grid, sum_in_log_space
from bayesreg.resolve import Resolved
from bayesreg.sites import INDICATORS


@dataclass(frozen=True, eq=False)
class Solution(ABC):
    """The mixture's components of non-negligible weight. A subclass holds the Normal of each."""

    resolved: Resolved
    prior: NormalPrior
    weights: QuadratureWeights
    labelling_index: np.ndarray  # (components,)
    log_evidence: float

    @property
    @abstractmethod
    def component_sigmas(self) -> np.ndarray: ...

    @property
    @abstractmethod
    def component_rhos(self) -> np.ndarray:
        """The autocorrelation of AR(1) noise in each component."""

    @property
    @abstractmethod
    def batch_size(self) -> int:
        """The number of rows to give to `project_rows` at once."""

    @abstractmethod
    def project_rows(
        self, rows: PredictorRows, subtracted: tuple[PredictorRows, np.ndarray] | None = None
    ) -> NormalMixtures:
        """Return the distribution of the linear predictor in each of `rows`, without its offset.

        `subtracted` has training rows and multipliers (rows, components), whose product is subtracted.
        """

    def compute_effect_variance(self, term: int, matrix: np.ndarray) -> np.ndarray:
        """Return the variance (rows, components) of `matrix @ effects`, for a new level of a group term."""
        raise NotImplementedError

    @abstractmethod
    def _sum_covariances(self, weights: np.ndarray) -> np.ndarray:
        """Return the weighted sum of the components' covariances of the coefficients."""

    @property
    @abstractmethod
    def _scale_marginals(self) -> dict[str, list[Marginals]]:
        """The marginal of each entry of the unknown scales and correlations, by site."""

    @abstractmethod
    def _draw_components(
        self, count: int, rng: np.random.Generator
    ) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """Return draws of the coefficients, effects, scales and correlations, and each draw's labelling."""

    def project_onto(self, matrix: np.ndarray) -> NormalMixtures:
        """Return the distribution of each row of `matrix @ coef`."""
        return self.project_rows(PredictorRows(matrix))

    @cached_property
    def coefficients(self) -> NormalMixtures:
        return self.project_onto(np.eye(len(self.prior.centre)))

    def iter_effects(self, terms: tuple[GroupTerm, ...]) -> Iterator[Marginals]:
        """Yield the marginals of all group effects in batches, in order of term, varying column and level."""
        shapes = [(len(term.columns), len(term.levels)) for term in terms]
        entries = np.array([(k, *entry) for k, shape in enumerate(shapes) for entry in np.ndindex(shape)])
        for start in range(0, len(entries), self.batch_size):
            term, column, level = entries[start : start + self.batch_size].T
            groups = tuple(
                GroupRows(
                    level * (term == k), (term == k)[:, None] * (column[:, None] == np.arange(width)) * 1.0
                )
                for k, (width, _) in enumerate(shapes)
            )
            effects = self.project_rows(PredictorRows(np.zeros((len(term), len(self.prior.centre))), groups))
            yield from (Marginals(effects.take_rows(rows)) for rows in effects.iter_row_batches())

    def compute_covariance(self) -> np.ndarray:
        """Return the coefficients' covariance, with NaN off the diagonal where a variance is infinite."""
        mass, means = self.weights.mass, self.coefficients.means
        deviations = (means - (means @ mass)[:, None]) * np.sqrt(mass)
        within = self.weights.compute_expectation(self._sum_covariances)
        unbounded = np.isinf(np.diag(within))
        if np.isinf(within).any():
            within = np.where(np.isinf(within), self._sum_covariances(mass), within)
        covariance = within + deviations @ deviations.T  # the law of total covariance
        covariance[unbounded] = covariance[:, unbounded] = np.nan
        covariance[unbounded, unbounded] = np.inf
        return covariance

    @cached_property
    def labellings(self) -> tuple[np.ndarray, np.ndarray]:
        """Every labelling of the coefficients under a mixture prior, and its probability."""
        labels = self.prior.labels[:, list_mixture_columns(self.resolved)]
        return labels, np.bincount(self.labelling_index, self.weights.mass, minlength=len(labels))

    @cached_property
    def hyperparameters(self) -> dict[str, list[Marginals]]:
        """The marginal of each entry of the unknown scales, correlations and mixture weights, by site."""
        marginals = dict(self._scale_marginals)
        for name, alpha in self._compute_concentrations().items():
            marginals[name] = [_build_beta_mixture(a, alpha[0].sum(), self.labellings[1]) for a in alpha.T]
        return marginals

    def _compute_concentrations(self) -> dict[str, np.ndarray]:
        """Return the Dirichlet posterior (labellings, components) of each mixture's learned weights."""
        return {
            block.weights_site: update_concentration(alpha, self.prior.labels[:, block.columns])
            for block in self.resolved.mean.blocks
            if (alpha := block.get_concentration()) is not None
        }

    def draw_variables(self, count: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """Return independent draws (count, ...) of every variable."""
        values, labelling = self._draw_components(count, rng)
        for name, alpha in self._compute_concentrations().items():
            values[name] = np.array([rng.dirichlet(row) for row in alpha[labelling]])
        if (labels := self.labellings[0]).size:
            values[INDICATORS] = labels[labelling]
        return values


def _compute_logit(probabilities: np.ndarray) -> np.ndarray:
    return special.logit(probabilities.clip(0, 1))


def _build_beta_mixture(alpha: np.ndarray, total: float, probabilities: np.ndarray) -> Marginals:
    """Return the mixture of Beta(alpha, total - alpha) over the labellings, on a grid in the logit."""
    shapes, index = np.unique(alpha, return_inverse=True)
    a, b = shapes[:, None], total - shapes[:, None]
    log_weights = np.log(np.bincount(index, probabilities) + 1e-300)[:, None] - special.betaln(a, b)

    def compute_log_terms(grid: Grid) -> np.ndarray:
        return (log_weights + a * special.log_expit(grid.nodes) + b * special.log_expit(-grid.nodes))[None]

    grid = find_grid(compute_log_terms, np.log(a / b).ravel().tolist(), 0.5, 25.0)
    log_density = sum_in_log_space(compute_log_terms(grid)[0], axis=0)
    return Marginals(GridDistribution(grid, log_density), special.expit, _compute_logit)
