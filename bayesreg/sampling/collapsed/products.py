"""The weighted cross-products of a block's columns: with each other, and with the terms outside the block."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy import sparse

from bayesreg.graph.problem import IndexedTerm
from bayesreg.linalg import sum_by_group
from bayesreg.sampling.collapsed.plan import BlockPlan, count_effects
from bayesreg.sampling.collapsed.records import Couplings, Surrogate
from bayesreg.sampling.collapsed.system import BlockSystem


def compute_fronts(system: BlockSystem, surrogate: Surrogate) -> np.ndarray:
    return np.concatenate([*_iterate_fronts(system, surrogate)], axis=None)


def compute_couplings(system: BlockSystem, surrogate: Surrogate) -> Couplings:
    constants, matrices = [], []
    for plan, groups, weights, columns, response in _iterate_blocks(system, surrogate):
        dense, others = np.vstack([columns, response]), [groups[index] for index in plan.others]
        members = [groups[index] for index in (*plan.tiers, *plan.crossed)]
        weighted = weights * response
        sums = [
            sum_by_group(weighted * np.array(group.columns), group.index, len(group.levels))
            for group in (*members, *others)
        ]
        constants.append(
            np.concatenate([*sums[: len(members)], dense @ weighted, *sums[len(members) :]], axis=None)
        )
        if not others:
            matrices.append((np.zeros(len(constants[-1])), np.zeros(0), np.zeros(0)))
            continue
        outside = _build_matrix(system, others, weights)
        parts = [_transpose_columns(group) @ outside for group in (*members, *others)]
        parts.insert(len(members), sparse.csr_array(dense @ outside))
        matrix = sparse.vstack(parts, format="csr")
        matrices.append((np.diff(matrix.indptr), matrix.indices, matrix.data))
    counts, indices, values = map(np.concatenate, zip(*matrices, strict=True))
    return Couplings(
        np.concatenate(constants),
        np.r_[0, counts.cumsum()].astype(np.uint64),
        indices.astype(np.uint32),
        values,
    )


def _build_matrix(
    system: BlockSystem, groups: Sequence[IndexedTerm], weights: np.ndarray
) -> sparse.csr_array:
    """Return WZ (rows, all effects), with the entries of `groups` alone."""
    starts = dict(zip((group.name for group in system.problem.groups), system.effect_starts, strict=False))
    indices = [starts[g.name] + k * len(g.levels) + g.index for g in groups for k in range(len(g.columns))]
    values = np.column_stack([weights * column for group in groups for column in group.columns])
    arrays = values.ravel(), np.column_stack(indices).ravel(), np.arange(len(weights) + 1) * len(indices)
    return sparse.csr_array(arrays, shape=(len(weights), system.effect_starts[-1]))


def _transpose_columns(group: IndexedTerm) -> sparse.csr_array:
    """Return a term's Z', as (its effects, rows)."""
    shape, starts = (len(group.levels), len(group.index)), np.arange(len(group.index) + 1)
    return sparse.vstack(
        [sparse.csc_array((column, group.index, starts), shape).tocsr() for column in group.columns]
    )


def _iterate_blocks(
    system: BlockSystem, surrogate: Surrogate
) -> Iterator[tuple[BlockPlan, Sequence[IndexedTerm], np.ndarray, np.ndarray, np.ndarray]]:
    """Yield each block's plan, and its predictor's groups, weights, columns and responses less offsets."""
    for plan, block in zip(system.plans, system.layout.blocks, strict=True):
        columns, number = (
            surrogate.columns[block["coefficients"] :][: block["coefficient_count"]],
            block["predictor"],
        )
        groups, response = system.problem.predictors[plan.predictor].groups, surrogate.responses[number]
        yield plan, groups, surrogate.weights[number], columns, response - surrogate.offsets[number]


def _iterate_fronts(system: BlockSystem, surrogate: Surrogate) -> Iterator[np.ndarray]:
    """Yield each block's fronts, with zeros for their right-hand sides."""
    for plan, groups, weights, columns, _ in _iterate_blocks(system, surrogate):
        crossed = [groups[index] for index in plan.crossed]
        for rank, index in enumerate(plan.tiers):
            nested = [column for later in plan.tiers[rank:] for column in groups[later].columns]
            yield _compute_cross_products(groups[index], weights, nested, crossed, columns)
        root, end = np.zeros((count_effects(crossed) + len(columns) + 1,) * 2), 0
        for group in crossed:
            products = _compute_cross_products(group, weights, [], crossed, columns)
            root[:, end : (end := end + products[:, 0].size)] = np.hstack(list(products))
        root[end:-1, end:-1] = (columns * weights) @ columns.T
        yield root


def _compute_cross_products(
    group: IndexedTerm,
    weights: np.ndarray,
    nested: Sequence[np.ndarray],
    crossed: Sequence[IndexedTerm],
    columns: np.ndarray,
) -> np.ndarray:
    """Return Z'W [`nested`, each crossed term's Z, `columns`, 0] for a term's Z: (width, those, levels)."""
    level_count, products = len(group.levels), []
    for varying in group.columns:
        weighted = weights * varying
        sums = [sum_by_group(weighted * column, group.index, level_count) for column in nested]
        for other in crossed:
            cells, count = other.index * level_count + group.index, len(other.levels) * level_count
            sums += [
                np.bincount(cells, weighted * column, count).reshape(-1, level_count)
                for column in other.columns
            ]
        sums += [*sum_by_group(weighted * columns, group.index, level_count), np.zeros(level_count)]
        products.append(np.vstack(sums))
    return np.array(products)
