import numpy as np
import pytensor

from bayesreg.graph.evaluate import build_numpy_function
from bayesreg.graph.numbers import split_numbers
from bayesreg.sampling.layout import compute_slot_ends
from bayesreg.sampling.rewrite import rewrite_problem


def build_numpy_density(problem, expansions, reported=()):
    """Return a function of a position (the log density, and `reported` or the gradient), and the slots."""
    transforms = {name: expansion.transforms for name, expansion in expansions.items()}
    symbolic, (_, inputs) = (
        rewrite_problem(problem, transforms, reported),
        split_numbers((problem, transforms)),
    )
    others = symbolic.reported or pytensor.grad(symbolic.log_density, symbolic.position)
    function = build_numpy_function([*symbolic.position, *symbolic.inputs], [symbolic.log_density, *others])
    ends = compute_slot_ends(symbolic.slots, inputs)

    def evaluate_at(position):
        segments = zip(np.split(position, ends[1:-1]), symbolic.position, strict=True)
        value, *rest = function(
            *(segment if slot.ndim else segment[0] for segment, slot in segments), *inputs
        )
        return value, rest

    return evaluate_at, list(zip(symbolic.slots, np.diff(ends), strict=True))
