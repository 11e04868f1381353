"""Recovery of a graph's free variables from draws of the quantities that it reports."""

from collections.abc import Iterator, Mapping

import numpy as np
import pytensor.tensor as pt
from pytensor.compile.ops import ViewOp
from pytensor.graph.traversal import ancestors
from pytensor.scalar import Add, Identity, Pow
from pytensor.tensor.basic import MakeVector
from pytensor.tensor.elemwise import DimShuffle

from bayesreg.priors.base import Tensor


def invert_expressions(draws: Mapping[Tensor, np.ndarray], free: set[Tensor]) -> dict[Tensor, np.ndarray]:
    """Return the draws (draws, ...) of each variable in `free` that `draws` of some expressions determine.

    An expression is inverted if it copies, stacks, shifts by a constant or raises to a constant power.
    """

    def visit_node(node: Tensor, values: np.ndarray) -> Iterator[tuple[Tensor, np.ndarray]]:
        if node in free:
            yield node, values
            return
        operation, inputs = (node.owner.op, node.owner.inputs) if node.owner else (None, [])
        operation = getattr(operation, "scalar_op", operation)
        if isinstance(operation, MakeVector | ViewOp | Identity):
            parts = values.T if isinstance(operation, MakeVector) else [values]
            for child, part in zip(inputs, parts, strict=True):
                yield from visit_node(child, part)
        elif isinstance(operation, DimShuffle) and node.ndim == 1 and inputs[0].ndim == 0:  # a stack of one
            yield from visit_node(inputs[0], values[:, 0])
        elif isinstance(operation, Pow) and (power := _get_constant(inputs[1])):
            yield from visit_node(inputs[0], values ** (1 / power))
        elif isinstance(operation, Add) and len(inputs) == 2 and (shift := _get_constant(inputs[0])):
            yield from visit_node(inputs[1], values - shift)

    return dict(pair for node, values in draws.items() for pair in visit_node(node, values))


def invert_correlations(
    correlations: Tensor, cholesky: np.ndarray, free: list[Tensor]
) -> dict[Tensor, np.ndarray]:
    """Return the draws of the Beta variables of `LKJ.build`, which are (1 + partial correlation) / 2.

    `cholesky` (draws, size, size) is the covariance's factor, and `free` is in the model's order.
    """
    remaining_norms = np.sqrt(np.cumsum(cholesky[..., ::-1] ** 2, axis=-1))[..., ::-1]
    rows, columns = np.tril_indices(cholesky.shape[-1], -1)
    partials = cholesky[:, rows, columns] / remaining_norms[:, rows, columns]
    sources = set(ancestors([correlations]))
    return dict(
        zip((variable for variable in free if variable in sources), (1 + partials.T) / 2, strict=True)
    )


def _get_constant(node: Tensor) -> float | None:
    value = pt.get_underlying_scalar_constant_value(node, raise_not_constant=False)
    return None if isinstance(value, pt.TensorVariable) else float(value)
