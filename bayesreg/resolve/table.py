"""The priors in force, as a table to read."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from bayesreg.design.encoder import Encoder
from bayesreg.records import Matrix, TaggedRecord
from bayesreg.resolve.resolved import Resolved

_AT_MEANS = "at the predictors' means"
_COMPONENT_FIELDS = ("weights", "concentration")  # their lists run over components, not coefficients


def prior_table(resolved: Resolved, encoder: Encoder) -> pd.DataFrame:
    """Return a row for each parameter: its `prior`, whether that is the `default`, its `source`, a `note`."""
    rows = [
        row for name in encoder.mean_predictors for row in _iterate_coefficient_rows(resolved, encoder, name)
    ]
    for field, setting in resolved.likelihood.list_settings().items():
        if field in resolved.predictors:
            rows += _iterate_coefficient_rows(resolved, encoder, field)
        else:
            rows.append((field, _describe_prior(setting), resolved.get_parameter_source(field), ""))
    noise = resolved.model.effective_noise
    learned = noise.list_learned_parameters() if noise else ()
    rows += [(name, "Uniform(lower=-1, upper=1)", "default", "") for name in learned]
    for term, group in zip(encoder.groups, resolved.groups, strict=True):
        note = _AT_MEANS if group.centre else ""
        for column, sd, source in zip(term.columns, group.sds, group.sources, strict=False):
            label = term.format_label(f"sd({column} | {term.factor})")
            rows.append((label, _describe_prior(sd), source, note * (column == "Intercept")))
        if group.lkj_shape:
            label = term.format_label(f"cor({term.factor})")
            rows.append((label, f"LKJ(eta={group.lkj_shape:g})", group.sources[-1], note))
    table = pd.DataFrame(rows, columns=["parameter", "prior", "source", "note"]).set_index("parameter")
    table.insert(1, "default", table["source"] == "default")
    return table


def _iterate_coefficient_rows(
    resolved: Resolved, encoder: Encoder, predictor: str
) -> Iterator[tuple[str, ...]]:
    priors = resolved.predictors[predictor]
    blocks = {column: (block, index) for block in priors.blocks for index, column in enumerate(block.columns)}
    terms, hidden = encoder.predictors[predictor], set[int]()
    smooths = [entry[1:] for entry in resolved.list_smooths(encoder) if entry[0] == predictor]
    hidden.update(column for _, block in smooths for column in block.columns)
    for column, name in enumerate(terms.names):
        if column in hidden:
            continue
        block, index = blocks[column]
        notes = [_AT_MEANS] if column == 0 and priors.centre else []
        if marginal := block.prior.get_marginal(index):
            notes.append("marginal of a joint prior")
        elif len(block.columns) > 1 and not block.prior.is_elementwise():
            notes.append(f"shared by {block.label}")
        label = encoder.predictors[predictor].format_label(name)
        if name in resolved.likelihood.internal_coefficients:
            label = _format_anchor_label(resolved.likelihood)
            notes.append("set by intercept_prior")
        if predictor not in encoder.mean_predictors:
            notes.append(f"on the {resolved.likelihood.get_link_name(predictor)} scale")
        description = _describe_prior(marginal or block.prior, index)
        yield label, description, block.source, "; ".join(notes)
    for smooth, block in smooths:
        for key in block.prior.list_hyperparameters(()):
            field, note = ("sigma", "") if key == "scale" else ("length_scale", "as a fraction of the range")
            description = _describe_prior(getattr(block.prior, field))
            yield terms.format_label(smooth.format_row(key)), description, block.source, note


def _format_anchor_label(likelihood: Any) -> str:
    return f"-{likelihood.list_derived_sites()[0].rows[likelihood.anchor]}"


def _describe_prior(value: Any, index: int | None = None) -> str:
    """Return a prior in one line, with the numbers of the coefficient at `index`."""
    if isinstance(value, float):
        return f"fixed at {value:.6g}"
    hidden = "coefficients", "encoding", "steps"
    fields = ((name, item) for name, item in value if name not in hidden and _should_show(value, name))
    indices = dict.fromkeys(_COMPONENT_FIELDS) | {"total": 0}
    shown = (f"{name}={_format_value(item, indices.get(name, index))}" for name, item in fields)
    return f"{type(value).__name__}({', '.join(shown)})"


def _should_show(record: TaggedRecord, name: str) -> bool:
    value = getattr(record, name)
    return name in record.get_non_defaults() if isinstance(value, bool) else value is not None


def _format_value(value: Any, index: int | None) -> str:
    match value:
        case TaggedRecord():
            return _describe_prior(value, index)
        case tuple([float(), *_]) if index is not None:
            return _format_value(value[index], None)
        case tuple():
            return f"[{', '.join(_format_value(item, index) for item in value)}]"
        case float():
            return f"{value:z.4g}"
        case Matrix():
            return repr(value)
    return str(value)
