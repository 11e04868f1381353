"""Execution of a task in a worker process. It does not access the output directory."""

import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

import bayesreg
from bayesreg.batch.levels import describe_absent_levels, find_unknown_levels
from bayesreg.batch.new_rows import describe_unseen_groups
from bayesreg.batch.scores import serialize_loo
from bayesreg.batch.task import ColumnLists, FitTask, Outcome, Status, format_error
from bayesreg.errors import BayesregError, ConvergenceError, InputError, NoClosedFormError, join_names
from bayesreg.fitting import fit_prepared
from bayesreg.results.fit import Fit
from bayesreg.results.storage import fit_bytes, fit_from_bytes


def execute_task(task: FitTask) -> tuple[Outcome, bytes | None]:
    """Return the outcome of `task`, and the serialized fit if there is one."""
    content = None
    # The fit records every relevant warning, and the outcome takes them from there.
    with warnings.catch_warnings(action="ignore"):
        try:
            fit, content = _load_or_fit(task)
            return _OutcomeBuilder(task, fit).build_outcome(), content
        except BaseException as error:  # a panic in the sampler's Rust code is not an Exception
            if isinstance(error, ConvergenceError) and error.fit is not None:
                content = fit_bytes(error.fit)
            return Outcome("failed", format_error(error)), content


def _load_or_fit(task: FitTask) -> tuple[Fit, bytes]:
    if task.saved:
        # A kind defined in a script or a notebook cannot be loaded here. The seed gives the same fit.
        with suppress(InputError):
            return fit_from_bytes(task.saved), task.saved
    fit = fit_prepared(*task.prepare_model(), task.settings)
    return fit, fit_bytes(fit)


class _OutcomeBuilder:
    """Computes the tables that a task requests from a fit. A failed step omits only its own table."""

    def __init__(self, task: FitTask, fit: Fit) -> None:
        self.task, self.fit = task, fit
        self.tables = {"summary": _to_lists(fit.summary(task.prob).rename_axis("parameter").reset_index())}
        self.loo: dict[str, Any] | None = None
        self.messages: dict[Status, list[str]] = {
            "failed": [],
            "warning": list(fit.diagnostics.problems),
            "ok": [*fit.notes, *describe_absent_levels(task.table_levels, fit.design.encoder)],
        }

    def build_outcome(self) -> Outcome:
        if self.task.new is not None:
            self._run_step(self._add_predictions, "No predictions", "failed")
        if self.task.compare_exact:
            self._run_step(self._add_exact, "Not compared with a closed form", "warning")
        if self.task.verify:
            self._run_step(self._add_verification, "Not verified", "warning")
        if self.task.loo:
            self._run_step(self._add_loo, "No LOO", "warning")
        status: Status = next((status for status, messages in self.messages.items() if messages), "ok")
        message = " ".join(text for messages in self.messages.values() for text in messages)
        return Outcome(status, message, self.fit.n_rows, self.tables, self.loo, sampled=True)

    def _run_step(self, step: Callable[[], None], prefix: str, status: Status) -> None:
        try:
            step()
        except BaseException as error:
            if isinstance(error, NoClosedFormError):
                status = "ok"
            elif not isinstance(error, BayesregError):
                status = "failed"  # so that the next run tries again
            self.messages[status].append(f"{prefix}: {format_error(error)}")

    def _add_predictions(self) -> None:
        task, encoder = self.task, self.fit.design.encoder
        assert task.new is not None
        is_unknown, unknown_levels = find_unknown_levels(task.new, encoder, task.read.label_case)
        for name, levels in unknown_levels.items():
            message = f"No prediction where {name} = {join_names(levels)}: no fitted row has that level."
            self.messages["failed"].append(message)
        if is_unknown.all():
            return
        new, response = task.new[~is_unknown], encoder.response
        scale: Any = "data" if response.invertible else "formula"
        table = self.fit.predict(new, task.prob, scale=scale, read=task.new_read)
        if "identified" in table:
            count = (~table["identified"]).sum()
            self.messages["warning"].append(f"Rows to predict that the fit does not identify: {count:,}.")
        table = table.set_axis(np.flatnonzero(~is_unknown)).reindex(range(len(is_unknown)))
        self.tables["predictions"] = _to_lists(table)
        self.messages["warning"] += describe_unseen_groups(encoder, new, task.new_read)
        if not response.invertible:
            self.messages["ok"].append(f"The predictions are of {response.label}, which has no inverse.")

    def _add_exact(self) -> None:
        agreement = bayesreg.compare_exact(self.fit)
        self.tables["exact"] = _to_lists(agreement.table.reset_index())
        if not agreement.ok:
            self.messages["warning"].append(agreement.verdict)

    def _add_verification(self) -> None:
        verification = bayesreg.verify_posterior(self.fit)
        # One row for each job: a model with group effects has thousands of statistics.
        row = {"result": verification.status, "method": verification.method, "verdict": verification.verdict}
        self.tables["verification"] = {name: [value or ""] for name, value in row.items()}
        if not verification.ok:
            self.messages["warning"].append(verification.verdict)

    def _add_loo(self) -> None:
        loo = self.fit.loo()
        self.loo = serialize_loo(loo, self.fit.design.positions)
        self.messages["ok"] += loo.problems


def _to_lists(table: pd.DataFrame) -> ColumnLists:
    return {str(name): column.tolist() for name, column in table.items()}
