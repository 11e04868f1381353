"""The reparameterisation plan: which transform each term of a predictor gets."""

from dataclasses import dataclass

import numpy as np

from bayesreg.graph.problem import DenseTerm, Predictor
from bayesreg.priors import Monotonic

MAX_WHITENED_COLUMNS = 3  # of a group term; the graph of a Cholesky factor grows as the cube of this
_NARROW_PEAK = 0.3  # in standard errors


@dataclass(frozen=True)
class ReparamPlan:
    """Indices among a predictor's blocks, and among its group terms."""

    joint_blocks: tuple[int, ...]  # whose priors are close to Normal: whitened together
    local_blocks: tuple[int, ...]  # in which each coefficient may be tiny or large: transformed one by one
    conditional_groups: tuple[int, ...]  # whitened level by level; the largest first
    has_mixture: bool  # if so, the joint blocks are sampled in centred form, which mixture jumps need
    bounded_blocks: tuple[int, ...] = ()  # whose priors have bounds: transformed together
    monotonic_blocks: tuple[int, ...] = ()  # the steps of monotonic effects

    @property
    def constrained_blocks(self) -> tuple[int, ...]:
        return *self.bounded_blocks, *self.monotonic_blocks


def plan_transforms(predictor: Predictor, standard_errors: np.ndarray) -> ReparamPlan:
    """Return the plan, given each coefficient's approximate standard error."""
    blocks = dict(enumerate(predictor.blocks))
    bounded = tuple(index for index, block in blocks.items() if block.prior.get_bounds())
    monotonic = tuple(index for index, block in blocks.items() if isinstance(block.prior, Monotonic))
    blocks = {index: block for index, block in blocks.items() if index not in (*bounded, *monotonic)}
    local = tuple(index for index, block in blocks.items() if _needs_local_transform(block, standard_errors))
    others = (index for index in blocks if index not in local)
    joint = tuple(k for k in others if blocks[k].prior.approximate_gaussian(len(blocks[k].indices)))
    has_mixture = any(block.prior.to_mixture() for block in predictor.blocks)

    sizes = [len(group.levels) * len(group.sds) for group in predictor.groups]
    by_size = tuple(sorted(range(len(sizes)), key=sizes.__getitem__))
    return ReparamPlan(joint, local, by_size[::-1], has_mixture, bounded, monotonic)


def _needs_local_transform(block: DenseTerm, standard_errors: np.ndarray) -> bool:
    """Return whether the prior has a scale for each coefficient, or a peak far narrower than the data's."""
    widths = block.prior.get_peak_widths()
    is_peaked = widths is not None and (widths < _NARROW_PEAK * standard_errors[block.indices]).any()
    return bool(is_peaked or block.prior.has_local_scales())
