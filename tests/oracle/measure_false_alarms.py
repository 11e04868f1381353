"""Measure how often `compare_exact` flags correct fits and perturbed ones, for the table in the docs."""

from collections import Counter
from dataclasses import replace

import numpy as np

import bayesreg as br
from bayesreg.draws import Draws

CHANGES = {
    "none": lambda x: x,
    "mean + 0.15 sd": lambda x: x + 0.15 * x.std(),
    "sd + 15%": lambda x: x.mean() + 1.15 * (x - x.mean()),
    "sd - 15%": lambda x: x.mean() + 0.85 * (x - x.mean()),
    "correlations removed": lambda x: np.roll(x, 1, axis=0),
}


GROUP_FORMULAS = ["y ~ x + (1 | g)", "y ~ x + (1 | g) + (1 | h)", "y ~ x + (x | g)"]


def measure_with_groups(fit_count=60):
    flagged = Counter()
    for seed in range(fit_count):
        rng = np.random.default_rng(seed)
        level_count, sd = (4, 6, 10, 20)[seed % 4], (0, 0.3, 1, 1, 3)[seed % 5]
        g, h = np.indices((level_count, 5)).reshape(2, -1)
        x, effects = rng.normal(1, 1, len(g)), sd * rng.normal(size=(3, 20))
        y = x + effects[0, g] + effects[1, h] * (seed % 3 == 1) + effects[2, g] * x * (seed % 3 == 2)
        data = {"g": g, "h": h, "x": x, "y": y + rng.normal(size=len(g))}
        fit = br.fit(GROUP_FORMULAS[seed % 3], data, seed=seed)
        agreement = br.compare_exact(fit)
        flagged["none"] += not agreement.ok
        effects = fit.draws.values["g_effect"].copy()
        effects[..., 0, 0] += 0.2 * effects[..., 0, 0].std()
        draws = Draws({**fit.draws.values, "g_effect": effects}, fit.draws.stats)
        flagged["effect + 0.2 sd"] += not br.compare_exact(replace(fit, draws=draws)).ok
        print(seed, agreement.verdict, flush=True)
    for name, count in flagged.items():
        print(f"With groups, {name}: {count} of {fit_count} flagged")


def main():
    flagged = Counter()
    for seed in range(200):
        rng = np.random.default_rng(seed)
        n, p = (10, 30, 100, 1000)[seed % 4], (1, 2, 3, 5, 8)[seed % 5]
        X = rng.normal(1, 1, (n, p)) + rng.normal(size=(n, 1))
        fit = br.fit("y ~ X", {"X": X, "y": X @ rng.normal(size=p) + rng.normal(size=n)}, seed=seed)
        for name, change in CHANGES.items():
            coef = fit.draws.values["coef"].copy()
            coef[..., 1] = change(coef[..., 1])
            draws = Draws({**fit.draws.values, "coef": coef}, fit.draws.stats)
            flagged[name] += not br.compare_exact(replace(fit, draws=draws)).ok
    for name, count in flagged.items():
        print(f"{name}: {count} of 200 flagged")


if __name__ == "__main__":
    main()
    measure_with_groups()
