"""The data sets. Simulated predictors are Normal with correlation 0.8 ** |i - j|."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd


@dataclass(frozen=True)
class Workload:
    """`table` has the response `y`, the `predictors`, and a column `g` if there are groups."""

    table: pd.DataFrame
    likelihood: str = "normal"

    @property
    def predictors(self):
        return [name for name in self.table if name not in ("y", "g")]

    @property
    def formula(self):
        return "y ~ " + " + ".join(self.predictors + ["(1 | g)"] * ("g" in self.table))


def simulate_predictors(rng, n_rows, n_columns, correlation=0.8):
    lags = np.abs(np.subtract.outer(range(n_columns), range(n_columns)))
    values = rng.normal(size=(n_rows, n_columns)) @ np.linalg.cholesky(correlation**lags).T
    return pd.DataFrame(values, columns=[f"x{k}" for k in range(n_columns)])


def simulate_workload(seed, n_rows, n_columns, likelihood="normal", n_groups=0):
    rng = np.random.default_rng(seed)
    table = simulate_predictors(rng, n_rows, n_columns)
    eta = 0.5 + table.to_numpy() @ rng.normal(size=n_columns) / np.sqrt(n_columns)
    if n_groups:
        index = rng.integers(n_groups, size=n_rows)
        table["g"], eta = [f"g{k}" for k in index], eta + 0.5 * rng.normal(size=n_groups)[index]
    probability, rate = 1 / (1 + np.exp(-eta)), np.exp(eta / 2)
    draw = {
        "student_t": lambda: eta + rng.standard_t(4, n_rows),
        "bernoulli": lambda: rng.binomial(1, probability),
        "beta": lambda: rng.beta(20 * probability, 20 * (1 - probability)).clip(1e-9, 1 - 1e-9),
        "poisson": lambda: rng.poisson(rate),
        "negative_binomial": lambda: rng.poisson(rng.gamma(3, rate / 3)),
        "gamma": lambda: rng.gamma(3, rate / 3),
        "log_normal": lambda: rate * rng.lognormal(size=n_rows),
    }.get(likelihood, lambda: eta + rng.normal(size=n_rows))
    return Workload(table.assign(y=draw()), likelihood)


def load_workload(seed, path, **names):
    """Load a posteriordb table. Each `seed` shuffles the rows and jitters the response, to vary the data."""
    table = pd.read_csv(Path(os.environ["BAYESREG_REFERENCE"], "posteriordb", path)).rename(columns=names)
    table["y"] += 0.01 * table["y"].std() * np.random.default_rng(seed).normal(size=len(table))
    return Workload(table.sample(frac=1, random_state=seed, ignore_index=True))


REFITS = {
    "line, 30 x 1": lambda seed: simulate_workload(seed, 30, 1),
    "diamonds, 5,000 x 24": lambda seed: load_workload(seed, "diamonds-diamonds/data.csv"),
    "Gaussian, 100,000 x 50": lambda seed: simulate_workload(seed, 100_000, 50),
    "radon, 12,573 rows in 386 groups": lambda seed: load_workload(
        seed, "radon.csv", log_radon="y", county="g"
    ),
    "logistic, 20,000 x 20": lambda seed: simulate_workload(seed, 20_000, 20, "bernoulli"),
    "Student-t, 20,000 x 10": lambda seed: simulate_workload(seed, 20_000, 10, "student_t"),
}
