"""What summaries and checks need of a model's smooths."""

from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np

from bayesreg.analysis.posterior import BoundModel, Posterior
from bayesreg.design.terms.smooths import SmoothBlock


@dataclass(frozen=True)
class SmoothFit:
    """A smooth under a posterior."""

    smooth: SmoothBlock
    row: str  # of the summary, for `edf`
    edf: np.ndarray  # (chain, draw)
    scores: np.ndarray  # (rows,): the log likelihood's derivative in the predictor, uncorrelated across rows


_cache: WeakKeyDictionary[Posterior, list[SmoothFit]] = WeakKeyDictionary()


def list_basis_rows(model: BoundModel) -> list[str]:
    """Return the rows of the smooths' basis coefficients, which summaries leave out."""
    encoder = model.design.encoder
    return [
        encoder.predictors[name].format_label(encoder.predictors[name].names[column])
        for name, smooth, _ in model.resolved.list_smooths(encoder)
        for column in smooth.columns.flat
    ]


def get_smooth_fits(posterior: Posterior) -> list[SmoothFit]:
    """Return the fit of each smooth. They are cached while `posterior` lives."""
    if not posterior.resolved.list_smooths(posterior.design.encoder):
        return []
    if posterior not in _cache:
        from bayesreg.analysis.smoother_trace import (
            compute_smooth_fields,
        )  # imports the sampler, which is slow

        _cache[posterior] = [SmoothFit(*fields) for fields in compute_smooth_fields(posterior)]
    return _cache[posterior]
