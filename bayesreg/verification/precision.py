"""An equivalence test: whether a comparison that found no difference was precise enough to find one."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from bayesreg.verification.comparison import INTERVALS, QUANTILES, Quantities

MEAN_SHIFT, SD_RATIO = 0.2, 0.8
# Each fault is a shift, in posterior sds, and a factor on the deviations from the mean.
_FAULTS = {
    f"a mean that is {MEAN_SHIFT} sd too high": (MEAN_SHIFT, 1.0),
    f"a mean that is {MEAN_SHIFT} sd too low": (-MEAN_SHIFT, 1.0),
    f"an sd that is scaled by {SD_RATIO}": (0.0, SD_RATIO),
}
_MIN_MARGIN = 2.0  # in MCSE; draws with a fault fall this far short of its expected gap 2.3% of the time


def find_unexcluded_faults(table: pd.DataFrame, draws: Quantities) -> Iterator[tuple[str, str]]:
    """Yield each quantity and fault that the comparison in `table` does not rule out.

    A fault is ruled out if the statistic that is most sensitive to it has a `gap` well short of the gap that
    the fault would cause. The choice of that statistic does not depend on the gaps.
    """
    rows: dict[str, dict[str, np.ndarray]] = {}
    for (name, statistic), row in zip(
        table.index, table[["reference", "mcse", "gap"]].to_numpy(), strict=True
    ):
        rows.setdefault(name, {})[statistic] = row
    for name in filter(rows.__contains__, draws):
        references = {statistic: row[0] for statistic, row in rows[name].items()}
        for fault, (shift, ratio) in _FAULTS.items():
            changes = _predict_changes(references, draws[name], shift, ratio)
            _, errors, gaps = np.array([rows[name][statistic] for statistic in changes]).T
            with np.errstate(all="ignore"):
                expected = np.nan_to_num(np.array(list(changes.values())) / errors, posinf=0, neginf=0)
            best = np.abs(expected).argmax()
            if not np.sign(expected[best]) * (expected[best] - gaps[best]) > _MIN_MARGIN:
                yield name, fault


def _predict_changes(
    references: dict[str, float], draws: np.ndarray, shift: float, ratio: float
) -> dict[str, float]:
    """Return the change that a fault makes to each statistic whose true value is in `references`."""
    mean, sd = references["mean"], references["sd"]
    if not np.isfinite(sd):
        mean, sd = draws.mean(), draws.std()
    changes = {"mean": shift * sd, "sd": (ratio - 1) * sd}
    changes |= {name: shift * sd + (ratio - 1) * (references[name] - mean) for name in QUANTILES}
    faulty = mean + shift * sd + ratio * (draws - mean)
    for index, name in enumerate(INTERVALS):
        if name in references:
            low, high = references[QUANTILES[index]], references[QUANTILES[-1 - index]]
            changes[name] = np.mean((low < faulty) & (faulty < high)) - np.mean(
                (low < draws) & (draws < high)
            )
    return changes
