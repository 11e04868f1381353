"""Validation of a batch against its data before sampling. Errors give the line in the batch file."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice

import pandas as pd

from bayesreg.batch.config import Config, NamedModel
from bayesreg.batch.sources import Label, find_columns
from bayesreg.design.encoder import Design
from bayesreg.design.learning import Levels, list_used_columns, make_design
from bayesreg.design.plan import make_plan
from bayesreg.design.request import Request
from bayesreg.errors import InputError, join_names
from bayesreg.io.read_options import ReadOptions
from bayesreg.io.selection import ColumnSelection
from bayesreg.io.values.names import Header, fold_case
from bayesreg.model import Model
from bayesreg.resolve import build_request, resolve_priors

_MAX_TRIAL_ROWS = 5_000
_MAX_TRIAL_GROUPS = 20


@contextmanager
def locate_errors(config: Config, *keys: str | int) -> Iterator[None]:
    """Re-raise an `InputError` with the file and line of the batch field at `keys`."""
    try:
        yield
    except InputError as error:
        raise config.document.make_error(str(error), keys) from None


def _apply_to_request[T](named: NamedModel, function: Callable[[Request], T]) -> T:
    """Return `function` of the model's request, adding one field at a time to locate an `InputError`."""
    fields = {}
    for name in ("formula", "likelihood", "noise", "weights", "censored", "truncated"):
        fields[name] = getattr(named.model, name)
        request = build_request(Model(**fields))
        try:
            result = function(request)
        except InputError as error:
            raise named.build_error(str(error), name) from None
    return result


def list_required_columns(named: NamedModel) -> ColumnSelection:
    """Return the columns that the model references by name."""
    return _apply_to_request(named, make_plan).selection


def check_by(config: Config, frame: pd.DataFrame) -> None:
    """Raise `InputError` unless the names in `by` are distinct columns of `frame`."""
    by = config.batch.by
    for index, name in enumerate(by):
        with locate_errors(config, "by", *([index] if by[1:] else [])):
            Header(frame.columns).require_columns(name)
            if len(set(find_columns(frame, by[: index + 1]))) <= index:
                raise InputError(f"{name!r} must be one column, and be named once.")


def list_model_columns(named: NamedModel, frame: pd.DataFrame, by: Label) -> list[str]:
    """Return the columns of `frame` that the model uses. In a formula, `.` excludes the `by` columns."""
    for name in list_required_columns(named).columns:
        if fold_case(name) in map(fold_case, by):
            reason = f"{name!r} is in `by`, so it is constant in a group. Remove it from `by` or the model."
            raise named.build_error(reason, "formula")
    available = list(frame.columns.drop(find_columns(frame, by)))
    return list(_apply_to_request(named, lambda request: list_used_columns(request, available)))


def build_trial_design(
    model: Model, frames: Iterable[pd.DataFrame], read: ReadOptions, levels: Levels
) -> Design | None:
    """Return the design of the first of `frames` that is valid for `model`, or None.

    Invalid rows raise nothing here: they fail their own job, not the batch.
    """
    base_model = Model(model.formula, likelihood=model.likelihood)
    for rows in islice(frames, _MAX_TRIAL_GROUPS):
        with suppress(InputError):
            design = make_design(build_request(model), rows.head(_MAX_TRIAL_ROWS), read, levels)
            resolve_priors(base_model, design, for_posterior=False)
            return design
    return None


def describe_learned_transforms(named: NamedModel, design: Design) -> tuple[str, ...]:
    """Return a note on the stateful transforms, whose coefficients are not comparable across groups."""
    learned = [label for label, state in design.encoder.states.items() if state and "levels" not in state]
    note = (
        f"In {named.name!r}, each group learns {join_names(learned)} from its own rows, so predictions can "
        "be compared across groups, but those coefficients and the intercept cannot."
    )
    return (note,) if learned else ()


def check_priors(named: NamedModel, design: Design) -> None:
    """Raise `InputError` at the line of a prior with an unknown name or the wrong number of entries."""
    model = named.model
    with suppress(InputError):
        resolve_priors(model.replace(noise=None), design, for_posterior=False)
        return
    # Add the priors one at a time to find the first invalid one.
    paths = [(field, key) for field in ("term_priors", "group_priors") for key in getattr(model, field)]
    trial = Model(model.formula, likelihood=model.likelihood)
    for field, *key in [*paths, ("intercept_prior",), ("prior",)]:
        value = getattr(model, field)
        trial = trial.replace(**{field: getattr(trial, field) | {key[0]: value[key[0]]} if key else value})
        try:
            resolve_priors(trial, design, for_posterior=False)
        except InputError as error:
            raise named.build_error(str(error), field, *key) from None
