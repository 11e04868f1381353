"""A fit or its priors as a `DataTree` that follows ArviZ's conventions.

From these groups, ArviZ computes the same scores and sensitivities as the fit's own methods.
"""

import warnings
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from bayesreg.analysis import sensitivity, trees
from bayesreg.analysis.blocks import map_blocks
from bayesreg.analysis.held_out import LeftOutRows, list_conditionings, map_left_out
from bayesreg.analysis.joint_likelihood import compute_joint_loglik
from bayesreg.analysis.posterior import (
    BoundModel,
    Posterior,
    create_rng,
    expand_columns,
    get_all_rows,
    get_row_weights,
    sample_prior,
)
from bayesreg.analysis.prediction import allocate_draws, draw_predictions, reshape_by_chain
from bayesreg.errors import InputError
from bayesreg.sites import Values

if TYPE_CHECKING:
    import xarray as xr

PRIOR_DRAWS = 1000
_RESPONSE_GROUPS = {"observed_data", "posterior_predictive", "prior_predictive"}


def build_idata(
    posterior: Posterior,
    seed: int,
    *,
    log_likelihood: bool = False,
    posterior_predictive: bool = False,
    prior: bool = False,
    log_prior: bool = False,
) -> xr.DataTree:
    """Return the tree of `Fit.to_idata`. All groups with the dimension `row` have the same rows.

    `prior` adds both `prior` and `prior_predictive`. The latter is omitted, with a warning, if it would
    exceed the size limit or the priors give parameters from which no response can be drawn.
    """
    groups, exported = trees.build_basic_groups(posterior), posterior
    if log_likelihood:
        groups |= build_pointwise_groups(posterior, posterior_predictive, log_prior, seed)
        exported = _repeat_rows(posterior)
    elif posterior_predictive:
        responses = draw_predictions(posterior, posterior.design, "predictive", seed, as_observed=True)
        groups["posterior_predictive"] = trees.build_response_group(posterior, responses)
    if exported is posterior:
        groups |= build_data_groups(posterior)
    if prior:
        prior_sample = sample_prior(exported, PRIOR_DRAWS, seed)
        groups["prior"] = trees.build_parameter_group(prior_sample)
        try:
            allocate_draws(prior_sample, len(exported.design))  # enforces the size limit
            rng = create_rng(seed, "prior_predictive")
            groups["prior_predictive"] = simulate_response_group(exported, prior_sample.draws.values, rng)
        except InputError as error:
            warnings.warn(f"The group `prior_predictive` is omitted. {error}", stacklevel=3)
    if log_prior:
        densities = reshape_by_chain(posterior, sensitivity.compute_log_prior(posterior))
        groups["log_prior"] = trees.build_scalar_group("priors", densities)
    return assemble_tree(posterior, groups)


def assemble_tree(model: BoundModel, groups: dict[str, trees.ArrayGroup]) -> xr.DataTree:
    """Return the tree of `groups`, with a discrete response as integers, which is how ArviZ detects it.

    A group stays floating-point if it holds NaN or a count that is too large for int64.
    """
    tree = trees.build_data_tree(groups)
    for name in groups.keys() & _RESPONSE_GROUPS if model.resolved.likelihood.support.whole else ():
        if all(array.max(initial=0) < 2**63 for _, array in groups[name].arrays.values()):
            tree[name] = tree[name].to_dataset().astype(np.int64)
    return tree


def build_data_groups(model: BoundModel, positions: np.ndarray | None = None) -> dict[str, trees.ArrayGroup]:
    """Return `observed_data` and `constant_data`, each unless it would be empty.

    `constant_data` holds the predictors in the units of the data, then columns such as trials and weights,
    then `positions` as `position`. Numeric predictors come first, because `az.plot_lm` plots the first
    variable by default. A `/` in a name becomes `_`, and a name that is reserved gets the suffix `_`.
    """
    design, encoder = model.design, model.design.encoder
    predictors = sorted(encoder.variables, key=lambda name: encoder.inputs[name].kind in ("factor", "date"))
    bounds = () if design.y is None else encoder.plan.bound_columns
    extra = {} if positions is None else {"position": (("row",), positions)}
    arrays: dict[str, tuple[tuple[str, ...], np.ndarray]] = {}
    for column in expand_columns(design, [*predictors, *encoder.plan.roles.values(), *bounds]):
        name = column.replace("/", "_")
        while name in arrays or name in (*trees.SAMPLE, "row", *extra):
            name += "_"
        arrays[name] = ("row",), design.frame[column].to_numpy()
    groups = {} if design.y is None else {"observed_data": trees.build_observed_group(model)}
    if arrays or extra:
        groups["constant_data"] = trees.ArrayGroup(arrays | extra, {"row": design.positions})
    return groups


def simulate_response_group(model: BoundModel, values: Values, rng: np.random.Generator) -> trees.ArrayGroup:
    """Simulate a response for each training row and each draw in `values`, which are one chain."""
    from bayesreg.graph import simulate_response

    resolved, design = model.resolved, model.design
    if resolved.model.effective_noise:  # each block would prepare the noise structure again
        return trees.build_response_group(model, simulate_response(resolved, values, design, rng))
    responses, seed = np.empty((*values["coef"].shape[:2], len(design))), rng.integers(2**63)

    def fill_block(block: slice) -> None:
        draws, block_seed = {name: array[:, block] for name, array in values.items()}, [seed, block.start]
        responses[:, block] = simulate_response(resolved, draws, design, np.random.default_rng(block_seed))

    list(map_blocks(fill_block, responses.shape[1], len(design), cores=None))
    return trees.build_response_group(model, responses)


def build_pointwise_groups(
    posterior: Posterior, predictive: bool, joint: bool, seed: int
) -> dict[str, trees.ArrayGroup]:
    """Return `log_likelihood` and the groups that share its rows, with one row for each copy of a row.

    Args:
        posterior: The fit.
        predictive: Whether to add `posterior_predictive`, drawn from the same distributions.
        joint: Whether the variables of `log_likelihood` must sum to the joint log likelihood.
        seed: For the predictive draws.
    """
    design, counts = get_all_rows(posterior, "The log likelihood"), _count_copies(posterior)
    names = ["log_likelihood", "posterior_predictive"] if predictive else ["log_likelihood"]
    tables = {name: allocate_draws(posterior, int(counts.sum())) for name in names}
    counts = counts.astype(int)
    starts = np.cumsum(counts) - counts

    def fill_tables(rows: LeftOutRows) -> tuple[np.ndarray]:
        copies = np.repeat(np.arange(len(rows.indices)), counts[rows.indices])
        columns = starts[rows.indices[copies]] + np.arange(len(copies)) - np.searchsorted(copies, copies)
        tables["log_likelihood"][:, columns] = rows.log_density[:, copies]
        if predictive:
            rng, responses = create_rng(seed, "noise", rows.indices[0]), rows.responses.take_rows(copies)
            tables["posterior_predictive"][:, columns] = responses.check_support().draw_observed(rng)
        return (np.full(len(rows.indices), rows.integral is not None),)

    (integrated,) = map_left_out(posterior, np.flatnonzero(counts), fill_tables)
    repeated = _repeat_rows(posterior)
    groups = {} if repeated is posterior else build_data_groups(repeated, design.positions.repeat(counts))
    for name, table in tables.items():
        groups[name] = trees.build_response_group(repeated, reshape_by_chain(posterior, table))

    noise = posterior.resolved.model.effective_noise
    two_sided = noise and not noise.independent and list_conditionings(posterior)[0] == "retained"
    if joint and (two_sided or integrated.any()):
        remainder = compute_joint_loglik(posterior) - tables["log_likelihood"].sum(axis=1)
        group = groups["log_likelihood"]
        arrays = {**group.arrays, "joint_remainder": (trees.SAMPLE, reshape_by_chain(posterior, remainder))}
        groups["log_likelihood"] = replace(group, arrays=arrays)
    return groups


def _repeat_rows(posterior: Posterior) -> Posterior:
    """Return `posterior` with each row repeated by its frequency weight, or itself if all weights are 1."""
    design, counts = posterior.design, get_row_weights(posterior.design).astype(int)
    if (counts == 1).all():
        return posterior
    copies = design.take_rows(np.repeat(np.arange(len(design)), counts))
    return replace(posterior, design=replace(copies, positions=np.arange(len(copies))))


def _count_copies(posterior: Posterior) -> np.ndarray:
    """Return the row weights, or raise an `InputError` if they are not counts."""
    weights, kind = get_row_weights(posterior.design), posterior.resolved.model.weight_kind
    if kind == "survey" or (weights % 1).any():
        raise InputError(
            f"`log_likelihood=True` is not available under {'' if kind == 'survey' else 'fractional '}{kind} "
            "weights, because ArviZ gives every row the weight 1. Use `loo()`, `br.compare` and "
            "`prior_sensitivity()`."
        )
    return weights
