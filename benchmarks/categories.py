"""Ordinal and categorical refits against Bambi: CPU seconds for each 1,000 effective draws."""

import time

import numpy as np
import pandas as pd

from benchmarks.harness import format_ratio, print_header, print_row
from benchmarks.workloads import simulate_predictors

COLUMN_COUNT = 5
FORMULA = "y ~ " + " + ".join(f"x{k}" for k in range(COLUMN_COUNT))
MAX_ROWS_FOR_FOUR_CHAINS = 5000  # above it, Bambi runs one chain, since sampling dominates its cost


def simulate_table(kind, row_count, seed):
    """Return rows with five ordered categories, or three unordered ones."""
    rng = np.random.default_rng(seed)
    table = simulate_predictors(rng, row_count, COLUMN_COUNT)
    eta = table.to_numpy() @ rng.normal(size=(COLUMN_COUNT, 3)) / np.sqrt(COLUMN_COUNT)
    if kind == "ordinal":
        codes = np.digitize(eta[:, 0] + rng.logistic(size=row_count), [-1.5, -0.5, 0.5, 1.5])
    else:
        codes = (eta + rng.gumbel(size=eta.shape)).argmax(axis=1)
    labels = list("abcde"[: codes.max() + 1])
    return table.assign(y=pd.Categorical.from_codes(codes, labels, ordered=kind == "ordinal"))


def fit_bayesreg(kind, table, seed):
    """Return the smallest bulk ESS, and the leapfrog steps for each draw."""
    import bayesreg as br

    fit = br.fit(FORMULA, table, likelihood=kind, seed=seed, cores=1, progress=False)
    return fit.summary()["ess_bulk"].min(), fit.draws.stats["n_steps"].mean()


def fit_bambi(kind, table, seed):
    import arviz as az
    import bambi as bmb

    model = bmb.Model(FORMULA, table, family="cumulative" if kind == "ordinal" else kind)
    chains = 4 if len(table) <= MAX_ROWS_FOR_FOUR_CHAINS else 1
    options = {"chains": chains, "cores": 1, "random_seed": seed, "progressbar": False}
    idata = model.fit(inference_method="nutpie", nuts={"adaptation": "low_rank"}, **options)
    return az.summary(idata, round_to="none")["ess_bulk"].min(), float(
        idata["sample_stats"]["n_steps"].mean()
    )


def measure_refit(fit, kind, row_count):
    """Return the CPU seconds, those for each 1,000 effective draws, and the steps for each draw."""
    table, started = simulate_table(kind, row_count, 1), time.process_time()
    ess, steps = fit(kind, table, 1)
    seconds = time.process_time() - started
    return seconds, 1000 * seconds / ess, steps


def main():
    titles = "CPU s", "CPU s per 1,000 ESS", "Steps"
    print_header("Likelihood", "Rows", *titles, *(f"Bambi: {title}" for title in titles), "Speedup")
    for kind in ("ordinal", "categorical"):
        for fit in (fit_bayesreg, fit_bambi):
            fit(kind, simulate_table(kind, 200, 0), 0)
        for row_count in (500, 20_000):
            actual, peer = (measure_refit(fit, kind, row_count) for fit in (fit_bayesreg, fit_bambi))
            print_row(kind, f"{row_count:,}", *actual, *peer, format_ratio(peer[1] / actual[1]))
