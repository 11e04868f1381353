"""The initial values of smooths.

The posterior of a curve with many cycles has a second, minor mode at a flat curve, far from the first.
Starting at the maximum of the marginal likelihood, with the noise of least squares, avoids it.
"""

from collections.abc import Iterator

import numpy as np

from bayesreg.graph.problem import Predictor
from bayesreg.priors import Smooth
from bayesreg.resolve.moments import solve_least_squares
from bayesreg.resolve.targets import Target
from bayesreg.sites import Values

_SCALE_MULTIPLES = np.exp(
    np.arange(0.0, 16.0, 0.5)
)  # of the sd at which a smooth varies as the response does
_LENGTH_MULTIPLES = (1.0, 0.2, 0.04)


def initialise_smooths(predictor: Predictor, target: Target, coefficients: np.ndarray) -> Values:
    """Return the smooths' hyperparameters, and the ridge fit under them to the fit of `coefficients`.

    Least squares in a nearly collinear basis has coefficients that are large enough to lose all precision.
    """
    blocks = [(block, block.prior) for block in predictor.blocks if isinstance(block.prior, Smooth)]
    if not blocks:
        return {}
    rows = target.columns.r_factor[:, 1:] / target.noise_sd
    fitted, point, penalties = rows @ coefficients, dict[str, np.ndarray](), np.zeros(len(coefficients))
    others = np.delete(rows, np.concatenate([block.indices for block, _ in blocks]), axis=1)
    residuals = fitted - others @ solve_least_squares(others, fitted).coefficients if others.size else fitted
    for block, prior in blocks:
        units = target.columns.rms[block.indices] / target.scale
        candidates = _iterate_candidates(prior, rows[:, block.indices], residuals, units)
        _, values, sds = max(candidates, key=lambda candidate: candidate[0])
        point |= {block.format_site(key): np.array(value) for key, value in values.items()}
        penalties[block.indices] = 1 / sds
    ridge = solve_least_squares(np.vstack([rows, np.diag(penalties)]), np.pad(fitted, (0, len(penalties))))
    return point | {predictor.site: ridge.coefficients}


def _iterate_candidates(
    prior: Smooth, rows: np.ndarray, residuals: np.ndarray, units: np.ndarray
) -> Iterator[tuple[float, dict[str, float], np.ndarray]]:
    """For each trial length scale, yield the best log marginal likelihood, its hyperparameters and sds.

    `rows` and `residuals` have unit noise. `units` is the inverse of each coefficient's natural scale.
    """
    typical = prior.get_typical_lengths()
    for multiple in _LENGTH_MULTIPLES[: None if typical else 1]:
        lengths = {name: multiple * value for name, value in typical.items()}
        sds = prior.compute_relative_sds(lengths, len(units))
        directions, singular_values, _ = np.linalg.svd(rows * sds, full_matrices=False)
        scales = _SCALE_MULTIPLES[: 1 if typical else None] / np.linalg.norm(sds * units)
        ratios = np.outer(scales, singular_values) ** 2
        gains = ((residuals @ directions) ** 2 * ratios / (1 + ratios) - np.log1p(ratios)).sum(axis=1) / 2
        yield gains.max(), {"scale": scales[gains.argmax()], **lengths}, scales[gains.argmax()] * sds
