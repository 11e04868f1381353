"""The blocks of a predictor: sets of terms whose joint precision has a cheap Cholesky factor."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from bayesreg.graph.problem import IndexedTerm, Predictor

# The multiplications that a factorisation may take, before a crossed term is cheaper in a block of its own.
_BASE_COST, _COST_PER_ROW = 200_000, 100


@dataclass(frozen=True)
class BlockPlan:
    """Indices among a predictor's group terms. Every block also has all the predictor's coefficients."""

    predictor: str
    tiers: tuple[int, ...]  # each nested in the next, so that eliminating them in order causes no fill-in
    crossed: tuple[int, ...]  # small terms, which share a dense factor with the coefficients: the root
    others: tuple[int, ...]  # held at their values while the block moves


def plan_blocks(predictor: Predictor) -> Iterator[BlockPlan]:
    """Yield blocks until each term is in one. A term may be in several, and then moves with each."""
    groups, row_count = predictor.groups, predictor.columns.shape[1]
    by_levels = sorted(range(len(groups)), key=lambda index: -len(groups[index].levels))
    is_nested = cache(lambda child, parent: _is_nested(groups[child], groups[parent]))
    uncovered = list(by_levels)
    if not groups:
        yield BlockPlan(predictor.name, (), (), ())
    while uncovered:
        tiers, crossed = uncovered[:1], list[int]()
        for index in by_levels:
            if index not in tiers and is_nested(tiers[-1], index):
                tiers.append(index)
        for index in reversed([index for index in by_levels if index not in tiers]):
            root_size = len(predictor.centre) + count_effects([groups[k] for k in (*crossed, index)])
            cost = root_size**2 * (count_effects([groups[k] for k in tiers]) / 2 + root_size / 6)
            if cost <= _BASE_COST + _COST_PER_ROW * row_count:
                crossed.append(index)
        others = tuple(index for index in by_levels if index not in (*tiers, *crossed))
        uncovered = [index for index in uncovered if index in others]
        yield BlockPlan(predictor.name, tuple(tiers), tuple(crossed), others)


def count_effects(groups: Sequence[IndexedTerm]) -> int:
    return sum(len(group.levels) * len(group.sds) for group in groups)


def map_parents(child: IndexedTerm, parent: IndexedTerm) -> np.ndarray:
    """Return, for each level of `child`, the level of `parent` in one of its rows."""
    parents = np.zeros(len(child.levels), dtype=np.uint32)
    parents[child.index] = parent.index
    return parents


def _is_nested(child: IndexedTerm, parent: IndexedTerm) -> bool:
    return np.array_equal(map_parents(child, parent)[child.index], parent.index)
