"""Mixed models by dense algebra on a Gauss-Legendre grid, with no code from the oracle."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import optimize, special, stats


def build_scale_rule(low, high, count, log_prior):
    """Return the values and log weights of a rule in the square root of a scale, which may start at 0."""
    nodes, weights = special.roots_legendre(count)
    half_width = (np.sqrt(high) - np.sqrt(low)) / 2
    roots = np.sqrt(low) + half_width * (nodes + 1)
    return roots**2, np.log(2 * roots * weights * half_width) + log_prior(roots**2)


def build_correlation_rule(count, shape=1.0, low=-1.0, high=1.0):
    """Return a rule in the arcsine of a correlation r, such that (r + 1) / 2 is Beta(shape, shape)."""
    nodes, weights = special.roots_legendre(count)
    half_width = (np.arcsin(high) - np.arcsin(low)) / 2
    angles = np.arcsin(low) + half_width * (nodes + 1)
    log_prior = stats.beta.logpdf(np.sin(angles), shape, shape, loc=-1, scale=2)
    return np.sin(angles), np.log(weights * half_width * np.cos(angles)) + log_prior


def build_dummies(labels, *columns):
    """Return the columns of a group term, in order of varying column and then of sorted level."""
    dummies = pd.get_dummies(np.asarray(labels)).to_numpy(dtype=float)
    return np.hstack([dummies * np.reshape(column, (-1, 1)) for column in columns or [1.0]])


@dataclass
class DensePosterior:
    values: dict  # each unknown's value at every node
    weights: np.ndarray
    means: np.ndarray  # (nodes, targets)
    variances: np.ndarray
    log_evidence: float

    def compute_moments(self, values):
        mean = self.weights @ values
        return mean, np.sqrt(self.weights @ (values - mean) ** 2)

    def summarise_targets(self, added_variance=0.0):
        """Return (targets, 4): the mean, the sd and the ends of the 94% HDI."""
        kept = self.weights > 1e-10
        weights, means = self.weights[kept], self.means[kept]
        sds, rows = np.sqrt(self.variances + added_variance)[kept], []
        for centres, scales in zip(means.T, sds.T, strict=True):
            mean = weights @ centres
            sd = np.sqrt(weights @ (scales**2 + (centres - mean) ** 2))

            def compute_residuals(ends, centres=centres - mean, scales=scales, sd=sd):
                z = (sd * ends[:, None] - centres) / scales
                log_density = np.log(np.exp(-(z**2) / 2) / scales @ weights)
                return [np.diff(special.ndtr(z) @ weights)[0] - 0.94, np.diff(log_density)[0]]

            rows.append([mean, sd, *(mean + sd * optimize.root(compute_residuals, [-1.8, 1.8]).x)])
        return np.array(rows)


def integrate_dense(rules, build_model):
    """Integrate over the product of `rules`, by name.

    `build_model` takes each unknown as an array (nodes, 1, 1). It returns the covariance of the response less
    its prior mean, that residual, the targets' covariance with it, and their prior means and variances.
    """
    grids = np.indices([len(values) for values, _ in rules.values()]).reshape(len(rules), -1)
    values = {name: rule[0][grid] for (name, rule), grid in zip(rules.items(), grids, strict=True)}
    log_weights = sum(rule[1][grid] for rule, grid in zip(rules.values(), grids, strict=True))
    parts = []
    for rows in np.array_split(np.arange(len(log_weights)), len(log_weights) // 200 + 1):
        unknowns = {name: array[rows, None, None] for name, array in values.items()}
        total, residual, cross, prior_mean, prior_variance = build_model(**unknowns)
        precision = np.linalg.inv(total)
        gain = cross @ precision
        log_density = -(precision @ residual @ residual + np.linalg.slogdet(2 * np.pi * total)[1]) / 2
        parts.append((log_density, prior_mean + gain @ residual, prior_variance - np.vecdot(gain, cross)))
    log_density, means, variances = map(np.concatenate, zip(*parts, strict=True))
    log_weights = log_weights + log_density
    return DensePosterior(
        values, special.softmax(log_weights), means, variances, special.logsumexp(log_weights)
    )


def describe_linear_model(design, y, prior_covariance, noise_covariance, targets):
    """Return what `integrate_dense` needs for the `targets @ unknowns` of a model with prior mean zero."""
    cross = targets @ prior_covariance
    total = design @ prior_covariance @ design.T + noise_covariance
    return total, y, cross @ design.T, 0.0, np.vecdot(cross, targets)


def stack_blocks(*blocks):
    """Return the block diagonal matrices (nodes, size, size) of matrices and stacks of matrices."""
    sizes = [np.shape(block)[-1] for block in blocks]
    stacked = np.zeros((max(len(b) if b.ndim == 3 else 1 for b in blocks), sum(sizes), sum(sizes)))
    for block, end, size in zip(blocks, np.cumsum(sizes), sizes, strict=True):
        stacked[:, end - size : end, end - size : end] = block
    return stacked


def build_slope_covariance(intercept_sd, slope_sd, correlation, level_count):
    """Return the covariance of the effects of `build_dummies(labels, 1, x)`."""
    covariance = intercept_sd * slope_sd * correlation
    return np.kron(np.block([[intercept_sd**2, covariance], [covariance, slope_sd**2]]), np.eye(level_count))
