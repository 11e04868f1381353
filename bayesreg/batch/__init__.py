"""Batch fitting from a YAML file: one job per model and group, on local processes or a Dask cluster.

`run.run_batch` reads the `config`, and `session` then takes these steps:

1. `jobs` builds the schedule from the tables that `sources` reads and `checks` validates. `groups` partitions
   the rows, `levels` selects each group's factor levels, and `new_rows` assigns its rows to predict.
2. `dispatch` submits each job as a `task` to local `workers` or a `cluster`, where `execution` fits it.
3. `store` saves each outcome in the output directory as it arrives.
4. `tables` concatenates the outcomes, which `spreadsheet` writes as CSV and `index_page` as HTML.
"""

from bayesreg.batch.run import run_batch

__all__ = ["run_batch"]
