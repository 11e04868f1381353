"""A Gaussian surrogate of the posterior given the indicators, in which coefficients can be integrated out."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from bayesreg.priors import CoefficientPrior
from bayesreg.sampling.frames import Frame
from bayesreg.sampling.layout import JOINT, ONE_HOT
from bayesreg.sampling.reparam.blocks import compute_prior_scale
from bayesreg.sampling.task import SamplingTask

NEIGHBOURS = 6
_KNOWN_WEIGHTS = 1e7  # fixed weights are a Dirichlet this concentrated


class Surrogate(NamedTuple):
    """A Gaussian likelihood of the joint coefficients, as offsets d from `origin`.

    With the noise scale at s times that of the expansion point,
    the log likelihood is -(rss - 2 score.d + d'Hd) / (2 s**2) - n_rows log(s).
    """

    start: int  # where the joint coefficients start in the position
    origin: np.ndarray
    information: np.ndarray  # H
    score: np.ndarray
    rss: float
    n_rows: float
    noise_index: int  # where the noise's parameter is in the position; -1 if it is not learned
    noise_power: float  # log(s) is this times that coordinate's offset from `noise_origin`
    noise_origin: float
    means: np.ndarray  # (coefficient, component); an unlabelled coefficient has one component
    precisions: np.ndarray
    one_hot_index: np.ndarray  # (coefficient, component): where that label's indicator is in the position
    n_components: np.ndarray
    mixture_index: np.ndarray  # which row of `concentration` a coefficient's weights follow
    concentration: np.ndarray
    weight_slots: np.ndarray  # (mixture, 2): the first slot index of its learned weights, and their count
    all_indices: np.ndarray  # 0, 1, ...
    mixed_indices: np.ndarray
    neighbours: np.ndarray  # (coefficient, NEIGHBOURS at most): those most correlated with it
    exact: bool  # whether it is the posterior itself, up to the priors on the noise and the weights


def build_surrogate(task: SamplingTask, frame: Frame) -> Surrogate:
    density, likelihood = frame.density, task.problem.likelihood
    # Several predictors have mixtures only under a categorical likelihood. Their coupling is left out.
    laplaces = [frame.expansions[name].laplace for name, plan in task.plans.items() if plan.has_mixture]
    laplace = laplaces[0]
    noise_scale = laplace.working.noise_scale
    blocks = [part.predictor.blocks[index] for part in laplaces for index in part.plan.joint_blocks]
    origin = np.concatenate([part.blocks[0].origin for part in laplaces])
    size, max_components = len(origin), max(len(_list_components(block.prior)) for block in blocks)
    means, precisions = np.zeros((size, max_components)), np.zeros((size, max_components))
    hot, concentration = np.full((size, max_components), -1), np.ones((len(blocks), max_components))
    shares = np.zeros((len(blocks), 2), dtype=np.int64)
    indicators = (span for slot, span in density.slots if slot.name == ONE_HOT)
    mixture = np.repeat(np.arange(len(blocks)), [len(block.indices) for block in blocks])
    exact = task.is_gaussian and not task.problem.groups and not len(laplace.others)
    for number, block in enumerate(blocks):
        rows, labelled = mixture == number, block.prior.to_mixture()
        for k, part in enumerate(_list_components(block.prior)):
            normal = part.approximate_gaussian(len(block.indices))
            assert normal is not None
            learned = frame.point.get(f"{block.scale_site}{k if labelled else ''}")
            scale = compute_prior_scale(normal, learned, noise_scale)
            sds = normal.cholesky if normal.cholesky.ndim == 1 else np.linalg.norm(normal.cholesky, axis=1)
            means[rows, k], precisions[rows, k] = normal.mean, (sds * (scale or 1.0)) ** -2
            is_normal = normal.cholesky.ndim == 1 and part.to_gaussian(len(block.indices)) is not None
            exact = exact and is_normal and scale is None
            if labelled:
                hot[rows, k] = next(indicators)
        if labelled:
            fixed = labelled.get_fixed_weights()
            weights = labelled.get_concentration() if fixed is None else np.multiply(fixed, _KNOWN_WEIGHTS)
            concentration[number, : len(weights)] = weights
            if fixed is None:
                shares[number] = density.find_slots(f"{block.name}_shares")[0], len(weights)

    factors = [(part.blocks[0].r_factor, part.gram) for part in laplaces]
    information = block_diag(*(r.T @ gram[: len(r), : len(r)] @ r for r, gram in factors))
    noise_index, noise_power = density.find_slots(likelihood.scale_field), likelihood.scale_power
    return Surrogate(
        start=int(density.find_slots(JOINT.format(laplace.predictor.name))[0]),
        origin=origin,
        information=information,
        score=np.concatenate([gram[-1, : len(r)] @ r for r, gram in factors]),
        rss=float(laplace.gram[-1, -1] if likelihood.gaussian_noise else task.n_rows),
        n_rows=task.n_rows,
        noise_index=int(noise_index[0]) if len(noise_index) else -1,
        noise_power=noise_power,
        noise_origin=float(np.log(noise_scale or 1.0) / noise_power),
        means=means - origin[:, None],
        precisions=precisions,
        one_hot_index=hot,
        n_components=np.maximum((hot >= 0).sum(axis=1), 1),
        mixture_index=mixture,
        concentration=concentration,
        weight_slots=shares,
        all_indices=np.arange(size),
        mixed_indices=np.flatnonzero(hot[:, 0] >= 0),
        neighbours=_find_neighbours(information),
        exact=bool(exact),
    )


def _list_components(prior: CoefficientPrior) -> tuple[CoefficientPrior, ...]:
    labelled = prior.to_mixture()
    return labelled.get_components() if labelled else (prior,)


def _find_neighbours(information: np.ndarray) -> np.ndarray:
    """Rank by correlation between columns, and by partial correlation, which finds sums of columns."""
    sizes = np.sqrt(np.diag(information)) + np.finfo(float).tiny
    correlation = information / sizes / sizes[:, None]
    inverse = np.linalg.inv(correlation + 0.01 * np.eye(len(sizes)))
    closeness = np.maximum(np.abs(correlation), np.abs(inverse) / np.sqrt(np.outer(*[np.diag(inverse)] * 2)))
    np.fill_diagonal(closeness, -1.0)
    return np.ascontiguousarray(np.argsort(-closeness, axis=1)[:, : min(NEIGHBOURS, len(sizes) - 1)])
