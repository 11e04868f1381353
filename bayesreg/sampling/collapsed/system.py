"""A task laid out for the compiled moves, and conversions between a chain's state and the sites' values."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate, pairwise

import numpy as np

from bayesreg.graph.problem import IndexedTerm, Problem
from bayesreg.sampling.collapsed.plan import BlockPlan, count_effects, map_parents, plan_blocks
from bayesreg.sampling.collapsed.records import BLOCK, TERM, Layout, State
from bayesreg.sampling.density import Density, bind_density
from bayesreg.sampling.task import SamplingTask
from bayesreg.sites import Site, Values

_FACTORS = "(factors)"
_MAX_AMPLIFICATION = 1e15  # rounding changes a log density by about 1e-16 times the amplification


class BlockSystem:
    """A task's blocks, with the graph's two densities.

    Attributes:
        prior: The density of the coefficients and scales. It reports every site but the effects.
        coefficient_starts: Each predictor's start among all coefficients, and then their number.
        effect_starts: Each group term's start among all effects, and then their number.
    """

    def __init__(self, task: SamplingTask) -> None:
        problem = task.problem
        self.task, self.problem, predictors = task, problem, problem.predictors.values()
        self.plans = [plan for predictor in predictors for plan in plan_blocks(predictor)]
        self.coefficient_starts = [0, *accumulate(len(predictor.centre) for predictor in predictors)]
        self.effect_starts = [0, *accumulate(count_effects([group]) for group in problem.groups)]

        sites = [site for site in task.sites if site.kind != "effect"]
        arguments = _remove_rows(problem), tuple(site.name for site in sites)
        noise_index = sum(site.size for site in sites)
        first = (
            noise_index + 1 + sum(term.scale_count for predictor in predictors for term in predictor.blocks)
        )
        self._cholesky_starts = [
            *accumulate((len(group.sds) ** 2 for group in problem.groups), initial=first)
        ]
        factors = Site(_FACTORS, {"factor": ("",) * (self._cholesky_starts[-1] - noise_index)})
        self.prior = bind_density(task, "extract_prior", arguments, [*sites, factors])
        self._likelihood: Density | None = None
        if not task.is_gaussian:
            rows = replace(problem, predictors=dict.fromkeys(problem.predictors))  # type: ignore[arg-type]
            self._likelihood = bind_density(task, "extract_likelihood", (rows,))
        self.layout = self._build_layout(noise_index)

    def find_scales(self, group: IndexedTerm) -> np.ndarray:
        """Return the indices, in the prior's position, of a term's sds and correlations."""
        names = (slot.name for slot, _ in self.prior.slots if f"{group.name}_" in slot.name)
        return self.prior.find_slots(*names)

    def compute_prior_scales(self, position: np.ndarray) -> np.ndarray:
        """Return the noise's scale, and then each dense term's learned scale; 1 where there is none."""
        return self.prior.evaluate_sites(position)[_FACTORS][
            : self._cholesky_starts[0] - self.layout.noise_scale
        ]

    def get_scale_indices(self, number: int) -> np.ndarray:
        """Return the indices, in the prior's position, of the scales that the block `number` moves."""
        return self.layout.scales[number, : self.layout.blocks["scale_count"][number]]

    def create_state(self, point: Values, position: np.ndarray) -> State:
        """Return the state at `point`, with the scales of `position`, for the surrogate there."""
        problem, blocks, row_count = self.problem, self.layout.blocks, len(self.problem.y)
        rows = np.zeros(self._likelihood.size if self._likelihood else len(problem.predictors) * row_count)
        for start, predictor in zip(
            range(0, len(rows), row_count), problem.predictors.values(), strict=False
        ):
            rows[start : start + row_count] = predictor.evaluate_at(point)
        size, root_size = (blocks["root_start"] + blocks["root_size"]).max() + 1, blocks["root_size"].max()
        return State(
            coefficients=np.zeros(self.coefficient_starts[-1]),
            effects=np.concatenate(
                [[], *(point[group.effect_site].T for group in problem.groups)], axis=None
            ),
            position=position.copy(),
            gradient=np.zeros(self.prior.size),
            reported=np.zeros(self.prior.n_reported),
            rows=rows,
            row_gradient=np.zeros(len(rows)),
            rest=np.zeros(row_count),
            right_side=np.zeros(self.effect_starts[-1] + self.coefficient_starts[-1] + 1),
            factors=np.ones(2),
            fronts=np.zeros((blocks["root_front"] + (blocks["root_size"] + 1) ** 2).max()),
            cholesky=np.zeros((root_size, root_size)),
            root_mean=np.zeros(root_size + 1),
            root=np.zeros(root_size),
            z=np.zeros(size),
            force=np.zeros(size),
            scratch=np.zeros(max(row_count, size, 2 * self.prior.n_reported)),
        )

    def read_point(self, state: State) -> dict[str, np.ndarray]:
        """Return a copy of the sites' values."""
        point = self.prior.evaluate_sites(state.position)
        for group, effects in zip(self.problem.groups, self.split_effects(state.effects), strict=True):
            point[group.effect_site] = effects.reshape(len(group.sds), -1).T.copy()
        return point

    def split_effects(self, effects: np.ndarray) -> list[np.ndarray]:
        """Return each term's part of `effects` (..., all effects)."""
        return [effects[..., start:end] for start, end in pairwise(self.effect_starts)]

    def _build_layout(self, noise_index: int) -> Layout:
        problem, terms, parents = self.problem, list[tuple[int, ...]](), [np.zeros(0, dtype=np.uint32)]
        blocks, row_count = np.zeros(len(self.plans), BLOCK), len(problem.y)
        blocks["number"] = range(len(blocks))
        scales, front_start, coupling_start = (
            np.zeros((len(self.plans), self.prior.size), dtype=np.int64),
            0,
            0,
        )
        for block, indices, plan in zip(blocks, scales, self.plans, strict=True):
            predictor = problem.predictors[plan.predictor]
            tiers, crossed = ([predictor.groups[k] for k in part] for part in (plan.tiers, plan.crossed))
            ends = accumulate(map(len, (terms, plan.tiers, plan.crossed, plan.others)))
            block["tiers"], block["crossed"], block["others"], block["end"] = ends
            block["predictor"] = number = list(problem.predictors).index(plan.predictor)
            block["coefficients"] = self.coefficient_starts[number]
            block["coefficient_count"] = len(predictor.centre)
            block["root_start"] = count_effects(tiers)
            block["root_size"] = count_effects(crossed) + len(predictor.centre)
            terms += self._iterate_terms(plan, block, parents)
            block["fronts"], block["couplings"] = front_start, coupling_start
            coupling_start += count_effects(predictor.groups) + len(predictor.centre) + 1
            front_start += block["root_front"] + (block["root_size"] + 1) ** 2
            names = {group.name for group in (*tiers, *crossed)}
            held = [self.find_scales(group) for group in problem.groups if group.name not in names]
            moved = np.setdiff1d(self.prior.untransformed_indices, np.concatenate([[], *held]))
            block["scale_count"], indices[: len(moved)] = len(moved), moved
        return Layout(
            blocks=blocks,
            terms=np.array(terms, TERM),
            indices=np.array([group.index for group in problem.groups], np.uint32).reshape(-1, row_count),
            varying=np.array([column for group in problem.groups for column in group.columns], float).reshape(
                -1, row_count
            ),
            parents=np.concatenate(parents),
            scales=scales,
            prior=self.prior.target,
            likelihood=self._likelihood.target if self._likelihood else self.prior.target[:0],
            noise_scale=noise_index,
            row_count=float(self.task.n_rows),
            max_amplification=_MAX_AMPLIFICATION,
        )

    def _iterate_terms(
        self, plan: BlockPlan, block: np.void, parents: list[np.ndarray]
    ) -> Iterator[tuple[int, ...]]:
        """Yield the block's `TERM` records. Set its `root_front`, and append to `parents`."""
        groups, start = self.problem.predictors[plan.predictor].groups, 0
        names = [group.name for group in self.problem.groups]
        first_columns = [0, *accumulate(len(group.sds) for group in self.problem.groups)]
        for rank, index in enumerate((*plan.tiers, *plan.crossed, *plan.others)):
            group, tiers = groups[index], [groups[later] for later in plan.tiers[rank:]]
            number, width = (
                names.index(group.name),
                sum(len(tier.sds) for tier in tiers) + block["root_size"] + 1,
            )
            starts = first_columns[number], self.effect_starts[number], self._cholesky_starts[number], start
            front = block["root_front"], width, sum(map(len, parents))
            yield number, len(group.sds), len(group.levels), *starts, *front
            start += count_effects([group])
            block["root_front"] += count_effects(tiers[:1]) * width
            parents += (map_parents(group, parent) for parent in tiers[1:])


def _remove_rows(problem: Problem) -> Problem:
    """Return the problem without what only its linear predictors read, so that more models share a prior."""
    predictors = {}
    for name, predictor in problem.predictors.items():
        groups = (replace(group, levels=np.arange(0), index=None, columns=()) for group in predictor.groups)
        predictors[name] = replace(predictor, columns=None, groups=tuple(groups), offset=None)
    return replace(problem, predictors=predictors, weights=None, rows_removed=None)
