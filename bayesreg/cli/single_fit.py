"""The implementation of the commands `fit` and `predict`."""

import io
import json
import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import bayesreg
from bayesreg.batch.new_rows import describe_unseen_groups
from bayesreg.batch.sources import list_input_files, read_new_rows
from bayesreg.batch.spreadsheet import rename_conflicts, write_csv
from bayesreg.cli.terminal import print_message, print_result
from bayesreg.errors import ConvergenceError, InputError
from bayesreg.io.read_options import ReadOptions
from bayesreg.io.selection import ColumnSelection
from bayesreg.model import Model
from bayesreg.plots.description import format_cells, format_percent
from bayesreg.results.fit import Fit
from bayesreg.settings import Settings

_FIT, _SUMMARY, _REPORT, _UNTRUSTED = "fit.nc", "summary.csv", "report.html", "untrusted.nc"


def _check_targets(targets: Iterable[Path], inputs: Iterable[Path]) -> None:
    """Raise `InputError` if one of `targets` is not writable, or is one of `inputs`."""
    try:
        sources = [path for path in inputs if path.exists()]
        for target in targets:
            parent = next(path for path in target.absolute().parents if path.exists())
            if target.is_dir() or not parent.is_dir() or not os.access(parent, os.W_OK):
                raise InputError(f"Cannot write the file {target}. Choose another --out.")
            if target.exists() and any(map(target.samefile, sources)):
                raise InputError(f"{target} is an input, and would be overwritten. Choose another --out.")
    except OSError as error:
        raise InputError(f"Cannot use {error.filename}: {error.strerror}.") from None


def fit_model(model: Model, data: str, out: Path | None, settings: Settings, **options: Any) -> Fit:
    """Check that `out` is writable, then fit. Draws that fail the convergence checks are saved there."""
    if out is not None:
        _check_targets([out / name for name in (_FIT, _SUMMARY, _REPORT)], list_input_files(data))
    try:
        return bayesreg.fit(model, data, **options, **settings.get_non_defaults())
    except ConvergenceError as error:
        if out is None:
            raise ConvergenceError(str(error.fit.diagnostics)) from None
        error.fit.save(out / _UNTRUSTED)
        raise ConvergenceError(f"{error.fit.diagnostics}\nThe draws are in {out / _UNTRUSTED}.") from None


def report_fit(fit: Fit, prob: float, as_json: bool, out: Path | None) -> None:
    """Print the summary and, with `out`, write the fit, the summary and the report to that directory."""
    summary = fit.summary(prob)
    # Only the table goes to standard output; the description goes to standard error.
    description = replace(fit.build_description(), tables={}, warnings=()).to_text()
    print_message(f"{description}\nIntervals are {format_percent(prob)} HDIs.")
    if as_json:
        finite = summary.astype(object).where(np.isfinite(summary), None)  # JSON has no NaN or infinity
        print_result(json.dumps(finite.to_dict("index"), indent=2))
    else:
        print_result(format_cells(summary.dropna(axis="columns", how="all")).to_string(index_names=False))
    if out is not None:
        fit.save(out / _FIT)
        write_csv(summary.rename_axis("parameter").reset_index(), out / _SUMMARY)
        fit.report(out / _REPORT)
        print_message(f"Wrote {_FIT}, {_SUMMARY} and {_REPORT} to {out}")


def predict_csv(saved: Path, new_data: str, out: Path | None, read: dict[str, Any], **options: Any) -> None:
    """Write `new_data` and its predictions to `out` or standard output. `options` go to `Fit.predict`."""
    read_options = ReadOptions.from_value(read)
    if out and out.suffix.lower() in (".parquet", ".xlsx", ".json"):
        csv_path = out.with_suffix(".csv")
        raise InputError(f"Predictions are written as CSV, not {out.suffix}. Try --out {csv_path}.")
    _check_targets([out] if out else [], list_input_files(saved, new_data))
    fit = bayesreg.load_fit(saved)
    read_options = fit.design.encoder.resolve_read_options(read_options)
    predictions = fit.predict(new_data, read=read_options, **options)
    categories = fit.design.encoder.response.categories
    predictions = (
        predictions.reset_index(-1, allow_duplicates=True) if categories else predictions
    ).reset_index(drop=True)
    if options["groups"] == "fitted":
        for message in describe_unseen_groups(fit.design.encoder, new_data, read_options):
            print_message(f"Warning: {message}")
    variables = fit.design.encoder.variables
    labels = tuple(name for name, variable in variables.items() if variable.kind == "factor")
    new = read_new_rows(new_data, read_options, labels, ColumnSelection(tuple(variables), labels, whole=True))
    new = new.iloc[np.arange(len(new)).repeat(len(categories) or 1)]
    table = pd.concat([rename_conflicts(new.reset_index(drop=True), {*predictions}), predictions], axis=1)
    if out is None:
        write_csv(table, text := io.StringIO())
        print_result(text.getvalue(), end="")
    else:
        write_csv(table, out)
        print_message(f"Wrote {len(table):,} rows to {out}")
