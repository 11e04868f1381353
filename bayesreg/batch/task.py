"""A worker's task and its outcome, which are serialized between processes. A task writes no file."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import pandas as pd

import bayesreg
from bayesreg.batch import levels, new_rows
from bayesreg.design.encoder import Design
from bayesreg.design.learning import Levels, make_design
from bayesreg.errors import BayesregError, ConvergenceError, NoClosedFormError, join_names
from bayesreg.io.read_options import ReadOptions
from bayesreg.model import Model
from bayesreg.resolve import Resolved, build_request, prepare_model
from bayesreg.settings import Settings
from bayesreg.terms import Term

type ColumnLists = dict[str, list[Any]]
type Status = Literal["ok", "warning", "failed"]


@dataclass(frozen=True)
class Outcome:
    """A job's result. It is stored as JSON under these field names."""

    status: Status
    message: str = ""
    n_rows: int | None = None  # the number of rows that the fit used
    tables: dict[str, ColumnLists] = field(default_factory=dict)  # by their names in `BatchResult`
    loo: dict[str, Any] | None = None
    sampled: bool = False  # whether there is a fit that can be trusted, even if a later step failed


def format_error(error: BaseException) -> str:
    """Return the status message of a job that raised `error`."""
    if isinstance(error, ConvergenceError) and error.fit is not None:
        return " ".join((error.fit.diagnostics.verdict, *error.fit.diagnostics.problems))
    return str(error) if isinstance(error, BayesregError) else f"{type(error).__name__}: {error}"


@dataclass(frozen=True, eq=False)
class FitTask:
    """The inputs of one job. Calling it runs the job."""

    model: Model
    data: Any  # the group's rows, or the source to stream
    stream: bool | None  # as for `fit`; False where `data` is the rows
    levels: Levels | None  # the levels present in the group's rows
    table_levels: Levels
    read: ReadOptions
    settings: Settings
    saved: bytes | None  # a reusable fit, if only its tables are out of date
    new: pd.DataFrame | None
    new_read: ReadOptions
    prob: float
    verify: bool
    compare_exact: bool
    loo: bool
    terms: list[Term]  # those that the formulas call; unpickling them registers their classes in a worker
    prepared: tuple[Resolved, Design] | None = None  # replaces `data` that a worker cannot access

    def prepare_model(self) -> tuple[Resolved, Design]:
        """Return the resolved model and the design, without the levels and priors that the group lacks."""
        if self.prepared:
            return self.prepared
        model, present = self.model, self.levels
        if present and (model.missing == "drop" or model.weights):
            design = make_design(build_request(model), self.data, self.read, present)
            present = levels.select_fitted_levels(design, present, self.read.label_case)
        if present and model.term_priors and present != self.table_levels:
            design = make_design(build_request(model), self.data, self.read, present)
            model = levels.drop_absent_priors(model, design.encoder)
        return prepare_model(model, self.data, self.read, present, stream=self.stream)

    def __call__(self) -> tuple[Outcome, bytes | None]:
        """Return the job's outcome, and the serialized fit if there is one."""
        from bayesreg.batch.execution import load_or_fit  # only a worker needs the sampler
        from bayesreg.results.storage import serialize_fit

        content = None
        # The fit records every relevant warning, and the outcome takes them from there.
        with warnings.catch_warnings(action="ignore"):
            try:
                fit, content = load_or_fit(self.saved, self.prepare_model, self.settings)
                return _OutcomeBuilder(self, fit).build_outcome(), content
            except BaseException as error:  # a panic in the sampler's Rust code is not an Exception
                if isinstance(error, ConvergenceError) and error.fit is not None:
                    content = serialize_fit(error.fit)
                return Outcome("failed", format_error(error)), content


class _OutcomeBuilder:
    """Computes the tables that a task requests from a fit. A failed step omits only its own table."""

    def __init__(self, task: FitTask, fit: bayesreg.Fit) -> None:
        self.task, self.fit = task, fit
        self.tables = {"summary": _to_lists(fit.summary(task.prob).rename_axis("parameter").reset_index())}
        self.loo: dict[str, Any] | None = None
        self.messages: dict[Status, list[str]] = {
            "failed": [],
            "warning": list(fit.diagnostics.problems),
            "ok": [*fit.notes, *levels.describe_absent_levels(task.table_levels, fit.design.encoder)],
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
        is_unknown, unknown_levels = levels.find_unknown_levels(task.new, encoder, task.read.label_case)
        for name, labels in unknown_levels.items():
            message = f"No prediction where {name} = {join_names(labels)}: no fitted row has that level."
            self.messages["failed"].append(message)
        if is_unknown.all():
            return
        new, response = task.new[~is_unknown], encoder.response
        scale: Any = "data" if response.invertible else "formula"
        table = self.fit.predict(new, task.prob, scale=scale, read=task.new_read)
        width = len(response.categories) or 1
        if "identified" in table:
            count = (~table["identified"]).sum() // width
            self.messages["warning"].append(f"Rows to predict that the fit does not identify: {count:,}.")
        table = table.set_axis(np.flatnonzero(~is_unknown.repeat(width))).reindex(
            range(len(is_unknown) * width)
        )
        if response.categories:
            table.insert(0, "category", response.categories * len(is_unknown))
        self.tables["predictions"] = _to_lists(table)
        self.messages["warning"] += new_rows.describe_unseen_groups(encoder, new, task.new_read)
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
        from bayesreg.batch.scores import serialize_loo

        loo = self.fit.loo()
        self.loo = serialize_loo(loo, self.fit.design.positions)
        self.messages["ok"] += loo.problems


def _to_lists(table: pd.DataFrame) -> ColumnLists:
    return {str(name): column.tolist() for name, column in table.items()}
