"""Power-scaling sensitivity of the posterior to the prior and the likelihood (Kallioinen et al. 2024)."""

import numpy as np
import pandas as pd

from bayesreg.analysis.joint_likelihood import compute_joint_loglik
from bayesreg.analysis.posterior import Posterior, remove_adjustment
from bayesreg.analysis.summary import get_parameter_draws

_POWERS = (0.99, 1.01)
_THRESHOLD = 0.05


def compute_log_prior(posterior: Posterior) -> np.ndarray:
    """Return (draws,): the log density of the top-level priors."""
    from bayesreg import graph

    return graph.compute_log_prior(posterior.resolved, remove_adjustment(posterior).pooled)


def compute_prior_sensitivity(posterior: Posterior) -> pd.DataFrame:
    """Return each parameter's sensitivity to the prior and to the likelihood, with a diagnosis."""
    parameters = get_parameter_draws(remove_adjustment(posterior))
    draws = np.reshape(list(parameters.values()), (len(parameters), posterior.n_draws))
    likelihood = _compute_sensitivity(draws, compute_joint_loglik(posterior))
    prior = _compute_sensitivity(draws, compute_log_prior(posterior))
    conditions = [prior < _THRESHOLD, likelihood < _THRESHOLD]
    diagnosis = np.select(conditions, ["ok", "strong prior, weak data"], "prior and data conflict")
    columns = {"prior": prior, "likelihood": likelihood, "diagnosis": diagnosis}
    return pd.DataFrame(columns, index=pd.Index(list(parameters), name="parameter"))


def _compute_sensitivity(draws: np.ndarray, log_density: np.ndarray) -> np.ndarray:
    from arviz_stats.base import array_stats

    # Powers so near 1 give nearly equal weights, which need no smoothing.
    centred = log_density - log_density.mean()
    lower, upper = (np.broadcast_to(np.exp((power - 1) * centred), draws.shape) for power in _POWERS)
    return array_stats.power_scale_sense(draws, lower, upper, *_POWERS, chain_axis=None, draw_axis=-1)
