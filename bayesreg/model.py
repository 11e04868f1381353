"""The Model record: a formula, a likelihood and priors, with no data."""

import html
import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, ValidationInfo, field_validator, model_validator

from bayesreg.errors import InputError
from bayesreg.io.atomic import write_atomically
from bayesreg.keywords import UNSET, check_keywords, select_fields
from bayesreg.likelihoods import Likelihood, Normal
from bayesreg.likelihoods.bounds import Censoring, Truncation
from bayesreg.likelihoods.incomplete import Incomplete
from bayesreg.likelihoods.tails import has_cdf
from bayesreg.noise import Noise
from bayesreg.noise.known import PrecisionWeights
from bayesreg.priors import CoefficientPrior, Prior
from bayesreg.records import AnyKind, FieldError, Positive, Record
from bayesreg.weights import WeightKind, Weights

if TYPE_CHECKING:
    from bayesreg.io.yaml_text import Document, Keys

type FieldLocation = tuple[Document, Keys]  # a document, and the key path of a model's fields in it
# What a user may pass for a field: a record, a mapping with a `kind`, or the name of a kind.
type Spec = Record | Mapping[str, Any] | str

# In a file, these fields of a prior or a noise structure may be the path of a CSV file.
MATRIX_FIELDS = ("matrix", "cov")

AnyCoefficientPrior = Annotated[CoefficientPrior, AnyKind(CoefficientPrior)]
AnyLikelihood = Annotated[Likelihood, AnyKind(Likelihood)]
AnyNoise = Annotated[Noise, AnyKind(Noise)]


class Model(Record):
    """A regression model: a formula, a likelihood and priors, with no data.

    A prior, likelihood or noise structure is an object, a mapping with a `kind`, or the name of a kind.

    Args:
        formula: A formula such as `"y ~ x + C(g) + offset(z) + (1 | site)"`.
        likelihood: The response's distribution and link. Normal by default.
        prior: The prior of every slope. By default, a joint prior that is weak in the units of the data.
        term_priors: Priors by term or coefficient; `"sigma[x]"` names one in a parameter's formula.
        intercept_prior: The prior of the reported intercept. Only the default applies at the predictors'
            means instead.
        group_priors: Priors by factor (`"site"`) or by row of the summary (`"sd(x | site)"`): a positive
            prior or a fixed sd. `"cor(site)"` takes an `lkj`.
        weights: A column of row counts, or a mapping such as `{"column": "w", "kind": "survey"}`. The
            kinds are `frequency`, `precision` and `survey`.
        noise: A noise structure: `known_se`, `covariance` or `ar1`.
        censored: `{"event": "died"}` for a response that is right-censored where that column is 0; `lower`
            and `upper` for one that is censored at or past them; `interval_end` for one that lies between the
            response and that column. A bound is a number or a column, in the units of the data.
        truncated: The bounds `lower` and `upper` past which rows were never observed; for times, late entry.
        missing: Whether a row with a missing value is an `"error"` (the default) or is dropped (`"drop"`).

    Raises:
        InputError: A field is unknown or invalid, or `likelihood`, `noise` and `weights` are incompatible.

    Examples:
        >>> import bayesreg as br
        >>> model = br.Model("y ~ x", likelihood="student_t", prior={"kind": "normal", "sigma": 2})
        >>> model.prior
        Normal(sigma=2.0)
    """

    positional_fields: ClassVar[tuple[str, ...]] = ("formula",)

    formula: str
    likelihood: AnyLikelihood = Normal()
    prior: AnyCoefficientPrior | None = None
    term_priors: dict[str, AnyCoefficientPrior] = Field(default_factory=dict)
    intercept_prior: AnyCoefficientPrior | None = None
    group_priors: dict[str, Annotated[float | Prior, AnyKind(Prior, Positive)]] = Field(default_factory=dict)
    weights: str | Weights | None = None
    noise: AnyNoise | None = None
    censored: Censoring | None = None
    truncated: Truncation | None = None
    missing: Literal["error", "drop"] = "error"

    def __init__(self, formula: str | None = None, /, *positional: Any, **fields: Any) -> None:
        if positional:
            raise InputError(
                "Model takes a formula and keyword arguments. The data go to fit: br.fit(model, data)."
            )
        super().__init__(**fields if formula is None else {"formula": formula, **fields})

    @field_validator("term_priors", "group_priors", mode="before")
    @classmethod
    def _replace_null_mapping(cls, priors: Any) -> Any:
        return {} if priors is None else priors

    @field_validator("weights", mode="before")
    @classmethod
    def _parse_weights(cls, weights: Any) -> Any:
        return Weights(**weights) if isinstance(weights, Mapping) else weights

    @field_validator("censored", "truncated", mode="before")
    @classmethod
    def _parse_bounds(cls, bounds: Any, info: ValidationInfo) -> Any:
        is_censoring = info.field_name == "censored"
        record = Censoring if is_censoring else Truncation
        if isinstance(bounds, Mapping):
            return record(**{str(name): value for name, value in bounds.items()})
        if bounds is not None and type(bounds) is not record:
            example = {"event": "died"} if is_censoring else {"lower": 0}
            raise ValueError(f"Expected a mapping such as {example}, not {bounds!r:.60}.")
        return bounds

    def __hash__(self) -> int:
        return hash(self.formula)

    @model_validator(mode="after")
    def _check_compatibility(self) -> Self:
        noise, likelihood = self.noise, self.likelihood
        has_additive_noise = likelihood.additive and likelihood.noise_scale
        if self.weight_kind == "precision" and (noise or not has_additive_noise):
            conflict = f"noise={noise.kind!r}" if noise else f"likelihood={likelihood.kind!r}"
            reason = (
                "Precision weights require independent additive noise (normal, student_t, laplace or "
                f"asymmetric_laplace) and no noise structure; got {conflict}."
            )
            raise FieldError(reason, ("weights",))
        if noise and not has_additive_noise:
            reason = f"noise={noise.kind!r} requires additive noise; got likelihood={likelihood.kind!r}."
            raise FieldError(reason, ("noise",))
        if noise and not noise.independent and not likelihood.gaussian_noise:
            raise FieldError(f"{noise.kind} noise is jointly Normal, not {likelihood.kind}.", ("noise",))
        if noise and not noise.independent and self.weights:
            reason = f"Weights require independent noise; got noise={noise.kind!r}."
            raise FieldError(reason, ("weights",))
        return self

    @model_validator(mode="after")
    def _check_bounds_apply(self) -> Self:
        if not (self.censored or self.truncated):
            return self
        likelihood, path = self.likelihood, ("censored" if self.censored else "truncated",)
        if not has_cdf(likelihood):
            raise FieldError(f"Is not available for likelihood={likelihood.kind!r}.", path)
        if self.noise and not self.noise.independent:
            raise FieldError(f"Requires independent rows; got noise={self.noise.kind!r}.", path)
        if likelihood.is_working_likelihood:
            reason = (
                f"Makes the estimates depend on the shape of the {likelihood.kind} noise, which a sandwich "
                "adjustment cannot correct. Set `sandwich` to false to assume that shape."
            )
            raise FieldError(reason, path)
        return self

    @property
    def effective_likelihood(self) -> Likelihood:
        """The likelihood of the observed rows: `likelihood` under any censoring or truncation."""
        return Incomplete.wrap_likelihood(self.likelihood) if self.get_bounds() else self.likelihood

    def get_bounds(self) -> dict[str, float | str]:
        """Return each number or column name in `censored` and `truncated`, by role."""
        records = {"censored": self.censored, "truncated": self.truncated}
        return {
            f"{field}.{name}": value
            for field, record in records.items()
            for name, value in (record.get_non_defaults() if record else {}).items()
        }

    @property
    def stated_weights(self) -> Weights | None:
        """The weights with their kind. A column name alone means frequency weights."""
        weights = self.weights
        return Weights(column=weights, kind="frequency") if isinstance(weights, str) else weights

    @property
    def weight_kind(self) -> WeightKind | None:
        """The kind of the weights, if there are any."""
        return weights.kind if (weights := self.stated_weights) else None

    @property
    def effective_noise(self) -> Noise | None:
        """The noise structure: `noise`, or the one that precision weights imply."""
        if isinstance(self.weights, Weights) and self.weights.kind == "precision":
            return PrecisionWeights(column=self.weights.column)
        return self.noise

    def get_parameter_formulas(self) -> dict[str, str]:
        """Return the formula of each likelihood parameter that has one."""
        return {
            name: value for name, value in self.likelihood.list_settings().items() if isinstance(value, str)
        }

    def get_role_columns(self) -> dict[str, str]:
        """Return the data columns that are read outside the formulas, by role."""
        weights, noise = self.stated_weights, self.effective_noise
        columns = {"weights": weights.column} if weights and weights.kind != "precision" else {}
        return columns | self.likelihood.list_columns() | (noise.get_columns() if noise else {})

    def to_yaml(self, path: str | os.PathLike[str] | None = None) -> str:
        """Serialise the model as YAML, which `load_model` reads as an equal model.

        Args:
            path: A file to which the text is also written.

        Returns:
            The YAML text.

        Raises:
            InputError: The model holds a matrix that is too large for a YAML file.

        Examples:
            >>> import bayesreg as br
            >>> print(br.Model("y ~ x").to_yaml().strip())
            formula: y ~ x
        """
        from bayesreg.io.yaml_text import dump_yaml

        text = dump_yaml(self.to_dict())
        if path is not None:
            with write_atomically(path) as temporary_path:
                temporary_path.write_text(text, encoding="utf-8")
        return text

    def _list_display_rows(self) -> list[tuple[str, str]]:
        defaults = {"formula": self.formula, "likelihood": self.likelihood, "prior": "chosen from the data"}
        rows = []
        for name, value in (defaults | self.get_non_defaults()).items():
            if isinstance(value, dict):
                rows += [(f"{name}[{key}]", str(prior)) for key, prior in value.items()]
            else:
                rows.append((name, str(value)))
        return rows

    def __str__(self) -> str:
        rows = self._list_display_rows()
        width = max(len(name) for name, _ in rows)
        return "\n".join(["Model", *(f"  {name:{width}}  {text}" for name, text in rows)])

    def _repr_html_(self) -> str:
        row = '<tr><th style="text-align:left">{}</th><td style="text-align:left"><code>{}</code></td></tr>'
        rows = "".join(row.format(*map(html.escape, cells)) for cells in self._list_display_rows())
        # The classes keep a notebook from reading text between dollar signs as mathematics.
        return f'<table class="tex2jax_ignore mathjax_ignore"><caption>Model</caption>{rows}</table>'


def coerce_model(model: Model | str | Mapping[str, Any], **fields: Any) -> Model:
    """Return a `Model` from a `Model`, a formula or a mapping of fields. `fields` take precedence."""
    if isinstance(model, Model):
        return model.replace(**fields) if fields else model
    if isinstance(model, str):
        return Model(model, **fields)
    if isinstance(model, Mapping):
        return Model(**{**model, **fields})
    raise InputError(f"Expected a Model or a formula such as 'y ~ x', not {type(model).__name__}.")


@check_keywords
def load_model(
    path: str | os.PathLike[str],
    *,
    formula: str = UNSET,
    likelihood: Spec = UNSET,
    prior: Spec | None = UNSET,
    term_priors: dict[str, Any] | None = UNSET,
    intercept_prior: Spec | None = UNSET,
    group_priors: dict[str, Any] | None = UNSET,
    weights: Spec | None = UNSET,
    noise: Spec | None = UNSET,
    censored: Spec | None = UNSET,
    truncated: Spec | None = UNSET,
    missing: str = UNSET,
) -> Model:
    """Read a model from a YAML file.

    In the file, a covariance matrix may be the path of a CSV file, relative to the YAML file.

    Args:
        path: The YAML file.
        formula, likelihood, prior, term_priors, intercept_prior, group_priors, weights, noise, missing:
            Fields of `Model`. Each one that is given, even as None, overrides the file's value.
        censored, truncated: Fields of `Model`, likewise.

    Returns:
        The `Model`.

    Raises:
        InputError: The file cannot be read or a field is invalid, such as a formula that calls other code.
            The message gives the file and the line.

    Examples:
        >>> import bayesreg as br
        >>> text = br.Model("y ~ x", prior="laplace").to_yaml("model.yaml")
        >>> br.load_model("model.yaml", formula="sales ~ price")
        Model(formula='sales ~ price', prior=Laplace())
    """
    from bayesreg.io.yaml_text import Document, read_yaml

    return parse_model((read_yaml(path), ()), (Document(select_fields(Model, locals())), ()))


def parse_model(*locations: FieldLocation) -> Model:
    """Build a model from the fields at `locations`. A later location takes precedence."""
    entries: dict[str, tuple[Any, Document, Keys]] = {}
    for document, keys in locations:
        if not isinstance(document.get_value(keys), Mapping):
            raise document.make_error("Expected a model's fields, such as `formula: y ~ x`.", keys)
        entries |= {
            str(name): (value, document, (*keys, name)) for name, value in document.get_value(keys).items()
        }
    fields = {name: _load_matrices(*entry) for name, entry in entries.items()}
    try:
        return _check_formulas(Model(**fields))
    except FieldError as error:
        document, keys = locate_field(error.path[0] if error.path else None, locations)
        missing = error.path == ("formula",) and "formula" not in fields
        reason = "The model needs a formula, such as `y ~ x`." if missing else error.reason
        raise document.make_error(reason, (*keys, *error.path)) from None


def _check_formulas(model: Model) -> Model:
    """Return `model`, or raise a `FieldError` for the first formula that does not parse."""
    from bayesreg.formula.parser import parse_formula

    parameters = [(("likelihood", name), text) for name, text in model.get_parameter_formulas().items()]
    for path, text in [(("formula",), model.formula), *parameters]:
        try:
            parse_formula(text)
        except InputError as error:
            raise FieldError(str(error), path) from None
    return model


def locate_field(field: object, locations: Sequence[FieldLocation]) -> FieldLocation:
    """Return the last location that sets `field` or, if none does, the last one that is in a file."""
    defining = [(document, keys) for document, keys in locations if field in document.get_value(keys)]
    return (defining or [location for location in locations if location[0].path] or locations)[-1]


def _load_matrices(value: Any, document: Document, keys: Keys) -> Any:
    """Return `value` with each path in one of the `MATRIX_FIELDS` replaced by the file's matrix."""
    if not isinstance(value, Mapping):
        return value
    return {
        name: _read_matrix(document.directory / item, document, (*keys, name))
        if "kind" in value and name in MATRIX_FIELDS and isinstance(item, str)
        else _load_matrices(item, document, (*keys, name))
        for name, item in value.items()
    }


def _read_matrix(file: Path, document: Document, keys: Keys) -> np.ndarray:
    try:
        with file.open(encoding="utf-8-sig") as lines, warnings.catch_warnings(action="error"):
            return np.loadtxt(lines, delimiter=",", quotechar='"', ndmin=2)
    except OSError as error:
        raise document.make_error(f"Cannot read {file}: {error.strerror}.", keys) from None
    except (ValueError, UserWarning) as error:
        reason = f"{file} must hold only rows of numbers with commas between them, and no labels: {error}"
        raise document.make_error(reason, keys) from None
