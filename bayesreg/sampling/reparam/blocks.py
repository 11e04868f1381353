"""Parameter blocks: the coefficients that are whitened together, with their Gaussian priors."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from bayesreg.graph.problem import DenseTerm, Predictor
from bayesreg.predictors import Array
from bayesreg.priors import Gaussian
from bayesreg.sites import Values

_WIDE_RATIO, _MIN_WIDE_COLUMNS = 3, 200  # columns for each row, and in all, above which a block is low-rank


@dataclass(frozen=True)
class Quadratic:
    """The log density score @ u - u' precision u / 2. A diagonal precision is held as a vector."""

    precision: Array
    score: Array


@dataclass(frozen=True)
class ParameterBlock:
    """Coefficients that share one learned scale, or none. They are those of some dense terms.

    They are expressed in well-conditioned units: u = r_factor @ (values - origin), and values - origin =
    u @ inverse. With far more columns than rows, u covers only the row space, and `prior_sds` holds the
    prior's sds, which apply in the rest.
    """

    vectors: tuple[int, ...]  # indices in `PredictorGraph.vectors`
    origin: np.ndarray
    r_factor: np.ndarray
    inverse: np.ndarray
    prior: Quadratic  # in u
    scale: float | None  # the learned scale, at the expansion point
    prior_sds: np.ndarray | None = None


@dataclass(frozen=True)
class GaussianPrior:
    """The Gaussian approximation of a dense term's prior at the expansion point."""

    offset: np.ndarray  # from the expansion point to its mean
    cholesky: np.ndarray  # as in `Gaussian`, times `scale`
    scale: float | None

    @property
    def is_independent(self) -> bool:
        """Whether it has a finite sd for each coefficient, and no correlations."""
        return self.cholesky.ndim == 1 and bool(np.isfinite(self.cholesky).all())


def approximate_prior(
    term: DenseTerm, coefficients: np.ndarray, variances: np.ndarray, point: Values, noise_scale: float | None
) -> GaussianPrior:
    """Return the approximation for `coefficients` that have about these posterior `variances`."""
    gaussian = term.prior.approximate_gaussian(len(term.indices))
    assert gaussian is not None
    scale = compute_prior_scale(gaussian, point.get(term.scale_site), noise_scale)
    offset, factor = gaussian.mean - coefficients[term.indices], scale or 1.0
    local = term.prior.approximate_near(offset / factor, variances[term.indices] / factor**2) or gaussian
    return GaussianPrior(offset, factor * local.cholesky, scale)


def compute_prior_scale(
    prior: Gaussian, learned: np.ndarray | None, noise_scale: float | None
) -> float | None:
    """Return the factor on a prior's fixed scale at the expansion point, or None if it has none."""
    if not (prior.scale_prior or prior.times_noise):
        return None
    return float(1.0 if learned is None else learned) * ((prior.times_noise and noise_scale) or 1.0)


def list_coefficients(predictor: Predictor, vectors: Iterable[int]) -> np.ndarray:
    """Return the indices of the coefficients in the dense terms `vectors`."""
    return np.concatenate([np.arange(0), *(predictor.blocks[index].indices for index in vectors)])


def iterate_coefficient_blocks(
    predictor: Predictor,
    r_factor: np.ndarray,
    coefficients: np.ndarray,
    priors: Mapping[int, GaussianPrior],
    as_one: bool,
) -> Iterator[ParameterBlock]:
    """Yield one block for all dense terms of fixed scale, then one for each other term; or one for all."""
    min_wide = np.inf if as_one else max(_WIDE_RATIO * len(r_factor), _MIN_WIDE_COLUMNS)
    wide = [index for index, prior in priors.items() if prior.is_independent and len(prior.offset) > min_wide]
    shared = tuple(index for index in priors if as_one or (priors[index].scale is None and index not in wide))
    for vectors in filter(None, [shared, *((index,) for index in priors if index not in shared)]):
        indices = list_coefficients(predictor, vectors)
        build = _build_low_rank if vectors[0] in wide else _build_full_rank
        yield build(vectors, r_factor[:, indices], coefficients[indices], [priors[k] for k in vectors])


def _build_full_rank(
    vectors: tuple[int, ...], rows: np.ndarray, values: np.ndarray, priors: list[GaussianPrior]
) -> ParameterBlock:
    factors = (prior.cholesky for prior in priors)
    whitener = linalg.block_diag(*(np.diag(1 / f) if f.ndim == 1 else _invert_upper(f.T).T for f in factors))
    r_factor = np.linalg.qr(np.vstack([rows, whitener]), mode="r")
    inverse = _invert_upper(r_factor).T
    scaled, offset = inverse @ whitener.T, np.concatenate([prior.offset for prior in priors])
    prior = Quadratic(scaled @ scaled.T, scaled @ (whitener @ offset))
    return ParameterBlock(vectors, values, r_factor, inverse, prior, priors[0].scale)


def _build_low_rank(
    vectors: tuple[int, ...], rows: np.ndarray, values: np.ndarray, priors: list[GaussianPrior]
) -> ParameterBlock:
    (prior,) = priors
    sds, scale = prior.cholesky, prior.scale
    row_space = np.linalg.qr((rows * sds).T)[0].T
    score = row_space @ (prior.offset / sds)
    origin = values + prior.offset - score @ row_space * sds  # the prior's mean outside the row space
    quadratic = Quadratic(np.eye(len(row_space)), score)
    unit_sds = sds / (scale or 1.0)
    return ParameterBlock(vectors, origin, row_space / sds, row_space * sds, quadratic, scale, unit_sds)


def _invert_upper(upper: np.ndarray) -> np.ndarray:
    return linalg.solve_triangular(upper, np.eye(len(upper)), check_finite=False)
