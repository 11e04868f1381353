"""A digest of what a graph computes, for cache keys where a user's code built it."""

from collections.abc import Sequence
from hashlib import sha256

import numpy as np
from pytensor.compile import SharedVariable
from pytensor.graph import Constant
from pytensor.graph.traversal import ancestors

from bayesreg.graph.factory import build_problem_model, replace_numbers
from bayesreg.graph.problem import Problem
from bayesreg.priors.base import Tensor


def hash_problem(problem: Problem) -> str:
    """Return a digest of the log density that does not depend on the problem's own numbers."""
    inputs: list[Tensor] = []
    model, graph = build_problem_model(replace_numbers(problem, inputs))
    reported = model.replace_rvs_by_values(list(graph.reported.values()))
    return hash_graph([model.logp(), *reported], inputs)


def hash_graph(outputs: Sequence[Tensor], inputs: Sequence[Tensor] = ()) -> str:
    """Return a digest of the operations and constants behind `outputs`, but not of `inputs`."""
    digest, variables, skipped = sha256(), list(ancestors(outputs)), set(inputs)
    numbers = {variable: number for number, variable in enumerate(variables)}
    for variable in variables:
        description: list[object] = [variable.type]
        if node := variable.owner:
            description += [node.op, variable.index, *(numbers[argument] for argument in node.inputs)]
            if inner_outputs := getattr(node.op, "inner_outputs", None):
                description.append(hash_graph(inner_outputs))
        elif isinstance(variable, Constant | SharedVariable) and variable not in skipped:
            value = variable.data if isinstance(variable, Constant) else variable.get_value()
            if isinstance(value, np.ndarray | np.generic):
                description += [value.shape, value.tobytes().hex()]
        digest.update(" ".join(map(str, description)).encode())
    return digest.hexdigest()
