"""Lowering of a symbolic log density and its gradient to numba source, with rewrites for speed."""

from typing import Any

import pytensor
import pytensor.scalar as ps
import pytensor.tensor as pt
from pymc.pytensorf import rewrite_pregrad
from pytensor.compile.mode import Mode
from pytensor.graph import Apply, Op, graph_replace
from pytensor.graph.rewriting.basic import in2out, node_rewriter
from pytensor.graph.rewriting.db import RewriteDatabaseQuery
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.tensor.basic import Split
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.math import Dot

from bayesreg.priors.base import Tensor
from bayesreg.sampling.compile import internals, vector_math
from bayesreg.sampling.layout import CompileAssumptions
from bayesreg.sampling.reparam.base import split_vector
from bayesreg.sampling.rewrite import SymbolicDensity


class _VectorMath(ps.UnaryScalarOp):
    """The function of `vector_math` called `name`. It has no gradient, so it is inserted after `grad`."""

    __props__ = ("name",)
    output_types_preference = staticmethod(ps.upgrade_to_float)

    def __init__(self, name: str) -> None:
        self.name = name

    def impl(self, x: float) -> float:
        return getattr(vector_math, self.name)(x)

    def supports_c_code(self, *_: Any) -> bool:
        return True  # C code is never requested, but PyTensor fuses only the ops that support it


_FUNCTIONS = {ps.Exp: "exp", ps.Expm1: "expm1", ps.Log: "log", ps.Log1p: "log1p", ps.Erfcx: "erfcx"}
_GAMMA_FUNCTIONS = {ps.GammaLn: "gammaln", ps.Psi: "psi"}  # valid only for positive arguments
_OPS = {name: Elemwise(_VectorMath(name)) for name in (_FUNCTIONS | _GAMMA_FUNCTIONS).values()}


internals.register_numba_op(_VectorMath, lambda op: getattr(vector_math, op.name))


def _build_vector_math_rewriter(functions: dict[type, str]) -> Any:
    """Return the rewriter that expresses `functions`, softplus, sigmoid and log1mexp by `vector_math`."""

    @node_rewriter([Elemwise])
    def rewrite_node(_: Any, node: Any) -> list[Tensor] | None:
        op_class, x = type(node.op.scalar_op), node.inputs[0]
        # On a scalar, only log-gamma and digamma are replaced: PyTensor's are slow to compile.
        is_scalar = all(node.outputs[0].type.broadcastable)
        if node.outputs[0].dtype != "float64" or (is_scalar and op_class not in _GAMMA_FUNCTIONS):
            return None
        if op_class is ps.Pow and _is_output_of(node.inputs[1], ps.Sign):  # as in the asymmetric Laplace
            return [pt.switch(node.inputs[1] > 0, x, pt.switch(node.inputs[1] < 0, 1 / x, 1.0))]
        x = x.astype("float64")
        if op_class in functions:
            return [_OPS[functions[op_class]](x)]
        if op_class is ps.Log1mexp:
            return [pt.switch(x < -1, _OPS["log1p"](-_OPS["exp"](x)), _OPS["log"](-_OPS["expm1"](x)))]
        if op_class not in (ps.Softplus, ps.Sigmoid):
            return None
        # In this form, a row's density and gradient, at x and at -x, share the subexpression exp(-|x|).
        exp_neg_abs = _OPS["exp"](-abs(x.owner.inputs[0] if _is_output_of(x, ps.Neg) else x))
        if op_class is ps.Softplus:
            return [pt.switch(x > 0, x, 0.0) + _OPS["log1p"](exp_neg_abs)]
        return [pt.switch(x > 0, 1.0, exp_neg_abs) * (1 / (1 + exp_neg_abs))]

    return in2out(rewrite_node)


def _is_output_of(x: Tensor, op_class: type) -> bool:
    return bool(x.owner) and isinstance(getattr(x.owner.op, "scalar_op", None), op_class)


class _MatVec(Op):
    """matrix @ vector, or vector @ matrix if `transposed`.

    PyTensor reshapes the vector to a matrix and calls BLAS's gemm, which is slower to compile and to run.
    """

    __props__ = ("transposed",)

    def __init__(self, transposed: bool) -> None:
        self.transposed = transposed

    def make_node(self, matrix: Tensor, vector: Tensor) -> Apply:
        return Apply(self, [matrix, vector], [pt.vector(shape=(matrix.type.shape[self.transposed],))])

    def infer_shape(self, *arguments: Any) -> list[tuple[Tensor]]:
        return [(arguments[-1][0][self.transposed],)]

    def pullback(self, inputs: Any, outputs: Any, gradients: Any) -> list[Tensor]:
        (matrix, vector), (gradient,) = inputs, gradients
        outer = pt.outer(vector, gradient) if self.transposed else pt.outer(gradient, vector)
        return [outer, _MatVec(not self.transposed)(matrix, gradient)]

    def perform(self, node: Apply, inputs: Any, outputs: Any) -> None:
        outputs[0][0] = (inputs[0].T if self.transposed else inputs[0]) @ inputs[1]


internals.register_numba_op(_MatVec, lambda op: vector_math.vecmat if op.transposed else vector_math.matvec)


@node_rewriter([Dot, Blockwise])
def _rewrite_matvec(_: Any, node: Apply) -> list[Tensor] | None:
    """Replace a matrix product with `_MatVec` if one operand is a single row or column."""
    if not isinstance(getattr(node.op, "core_op", node.op), Dot) or node.outputs[0].ndim != 2:
        return None
    left, right = node.inputs
    transposed = left.type.shape[0] == 1
    if not (transposed or right.type.shape[1] == 1) or {left.dtype, right.dtype} != {"float64"}:
        return None
    matrix, vector = (right, left.squeeze(0)) if transposed else (left, right.squeeze(1))
    is_flipped = bool(matrix.owner) and getattr(matrix.owner.op, "new_order", None) == (1, 0)
    product = _MatVec(transposed != is_flipped)(matrix.owner.inputs[0] if is_flipped else matrix, vector)
    return [pt.expand_dims(product, int(not transposed))]


@node_rewriter([Split])
def _rewrite_split(_: Any, node: Apply) -> list[Tensor] | None:
    """Replace Split, the gradient of Join, with slices. Its error messages take a second to compile."""
    if node.inputs[0].ndim != 1:
        return None
    return split_vector(node.inputs[0], [node.inputs[-1][k] for k in range(len(node.outputs))])


def lower_density(symbolic: SymbolicDensity, options: CompileAssumptions) -> internals.NumbaSource:
    """Return the source of (*position, *inputs) -> (log density, *gradient, *reported).

    Scalars are passed and returned as native numbers, not as 0-d arrays.
    """
    checks = "local_remove_check_parameter" if options.in_range else "local_check_parameter_to_ninf_switch"
    outputs = [symbolic.log_density, *symbolic.reported]
    outputs = rewrite_graph(outputs, [], in2out(_rewrite_matvec), clone=False)
    log_density, *reported = rewrite_pregrad(rewrite_graph(outputs, ["canonicalize", checks], clone=False))
    variables = symbolic.position[: symbolic.gradient_count]
    gradient = pytensor.grad(log_density, variables, disconnected_inputs="ignore")

    inputs = [*symbolic.position, *symbolic.inputs]
    scalars = {x: ps.ScalarType(x.dtype)() for x in inputs if not x.ndim}
    as_tensors = {x: pt.tensor_from_scalar(scalar) for x, scalar in scalars.items()}
    outputs = graph_replace([log_density, *gradient, *reported], as_tensors, strict=False)
    outputs = rewrite_graph(outputs, [], in2out(_rewrite_split), clone=False)
    functions = _FUNCTIONS | (_GAMMA_FUNCTIONS if options.regression else {})
    rewrites = RewriteDatabaseQuery(
        ["fast_run", "numba", *["local_remove_all_assert"] * options.regression],
        # A loop that also scatter-adds into gradients cannot be vectorised, and is four times slower.
        exclude=["fuse_elemwise"] * options.indexed_rows,
    ).register((_build_vector_math_rewriter(functions), 48.0))
    function = pytensor.function(
        [pytensor.In(scalars.get(x, x), borrow=True, mutable=False) for x in inputs],
        [pytensor.Out(x if x.ndim else pt.scalar_from_tensor(x), borrow=True) for x in outputs],
        mode=Mode("numba", rewrites),
        on_unused_input="ignore",
    )
    return internals.generate_numba_source(function.maker.fgraph)
