"""Reference distributions that SciPy lacks, assembled from SciPy's, with the same methods."""

import numpy as np
from scipy import optimize, special, stats


class EndInflated:
    """Point masses `zero` at 0 and `one` at 1, and the remaining mass on the positive values of `base`."""

    def __init__(self, base, zero, one=0.0):
        self.base, self.zero, self.one = base, zero, one
        self.weight = (1 - zero - one) / base.sf(0)

    def pmf(self, y):
        diffuse = self.weight * self.base.pmf(y) if hasattr(self.base, "pmf") else 0.0
        return np.where(y == 0, self.zero, diffuse + self.one * (y == 1))

    def logpmf(self, y):
        return np.log(self.pmf(y))

    def logpdf(self, y):
        return np.log(np.where(self.pmf(y) > 0, self.pmf(y), self.weight * self.base.pdf(y)))

    def cdf(self, y):
        diffuse = self.weight * (self.base.cdf(y) - self.base.cdf(0))
        return (self.zero + diffuse + self.one * (y >= 1)) * (y >= 0)

    def ppf(self, level):
        interior = self.base.ppf(
            np.clip(self.base.cdf(0) + np.subtract(level, self.zero) / self.weight, 0, 1)
        )
        return np.where(np.less_equal(level, self.zero), 0.0, interior)

    def mean(self):
        return self.one + self.weight * self.base.mean()

    def var(self):
        return self.one + self.weight * (self.base.var() + self.base.mean() ** 2) - self.mean() ** 2


def build_zero_inflated(base, zero_prob):
    return EndInflated(base, zero_prob + (1 - zero_prob) * base.pmf(0))


def build_ordered_beta(mu, nu, zero_prob, one_prob):
    eta, lower, upper = (
        special.logit(mu),
        special.logit(zero_prob),
        -special.logit((1 - zero_prob) * one_prob),
    )
    return EndInflated(
        stats.beta(nu * mu, nu * (1 - mu)), special.expit(lower - eta), special.expit(eta - upper)
    )


def build_skew_normal(mu, sigma, skew):
    skewness = stats.halfnorm.stats(moments="s") * skew / np.hypot(1, skew)
    shape = optimize.brentq(lambda shape: stats.skewnorm.stats(shape, moments="s") - skewness, -1e3, 1e3)
    scale = sigma / stats.skewnorm.std(shape)
    return stats.skewnorm(shape, mu - scale * stats.skewnorm.mean(shape), scale)
