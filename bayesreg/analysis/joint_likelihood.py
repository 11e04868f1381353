"""The joint log likelihood of the training rows."""

import numpy as np

from bayesreg.analysis.blocks import map_blocks, sum_blocks
from bayesreg.analysis.posterior import (
    Posterior,
    get_all_rows,
    get_correlated_noise,
    get_row_weights,
    remove_adjustment,
    select_draws,
)
from bayesreg.analysis.response import build_responses, condition_responses, get_noise_draws


def compute_joint_loglik(posterior: Posterior) -> np.ndarray:
    """Return (draws,): the joint log density of all training rows, up to a constant."""
    posterior = remove_adjustment(posterior)
    design = get_all_rows(posterior, "The log likelihood")
    if not (noise := get_correlated_noise(posterior)):
        responses_at, weights = condition_responses(posterior), get_row_weights(design)
        return sum_blocks(posterior, len(design), lambda i: responses_at(i).compute_loglik() @ weights[i])
    arrays = noise.prepare_arrays(design)

    def compute_block(draws: slice) -> np.ndarray:
        subset = select_draws(posterior, draws)
        responses, arguments = build_responses(subset, design), get_noise_draws(subset)
        whitened = noise.whiten_values(responses.compute_residuals(), arrays, **arguments)
        log_sigma = np.broadcast_to(np.log(responses.noise_scale()), whitened.shape).sum(axis=1)
        log_scale = log_sigma + noise.compute_log_determinant(arrays, **arguments) / 2
        return -np.vecdot(whitened, whitened) / 2 - log_scale

    # Whitening takes all rows at once, so the blocks are of draws.
    return np.concatenate(list(map_blocks(compute_block, posterior.n_draws, len(design), cores=1)))
