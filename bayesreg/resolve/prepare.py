"""From a model and a table to what both the sampler and the closed forms start from."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from bayesreg.design.encoder import Design
from bayesreg.design.learning import make_design
from bayesreg.design.request import Request
from bayesreg.design.streaming.reduction import find_streaming_obstacle, stream_design
from bayesreg.errors import InputError
from bayesreg.io.files.sources import should_stream
from bayesreg.likelihoods.categories import CategoryLikelihood
from bayesreg.model import Model
from bayesreg.resolve.assign import resolve_priors
from bayesreg.resolve.carried_encoding import apply_carried_encoding, find_carried_encodings
from bayesreg.resolve.resolved import Resolved
from bayesreg.weights import Weights


def build_request(model: Model) -> Request:
    """Return what the model needs from a table."""
    likelihood = model.likelihood
    request = Request(
        formula=model.formula,
        parameter_formulas=model.get_parameter_formulas(),
        columns=model.get_role_columns(),
        binary=likelihood.binary,
        missing=model.missing,
        weight_kind=model.weights.kind if isinstance(model.weights, Weights) else None,
        bounds=model.get_bounds(),
    )
    if not isinstance(likelihood, CategoryLikelihood):
        return request
    categories: Any = "ordered" if likelihood.is_ordered else "unordered"
    return replace(request, binary=True, categories=categories, levels=likelihood.levels or ())


def prepare_model(
    model: Model,
    data: Any,
    read: Any = None,
    levels: Mapping[str, Sequence[str]] | None = None,
    *,
    stream: bool | None = None,
) -> tuple[Resolved, Design]:
    """Encode `data` for `model`, and fill in the priors. `read` and `levels` are as for `make_design`."""
    design = encode_table(model, data, read, levels, stream=stream)
    return resolve_priors(model, design), design


def encode_table(
    model: Model,
    data: Any,
    read: Any = None,
    levels: Mapping[str, Sequence[str]] | None = None,
    *,
    stream: bool | None = None,
) -> Design:
    """Return the design of `prepare_model`."""
    likelihood, request = model.effective_likelihood, build_request(model)
    reducible = likelihood.gaussian_noise and likelihood.is_linear and not model.noise
    if stream and not reducible:
        raise InputError(
            "Only a model with independent Normal noise and no link, censoring or truncation can be read in "
            "blocks."
        )
    if stream is None and reducible and not levels and not find_carried_encodings(model):
        stream = should_stream(data) and not find_streaming_obstacle(request)
    if stream:
        return apply_carried_encoding(model, stream_design(request, data, read))
    return apply_carried_encoding(model, make_design(request, data, read, levels))


def prepare_priors(model: Model, data: Any, read: Any = None) -> tuple[Resolved, Design]:
    """As `prepare_model`, for the priors alone: the posterior and the response need not exist."""
    request = build_request(model)
    try:
        design = make_design(request, data, read)
    except InputError as with_response:
        try:
            design = make_design(request, data, read, response=False)
        except InputError:
            raise with_response from None
    design = apply_carried_encoding(model, design)
    return resolve_priors(model, design, for_posterior=False), design
