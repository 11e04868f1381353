"""Band coverage of smooths on simulated curves, and CPU time against mgcv and PyMC's HSGP.

Usage: python -m benchmarks.smooths coverage [REPEATS] | mgcv [ROWS ...] | pymc [ROWS ...]
"""

import shutil
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import bayesreg as br
from benchmarks import tools
from benchmarks.harness import format_ratio, print_header, print_row, run_process
from benchmarks.survival import measure_fit

CURVES = {
    "line": lambda x: 2 * x - 1,
    "1 cycle": lambda x: np.sin(2 * np.pi * x),
    "bump": lambda x: 2 * np.exp(-(((x - 0.4) / 0.07) ** 2)),
    "kink": lambda x: 4 * np.abs(x - 0.5) - 1,
    "8 cycles": lambda x: np.sin(16 * np.pi * x),
}
R_FAMILIES = {"normal": "gaussian", "poisson": "poisson"}
SIZES = (500, 50_000)
MIN_PEER_SECONDS = 0.1


def simulate_curve(curve, likelihood, size, seed):
    rng = np.random.default_rng(seed)
    mu = CURVES[curve](x := rng.uniform(size=size))
    y = rng.normal(mu, 0.5) if likelihood == "normal" else rng.poisson(mu := np.exp(1 + mu))
    return pd.DataFrame({"x": x, "y": y, "mu": mu})


def measure_coverage(repeats=20):
    """Print the share of 300 rows whose 94% HDI contains the true mean, averaged over data sets."""
    print_header("Term", "Likelihood", *CURVES, "Divergences", "Failed checks")
    for term, likelihood in ("s(x)", "normal"), ("gp(x)", "normal"), ("s(x)", "poisson"):
        shares, diagnostics = {curve: [] for curve in CURVES}, []
        for index, curve in enumerate([*CURVES] * repeats):
            table = simulate_curve(curve, likelihood, 300, index)
            fit = br.fit(f"y ~ {term}", table, likelihood=likelihood, seed=index, progress=False)
            band = fit.predict(table)
            shares[curve].append(table["mu"].between(band["hdi_low"], band["hdi_high"]).mean())
            diagnostics.append(fit.diagnostics)
        counts = sum(entry.divergences for entry in diagnostics), sum(not entry.ok for entry in diagnostics)
        print_row(term, likelihood, *(f"{np.mean(values):.2f}" for values in shares.values()), *counts)


def fit_bayesreg(term, table, seed, likelihood="normal"):
    fit = br.fit(f"y ~ {term}", table, likelihood=likelihood, seed=seed, progress=False)
    fit.summary()
    ess = min(statistics["ess_bulk"].min() for statistics in fit.diagnostics.statistics.values())
    return ess, fit.draws.stats["n_steps"].mean()


def fit_pymc(table, seed):
    """Fit the HSGP on which Bambi's `hsgp` is built. Bambi's own term raises a TypeError under PyMC 6."""
    import arviz as az
    import pymc as pm

    with pm.Model():
        kernel = pm.Exponential("sd", 1) ** 2 * pm.gp.cov.ExpQuad(1, pm.InverseGamma("length", 3, 1))
        basis, root_spectrum = pm.gp.HSGP(m=[20], c=1.5, cov_func=kernel).prior_linearized(
            table[["x"]].values
        )
        mu = pm.Normal("Intercept", 0, 2.5) + basis @ (root_spectrum * pm.Normal("weights", shape=20))
        pm.Normal("y", mu, pm.HalfStudentT("sigma", nu=4, sigma=1), observed=table["y"])
        idata = pm.sample(nuts_sampler="nutpie", **tools.get_sampler_options("low rank", seed))
    return az.summary(idata, round_to="none")["ess_bulk"].min(), float(
        idata["sample_stats"]["n_steps"].mean()
    )


def compare_with_mgcv(*sizes):
    print_header("Likelihood", "Rows", "bayesreg, s", "mgcv, s", "Ratio")
    for likelihood, family in R_FAMILIES.items():
        fit_bayesreg("s(x)", simulate_curve("1 cycle", likelihood, 500, 0), 0, likelihood)
        for size in sizes or SIZES:
            table, started = simulate_curve("1 cycle", likelihood, size, 1), time.perf_counter()
            fit_bayesreg("s(x)", table, 1, likelihood)
            seconds = time.perf_counter() - started
            with tempfile.TemporaryDirectory() as directory:
                table.to_csv(path := Path(directory, "data.csv"), index=False)
                peer = float(run_process(["Rscript", Path(__file__).with_suffix(".R"), path, family], 600))
            print_row(
                likelihood, f"{size:,}", seconds, peer, format_ratio(seconds / max(peer, MIN_PEER_SECONDS))
            )


def compare_with_pymc(*sizes):
    """Print the CPU seconds for 1,000 effective draws, after a first fit has filled the compile caches."""
    print_header("Rows", "s(x)", "gp(x)", "PyMC", "Speedup of gp(x)")
    table = simulate_curve("1 cycle", "normal", 500, 0)
    fit_bayesreg("s(x)", table, 0), fit_bayesreg("gp(x)", table, 0), fit_pymc(table, 0)
    for size in sizes or SIZES:
        table = simulate_curve("1 cycle", "normal", size, 1)
        ours = [measure_fit(fit_bayesreg, term, table, 1)[0] for term in ("s(x)", "gp(x)")]
        peer = measure_fit(fit_pymc, table, 1)[0]
        print_row(f"{size:,}", *ours, peer, format_ratio(peer / ours[1]))


def main():
    measure_coverage()
    if shutil.which("Rscript"):
        compare_with_mgcv()
    compare_with_pymc()


if __name__ == "__main__":
    commands = {"coverage": measure_coverage, "mgcv": compare_with_mgcv, "pymc": compare_with_pymc}
    commands[sys.argv[1]](*map(int, sys.argv[2:]))
