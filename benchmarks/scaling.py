"""Ten times the rows, columns or groups: a refit's seconds and its process's peak memory."""

from benchmarks.harness import print_header, print_row, run_isolated, time_call
from benchmarks.tools import fit_bayesreg
from benchmarks.workloads import simulate_workload

# (rows, columns, likelihood, groups), at the usual size and at ten times it.
GROWTH = {
    "Gaussian rows: 100,000 x 50": [(100_000, 50), (1_000_000, 50)],
    "Gaussian columns: 10,000 x 50": [(10_000, 50), (10_000, 500)],
    "logistic rows: 20,000 x 20": [(20_000, 20, "bernoulli"), (200_000, 20, "bernoulli")],
    "logistic columns: 5,000 x 20": [(5_000, 20, "bernoulli"), (5_000, 200, "bernoulli")],
    "groups: 6,000 rows in 2,000": [(6_000, 2, "normal", 2_000), (60_000, 2, "normal", 20_000)],
}


def time_refit(n_rows, *rest):
    fit_bayesreg(simulate_workload(0, 300, 2, *rest[1:2], *[30] * len(rest[2:])), 0)
    return {"seconds": time_call(fit_bayesreg, simulate_workload(1, n_rows, *rest), 1)[0]}


def main():
    print_header("What grows", "Seconds", "At ten times", "Peak MB", "At ten times")
    for name, sizes in GROWTH.items():
        base, large = (run_isolated(time_refit, *size) for size in sizes)
        print_row(name, base["seconds"], large["seconds"], base["peak_mb"], large["peak_mb"])
