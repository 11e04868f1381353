"""The conditions under which an evidence exists, and under which a ratio of two is a Bayes factor."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesreg.analysis.posterior import BoundModel, get_noise
from bayesreg.errors import InputError
from bayesreg.graph.numbers import map_numbers, split_numbers
from bayesreg.priors import PositivePrior, Prior
from bayesreg.sites import MEAN


@dataclass(frozen=True)
class SharedPrior:
    """A prior that a Bayes factor allows only if every model has it: improper, or scaled by the data.

    Attributes:
        labels: Its parameters, as in the prior table.
        prior: The prior, with the numbers of these parameters only.
        scale: Nested values that define the parameters' units, such as the response and the link.
        columns: The arrays (..., rows) that the parameters multiply.
        remedy: The keyword that gives the parameters another prior, with an example.
    """

    labels: tuple[str, ...]
    prior: Prior
    scale: tuple[object, ...]
    columns: tuple[np.ndarray, ...]
    remedy: str

    def format_labels(self) -> str:
        first, *others = self.labels
        return repr(first) + (f" and {len(others):,} more" if others else "")


def check_evidence_exists(model: BoundModel) -> None:
    """Refuse a pseudo-posterior, whose normalising constant is no density of the data, and streamed rows."""
    if model.resolved.model.weight_kind == "survey":
        raise InputError(
            "Survey weights give a pseudo-posterior, whose normalising constant is not the probability of "
            "the data, so there is no evidence. Use `compare`, which supports them."
        )
    if model.resolved.likelihood.is_working_likelihood:
        raise InputError(
            f"With its sandwich adjustment, {model.resolved.likelihood.kind} is a working likelihood and not "
            "a model of the data, so there is no evidence. Use `compare`, or give the likelihood "
            "`sandwich=False` to assume that the noise has this distribution."
        )
    if model.design.streamed:
        raise InputError(
            "The evidence needs every row, but a streamed table keeps only a sample. Pass `stream=False`."
        )


def check_priors_are_shared(models: Mapping[str, BoundModel], orders: Mapping[str, np.ndarray]) -> None:
    """Refuse a prior that is improper or scaled by the data, unless every model has it, with one meaning.

    `orders` has the indices that put each model's rows in a common order.
    """
    priors = {name: list_shared_priors(model) for name, model in models.items()}
    signatures = {
        name: {
            shared.labels: (shared.prior, shared.scale, tuple(x[..., orders[name]] for x in shared.columns))
            for shared in listed
        }
        for name, listed in priors.items()
    }
    messages: dict[str, str] = {}
    for name, listed in priors.items():
        for shared in listed:
            own = signatures[name][shared.labels]
            differing = (key for key in models if not _is_close(own, signatures[key].get(shared.labels)))
            if (other := next(differing, None)) is not None:
                cause = "has a scale chosen from the data" if shared.prior.proper else "is improper"
                is_listed = shared.labels in signatures[other]
                difference = "has it with other numbers or units" if is_listed else "does not share it"
                messages.setdefault(
                    shared.format_labels(),
                    f"- The {shared.prior.kind} prior on {shared.format_labels()} in {name!r} {cause}, and "
                    f"{other!r} {difference}. Give {shared.remedy}.",
                )
    if messages:
        heading = (
            "A Bayes factor depends on the width of every prior that the models do not share (the same prior "
            "on the same parameter, in the same units). Such a prior must be proper, with all its numbers "
            "given, chosen for the parameter's units:"
        )
        raise InputError("\n".join([heading, *messages.values()]))


def list_shared_priors(model: BoundModel) -> list[SharedPrior]:
    """Return the priors of `model` that are improper, or that took a number from the data."""
    return [
        *_iterate_coefficient_priors(model),
        *_iterate_likelihood_priors(model),
        *_iterate_sd_priors(model),
    ]


def _iterate_coefficient_priors(model: BoundModel) -> Iterator[SharedPrior]:
    for predictor, priors in model.resolved.predictors.items():
        names, rows = model.design.encoder.predictors[predictor].labels, model.design.predictors[predictor]
        for block in priors.blocks:
            if block.prior.proper and block.source == "given":
                continue
            parts: list[tuple[tuple[int, ...], Prior]] = [(block.columns, block.prior)]
            if block.prior.is_elementwise():
                parts = [
                    ((column,), _select_numbers(block.prior, k)) for k, column in enumerate(block.columns)
                ]
            for columns, prior in parts:
                labels = tuple(names[column] for column in columns)
                scale = (
                    _describe_scale(model, predictor),
                    prior.proper and columns[0] == 0 and bool(priors.centre),
                )
                arrays = tuple(rows.matrix[:, column] for column in columns)
                yield SharedPrior(labels, prior, scale, arrays, _suggest_coefficient_prior(labels, predictor))


def _iterate_likelihood_priors(model: BoundModel) -> Iterator[SharedPrior]:
    likelihood = model.resolved.likelihood
    for field, prior in likelihood.list_settings().items():
        if isinstance(prior, PositivePrior):
            # The default of a parameter other than the noise's scale is a constant.
            is_scaled = (
                _is_noise_field(model, field) and model.resolved.get_parameter_source(field) != "given"
            )
            if is_scaled or not prior.proper:
                example = {"kind": likelihood.kind, field: {"kind": "log_normal", "mu": 0, "sigma": 1}}
                columns = (model.design.se,) if model.design.se is not None else ()
                remedy = f"`likelihood`, as in {example}"
                yield SharedPrior((field,), prior, _describe_scale(model, field), columns, remedy)


def _iterate_sd_priors(model: BoundModel) -> Iterator[SharedPrior]:
    design = model.design
    for term, rows, group in zip(design.encoder.groups, design.groups, model.resolved.groups, strict=True):
        levels = np.argsort(np.argsort(term.levels))[rows.index]  # numbered in the order of their labels
        for index, (column, sd) in enumerate(zip(term.columns, group.sds, strict=True)):
            if isinstance(sd, PositivePrior) and not (sd.proper and group.sources[index] == "given"):
                label = term.format_label(f"sd({column} | {term.factor})")
                remedy = f"`group_priors`, as in { ({label: {'kind': 'half_normal', 'sigma': 1}}) }"
                scale = _describe_scale(model, term.predictor)
                yield SharedPrior((label,), sd, scale, (levels, rows.matrix[:, index]), remedy)


def _describe_scale(model: BoundModel, parameter: str) -> tuple[object, ...]:
    """Return what defines the units of the mean's predictor, or of another parameter of the likelihood."""
    likelihood, noise = model.resolved.likelihood, get_noise(model)
    response = model.design.encoder.response
    transform = response.label if response.transformed else None
    if parameter == MEAN:
        return transform, likelihood.link_name
    if not _is_noise_field(model, parameter):
        return transform, likelihood.kind
    # Additive noise has the response's units, unless its scale multiplies a given covariance.
    covariance = noise if noise and not (noise.independent or noise.sequential) else None
    return transform, likelihood.additive or likelihood.kind, parameter, likelihood.scale_power, covariance


def _is_noise_field(model: BoundModel, field: str) -> bool:
    return field == model.resolved.likelihood.scale_field


def _select_numbers(prior: Prior, index: int) -> Prior:
    """Return an elementwise prior with the numbers of the coefficient at `index`."""
    return map_numbers(lambda numbers: numbers[index : index + 1] if numbers.ndim else numbers, prior)


def _suggest_coefficient_prior(labels: tuple[str, ...], predictor: str) -> str:
    example = {"kind": "normal", "mu": 0, "sigma": 1}
    if predictor != MEAN or labels[0].startswith(f"{MEAN}["):
        return f"`term_priors`, as in { ({labels[0]: example}) }"
    keywords = ["`intercept_prior`"] * ("Intercept" in labels) + ["`prior`"] * (labels != ("Intercept",))
    return f"{' and '.join(keywords)}, as in {example}"


def _is_close(first: Any, second: Any) -> bool:
    """Return whether two nested records have the same structure and, up to rounding, the same numbers."""
    (structure, numbers), (other_structure, other_numbers) = split_numbers(first), split_numbers(second)
    return structure == other_structure and all(
        a.shape == b.shape and np.allclose(a, b, rtol=0, atol=1e-9 * np.abs(a).max(initial=1e-3))
        for a, b in zip(numbers, other_numbers, strict=True)
    )
