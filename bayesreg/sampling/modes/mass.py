"""The check that the chains visited the mass that the mode search found."""

import numpy as np
from scipy.special import logsumexp

from bayesreg.draws import Draws, shift_group_intercepts
from bayesreg.sampling.modes.search import ModeSearch

_MIN_SHARE_OF_DRAWS = 0.01
_MAX_DRAWS_COMPARED = 1000


def find_missed_mass(search: ModeSearch, draws: Draws) -> str | None:
    """Describe the problem if the modes without draws have more mass than those with draws.

    `draws` has the sampler's own site names. A mode is visited if it is the nearest one to some of the
    draws, or if they surround its coefficients.
    """
    if len(search.modes) < 2:
        return None
    pooled, heaviest = draws.pool_chains(), search.modes[0]
    names = [site.name for site in heaviest.task.sites if site.name in pooled and site.kind != "effect"]
    step = len(pooled["coef"]) // _MAX_DRAWS_COMPARED + 1
    points = np.column_stack([pooled[name][::step] for name in names])
    shifted = (shift_group_intercepts(mode.task.resolved, mode.values, to_zero=True) for mode in search.modes)
    centres = np.array([np.hstack([values[name] for name in names]) for values in shifted])
    ranges = np.subtract(*np.quantile(points, [0.9, 0.1], axis=0)) + np.finfo(float).tiny
    distances = [np.square((points - centre) / ranges).sum(axis=1) for centre in centres]
    shares = np.bincount(np.argmin(distances, axis=0), minlength=len(centres)) / len(points)
    surrounded = (points.min(axis=0) <= centres) & (centres <= points.max(axis=0))
    visited = (shares >= _MIN_SHARE_OF_DRAWS) | surrounded[:, : len(heaviest.values["coef"])].all(axis=1)
    log_masses = np.array([mode.log_mass for mode in search.modes])
    gap = logsumexp(np.where(visited, -np.inf, log_masses)) - logsumexp(log_masses[visited])
    if not gap > search.log_mass_error:
        return None
    return (
        f"The mode search found a mode that the chains did not visit, whose log mass is about {gap:.3g} "
        "above that of the modes that they did. Look for a cluster of outliers, a slope that differs within "
        "and between groups, or a prior that contradicts the data."
    )
