"""Predictions for an ordinal or categorical response, which have an axis of categories."""

import numpy as np
import pandas as pd

from bayesreg.analysis.blocks import map_blocks
from bayesreg.analysis.intervals import check_prob, summarise_draws
from bayesreg.analysis.posterior import BoundModel, Posterior
from bayesreg.analysis.response import Responses, forecast_responses
from bayesreg.design.encoder import Design

CATEGORY = "category"  # the name of the index level, and of the dimension


def get_categories(model: BoundModel) -> tuple[str, ...]:
    """Return the response's categories; none unless the likelihood is ordinal or categorical."""
    return model.design.encoder.response.categories


def expand_index(index: pd.Index, categories: tuple[str, ...]) -> pd.Index:
    """Return `index` with each entry repeated for every category, in a last level; unchanged without any."""
    if not categories:
        return index
    levels = [index.get_level_values(level).repeat(len(categories)) for level in range(index.nlevels)]
    repeated = pd.MultiIndex.from_arrays(levels)
    codes = [*repeated.codes, np.tile(np.arange(len(categories)), len(index))]
    return pd.MultiIndex([*repeated.levels, categories], codes, names=[*index.names, CATEGORY])


def summarise_probabilities(
    posterior: Posterior, rows: Design, prob: float, seed: int, omitted: tuple[int, ...]
) -> pd.DataFrame:
    """Return the moments and HDI of each row's probability of each category.

    The effects of the group terms whose indices are in `omitted` are 0.
    """
    check_prob(prob)
    categories, responses_at = get_categories(posterior), forecast_responses(posterior, rows, seed, omitted)

    def summarise_block(block: slice) -> dict[str, np.ndarray]:
        tables = [summarise_draws(draws, prob) for draws in responses_at(block).compute_probabilities()]
        return {name: np.column_stack([table[name] for table in tables]).ravel() for name in tables[0]}

    width = posterior.n_draws * len(categories)
    parts = list(map_blocks(summarise_block, len(rows), width, posterior.settings.cores))
    columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    return pd.DataFrame(columns, index=expand_index(rows.frame.index, categories), copy=False)


def compute_reported_predictors(posterior: Posterior, responses: Responses) -> np.ndarray:
    """Return the linear predictor as the summary defines it, for any likelihood.

    An ordinal one has no intercept. A categorical one is (draws, rows, categories), with 0 for the reference.
    """
    if posterior.resolved.likelihood.internal_coefficients:
        return responses.eta - posterior.pooled["coef"][:, :1]
    if get_categories(posterior):
        return np.stack([np.zeros_like(responses.eta), *responses.predictors.values()], axis=-1)
    return responses.eta


def decode_categories(model: BoundModel, indices: np.ndarray) -> np.ndarray:
    """Return the category at each of `indices` as the data hold it: a number or a label. NaN stays NaN."""
    encoder = model.design.encoder
    dtype = float if encoder.inputs[encoder.response.column].kind == "number" else object
    values = np.array([*encoder.response.categories, np.nan], dtype=object).astype(dtype)
    return values[np.nan_to_num(indices, nan=-1).astype(int)]
