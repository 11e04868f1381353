"""End-to-end timings: many small fits against a loop over Bambi, and one streamed table."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.harness import format_ratio, print_header, print_row, run_isolated, time_call
from benchmarks.tools import TOOLS
from benchmarks.workloads import simulate_workload

BLOCK_ROW_COUNT = 500_000


def write_stores(directory, count):
    path = Path(directory, f"{count}.csv")
    tables = (simulate_workload(k, 50, 2).table.assign(store=f"s{k}") for k in range(count))
    pd.concat(tables).to_csv(path, index=False)
    return str(path)


def fit_batch(path):
    import bayesreg as br

    with tempfile.TemporaryDirectory() as output:
        config = {"data": path, "output": output, "by": "store", "models": {"line": "y ~ x0 + x1"}}
        assert (br.run_batch(config, progress=False).status["status"] == "ok").all()


def time_bambi(variant):
    """Return the median time of 7 fits. In a longer loop, each fit is slower than the previous one."""
    seconds = [time_call(TOOLS[variant], simulate_workload(k, 50, 2), k)[0] for k in range(7)]
    return {"seconds": np.median(seconds)}


def write_parquet(path, n_rows):
    import pyarrow as pa
    import pyarrow.parquet as pq

    block = pa.Table.from_pandas(simulate_workload(0, BLOCK_ROW_COUNT, 20).table)
    with pq.ParquetWriter(path, block.schema) as writer:
        for _ in range(n_rows // BLOCK_ROW_COUNT):
            writer.write_table(block)


def fit_file(path):
    import bayesreg as br

    return {"rows": br.fit("y ~ .", path, seed=1).n_rows}


def main():
    print_header("Job", "Seconds", "Peak MB", "Over a Bambi loop")
    with tempfile.TemporaryDirectory() as directory:
        run_isolated(fit_batch, write_stores(directory, 4))
        per_fit = min(run_isolated(time_bambi, tool)["seconds"] for tool in TOOLS if tool.startswith("Bambi"))
        for count in (200, 2000):
            result = run_isolated(fit_batch, write_stores(directory, count))
            speedup = format_ratio(count * per_fit / result["wall"])
            print_row(f"{count:,} fits of 50 rows", result["wall"], result["peak_mb"], speedup)
        for n_rows in (2_000_000, 20_000_000):
            path = str(Path(directory, "rows.parquet"))
            run_isolated(write_parquet, path, n_rows)
            result = run_isolated(fit_file, path)
            print_row(f"{result['rows']:,} rows x 20 from Parquet", result["wall"], result["peak_mb"], "")
