"""The priors on group terms."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from bayesreg.design.terms.groups import GroupTerm
from bayesreg.errors import InputError, make_name_error
from bayesreg.model import Model
from bayesreg.priors import LKJ, HalfCauchy, HalfStudentT, PositivePrior
from bayesreg.resolve.defaults import TAIL_DEGREES, PredictorScales
from bayesreg.resolve.resolved import GroupPrior
from bayesreg.resolve.targets import Target
from bayesreg.sites import format_name

_MAX_ORIGIN_DISTANCE = 10**6
_GIVEN_KIND_SCALE = 1.5  # of a prior that is given without its scale, as a multiple of the column's unit


def resolve_group_priors(model: Model, targets: Mapping[str, Target]) -> dict[str, list[GroupPrior]]:
    """Return the priors on the sds and correlations of each predictor's group terms."""
    terms = [term for target in targets.values() for term in target.terms.groups]
    keys = [key for term in terms for column in term.columns for key in _list_sd_keys(term, column)]
    keys += [key for term in terms for key in _list_correlation_keys(term)]
    for key in model.group_priors:
        if _strip_spaces(key) not in map(_strip_spaces, keys):
            raise make_name_error("name in group_priors", key, dict.fromkeys(keys))
    written = {_strip_spaces(key): prior for key, prior in model.group_priors.items()}

    groups: dict[str, list[GroupPrior]] = {predictor: [] for predictor in targets}
    names: list[str] = []
    for predictor, target in targets.items():
        for term, rows in zip(target.terms.groups, target.rows.groups, strict=True):
            name = re.sub(r"\W", "_", format_name(predictor, term.factor), flags=re.ASCII)
            names.append(name if name[0].isalpha() and name not in names else f"group{len(names)}_{name}")
            scales = PredictorScales(target, rows.matrix, term.varying.has_intercept)
            if _list_correlation_keys(term):
                _check_origins(term, scales)
            groups[predictor].append(_resolve_term(names[-1], term, written, scales))
    return groups


def _check_origins(term: GroupTerm, scales: PredictorScales) -> None:
    for column, mean, sd in zip(term.columns, scales.moments.mean, scales.moments.sd, strict=True):
        if abs(mean) > _MAX_ORIGIN_DISTANCE * sd:
            raise InputError(
                f"{column} lies over {_MAX_ORIGIN_DISTANCE:,} of its sds from zero, so the correlations in "
                f"its group term would round to ±1. Centre it: center({column})."
            )


def _resolve_term(
    name: str, term: GroupTerm, written: Mapping[str, Any], scales: PredictorScales
) -> GroupPrior:
    given = [
        _find_prior(
            written, _list_sd_keys(term, column), float | PositivePrior, "a positive prior or a number"
        )
        for column in term.columns
    ]
    correlated = _list_correlation_keys(term)
    lkj = _find_prior(written, correlated, LKJ, "an lkj prior")
    # At zero, a column such as a year needs a correlation of all but -1, which a default must not rule out.
    all_learned = not any(isinstance(sd, float) for sd in given)
    at_means = correlated and scales.has_intercept and all_learned and not (lkj or _is_complete(given[0]))
    # Under a link, groups can separate the responses, and a Cauchy tail would leave the sd with no mean.
    default = HalfCauchy() if scales.target.is_linear else HalfStudentT(nu=TAIL_DEGREES)
    sds, sources = [], []
    for index, setting in enumerate(given):
        if _is_complete(setting):
            sds.append(setting)
            sources.append("given")
            continue
        shift = scales.intercept_shift if term.columns[index] == "Intercept" and not at_means else 0.0
        unit = float(np.hypot(scales.unit[index], shift))
        sds.append(setting.filled(_GIVEN_KIND_SCALE * unit) if setting else default.filled(unit))
        sources.append("given, scale from data" if setting else "default")
    return GroupPrior(
        name=name,
        sds=sds,
        lkj_shape=(lkj or LKJ()).eta if correlated else None,
        centre=(0.0, *scales.moments.mean[1:].tolist()) if at_means else None,
        sources=[*sources, "given" if lkj else "default"] if correlated else sources,
    )


def _is_complete(given: float | PositivePrior | None) -> bool:
    return given.is_complete() if isinstance(given, PositivePrior) else given is not None


def _find_prior(written: Mapping[str, Any], names: list[str], expected_type: Any, description: str) -> Any:
    name = next((name for name in names if _strip_spaces(name) in written), None)
    if name is None:
        return None
    prior = written[_strip_spaces(name)]
    if not isinstance(prior, expected_type):
        raise InputError(f"group_priors[{name!r}] must be {description}, not {prior}.")
    return prior


def _list_sd_keys(term: GroupTerm, column: str) -> list[str]:
    """Return the keys of `group_priors` that set one sd, the most specific first."""
    as_in_formula = "1" if column == "Intercept" else column
    keys = [f"sd({column} | {term.factor})", f"{as_in_formula} | {term.factor}", term.factor]
    return _format_keys(term, keys)


def _list_correlation_keys(term: GroupTerm) -> list[str]:
    keys = [f"cor({', '.join(term.columns)} | {term.factor})", f"cor({term.factor})"]
    return _format_keys(term, keys) if term.correlated and len(term.columns) > 1 else []


def _format_keys(term: GroupTerm, keys: list[str]) -> list[str]:
    """Return `keys` in the term's predictor. Without a category, a key applies to every category."""
    return [*map(term.format_label, keys), *(keys if term.category else ())]


def _strip_spaces(name: str) -> str:
    return name.replace(" ", "")
