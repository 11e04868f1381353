"""The optimal bridge sampling estimator of a normalising constant (Meng and Wong 1996)."""

import numpy as np
from scipy.optimize import brentq
from scipy.special import log_expit, logsumexp, softmax

from bayesreg.convergence.statistics import compute_ess

_BRACKET_MARGIN = 50.0  # in log density; beyond it every term of the estimating equation is saturated


def solve_bridge(posterior_ratios: np.ndarray, proposal_ratios: np.ndarray) -> tuple[float, float]:
    """Return the log of the normalising constant Z of a density p, and its Monte Carlo standard error.

    The arguments hold l = log(p / q) for a normalised proposal q: at MCMC draws from p, (chain, draw), and
    at independent draws from q, (draws,). With n1 the effective size of the first sample, n2 the size of
    the second, and f = expit(l - log Z + log(n1 / n2)), the estimate solves

        n1 * mean over p of (1 - f) = n2 * mean over q of f.

    Its variance is the sum of the squared relative errors of the two means (Fruehwirth-Schnatter 2004), the
    first at its own effective sample size. The error is infinite if the samples cannot overlap.
    """
    finite = proposal_ratios[np.isfinite(proposal_ratios)]
    if not (len(finite) and np.isfinite(posterior_ratios).all()):
        return np.nan, np.inf
    effective_size = min(float(compute_ess(posterior_ratios)), posterior_ratios.size)
    log_size_ratio = np.log(effective_size / len(proposal_ratios))

    def compute_log_terms(threshold: float) -> tuple[np.ndarray, np.ndarray]:
        return log_expit(threshold - posterior_ratios), log_expit(proposal_ratios - threshold)

    def compute_imbalance(threshold: float) -> float:
        posterior_terms, proposal_terms = compute_log_terms(threshold)
        log_weight = np.log(effective_size / posterior_terms.size)
        return logsumexp(posterior_terms) + log_weight - logsumexp(proposal_terms)

    extremes = posterior_ratios.min(), posterior_ratios.max(), finite.max()
    threshold = brentq(compute_imbalance, min(extremes) - _BRACKET_MARGIN, max(extremes) + _BRACKET_MARGIN)
    first, second = (softmax(terms) * terms.size for terms in compute_log_terms(threshold))  # of mean 1
    variance = first.var() / min(float(compute_ess(first)), first.size) + second.var() / second.size
    return float(threshold + log_size_ratio), float(np.sqrt(variance))
