"""The layout of the flat position vector on which the sampler moves."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

FREE = "(free {})"  # the name under which the graph's free variable of this number can be reported
# The names of the slots that transforms allocate. Any other slot has the name of its free variable.
JOINT = "(joint {})"  # by predictor: its whitened coefficients
LOCAL = "(local {})"  # by block: its coefficients, each transformed by itself
EFFECTS = "(effects)"  # one varying column of a group term
ONE_HOT = "(one-hot)"  # for one component of a mixture, 1 for the coefficients in it; these slots come last


@dataclass(frozen=True)
class Slot:
    """A segment of the position. Its length is `fixed` plus the lengths of some of the graph's inputs."""

    name: str
    fixed: int
    inputs: Sequence[int]
    is_transformed: bool  # if not, it is a free variable in PyMC's unconstrained space


def compute_slot_ends(slots: Sequence[Slot], inputs: Sequence[np.ndarray]) -> np.ndarray:
    """Return 0, and then the index at which each slot ends."""
    lengths = (slot.fixed + sum(len(inputs[index]) for index in slot.inputs) for slot in slots)
    return np.array([0, *accumulate(lengths)], dtype=np.int64)


@dataclass(frozen=True)
class CompileAssumptions:
    """What compiling may assume of a graph. The defaults hold for any graph."""

    regression: bool = False  # its shapes are consistent, and log-gamma is taken only of positive numbers
    in_range: bool = False  # no parameter can leave its distribution's range
    indexed_rows: bool = False  # the likelihood runs over rows that look up group effects or coefficients
