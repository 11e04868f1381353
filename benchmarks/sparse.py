"""100 rows x 200 columns with 5 true signals, against `pm.sample` on the same graph."""

import warnings

import numpy as np

from benchmarks.harness import print_header, print_row, run_isolated, time_call
from benchmarks.tools import CORES
from benchmarks.workloads import simulate_predictors

PRIORS = ("spike_slab", "horseshoe", "r2d2", "laplace", "normal")
DATASET_COUNT, TIMEOUT_SECONDS = 20, 30


def simulate_data(seed):
    rng = np.random.default_rng(seed)
    X, truth = simulate_predictors(rng, 100, 200).to_numpy(), np.zeros(200)
    truth[rng.choice(200, 5, replace=False)] = rng.choice([-1, 1], 5) * rng.uniform(1.5, 3, 5)
    return {"X": X, "y": X @ truth + rng.normal(size=100)}, truth


def has_true_support(means, truth):
    """Return whether the five largest slopes in `means` are the nonzero ones in `truth`."""
    return set(np.argsort(-np.abs(means[1:]))[:5]) == set(np.flatnonzero(truth))


def measure_bayesreg(prior):
    import bayesreg as br

    def fit(seed):
        try:
            with warnings.catch_warnings(action="ignore"):
                return br.fit("y ~ X", simulate_data(seed)[0], prior=prior, seed=seed, progress=False)
        except br.ConvergenceError as error:
            return error.fit

    fit(DATASET_COUNT)
    seconds, passed, recovered = [], 0, 0
    for seed in range(DATASET_COUNT):
        elapsed, result = time_call(fit, seed)
        seconds.append(elapsed)
        passed += result.diagnostics.ok
        recovered += has_true_support(result.diagnostics.statistics["coef"]["mean"], simulate_data(seed)[1])
    return {"passed": passed, "recovered": recovered, "median": np.median(seconds), "max": max(seconds)}


def measure_pymc(prior):
    import arviz as az
    import pymc as pm

    import bayesreg as br

    graph = br.build("y ~ X", simulate_data(0)[0], prior=prior)
    seconds, idata = time_call(pm.sample, model=graph, chains=4, cores=CORES, random_seed=0, quiet=True)
    summary = az.summary(idata, var_names=["coef", "sigma"], round_to="none")
    divergences = int(idata.sample_stats["diverging"].sum())
    r_hat, ess = summary["r_hat"].max(), summary["ess_bulk"].min()
    return {"text": f"{seconds:.0f} s: R-hat {r_hat:.2f}, ESS {ess:.0f}, {divergences} divergent"}


def main():
    titles = "Recovered", "Median s", "Slowest s", "`pm.sample`, first data set"
    print_header("Prior", f"Passed, of {DATASET_COUNT}", *titles)
    for prior in PRIORS:
        result = run_isolated(measure_bayesreg, prior)
        peer = run_isolated(measure_pymc, prior, timeout=TIMEOUT_SECONDS)
        cells = (result[key] for key in ("passed", "recovered", "median", "max"))
        print_row(prior, *cells, peer["text"] if peer else f"stopped at {TIMEOUT_SECONDS} s")
