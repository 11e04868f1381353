"""The result tables of a run, concatenated from the outcomes of its jobs."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.batch.jobs import BatchJob
from bayesreg.batch.sources import Label, find_columns
from bayesreg.batch.spreadsheet import make_unique_name, rename_conflicts
from bayesreg.batch.store import OutputStore
from bayesreg.batch.task import ColumnLists
from bayesreg.plots.description import Description, DisplayMixin

_ESTIMATES = ("mean", "sd", "hdi_low", "hdi_high")
# The columns that each table has even when it is empty.
_COLUMNS = {
    "status": ("status", "message", "n_rows", "reused", "fit"),
    "summary": ("parameter", *_ESTIMATES, "mcse_mean", "ess_bulk", "ess_tail", "r_hat"),
    "predictions": (*_ESTIMATES, "pred_sd", "pred_low", "pred_high"),
    "comparison": ("elpd", "se", "elpd_diff", "dse", "weight", "n_bad_k", "best"),
    "exact": (),
    "verification": ("result", "method", "verdict"),
}
_RESERVED = {"model", "new_group", "median", "identified"}
_RESERVED.update(*(_COLUMNS[table] for table in ("status", "summary", "predictions")))
_MAX_PROBLEMS = 10


@dataclass(frozen=True, eq=False, repr=False)
class BatchResult(DisplayMixin):
    """The tables that a run wrote to `output`. Each starts with the columns `model` and those of `by`.

    Attributes:
        output: The output directory.
        status: One row per job. After a dry run, its `status` is `pending` unless there is a result to reuse.
        summary: One row for each parameter of each job.
        predictions: With `predict`, one row for each new row and model.
        comparison: With several models of one response, their LOO ranking in each group.
        exact: With `compare_exact`, the comparison of the draws with the closed form.
        verification: With `verify`, the outcome of `verify_posterior` for each fit.
        notes: Messages about the whole run, such as excluded rows or unused saved fits.

    Examples:
        >>> import bayesreg as br
        >>> models = {"line": "foodexp ~ income"}
        >>> config = {"data": br.datasets.load("engel"), "output": "planned", "models": models}
        >>> result = br.run_batch(config, dry_run=True)
        >>> result.ok, result.status["status"].tolist()
        (True, ['pending'])
    """

    output: Path
    status: pd.DataFrame
    summary: pd.DataFrame | None = None
    predictions: pd.DataFrame | None = None
    comparison: pd.DataFrame | None = None
    exact: pd.DataFrame | None = None
    verification: pd.DataFrame | None = None
    notes: tuple[str, ...] = field(default=(), kw_only=True)

    @property
    def ok(self) -> bool:
        """Whether no job failed."""
        return not (self.status["status"] == "failed").any()

    @property
    def verdict(self) -> str:
        """A sentence that counts the jobs by status."""
        counts, total = Counter(self.status["status"]), len(self.status)
        words = {"failed": "failed", "warning": "with a warning", "ok": "ok", "pending": "to do"}
        parts = ", ".join(f"{counts[status]:,} {word}" for status, word in words.items() if counts[status])
        reused = self.status["reused"].sum()
        return f"{total:,} job{'s' * (total != 1)}: {parts}." + (f" {reused:,} reused." if reused else "")

    def problems(self) -> pd.DataFrame:
        """Select the jobs that failed or have a warning.

        Returns:
            The rows of `status` that failed, then those with a warning.

        Examples:
            >>> import bayesreg as br
            >>> models = {"line": "foodexp ~ income"}
            >>> config = {"data": br.datasets.load("engel"), "output": "planned", "models": models}
            >>> br.run_batch(config, dry_run=True).problems().empty
            True
        """
        return pd.concat([self.status[self.status["status"] == status] for status in ("failed", "warning")])

    def format_problems(self) -> list[str]:
        """Return a line of text for each of the first `_MAX_PROBLEMS` rows of `problems()`."""
        problems, names = self.problems(), self.status.columns[: -len(_COLUMNS["status"])]
        lines = [
            f"{row['status'].capitalize()}: {', '.join(row[names])}: {row['message']}"
            for _, row in problems.head(_MAX_PROBLEMS).iterrows()
        ]
        if len(problems) > _MAX_PROBLEMS:
            lines.append(f"... and {len(problems) - _MAX_PROBLEMS:,} more in status.csv")
        return lines

    def build_description(self) -> Description:
        lines = [*self.notes, *self.format_problems(), f"Output directory: {self.output}"]
        return Description(self.verdict, lines)


class _TableBuilder:
    """Accumulates the rows of jobs, whose columns may differ."""

    def __init__(self, columns: Iterable[str]) -> None:
        self.jobs: list[BatchJob] = []  # one per row
        self.columns: ColumnLists = {name: [] for name in columns}

    def add_rows(self, job: BatchJob, columns: ColumnLists) -> None:
        row_count = len(next(iter(columns.values())))
        for name in self.columns | columns:
            fill_value = True if name == "identified" else np.nan  # only jobs with unidentified rows have it
            if name not in self.columns:
                self.columns[name] = [fill_value] * len(self.jobs)
            self.columns[name] += columns.get(name) or [fill_value] * row_count
        self.jobs += [job] * row_count

    def to_frame(self, by: Label, new: pd.DataFrame | None = None) -> pd.DataFrame:
        """Return the columns `model`, `by`, those of `new`, and the accumulated ones, with unique names."""
        keys, reserved = {"model": [job.model_name for job in self.jobs]}, _RESERVED | self.columns.keys()
        for index, name in enumerate(by):
            others = {*reserved, *keys, *by} - ({name} - reserved)
            keys[make_unique_name(name, "by_", others)] = [job.label[index] for job in self.jobs]
        middle = [] if new is None else [rename_conflicts(new, {*keys, *self.columns})]
        return pd.concat([pd.DataFrame(keys, dtype="str"), *middle, pd.DataFrame(self.columns)], axis=1)


def build_status_table(jobs: list[BatchJob], by: Label, build_row: Callable[[BatchJob], Any]) -> pd.DataFrame:
    """Return one row per job. `build_row` returns its `status`, `message`, `n_rows`, `reused` and `fit`."""
    builder, names = _TableBuilder(_COLUMNS["status"]), _COLUMNS["status"]
    for job in jobs:
        builder.add_rows(job, {name: [value] for name, value in zip(names, build_row(job), strict=True)})
    return builder.to_frame(by).astype({"n_rows": "Int64"})


def build_result_tables(
    jobs: list[BatchJob], by: Label, names: Iterable[str], store: OutputStore
) -> tuple[dict[str, pd.DataFrame], list[str]]:
    """Return the tables `names`, except `status`, and notes on the models that LOO does not rank."""
    builders = {name: _TableBuilder(_COLUMNS[name]) for name in names if name != "status"}
    predicted, scored = defaultdict[Any, list[np.ndarray]](list), defaultdict(list)
    for job in jobs:
        outcome = store.get_outcome(job.stem)
        for name, columns in outcome.tables.items():
            builders[name].add_rows(job, columns)
        if "predictions" in outcome.tables:
            row_count = len(
                next(iter(outcome.tables["predictions"].values()))
            )  # one for each category, if any
            predicted[job.inputs].append(np.repeat(job.new_rows, row_count // len(job.new_rows)))
        if outcome.loo:
            scored[job.label].append(job)
    notes = _add_rankings(scored.values(), store, builders["comparison"]) if scored else []
    new = {}
    if (template := jobs[0].inputs.new) is not None:
        parts = [inputs.new.iloc[np.concatenate(rows)] for inputs, rows in predicted.items()]
        new_rows = pd.concat(parts or [template[:0]], ignore_index=True)
        new["predictions"] = new_rows.drop(columns=find_columns(template, by))
    return {name: builder.to_frame(by, new.get(name)) for name, builder in builders.items()}, notes


def _add_rankings(groups: Iterable[list[BatchJob]], store: OutputStore, builder: _TableBuilder) -> list[str]:
    """Add each group's LOO ranking to `builder`, and return notes on the unranked models."""
    from bayesreg.batch.scores import describe_unranked, rank_models  # slow to import, and seldom needed

    reasons = defaultdict[str, list[str]](list)
    for group in groups:
        jobs = {job.model_name: job for job in group}
        records = {name: store.get_outcome(job.stem).loo or {} for name, job in jobs.items()}
        for table in rank_models(records):
            for name, row in table.to_dict("index").items():
                builder.add_rows(jobs.pop(name), {column: [value] for column, value in row.items()})
        for name, reason in describe_unranked(records).items() if jobs else ():
            reasons[name].append(reason)
    return [
        f"LOO leaves out {len(messages):,} of the fits of {name!r}. {messages[0]}"
        for name, messages in reasons.items()
    ]
