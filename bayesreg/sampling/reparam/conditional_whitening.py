"""Conditional whitening of coefficients, given the scales."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from bayesreg.graph.problem import Predictor
from bayesreg.graph.variables import PredictorGraph
from bayesreg.lazy_imports import pt
from bayesreg.predictors import Array, sum_products
from bayesreg.sampling.layout import JOINT
from bayesreg.sampling.reparam.base import SlotAllocator, Substitution
from bayesreg.sampling.reparam.blocks import ParameterBlock, Quadratic
from bayesreg.sampling.reparam.laplace import LaplaceApproximation


@dataclass(frozen=True)
class Centring:
    """The centred parameterisation: the position holds the coefficients themselves."""

    vectors: tuple[int, ...]

    def apply_to(self, predictor: Predictor, graph: PredictorGraph, allocator: SlotAllocator) -> Substitution:
        vectors = [graph.vectors[index] for index in self.vectors]
        values = allocator.allocate_for(JOINT.format(predictor.name), [vector.free for vector in vectors])
        return allocator.substitute_values(vectors, values)


@dataclass(frozen=True)
class ConditionalWhitening:
    """Whitening by the Laplace approximation of p values given the scales: a dynamic rescaling.

    The rows of `directions` (k, p) diagonalise the prior's and the likelihood's precisions at once. With s
    the prior's learned scale and v = noise_share * noise**2 + sum(sd_shares * sds**2), each of shape (k,):

        precision = likelihood.precision / v + prior.precision / s**2
        score     = (likelihood.score - given values @ coupling) / v + prior.score / s**2
        values    = origin + (score / precision + z / sqrt(precision)) @ directions

    If k < p, `directions` is orthonormal and spans the row space, the values outside it follow the prior, and
    all are multiplied by `prior_sds` (p,).
    """

    vectors: tuple[int, ...]  # the values, as indices in `PredictorGraph.vectors`
    given: tuple[int, ...]  # the vectors on which they are conditioned
    integrated_group: int | None  # the group term that is integrated out, whose sds are in v
    origin: Array
    directions: Array
    prior_sds: Array
    prior: Quadratic
    likelihood: Quadratic
    noise_share: Array
    sd_shares: tuple[Array, ...]
    coupling: Array

    def apply_to(self, predictor: Predictor, graph: PredictorGraph, allocator: SlotAllocator) -> Substitution:
        vectors = [graph.vectors[index] for index in self.vectors]
        score, scale = self.likelihood.score, vectors[0].scale
        if self.given:
            score -= pt.concatenate([graph.vectors[index].values for index in self.given]) @ self.coupling
        variance = self.noise_share * (1.0 if graph.noise_scale is None else graph.noise_scale**2)
        if self.integrated_group is not None:
            sds = graph.groups[self.integrated_group].sds
            variance += sum_products(self.sd_shares, [sd**2 for sd in sds])

        scale = 1.0 if scale is None else scale
        weights = [1 / variance, scale**-2]
        sd = 1 / pt.sqrt(sum_products([self.likelihood.precision, self.prior.precision], weights))
        mean, log_jacobian = sd**2 * sum_products([score, self.prior.score], weights), pt.log(sd).sum()
        z = allocator.allocate_for(JOINT.format(predictor.name), [vector.free for vector in vectors])
        if self.prior_sds is None:
            values = self.origin + (mean + sd * z) @ self.directions
        else:
            in_row_space = mean + (sd - scale) * (self.directions @ z)
            values = self.origin + self.prior_sds * (scale * z + in_row_space @ self.directions)
            log_jacobian += (z.shape[0] - sd.shape[0]) * pt.log(scale)
        replacements, prior_log_jacobian = allocator.substitute_values(vectors, values)
        return replacements, log_jacobian + prior_log_jacobian

    def compute_constant_log_jacobian(self) -> float:
        """Return the part of the log Jacobian that does not depend on the position, and is left out of it."""
        is_full_rank = self.prior_sds is None
        return np.linalg.slogdet(self.directions)[1] if is_full_rank else np.log(self.prior_sds).sum()


def fit_conditional_whitenings(laplace: LaplaceApproximation) -> Iterator[ConditionalWhitening]:
    """Yield each block's whitening given the blocks after it, with those before it integrated out."""
    predictor, plan, gram, between = laplace.predictor, laplace.plan, laplace.gram, laplace.between
    integrated = plan.conditional_groups[0] if between else None
    sds = () if integrated is None else predictor.groups[integrated].collect_sds(laplace.point)
    variance = (laplace.working.noise_scale or 1.0) ** 2
    others = tuple(index for index in range(len(predictor.blocks)) if index not in plan.joint_blocks)
    for number, block in enumerate(laplace.blocks, 1):
        size, later, scale = len(block.r_factor), laplace.blocks[number:], block.scale or 1.0
        information, cross = gram[:size, :size], gram[:size, size:]
        block_between = [matrix[:size, :size] for matrix in between]
        eigenvectors = basis = _diagonalise_jointly(block, information, block_between)
        if block.prior_sds is not None:
            # Exactly orthonormal, as the Jacobian assumes, however many digits the eigenvectors have lost.
            basis = np.linalg.qr(eigenvectors[:, ::-1])[0] / scale

        # From the units of the later blocks to their values.
        ends = np.cumsum([len(other.r_factor) for other in later], dtype=int)
        *parts, rest = np.split(cross[:, :-1].T, ends)
        converted = (other.r_factor.T @ part for other, part in zip(later, parts, strict=True))
        coupling = np.vstack([*converted, rest])
        given_values = np.concatenate([*(other.origin for other in later), laplace.others])
        precision = _project_diagonal(basis, information)
        between_precisions = (_project_diagonal(basis, matrix) for matrix in block_between)
        shares = [np.minimum(part / (precision + 1e-300), 1.0) for part in between_precisions]
        yield ConditionalWhitening(
            vectors=block.vectors,
            given=(*(index for other in later for index in other.vectors), *others),
            integrated_group=integrated,
            origin=block.origin,
            directions=basis.T @ block.inverse / (1.0 if block.prior_sds is None else block.prior_sds),
            prior_sds=block.prior_sds,
            prior=Quadratic(
                _project_diagonal(basis, block.prior.precision) * scale**2,
                block.prior.score @ basis * scale**2,
            ),
            likelihood=Quadratic(precision, (cross[:, -1] + given_values @ coupling) @ basis),
            noise_share=np.maximum(1 - sum(shares, np.zeros(size)), 1e-9) / variance,
            sd_shares=tuple(share / sd**2 for share, sd in zip(shares, sds, strict=True)),
            coupling=coupling @ basis if len(coupling) else None,
        )
        if later:  # take the Schur complement of this block
            cross = np.column_stack([cross[:, :-1], cross[:, -1] + block.prior.score])
            regression = np.vstack([-eigenvectors @ (eigenvectors.T @ cross), np.eye(len(gram) - size)])
            between = [regression.T @ matrix @ regression for matrix in between]
            gram = gram[size:, size:] + cross.T @ regression[:size]


def _diagonalise_jointly(
    block: ParameterBlock, information: np.ndarray, between: list[np.ndarray]
) -> np.ndarray:
    """Return generalised eigenvectors, of unit posterior sd, along which the precisions are diagonal."""
    total = information + block.prior.precision
    total[np.diag_indices_from(total)] += 1e-12 * total.diagonal().max()
    # A learned scale may go to zero, so its prior must be diagonalised exactly, as must a low-rank block's.
    # Otherwise, the eigenvectors of a sum with unequal weights nearly diagonalise each of its terms.
    is_fixed = block.scale is None and block.prior_sds is None
    weighted = (matrix * np.sqrt(2 + number) for number, matrix in enumerate(between if is_fixed else []))
    return linalg.eigh(sum(weighted, block.prior.precision), total, check_finite=False)[1]


def _project_diagonal(basis: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Return the diagonal of basis' matrix basis."""
    return np.maximum((basis * (matrix @ basis)).sum(axis=0), 0.0)
