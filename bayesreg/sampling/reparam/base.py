"""What every transform has in common."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from typing import Protocol

from bayesreg.graph.problem import Predictor
from bayesreg.graph.variables import PredictorGraph
from bayesreg.lazy_imports import pt
from bayesreg.priors import Built
from bayesreg.priors.base import Tensor
from bayesreg.sampling.layout import Slot

# Some free variables in terms of the others and of the position, and the log Jacobian of that map.
type Substitution = tuple[dict[Tensor, Tensor], Tensor]


@dataclass
class SlotAllocator:
    """Allocates consecutive slots of the position vector."""

    inputs: list[Tensor]  # the graph's inputs, whose lengths set those of the slots
    lengths: dict[str, Tensor] = field(default_factory=dict)  # of the graph's free vectors, by name
    slots: list[Slot] = field(default_factory=list)
    variables: list[Tensor] = field(default_factory=list)  # one for each slot

    def allocate_slot(
        self,
        name: str,
        lengths: Sequence[Tensor],
        shape: tuple[int | None, ...] = (None,),
        is_transformed: bool = False,
    ) -> Tensor:
        """Return the variable of a new slot, whose length is the sum of `lengths`."""
        fixed = sum(length for length in lengths if isinstance(length, int))
        inputs = tuple(self._find_input(length) for length in lengths if not isinstance(length, int))
        self.slots.append(Slot(name, fixed, inputs, is_transformed))
        self.variables.append(pt.tensor(shape=shape))
        return self.variables[-1]

    def allocate_for(self, name: str, free: Sequence[Tensor]) -> Tensor:
        """Return the variable of a new slot, which a transform maps to the vectors `free`."""
        return self.allocate_slot(name, [self.lengths[vector.name] for vector in free], is_transformed=True)

    def substitute_values(self, vectors: Sequence[Built], values: Tensor) -> Substitution:
        """Return the substitution under which the concatenation of `vectors` equals `values`."""
        replacements, log_jacobian = {}, 0.0
        lengths = [self.lengths[vector.free.name] for vector in vectors]
        for vector, segment in zip(vectors, split_vector(values, lengths), strict=True):
            assert vector.to_free is not None
            replacements[vector.free], log_determinant = vector.to_free(segment)
            log_jacobian += log_determinant
        return replacements, log_jacobian

    def _find_input(self, length: Tensor) -> int:
        from pytensor.graph.traversal import ancestors

        (source,) = (variable for variable in ancestors([length]) if variable in self.inputs)
        return self.inputs.index(source)


class Transform(Protocol):
    """A change of variables. It is a frozen dataclass, whose floats and arrays become the graph's inputs."""

    def apply_to(self, predictor: Predictor, graph: PredictorGraph, allocator: SlotAllocator) -> Substitution:
        """Allocate the transform's slots, and return the free variables in terms of them."""


def split_vector(values: Tensor, lengths: Sequence[Tensor]) -> list[Tensor]:
    """Return consecutive slices of `values`."""
    if len(lengths) == 1:
        return [values]
    return [values[start:end] for start, end in pairwise([0, *accumulate(lengths)])]
