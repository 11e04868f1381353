"""Code generation: the source of the module that defines one structure's density as a C function."""

from typing import Any

import numpy as np

from bayesreg.sampling.compile.ffi import TABLE_WIDTH, to_pointer, write_scalar, write_vector
from bayesreg.sampling.compile.internals import NumbaSource
from bayesreg.sampling.rewrite import SymbolicDensity

_POINTER, _WRITE_SCALAR, _WRITE_VECTOR = to_pointer.__name__, write_scalar.__name__, write_vector.__name__
_TEMPLATE = f"""\
import numpy as np
from numba import carray

from {to_pointer.__module__} import {_POINTER}, {_WRITE_SCALAR}, {_WRITE_VECTOR}


def density(position, value, gradient, reported, inputs):
    table = carray({_POINTER}(inputs), ({{n_arrays}}, {TABLE_WIDTH}), np.int64)
    ends = carray({_POINTER}(table[0, 0]), table[0, 1], np.int64)
    {{body}}
"""


def generate_module_source(symbolic: SymbolicDensity, graph: NumbaSource) -> str:
    """Return the source of a module whose function `density` has the type `DENSITY_SIGNATURE`.

    The statements of `graph` are inlined, because numba optimises all callees again at each level of calls.
    The first array in the table of inputs holds the boundaries of the position's slots.
    """
    arguments = [
        _generate_read(f"position + 8 * ends[{k}]", [f"ends[{k + 1}] - ends[{k}]"], tensor)
        for k, tensor in enumerate(symbolic.position)
    ]
    for k, tensor in enumerate(symbolic.inputs, 1):
        arguments.append(_generate_read(f"table[{k}, 0]", [f"table[{k}, 1]", f"table[{k}, 2]"], tensor))
    body = [f"{name} = {argument}" for name, argument in zip(graph.inputs, arguments, strict=True)]
    body += graph.statements
    log_density, *outputs = graph.outputs
    variables = symbolic.position[: symbolic.gradient_count]
    cursors = ["gradient"] * len(variables) + ["reported"] * len(symbolic.reported)
    for cursor, output, tensor in zip(cursors, outputs, variables + symbolic.reported, strict=True):
        body.append(f"{cursor} = {_WRITE_VECTOR if tensor.ndim else _WRITE_SCALAR}({cursor}, {output})")
    body.append(f"{_WRITE_SCALAR}(value, {log_density})")  # last, so that it stays NaN if a statement raises
    return _TEMPLATE.format(n_arrays=len(symbolic.inputs) + 1, body="\n    ".join(body))


def _generate_read(address: str, lengths: list[str], tensor: Any) -> str:
    """Return an expression that reads a value with the dtype and rank of `tensor` at `address`."""
    shape = "".join(f"{length}, " for length in lengths[: tensor.ndim] or ["1"])
    array = f"carray({_POINTER}({address}), ({shape}), np.{np.dtype(tensor.dtype).type.__name__})"
    return array if tensor.ndim else f"{array}[0]"
