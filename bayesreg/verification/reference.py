"""A compact summary of an independent estimate, with which any number of samples can be compared."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import Self

import numpy as np
import pandas as pd

from bayesreg.design.encoder import Design, Encoder
from bayesreg.draws import list_mixture_priors, list_sites
from bayesreg.resolve import Resolved
from bayesreg.sites import INDICATORS, Site, Values
from bayesreg.verification import comparison
from bayesreg.verification.comparison import Event, Marginal, Quantities
from bayesreg.verification.estimate import Estimate
from bayesreg.verification.limits import check_size


@dataclass(frozen=True)
class Reference:
    """The estimated marginals and joint events of a posterior. `problem` says why they are unreliable."""

    method: str
    problem: str | None
    sites: tuple[Site, ...]
    marginals: dict[str, Marginal]
    events: list[Event]

    @classmethod
    def estimate_model(cls, resolved: Resolved, design: Design, rng: np.random.Generator) -> Self:
        """Return the reference of a model, or raise `UnreliableEstimateError` if there is none."""
        check_size(resolved, design)
        from bayesreg.verification.estimation import estimate_posterior  # imports PyMC

        estimate, sites = (
            estimate_posterior(resolved, design, rng),
            list_named_sites(resolved, design.encoder),
        )
        quantities, weights = split_sites(sites, estimate.values), estimate.weights
        for name in resolved.likelihood.internal_coefficients:
            del quantities[name]
        parameters = {row: quantities[row] for row in _list_rows(sites) if row in quantities}
        with np.errstate(all="ignore"):
            marginals = {name: Marginal.from_batches(values, weights) for name, values in quantities.items()}
            events = list(comparison.build_pair_events(parameters, weights))
        events += _build_component_events(resolved, sites, estimate)
        return cls(estimate.method, estimate.problem, sites, marginals, events)

    def compare_draws(self, values: Values) -> pd.DataFrame:
        """Return the table of differences of `values`, whose arrays start with the axes (chain, draw)."""
        quantities, parameters = split_sites(self.sites, values), set(_list_rows(self.sites))
        parameter_rows, effect_rows = list[tuple](), list[tuple]()
        with np.errstate(all="ignore"):
            for name, marginal in self.marginals.items():
                rows = parameter_rows if name in parameters else effect_rows
                rows += marginal.compare_draws(name, quantities[name])
        if INDICATORS in values:  # another sampler may sum them out
            quantities |= _split_site(self.sites[-1], values)
        events = (event for event in self.events if event.coefficients.keys() <= quantities.keys())
        parameter_rows += (event.compare_draws(quantities) for event in events)
        return comparison.build_table(parameter_rows, effect_rows)


def list_named_sites(resolved: Resolved, encoder: Encoder) -> tuple[Site, ...]:
    """Return the sites, in which each group effect has a row too, such as `effect(x | site)[north]`."""
    rows = {
        group.effect_site: tuple(
            term.format_label(f"effect({column} | {term.factor})[{level}]")
            for level, column in product(term.levels, term.columns)
        )
        for term, group in zip(encoder.groups, resolved.groups, strict=True)
    }
    return tuple(replace(site, rows=rows.get(site.name, site.rows)) for site in list_sites(resolved, encoder))


def split_sites(sites: tuple[Site, ...], values: Values) -> dict[str, np.ndarray]:
    """Return the draws (chain, draw) of each parameter and group effect, by name."""
    continuous = (site for site in sites if site.kind != "indicator")
    return {name: draws for site in continuous for name, draws in _split_site(site, values).items()}


def _split_site(site: Site, values: Values) -> Quantities:
    names = site.rows or [f"{site.name}[{', '.join(labels)}]" for labels in product(*site.coords.values())]
    array = values[site.name]
    return dict(zip(names, np.moveaxis(array.reshape(*array.shape[:2], -1), -1, 0), strict=True))


def _list_rows(sites: tuple[Site, ...]) -> list[str]:
    return [row for site in sites if site.kind != "effect" for row in site.rows]


def _build_component_events(
    resolved: Resolved, sites: tuple[Site, ...], estimate: Estimate
) -> Iterator[Event]:
    if INDICATORS not in estimate.values:
        return
    rows = [row for site in sites if site.kind == "coefficient" for row in site.rows]
    indicators = _split_site(sites[-1], estimate.values).items()
    for (column, mixture), (name, labels) in zip(list_mixture_priors(resolved), indicators, strict=True):
        parts = list(enumerate(mixture.get_component_names()))
        for index, part in parts[len(parts) == 2 :]:  # of two, one is redundant
            label = rows[column], f"P({part})"
            yield comparison.build_component_event(label, name, index, labels, estimate.weights)
