"""The header of a saved fit, and its migration from earlier formats. docs/results.md describes it."""

from typing import Annotated, Any

from pydantic import BeforeValidator

from bayesreg.design.schema import Schema
from bayesreg.errors import InputError
from bayesreg.records import Record

FORMAT_VERSION = 3

# A model, prior, likelihood or settings as a model file writes it. Its own class validates it.
ModelFileForm = Annotated[
    Any, BeforeValidator(lambda item: item.to_dict() if isinstance(item, Record) else item)
]


class BlockSchema(Schema):
    name: str
    label: str
    columns: tuple[int, ...]
    prior: ModelFileForm
    source: str


class GroupSchema(Schema):
    name: str
    sds: tuple[ModelFileForm, ...]
    sources: tuple[str, ...]
    lkj_shape: float | None = None
    centre: tuple[float, ...] | None = None


class PredictorSchema(Schema):
    blocks: tuple[BlockSchema, ...]
    groups: tuple[GroupSchema, ...] = ()
    centre: tuple[float, ...] | None = None
    null_space: tuple[tuple[float, ...], ...] = ()


class ResolvedSchema(Schema):
    model: ModelFileForm
    likelihood: ModelFileForm
    predictors: dict[str, PredictorSchema]


class StreamedSchema(Schema):
    n_rows: int
    total_weight: float


class HeaderSchema(Schema):
    format_version: int
    versions: dict[str, str]
    settings: ModelFileForm
    resolved: ResolvedSchema
    encoder: dict[str, Any]  # an `EncoderSchema`, which `Encoder.from_json` validates
    frame: dict[str, list[dict[str, Any]]]  # from `serialize_frame`
    n_dropped: int
    streamed: StreamedSchema | None
    problems: tuple[str, ...]
    trusted: bool


def parse_header(header: dict[str, Any]) -> dict[str, Any]:
    """Migrate `header` in place to the current format, and return its validated fields."""
    if (version := header["format_version"]) > FORMAT_VERSION:
        supported = f"this release reads up to {FORMAT_VERSION}"
        raise InputError(f"it has format version {version}, and {supported}. Upgrade bayesreg.")
    resolved = header["resolved"]
    if version < 2 and resolved["likelihood"]["kind"] == "asymmetric_laplace":
        resolved["likelihood"]["sandwich"] = False  # format 1 holds the sampler's own draws
    if version < 3:  # only the mean had group terms, and it was stored apart from the other predictors
        groups = [{"lkj_shape": group.pop("eta", None)} | group for group in resolved.pop("groups", [])]
        mean = resolved.pop("mean") | {"groups": groups}
        resolved["predictors"] = {"mu": mean} | resolved.pop("parameters", {})
    return HeaderSchema.parse_fields(header)
