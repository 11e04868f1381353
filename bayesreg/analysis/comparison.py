"""Model comparison by expected log predictive density (ELPD)."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from bayesreg.analysis.pairing import Observations


def compute_total_and_se(pointwise: np.ndarray, observed: Observations) -> tuple[float, float]:
    """Return the weighted sum of `pointwise`, and its standard error over the sampling units."""
    has_weight = observed.weights > 0
    pointwise, weights = pointwise[has_weight], observed.weights[has_weight]
    total = float(weights @ pointwise)
    if not np.isfinite(total):
        return total, np.inf
    deviations = pointwise - total / weights.sum()
    if observed.units is None:
        unit_count, squares = weights.sum(), weights @ deviations**2
    else:
        units = np.unique_inverse(observed.units[has_weight]).inverse_indices
        unit_totals = np.bincount(units, weights * deviations)
        unit_count, squares = len(unit_totals), unit_totals @ unit_totals
    return total, float(np.sqrt(squares * unit_count / (unit_count - 1))) if unit_count > 1 else np.inf


def build_comparison_table(pointwise: Mapping[str, np.ndarray], observed: Observations) -> pd.DataFrame:
    """Return each model's `elpd`, `se`, `elpd_diff`, `dse` and `weight`, as in ArviZ, best model first."""
    totals = {name: compute_total_and_se(scores, observed) for name, scores in pointwise.items()}
    best = pointwise[max(totals, key=lambda name: totals[name][0])]
    rows = [(*totals[name], *compute_total_and_se(pointwise[name] - best, observed)) for name in totals]
    index = pd.Index(list(pointwise), name="model", tupleize_cols=False)
    table = pd.DataFrame(rows, index=index, columns=["elpd", "se", "elpd_diff", "dse"])
    table["weight"] = compute_stacking_weights(np.column_stack(list(pointwise.values())), observed.weights)
    return table.sort_values("elpd", ascending=False, kind="stable")


def compute_stacking_weights(pointwise: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the stacking weights (Yao et al. 2018) from the log densities `pointwise` (rows, models)."""
    from scipy.optimize import minimize

    densities, fractions = np.exp(pointwise - pointwise.max(axis=1, keepdims=True)), weights / weights.sum()

    def compute_loss(x: np.ndarray) -> tuple[float, np.ndarray]:
        mixture = densities @ x + 1e-12
        # With the penalty sum(x), the minimiser sums to 1 without an equality constraint.
        return x.sum() - fractions @ np.log(mixture), 1 - (fractions / mixture) @ densities

    count = pointwise.shape[1]
    options = {"ftol": 1e-15, "gtol": 1e-10}
    initial = np.full(count, 1 / count)
    x = minimize(compute_loss, initial, jac=True, bounds=[(0, None)] * count, options=options).x
    return x / x.sum()
