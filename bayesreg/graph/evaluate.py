"""Evaluation of a PyTensor graph with NumPy's functions, which needs no compilation."""

import threading
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.compile.mode import Mode
from pytensor.graph import graph_replace
from pytensor.graph.rewriting.basic import in2out, node_rewriter
from pytensor.graph.rewriting.db import RewriteDatabaseQuery
from pytensor.graph.traversal import ancestors
from pytensor.scalar import Add, Log1mexp, Mul, Softplus
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.random.type import RandomGeneratorType, random_generator_type

from bayesreg.priors.base import Tensor


@node_rewriter([Elemwise])
def _expand_for_numpy(_: Any, node: Any) -> list[Tensor] | None:
    """Expand the operations that NumPy has no ufunc for, where PyTensor would loop in Python or fail."""
    x = node.inputs[0]
    if isinstance(node.op.scalar_op, Add | Mul) and len(node.inputs) > 2:
        return [reduce(node.op, node.inputs).astype(node.outputs[0].dtype)]
    if isinstance(node.op.scalar_op, Softplus):
        return [pt.maximum(x, 0.0) + pt.log1p(pt.exp(-abs(x)))]
    if isinstance(node.op.scalar_op, Log1mexp):
        return [pt.log(-pt.expm1(x))]
    return None


_REWRITES = ["canonicalize", "stabilize", "merge", "local_check_parameter_to_ninf_switch"]
# Only an in-place draw advances the caller's generator. PyMC wraps many draws in an inner graph, which
# would draw from a copy, and so repeat the same random numbers, unless it is inlined first.
_REWRITES += ["inline_ofg_expansion", "add_destroy_handler", "random_make_inplace"]
_NUMPY_MODE = Mode("py", RewriteDatabaseQuery(_REWRITES).register((in2out(_expand_for_numpy), 40)))
_compile_lock = threading.Lock()


def build_numpy_function(inputs: Sequence[Tensor], outputs: Any) -> Callable[..., Any]:
    """Return `outputs` as a function of `inputs`. The function is thread-safe."""
    parameters = [pytensor.In(x, mutable=isinstance(x.type, RandomGeneratorType)) for x in inputs]
    compile_function = partial(pytensor.function, parameters, outputs, _NUMPY_MODE, on_unused_input="ignore")
    # A PyTensor function stores its intermediate values, so each concurrent call takes its own from a pool.
    pool: list[Any] = []

    def call_function(*values: Any) -> Any:
        with _compile_lock:
            function = pool.pop() if pool else compile_function()
        # Both branches of a switch are computed, and the one that is not taken may overflow.
        with np.errstate(all="ignore"):
            result = function(*values)
        pool.append(function)
        return result

    return call_function


def build_random_function(inputs: list[Tensor], outputs: list[Tensor]) -> Callable[..., list[np.ndarray]]:
    """Return `outputs` as a function of a NumPy generator and `inputs`."""
    roots = [x for x in ancestors(outputs) if isinstance(x.type, RandomGeneratorType) and not x.owner]
    generators = {root: random_generator_type() for root in roots}
    function = build_numpy_function([*generators.values(), *inputs], graph_replace(outputs, generators))
    return lambda rng, *values: function(*[rng] * len(generators), *values)
