"""The coordinates in which NUTS moves.

Each `Transform` maps a roughly standard Normal z to some of the graph's free variables, given the scales on
which those depend. That removes the funnels between coefficients and scales, and the correlations among
coefficients. No transform has to be accurate: its Jacobian is part of the density, so it changes the cost of
sampling and never the posterior. A variable that no transform takes keeps its non-centred form.

Every predictor is treated alike, with the others held at the expansion point:

1. `plan` decides which transform each of its terms gets.
2. `irls` approximates the likelihood by weighted least squares in its linear predictor.
3. `blocks` and `laplace` make a Laplace approximation of its coefficients and effects.
4. `fit_transforms` computes each transform's numbers from that approximation.
"""

from bayesreg.sampling.reparam.base import Transform
from bayesreg.sampling.reparam.bounded import fit_bounded_transforms
from bayesreg.sampling.reparam.conditional_whitening import Centring, fit_conditional_whitenings
from bayesreg.sampling.reparam.group_whitening import fit_group_transforms
from bayesreg.sampling.reparam.laplace import LaplaceApproximation
from bayesreg.sampling.reparam.local_scales import fit_local_transforms
from bayesreg.sampling.reparam.monotonic import fit_monotonic_transforms


def fit_transforms(laplace: LaplaceApproximation) -> tuple[Transform, ...]:
    """Return a predictor's transforms. Each is conditional on the variables of those after it."""
    plan = laplace.plan
    joint = [Centring(plan.joint_blocks)] if plan.has_mixture else fit_conditional_whitenings(laplace)
    constrained = *fit_bounded_transforms(laplace), *fit_monotonic_transforms(laplace)
    return *fit_group_transforms(laplace), *joint, *constrained, *fit_local_transforms(laplace)
