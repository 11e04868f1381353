"""Time of a new process that fits and summarises a simple regression, with warm and cold disk caches."""

import statistics
import tempfile
from pathlib import Path

from benchmarks.harness import format_ratio, print_header, print_row, run_isolated, time_command
from benchmarks.tools import TOOLS
from benchmarks.workloads import simulate_workload

PEERS = ("Bambi, PyMC's NUTS", "Bambi, nutpie", "NumPyro")


def fit_line(tool, seed):
    return TOOLS[tool](simulate_workload(seed, 30, 1), seed)


def time_warm_cache(tool):
    return min(run_isolated(fit_line, tool, seed)["wall"] for seed in range(4))


def time_cold_cache(tool):
    return statistics.median(time_first_run(tool) for _ in range(3))


def time_first_run(tool):
    with tempfile.TemporaryDirectory() as empty:
        caches = dict.fromkeys(("BAYESREG_CACHE", "NUMBA_CACHE_DIR"), empty)
        return run_isolated(fit_line, tool, 1, **caches, PYTENSOR_FLAGS=f"base_compiledir={empty}")["wall"]


def main():
    print_header("Seconds", "bayesreg", *PEERS, "Over Bambi's faster")
    for name, measure in {"Caches warm": time_warm_cache, "Caches empty": time_cold_cache}.items():
        seconds, *peers = (measure(tool) for tool in ("bayesreg", *PEERS))
        print_row(name, seconds, *peers, format_ratio(min(peers[:2]) / seconds))
    print()
    print_header("Command", "Seconds")
    with tempfile.TemporaryDirectory() as directory:
        config, table = Path(directory, "batch.yaml"), Path(directory, "line.csv")
        config.write_text("data: line.csv\noutput: out\nmodels: {a: {formula: y ~ x0, prior: laplce}}\n")
        simulate_workload(0, 30, 1).table.to_csv(table, index=False)
        print_row("`bayesreg --help`", time_command("--help"))
        print_row("`bayesreg run`, with a misspelt prior", time_command("run", config, status=2))
        print_row("`bayesreg fit`", time_command("fit", table, "y ~ x0"))
        seconds = time_command("fit", table, "y ~ x0", "--out", Path(directory, "fit"))
        print_row("`bayesreg fit --out`, with the report", seconds)
