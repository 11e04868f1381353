"""Every kind of model through the command line, a batch file and the estimator, the slowest first."""

import json
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.catalogue import MODELS, SIZES
from benchmarks.harness import print_header, print_row, time_best, time_command

JOB_COUNT = 6


def serialize_fields(fields, directory):
    """Return `fields` as JSON, in which a covariance matrix is the path of a CSV file."""

    def write_matrix(matrix):
        np.savetxt(directory / "matrix.csv", matrix, delimiter=",")
        return "matrix.csv"

    return json.dumps(fields, default=write_matrix)


def time_fit(spec, size, directory):
    fields, table = spec.build_case(size, 1)
    table.to_csv(directory / "one.csv", index=False)
    (model := directory / "model.yaml").write_text(serialize_fields(fields, directory))
    return time_command("fit", directory / "one.csv", "--model", model, "--seed", "1", repeats=2)


def time_batch(spec, size, directory):
    cases = [spec.build_case(size, seed) for seed in range(JOB_COUNT)]
    tables = (table.assign(job=k) for k, (_, table) in enumerate(cases))
    pd.concat(tables).to_csv(directory / "all.csv", index=False)
    config = {"data": "all.csv", "output": "out", "by": "job", "models": {"model": cases[0][0]}}
    (directory / "batch.yaml").write_text(serialize_fields(config, directory))
    return time_command("run", directory / "batch.yaml", "--force", repeats=1)


def time_estimator(spec, size):
    """Return the time to fit and predict, or an empty cell if the model needs a non-feature column."""
    from bayesreg.sklearn import BayesianRegressor

    fields, table = spec.build_case(size, 1)
    if spec.terms or "noise" in fields or {"trials", "sigma"} & set(spec.fields.get("likelihood", ())):
        return ""
    regressor = BayesianRegressor(prior=fields.get("prior"), likelihood=fields["likelihood"], random_state=1)
    X, weights = table.filter(like="x"), table["w"] if "weights" in fields else None
    return time_best(lambda: regressor.fit(X, table["y"], weights).predict(X, return_std=True), 2)


def measure_model(name):
    spec = MODELS[name]
    with tempfile.TemporaryDirectory() as directory:
        seconds = [timer(spec, size, Path(directory)) for timer in (time_fit, time_batch) for size in SIZES]
    return [name, *seconds, *(time_estimator(spec, size) for size in SIZES)]


def main():
    interfaces = ("`bayesreg fit`", f"`bayesreg run`, {JOB_COUNT} jobs", "Estimator")
    print_header("Model", *(title for name in interfaces for title in (f"{name}: small", "large")))
    for cells in sorted(map(measure_model, MODELS), key=lambda cells: -cells[2]):
        print_row(*cells)
