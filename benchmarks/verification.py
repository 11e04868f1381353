"""The false-alarm and detection rates of `verify_posterior`, and its CPU time.

Each model is fitted to a table with several seeds. All fits to one table, as they are and with a fault
added, are tested against one reference. A fault alters one parameter or group effect, chosen at random.
"""

import time
import warnings
from collections import Counter

import numpy as np

import bayesreg as br
from bayesreg.analysis.posterior import remove_adjustment
from benchmarks.catalogue import MODELS
from benchmarks.harness import print_header, print_row
from benchmarks.workloads import simulate_workload

TABLES = (150, 12, 16), (1000, 50, 4)  # rows, groups, fits
FAULTS = {"correct": (0.0, 1.0), "mean": (0.2, 1.0), "sd": (0.0, 0.8)}  # a shift in sds, and a factor
NAMES = (
    *(name for name in MODELS if name.endswith(" likelihood")),
    "0.9 quantile",
    "logistic, group intercepts",
    "spike_slab prior, logistic",
    "horseshoe prior",
    "`sigma ~ x`",
    "Poisson, group slopes",
)
_MODE_FIT_COUNT = 20


def add_fault(fit, shift, ratio, rng):
    """Return a copy of `fit.idata` in which one random scalar is shifted up or down, and scaled."""
    tree = fit.idata.copy(deep=True)
    name = rng.choice([name for name in tree["posterior"].data_vars if name != "component"])
    values = tree["posterior"][name].to_numpy().copy()
    columns = values.reshape(*values.shape[:2], -1)
    draws = columns[..., rng.integers(columns.shape[-1])]
    draws[:] = draws.mean() + rng.choice([-1, 1]) * shift * draws.std() + ratio * (draws - draws.mean())
    tree["posterior"][name] = tree["posterior"][name].copy(data=values)
    return tree


def measure_model(spec, rng):
    """Return the count of each status by fault, and the CPU seconds of the last table's first test."""
    counts = {fault: Counter() for fault in FAULTS}
    for row_count, group_count, fit_count in TABLES:
        workload = simulate_workload(rng.integers(2**31), row_count, 4, spec.likelihood, group_count)
        table = workload.table.assign(w=1 + np.arange(row_count) % 3)
        fields = {"likelihood": spec.likelihood} | spec.fields
        model = br.Model("y ~ " + " + ".join(workload.predictors) + spec.terms, **fields)
        fits = [br.fit(model, table, seed=seed, cores=1) for seed in rng.integers(2**31, size=fit_count)]
        fits = list(map(remove_adjustment, fits))  # a quantile fit's draws have a sandwich adjustment
        started = time.process_time()
        br.verify_posterior(fits[0])
        seconds = time.process_time() - started
        for fit in fits:
            for fault, (shift, ratio) in FAULTS.items():
                counts[fault][br.verify_posterior(fits[0], add_fault(fit, shift, ratio, rng)).status] += 1
    return counts, seconds


def measure_missed_modes(rng):
    """Return the count of each status on two crossing lines, for all draws and for the minor mode's."""
    counts = {"correct": Counter(), "minor mode only": Counter()}
    for seed in rng.integers(2**31, size=_MODE_FIT_COUNT):
        x = np.tile(rng.normal(size=20), 2)
        y = np.repeat([2, -2], 20) * x + np.tile(rng.normal(0, 0.2, 20), 2) * np.repeat([1, -1], 20)
        prior = {"kind": "normal", "mu": 1, "sigma": 2}  # the rows are symmetric, so this sets the odds
        likelihood = {"kind": "student_t", "nu": 1, "sigma": 0.2}
        fit = br.fit("y ~ 0 + x", {"x": x, "y": y}, likelihood=likelihood, prior=prior, seed=seed, cores=1)
        counts["correct"][br.verify_posterior(fit).status] += 1
        tree = fit.idata.copy(deep=True)
        tree["posterior"]["coef"] = -abs(tree["posterior"]["coef"])
        counts["minor mode only"][br.verify_posterior(fit, tree).status] += 1
    return counts


def format_counts(counts):
    return " / ".join(str(counts[status]) for status in ("ok", "inconclusive", "failed"))


def main():
    warnings.simplefilter("ignore", br.ConvergenceWarning)
    print("Each count is of the results ok / inconclusive / failed.\n")
    print_header("Model", "Correct draws", "Mean moved by 0.2 sd", "Sd scaled by 0.8", "CPU s, 1,000 rows")
    totals = {fault: Counter() for fault in FAULTS}
    for index, name in enumerate(NAMES):
        counts, seconds = measure_model(MODELS[name], np.random.default_rng(index))
        totals = {fault: totals[fault] + counts[fault] for fault in FAULTS}
        print_row(name, *map(format_counts, counts.values()), f"{seconds:.1f}")
    print_row("All", *map(format_counts, totals.values()), "")
    print()
    print_header("Draws of two modes", "Results")
    for name, counts in measure_missed_modes(np.random.default_rng(0)).items():
        print_row(name, format_counts(counts))
