"""The effective degrees of freedom of smooths, and the scores of the rows."""

from collections.abc import Iterator
from typing import cast

import numpy as np
from scipy import linalg

from bayesreg.analysis.posterior import Posterior
from bayesreg.design.terms.smooths import SmoothBlock
from bayesreg.draws import shift_group_intercepts
from bayesreg.graph.problem import build_problem
from bayesreg.priors import Smooth
from bayesreg.resolve import BlockPrior
from bayesreg.sampling.reparam.irls import WorkingData, compute_working_data
from bayesreg.sampling.reparam.laplace import LaplaceApproximation, compute_laplace_approximation
from bayesreg.sampling.reparam.plan import ReparamPlan, plan_transforms

_LENGTH_STEP = 0.1  # of a log length scale, within which draws share an eigendecomposition


def compute_smooth_fields(posterior: Posterior) -> Iterator[tuple[SmoothBlock, str, np.ndarray, np.ndarray]]:
    """Yield the fields of each smooth's `SmoothFit`, from the Laplace approximation at the posterior mean."""
    resolved, encoder = posterior.resolved, posterior.design.encoder
    point = {
        site.name: np.asarray(
            (np.median if site.kind == "scale" else np.mean)(posterior.pooled[site.name], 0)
        )
        for site in posterior.variables
    }
    point = shift_group_intercepts(resolved, point, to_zero=False)
    problem = build_problem(resolved, posterior.design)
    working, approximations = compute_working_data(problem, point), dict[str, LaplaceApproximation]()
    for name, smooth, block in resolved.list_smooths(encoder):
        predictor = problem.predictors[name]
        if name not in approximations:
            plan = plan_transforms(predictor, np.zeros(len(predictor.centre)))
            joint = sorted(
                {*plan.joint_blocks, *(k for k, term in enumerate(predictor.blocks) if term.has_vector_scale)}
            )
            plan = ReparamPlan(tuple(joint), (), plan.conditional_groups, False)
            variances = posterior.pooled[predictor.site].var(axis=0)
            approximations[name] = compute_laplace_approximation(
                predictor, plan, point, working[name], variances
            )
        information = _compute_information(approximations[name], block.name)
        scales = posterior.pooled[block.scale_site]
        if noise_scale := working[name].noise_scale:
            scales = scales * noise_scale / np.ravel(resolved.compute_noise_scale(posterior.pooled))
        edf = _compute_edf(posterior, block, information, scales) + smooth.columns.size - len(block.columns)
        row = encoder.predictors[name].format_label(smooth.format_row("edf"))
        shape = posterior.draws.values[block.scale_site].shape
        yield smooth, row, edf.reshape(shape), _compute_scores(working[name])


def _compute_scores(working: WorkingData) -> np.ndarray:
    root_weights = np.sqrt(working.weights)
    standardised = root_weights * working.residuals
    return root_weights * (working.decorrelate(standardised) if working.decorrelate else standardised)


def _compute_information(laplace: LaplaceApproximation, name: str) -> np.ndarray:
    """Return X'WX for the block `name`, with other coefficients and the largest group term integrated out."""
    vectors = ([term.name for term in laplace.predictor.blocks].index(name),)
    blocks = laplace.blocks
    is_own = np.concatenate([np.full(len(block.r_factor), block.vectors == vectors) for block in blocks])
    precision = linalg.block_diag(*(block.prior.precision * (block.vectors != vectors) for block in blocks))
    precision += laplace.gram[: len(precision), : len(precision)]
    cross = precision[~is_own][:, is_own]
    complement = precision[is_own][:, is_own] - cross.T @ np.linalg.solve(
        precision[~is_own][:, ~is_own], cross
    )
    r_factor = next(block.r_factor for block in blocks if block.vectors == vectors)
    return r_factor.T @ complement @ r_factor


def _compute_edf(
    posterior: Posterior, block: BlockPrior, information: np.ndarray, scales: np.ndarray
) -> np.ndarray:
    """Return the trace of the smoother matrix for each draw: the sum of d s^2 / (1 + d s^2).

    s is the draw's entry of `scales`, and d runs over the eigenvalues of D `information` D, where the
    diagonal D holds the prior's relative sds at the draw's length scales.
    """
    prior = cast(Smooth, block.prior)
    names, edf = list(prior.get_typical_lengths()), np.empty(len(scales))
    logs = np.log([posterior.pooled[block.format_site(name)] for name in names]).reshape(-1, len(scales))
    cells = np.round(logs / (_LENGTH_STEP * len(names) or 1)).astype(int)
    codes = np.unique(cells, axis=1, return_inverse=True)[1] if names else np.zeros(len(scales), dtype=int)
    for code in range(codes.max() + 1):
        is_member = codes == code
        lengths = dict(zip(names, np.exp(logs[:, is_member].mean(axis=1)), strict=True))
        sds = prior.compute_relative_sds(lengths, len(information))
        ratios = np.outer(
            scales[is_member] ** 2, np.linalg.eigvalsh(sds[:, None] * information * sds).clip(0)
        )
        edf[is_member] = (ratios / (1 + ratios)).sum(axis=1)
    return edf
