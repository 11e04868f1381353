"""A second fit, on new data, in one process: wall seconds for each 1,000 effective draws."""

import os
from dataclasses import replace

import numpy as np

from benchmarks.harness import format_ratio, print_header, print_row, run_isolated, time_call
from benchmarks.tools import TOOLS, is_consistent
from benchmarks.workloads import REFITS

TIMEOUT_SECONDS = 300  # for a peer


def time_refit(tool, name):
    """Return the median cost over five new data sets, or over fewer once 5 seconds have elapsed."""
    first = REFITS[name](0)
    large = len(first.table) > 50_000 and tool != "bayesreg"  # a smaller first fit warms a peer as well
    TOOLS[tool](replace(first, table=first.table[:2000]) if large else first, 0)
    runs = []
    while len(runs) < 5 and sum(seconds for seconds, _ in runs) < 5:
        runs.append(time_call(TOOLS[tool], REFITS[name](len(runs) + 1), len(runs) + 1))
    costs = {key: np.median([1000 * s / metrics[key] for s, metrics in runs]) for key in ("ess", "tail")}
    return runs[0][1] | {"cost": costs, "seconds": np.median([seconds for seconds, _ in runs])}


def main():
    speedup_titles = "Over Bambi", "Over the fastest", "By tail ESS"
    print_header("Workload", "bayesreg (s a fit)", "Bambi", "PyMC", "NumPyro", *speedup_titles, "Checks")
    for name in REFITS:
        if name.startswith(("diamonds", "radon")) and "BAYESREG_REFERENCE" not in os.environ:
            print_row(name, "needs BAYESREG_REFERENCE")
            continue
        variant = "nutpie" if name.startswith("radon") else "low rank"
        result = run_isolated(time_refit, "bayesreg", name)
        tools = f"Bambi, {variant}", f"PyMC, {variant}", "NumPyro"
        peers = [run_isolated(time_refit, tool, name, timeout=TIMEOUT_SECONDS) for tool in tools]
        print_row(
            name,
            f"{result['cost']['ess']:.2g} ({result['seconds']:.2g})",
            *(peer["cost"]["ess"] if peer else "stopped" for peer in peers),
            format_speedup(result, peers[:1], "ess"),
            *(format_speedup(result, peers, metric) for metric in ("ess", "tail")),
            "yes" if result["passed"] and is_correct(name, result, peers) else "NO",
        )


def is_correct(name, result, peers):
    """Check against the closed form, which allows only Monte Carlo error, or else against the peers."""
    import bayesreg as br

    workload = REFITS[name](1)
    if workload.likelihood == "normal" and "g" not in workload.table:
        return br.compare_exact(br.fit(workload.formula, workload.table, seed=1)).ok
    return all(is_consistent(result, peer) for peer in peers if peer)


def format_speedup(result, peers, metric):
    costs = [peer["cost"][metric] for peer in peers if peer]
    return format_ratio(min(costs) / result["cost"][metric]) if costs else ""
