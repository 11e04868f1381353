"""A compiled log density, bound to its inputs."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from bayesreg.deadline import pause_deadline
from bayesreg.graph.numbers import split_numbers
from bayesreg.jit import jit_entry
from bayesreg.predictors import SparseColumns
from bayesreg.sampling.compile.density_cache import CompiledDensity, get_compiled_density
from bayesreg.sampling.compile.ffi import build_array_table, evaluate_density
from bayesreg.sampling.layout import CompileAssumptions, compute_slot_ends
from bayesreg.sampling.reparam.base import Transform
from bayesreg.sampling.task import SamplingTask
from bayesreg.sites import Site

if TYPE_CHECKING:
    from bayesreg.sampling.rewrite import SymbolicDensity


class Density:
    """The log density over flat positions, and the values of the sites at each."""

    def __init__(self, code: CompiledDensity, inputs: list[np.ndarray], sites: Sequence[Site]) -> None:
        ends = compute_slot_ends(code.slots, inputs)
        self._code, self._inputs = code, [ends, *inputs]  # kept alive, since only their addresses are used
        self._table = build_array_table(self._inputs)
        self.target = np.array([code.function.address, self._table.ctypes.data], dtype=np.int64)
        self.slots = [(slot, np.arange(ends[k], ends[k + 1])) for k, slot in enumerate(code.slots)]
        self.size, self.sites = int(ends[-1]), sites
        self.n_reported = sum(site.size for site in sites)
        self.cost = 4e3 + 100 * self.size + sum(array.size for array in inputs)  # numbers read by a gradient

    def find_slots(self, *names: str) -> np.ndarray:
        """Return the indices in the position of the slots with these names, in the position's order."""
        return np.concatenate([np.arange(0), *(span for slot, span in self.slots if slot.name in names)])

    @cached_property
    def untransformed_indices(self) -> np.ndarray:
        """The coordinates that no transform takes, which are mostly scales. They are alike in every frame."""
        return self.find_slots(*(slot.name for slot, _ in self.slots if not slot.is_transformed))

    def __call__(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the log density, -inf where it fails, and its gradient at each row of `positions`."""
        positions = np.ascontiguousarray(positions)
        values, gradients = np.empty(len(positions)), np.empty_like(positions)
        evaluate_rows(self.target, positions, values, gradients, np.empty(self.n_reported))
        return np.where(np.isfinite(values + gradients.sum(axis=1)), values, -np.inf), gradients

    def evaluate_values(self, positions: np.ndarray) -> np.ndarray:
        return self(positions)[0]

    def evaluate_sites(self, position: np.ndarray) -> dict[str, np.ndarray]:
        values = np.full(self.n_reported, np.nan)
        evaluate_rows(self.target, position[None], np.empty(1), np.empty((1, self.size)), values)
        return self.unpack_sites(values)

    def unpack_sites(self, reported: np.ndarray) -> dict[str, np.ndarray]:
        """Return flat reported values (..., n_reported) as one array for each site."""
        values, end = {}, 0
        for site in self.sites:
            segment = reported[..., end : (end := end + site.size)]
            values[site.name] = segment.reshape((*reported.shape[:-1], *site.shape))
        return values


def build_density(task: SamplingTask, transforms: Mapping[str, Sequence[Transform]]) -> Density:
    """Return the task's density under `transforms`. Its structure is compiled if it is new."""
    names = tuple(site.name for site in task.sites)
    problem = task.sparse_problem
    is_sparse = any(isinstance(predictor.columns, SparseColumns) for predictor in problem.predictors.values())
    indexed_rows = is_sparse or (bool(problem.groups) and problem.rows_removed is None)
    return bind_density(task, "rewrite_problem", (problem, transforms, names), task.sites, indexed_rows)


def bind_density(
    task: SamplingTask,
    builder: str,
    arguments: tuple[object, ...],
    sites: Sequence[Site] = (),
    indexed_rows: bool = False,
) -> Density:
    """Return the density, reporting `sites`, that the function `builder` of `rewrite` makes of `arguments`.

    The function is named and not passed, since its module imports PyMC, which a cached density does not need.
    """
    structure, inputs = split_numbers(arguments)

    def build_graph() -> SymbolicDensity:
        from bayesreg.sampling import rewrite

        return getattr(rewrite, builder)(*arguments)

    likelihood = task.problem.likelihood
    has_range_link = likelihood.additive or likelihood.link_function.large_effect is not None
    indexed_rows |= bool(task.problem.vector_indices)
    in_range = has_range_link and not task.fingerprint
    assumptions = CompileAssumptions(regression=True, in_range=in_range, indexed_rows=indexed_rows)
    with pause_deadline():
        key = builder, *structure, task.fingerprint
        code = get_compiled_density(key, build_graph, assumptions, task.on_compile)
    return Density(code, inputs, sites)


@jit_entry
def evaluate_rows(
    target: np.ndarray, positions: np.ndarray, values: np.ndarray, gradients: np.ndarray, reported: np.ndarray
) -> None:
    for row in range(len(positions)):
        values[row] = evaluate_density(target, positions[row], gradients[row], reported)
