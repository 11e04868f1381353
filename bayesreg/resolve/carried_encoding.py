"""A prior that is an earlier posterior, with the encoding under which its coefficients have their meaning."""

import json
from dataclasses import replace

from bayesreg.design.encoder import Design, Encoder
from bayesreg.design.schema import EncodingSchema
from bayesreg.design.variables import DataVariable
from bayesreg.errors import InputError, join_names
from bayesreg.model import Model
from bayesreg.priors import MvNormal

type Levels = tuple[str, ...]


def export_encoding(encoder: Encoder) -> str | None:
    """Return, as JSON, the transforms' states, the levels and the date origin that a formula learned."""
    names = {*encoder.plan.term_uses, *encoder.plan.response_uses}
    inputs = {name: variable for name, variable in encoder.inputs.items() if name in names}
    if not encoder.states and all(variable.kind in ("number", "matrix") for variable in inputs.values()):
        return None
    return json.dumps(EncodingSchema.dump_record(encoder, inputs=inputs))


def find_carried_encodings(model: Model) -> list[str]:
    """Return the distinct encodings that the model's priors carry."""
    priors = (model.prior, model.intercept_prior, *model.term_priors.values())
    return list({prior.encoding for prior in priors if isinstance(prior, MvNormal) and prior.encoding})


def apply_carried_encoding(model: Model, design: Design) -> Design:
    """Return `design` encoded as the rows behind the model's prior were. New levels come last."""
    if not (encodings := find_carried_encodings(model)):
        return design
    if len(encodings) > 1:
        raise InputError("Two mv_normal priors carry different encodings. Use one prior from `to_prior`.")
    if design.streamed:
        raise InputError("A prior from `to_prior` that carries an encoding requires stream=False.")
    try:
        encoder = _merge_encoding(design.encoder, encodings[0])
    except InputError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, RuntimeError) as error:
        raise InputError(f"The mv_normal prior's `encoding` is not one from `to_prior`: {error!r}.") from None
    encoded = encoder.encode_table(design.frame, response=design.y is not None)
    return replace(encoded, positions=design.positions, n_dropped=design.n_dropped)


def _merge_encoding(encoder: Encoder, encoding: str) -> Encoder:
    """Return `encoder` with the levels, the date origin and the transforms' states that `encoding` has."""
    carried = EncodingSchema.parse_fields(json.loads(encoding))
    inputs, states, notes = dict(encoder.inputs), dict(encoder.states), encoder.notes
    for name in carried["inputs"].keys() & inputs.keys():
        earlier, current = DataVariable(**carried["inputs"][name]), inputs[name]
        if earlier.kind != current.kind:
            raise InputError(f"Column {name!r} was a {earlier.kind} for the prior, but is a {current.kind}.")
        inputs[name] = replace(current, levels=_merge_levels(name, earlier.levels, current.levels, encoder))
        if earlier.kind == "date":  # all dates share one origin
            notes = tuple(note.replace(str(current.origin), str(earlier.origin)) for note in notes)
            for key in [key for key, variable in inputs.items() if variable.kind == "date"]:
                inputs[key] = replace(inputs[key], origin=earlier.origin, origin_zone=earlier.origin_zone)
    for label in carried["states"].keys() & states.keys():
        states[label] = state = carried["states"][label]
        if "levels" in state:
            state["levels"] = _merge_levels(label, state["levels"], encoder.states[label]["levels"], encoder)
    return encoder.replace_encoding(inputs, states, notes)


def _merge_levels(name: str, earlier: Levels, current: Levels, encoder: Encoder) -> Levels:
    added = [level for level in current if level not in earlier]
    for factor in encoder.plan.fixed_factors if added else ():
        if (name == factor.label or name in factor.columns) and factor.contrast.kind != "treatment":
            raise InputError(
                f"{factor.label} has the levels {join_names(added)}, which the prior's rows lacked. They "
                "would change the meaning of its coefficients. Use treatment contrasts, or fit all rows at "
                "once."
            )
    return (*earlier, *added)
