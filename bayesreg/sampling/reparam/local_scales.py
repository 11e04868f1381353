"""Transforms of coefficients that may each be tiny or large. Every array has one entry a coefficient."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from bayesreg.graph.problem import Predictor
from bayesreg.graph.variables import PredictorGraph
from bayesreg.lazy_imports import pt
from bayesreg.predictors import Array
from bayesreg.sampling.layout import LOCAL
from bayesreg.sampling.reparam.base import SlotAllocator, Substitution
from bayesreg.sampling.reparam.laplace import LaplaceApproximation


@dataclass(frozen=True)
class PartialCentring:
    """Partial centring under learned local scales: raw = z / sqrt(1 + scale**2 * information).

    A coefficient is scale * raw. So this is the non-centred form where the data are weak, and the centred
    form where they are strong.
    """

    block: int
    information: Array

    def apply_to(self, predictor: Predictor, graph: PredictorGraph, allocator: SlotAllocator) -> Substitution:
        vector = graph.vectors[self.block]
        z = allocator.allocate_for(LOCAL.format(predictor.blocks[self.block].name), [vector.free])
        sd = 1 / np.sqrt(1 + vector.local_scale**2 * self.information)
        return {vector.free: z * sd}, np.log(sd).sum()


@dataclass(frozen=True)
class HeavyTailReparam:
    """Reparameterises a heavy-tailed prior whose peak is `ratio` times narrower than the likelihood.

        raw = z + (ratio - 1) * (softplus(z - log(ratio)) - softplus(-z - log(ratio)))

    Near the peak raw is z; further out it grows exponentially, and then as ratio * z. So the mode at the peak
    and the mode at the data are both about one unit wide, and are close together.
    """

    block: int
    ratio: Array

    def apply_to(self, predictor: Predictor, graph: PredictorGraph, allocator: SlotAllocator) -> Substitution:
        free, knot = graph.vectors[self.block].free, pt.log(self.ratio)
        z = allocator.allocate_for(LOCAL.format(predictor.blocks[self.block].name), [free])
        raw = z + (self.ratio - 1) * (pt.softplus(z - knot) - pt.softplus(-z - knot))
        return {free: raw}, pt.log1p((self.ratio - 1) * (pt.sigmoid(z - knot) + pt.sigmoid(-z - knot))).sum()


def fit_local_transforms(laplace: LaplaceApproximation) -> Iterator[PartialCentring | HeavyTailReparam]:
    for index in laplace.plan.local_blocks:
        block = laplace.predictor.blocks[index]
        widths, information = block.prior.get_peak_widths(), laplace.information[block.indices]
        if widths is None:
            yield PartialCentring(index, information)
        else:
            yield HeavyTailReparam(index, np.sqrt(1 + 1 / (widths**2 * information + 1e-16)))
