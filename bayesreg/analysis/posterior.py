"""The `Posterior` record, its accessors, and the argument checks that analyses share."""

import hashlib
from collections.abc import Collection, Iterable
from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import compress
from numbers import Integral
from typing import TYPE_CHECKING, Any, get_args

import numpy as np
import pandas as pd

from bayesreg.design.encoder import Design
from bayesreg.design.tables import CleanRows
from bayesreg.design.terms.scope import Scope
from bayesreg.design.variables import NUMBER, DataVariable, coerce_values
from bayesreg.draws import Draws, list_sites
from bayesreg.errors import InputError, join_names, make_name_error
from bayesreg.io.read_options import ReadOptions
from bayesreg.io.values.cells import CellError
from bayesreg.noise import Noise
from bayesreg.resolve import Resolved
from bayesreg.settings import Settings
from bayesreg.sites import MEAN, Site, Values

if TYPE_CHECKING:
    from bayesreg.convergence import Diagnostics


@dataclass(frozen=True, eq=False, repr=False)
class BoundModel:
    """A model with resolved priors, bound to its training rows."""

    resolved: Resolved
    design: Design

    def find_unidentified(self, contrasts: np.ndarray, predictor: str = MEAN) -> np.ndarray:
        """Return, for each row of `contrasts`, whether only the default prior determines `row @ coef`.

        `contrasts` has the shape (count, coefficients of `predictor`).
        """
        return self.resolved.predictors[predictor].find_unidentified(contrasts)

    def list_unidentified(self) -> list[str]:
        """Return the rows of the summary that only the default prior determines."""
        priors = self.resolved.predictors
        if not any(prior.null_space for prior in priors.values()):
            return []
        masks = {name: prior.find_unidentified_coefficients() for name, prior in priors.items()}
        names = [row for name, rows in list_coefficients(self).items() for row in compress(rows, masks[name])]
        likelihood = self.resolved.likelihood
        shown = [name for name in names if name not in likelihood.internal_coefficients]
        return shown + [
            row for site in likelihood.list_derived_sites() for row in site.rows if shown != names
        ]


@dataclass(frozen=True, eq=False, repr=False)
class Posterior(BoundModel):
    """A model with its posterior draws, their diagnostics and the sampler's settings."""

    draws: Draws
    diagnostics: Diagnostics
    settings: Settings

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}  # omits cached properties

    @cached_property
    def variables(self) -> tuple[Site, ...]:
        """The names, dimensions and labels of the arrays in `draws.values`."""
        return list_sites(self.resolved, self.design.encoder)

    @cached_property
    def pooled(self) -> Values:
        """The draws with all chains along one axis."""
        return self.draws.pool_chains()

    @property
    def n_draws(self) -> int:
        """The number of draws in all chains together."""
        return len(self.pooled["coef"])


def get_noise(model: BoundModel) -> Noise | None:
    """Return the model's noise structure, which includes precision weights."""
    return model.resolved.model.effective_noise


def get_correlated_noise(model: BoundModel) -> Noise | None:
    """Return the model's noise structure if it correlates rows, and otherwise None."""
    return noise if (noise := get_noise(model)) and not noise.independent else None


def list_coefficients(model: BoundModel) -> dict[str, tuple[str, ...]]:
    """Return the summary's rows of the coefficients, by predictor."""
    sites = list_sites(model.resolved, model.design.encoder)
    return {site.predictor: site.rows for site in sites if site.predictor and site.kind == "coefficient"}


def find_trials_role(model: BoundModel) -> str | None:
    """Return the role of the data column that the likelihood counts as trials, or None if there is none."""
    probes = {role: np.array([2.0 + index]) for index, role in enumerate(model.design.columns)}
    trials = model.resolved.likelihood.count_trials(probes)
    return next((role for role, probe in probes.items() if np.array_equal(probe, trials)), None)


def list_effect_names(resolved: Resolved) -> list[str]:
    """Return the name of the posterior variable that holds the effects of each group term."""
    return [term.effect_site for term in resolved.groups]


def select_draws(posterior: Posterior, indices: np.ndarray | slice) -> Posterior:
    """Return `posterior` with only the pooled draws at `indices`, as one chain."""
    return replace_draws(posterior, {name: array[indices] for name, array in posterior.pooled.items()})


def remove_adjustment(posterior: Posterior) -> Posterior:
    """Return the sampler's own draws. Importance sampling needs those, and not sandwich-adjusted ones."""
    draws = posterior.draws
    if not draws.unadjusted:
        return posterior
    return replace(posterior, draws=Draws({**draws.values, **draws.unadjusted}, draws.stats))


def thin_draws(posterior: Posterior, count: int) -> Posterior:
    """Return `posterior` with at most `count` evenly spaced draws, as one chain."""
    count = min(check_integer("draws", count, minimum=1), posterior.n_draws)
    return select_draws(posterior, np.arange(count) * posterior.n_draws // count)


def sample_prior(posterior: Posterior, count: int, seed: int) -> Posterior:
    """Return `posterior` with its draws replaced by one chain of `count` prior draws."""
    from bayesreg.graph import draw_from_prior

    values = draw_from_prior(posterior.resolved, posterior.design, count, create_rng(seed, "prior"))
    return replace_draws(posterior, values)


def replace_draws(posterior: Posterior, pooled: Values) -> Posterior:
    """Return `posterior` with the draws `pooled` as its only chain."""
    return replace(posterior, draws=Draws({name: array[None] for name, array in pooled.items()}, {}))


def resolve_seed(posterior: Posterior, seed: int | None) -> int:
    """Return `seed` after validation, or the fit's own seed if it is None."""
    return (posterior.settings.seed or 0) if seed is None else check_integer("seed", seed, minimum=0)


def create_rng(seed: int, *keys: object) -> np.random.Generator:
    """Return a random generator whose stream depends only on `seed` and the strings of `keys`."""
    digest = hashlib.blake2b(repr((seed, *map(str, keys))).encode(), digest_size=16).digest()
    return np.random.default_rng(int.from_bytes(digest))


def check_integer(name: str, value: object, minimum: int) -> int:
    """Return the argument `name` as an int. Raise `InputError` unless it is an integer >= `minimum`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise InputError(f"`{name}` must be a whole number, {minimum} or more, not {value!r}.")
    return int(value)


def check_choice(name: str, value: object, choices: Any) -> None:
    """Raise `InputError` unless the argument `name` is a value of the Literal type `choices`."""
    if not isinstance(value, str) or value not in get_args(choices):
        raise InputError(f"`{name}` must be one of {join_names(get_args(choices))}, not {value!r}.")


def check_names(description: str, names: Iterable[Any], known: Collection[str]) -> None:
    """Raise an `InputError` that calls them `description` unless all `names` are in `known`."""
    for name in names:
        if not isinstance(name, str) or name not in known:
            raise make_name_error(description, name, known)


def get_all_rows(posterior: Posterior, purpose: str) -> Design:
    """Return the training rows. Raise an `InputError` that names `purpose` if the data were streamed."""
    if posterior.design.streamed:
        raise InputError(f"{purpose} needs every row, but a fit to a streamed table keeps only a sample.")
    return posterior.design


def expand_columns(design: Design, names: Iterable[str]) -> dict[str, DataVariable]:
    """Return the inputs `names` by their columns in `design.frame`, where a matrix X is X[0], X[1], ..."""
    columns: dict[str, DataVariable] = {}
    for name in names:
        column = design.encoder.inputs[name]
        labels = [f"{name}[{k}]" for k in range(column.width)] if column.kind == "matrix" else [name]
        columns |= dict.fromkeys(labels, column)
    return columns


def convert_values(design: Design, name: str, values: Iterable[Any]) -> Any:
    """Return `values` as the type of the column `name` of `design.frame`. None may be missing or infinite."""
    try:
        variable = design.encoder.inputs.get(name, NUMBER)
        converted = coerce_values(name, pd.Series(list(values)), variable, ReadOptions())
    except CellError as error:
        raise InputError(f"For the column {name!r}, {error.cell!r} {error.problem}.") from None
    if pd.isna(converted).any() or (converted.dtype.kind == "f" and np.isinf(converted).any()):
        raise InputError(f"A value for {name!r} is missing or infinite.")
    return converted


def build_scope(design: Design, names: Iterable[str] | None = None) -> Scope:
    """Return the scope that evaluates factors on `design`. `names` defaults to every predictor it has."""
    encoder, values = design.encoder, {}
    for name in encoder.variables if names is None else names:
        kind, columns = encoder.inputs[name].kind, list(expand_columns(design, [name]))
        if columns[0] in design.frame:
            cells = design.frame[columns if kind == "matrix" else name]
            values[name] = cells.array if kind == "factor" else cells.to_numpy()
    return Scope(CleanRows(values, design.frame.index, design.positions), encoder.inputs, encoder.states)


def get_row_weights(design: Design) -> np.ndarray:
    """Return the weight of each row, which is 1 in an unweighted design."""
    return np.ones(len(design)) if design.weights is None else design.weights
