"""The figure of `verify_posterior`: histograms of the draws under the estimated densities."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
import pandas as pd
from scipy import special

from bayesreg.plots.agreement import AgreementPanel, draw_agreement

_BANDWIDTH = 0.015  # as a fraction of the axis


def draw_verification(
    draws: Mapping[str, np.ndarray],
    levels: np.ndarray,
    quantiles: Mapping[str, np.ndarray],
    differences: pd.DataFrame,
    notes: Sequence[str],
) -> np.ndarray:
    """Draw one Axes for each of `draws`, with the density that its `quantiles` at `levels` imply.

    `differences` has each quantity's largest `gap`, and its largest `ratio` of a gap to its limit.
    """
    panels = [
        AgreementPanel(
            name,
            values.ravel(),
            partial(_interpolate_cdf, quantiles[name], levels),
            partial(_interpolate_quantiles, quantiles[name], levels),
            differences.loc[name, "gap"],
        )
        for name, values in draws.items()
    ]
    limit = np.nextafter(min(differences.loc[differences["ratio"] > 1, "gap"], default=np.inf), 0)
    axes = draw_agreement(panels, limit, None, "", notes)
    axes[0].figure.legends[0].get_texts()[-1].set_text("Reference")
    return axes


def _interpolate_cdf(quantiles: np.ndarray, levels: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return the CDF at evenly spaced `points`, smoothed over about one bin of the histogram."""
    offsets = np.ptp(points) * _BANDWIDTH * special.ndtri((np.arange(25) + 0.5) / 25)
    return np.interp(points[..., None] + offsets, quantiles, levels).mean(axis=-1)


def _interpolate_quantiles(quantiles: np.ndarray, levels: np.ndarray, requested: np.ndarray) -> np.ndarray:
    return np.interp(requested, levels, quantiles)[None]
