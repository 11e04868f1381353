"""A model's priors as one Normal distribution for each labelling, and the scales that are left unknown.

A labelling assigns a component to each coefficient that has a mixture prior.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import linalg, special

from bayesreg.errors import NoClosedFormError
from bayesreg.priors import Gaussian, PositivePrior
from bayesreg.resolve import BlockPrior, Resolved

_MAX_LABELLINGS, _MAX_LABELLINGS_WITH_LEARNED_SCALE = 2**14, 2**8


@dataclass(frozen=True)
class FreeScale:
    """An unknown scale. Its prior is on `field = shift + exp(node)`, and the scale is `field ** power`."""

    prior: PositivePrior
    power: float
    reported: dict[str, float]  # the variables to report, and the power of the field that each is

    def to_log_value(self, nodes: np.ndarray, power: float | None = None) -> np.ndarray:
        """Return the log of `field ** power` at `nodes`; by default, of the scale."""
        log_field = np.logaddexp(nodes, math.log(self.prior.shift)) if self.prior.shift else nodes
        return (power or self.power) * log_field

    def to_values(self, power: float, nodes: np.ndarray) -> np.ndarray:
        """Return `field ** power` at `sign(power) * nodes`, which is an increasing function of `nodes`."""
        return np.exp(self.to_log_value(np.sign(power) * nodes, power))

    def to_nodes(self, power: float, values: np.ndarray) -> np.ndarray:
        """Invert `to_values`."""
        unshifted = np.maximum(values, 0) ** (1 / power) - (self.prior.shift or 0.0)
        return np.sign(power) * np.log(np.maximum(unshifted, 0))

    def compute_log_prior(self, nodes: np.ndarray) -> np.ndarray:
        """Return the prior's log density in the coordinate of `nodes`, with the Jacobian."""
        with np.errstate(over="ignore", divide="ignore"):
            density = self.prior.log_pdf(np.exp(nodes))
        if density is None:
            raise NoClosedFormError(f"The {self.prior.kind} prior has no `log_pdf` to integrate. Use `fit`.")
        return np.maximum(density + nodes, -1e100)

    def find_prior_mode(self) -> list[float]:
        """Return a list of the node nearest the prior's mode, which is empty for an improper prior."""
        nodes = np.arange(-300.0, 301.0, 2.0)
        return [nodes[self.compute_log_prior(nodes).argmax()]] if self.prior.proper else []


@dataclass(frozen=True, eq=False)
class NormalPrior:
    """Given a labelling and the scales, `whitener @ (centred coefficients - mean) / sd` is standard Normal.

    The centred coefficients have `coef[0] + centre @ coef` in place of `coef[0]`. Arrays are shaped
    (labellings, coefficients) unless they say otherwise.
    """

    mean: np.ndarray
    sd: np.ndarray  # infinite where flat
    times_noise: np.ndarray  # whether `sd` is multiplied by sigma
    scale_index: np.ndarray  # which of `scales` multiplies `sd`; -1 for none
    labels: np.ndarray  # the component indicators; 0 outside a mixture
    log_weight: np.ndarray  # (labellings,)
    whitener: np.ndarray  # (coefficients, coefficients)
    centre: np.ndarray  # (coefficients,)
    scales: tuple[FreeScale, ...]  # the learned ones

    @property
    def times_learned(self) -> np.ndarray:
        return self.scale_index >= 0


def build_noise_scale(resolved: Resolved) -> FreeScale | float:
    """Return sigma as an unknown scale, or as a number if it is fixed."""
    field, power = resolved.likelihood.scale_field, resolved.likelihood.scale_power
    value = getattr(resolved.likelihood, field)
    return value**power if isinstance(value, float) else FreeScale(value, power, {"sigma": power, field: 1.0})


def build_normal_prior(resolved: Resolved) -> NormalPrior:
    """Collect the coefficients' priors, or raise a `NoClosedFormError` that names one that is not Normal."""
    blocks, size = [(block, _list_components(block)) for block in resolved.mean.blocks], resolved.mean.size
    learned = _find_learned_scales(blocks)
    labels = _enumerate_labellings(blocks, _MAX_LABELLINGS_WITH_LEARNED_SCALE if learned else _MAX_LABELLINGS)
    mean, sd, whitener = np.zeros(labels.shape), np.ones(labels.shape), np.eye(size)
    times_noise, scale_index = np.zeros(labels.shape, dtype=bool), np.full(labels.shape, -1)
    log_weight = np.zeros(len(labels))
    for block, normals in blocks:
        columns = list(block.columns)
        component, index = labels[:, columns], np.arange(len(columns))
        mean[:, columns] = np.array([normal.mean for normal in normals])[component, index]
        times_noise[:, columns] = np.array([normal.times_noise for normal in normals])[component]
        indices = [list(learned).index(site) if site in learned else -1 for site in block.list_components()]
        scale_index[:, columns] = np.array(indices)[component]
        if (cholesky := normals[0].cholesky).ndim == 2:
            inverse = linalg.solve_triangular(cholesky, np.eye(len(columns)), lower=True)
            whitener[np.ix_(columns, columns)] = inverse
        else:
            sd[:, columns] = np.array([normal.cholesky for normal in normals])[component, index]
        if (alpha := block.get_concentration()) is not None:  # Dirichlet-multinomial
            log_weight += _compute_log_beta(update_concentration(alpha, component)) - _compute_log_beta(alpha)
        elif mixture := block.prior.to_mixture():
            log_weight += np.log(mixture.get_fixed_weights())[component].sum(axis=1)
    centre = np.array(resolved.mean.centre or np.zeros(size))
    scales = tuple(learned.values())
    return NormalPrior(mean, sd, times_noise, scale_index, labels, log_weight, whitener, centre, scales)


def update_concentration(alpha: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the Dirichlet posterior (labellings, components): `alpha` plus the counts of `labels`."""
    return alpha + (labels[..., None] == np.arange(len(alpha))).sum(axis=-2)


def _list_components(block: BlockPrior) -> list[Gaussian]:
    normals = []
    for part in block.list_components().values():
        if (normal := part.to_gaussian(len(block.columns))) is None:
            subject = f"{part.kind} component of the" if block.prior.to_mixture() else part.kind
            subject = f"bounded {subject}" if part.get_bounds() else subject
            raise NoClosedFormError(
                f"The {subject} prior on {block.label} has no closed form: that needs flat or Normal priors, "
                "or mixtures of Normals. Use `fit`."
            )
        normals.append(normal)
    return normals


def _find_learned_scales(blocks: list[tuple[BlockPrior, list[Gaussian]]]) -> dict[str, FreeScale]:
    return {
        site: FreeScale(normal.scale_prior, normal.power, {site: normal.power})
        for block, normals in blocks
        for site, normal in zip(block.list_components(), normals, strict=True)
        if normal.scale_prior
    }


def _enumerate_labellings(blocks: list[tuple[BlockPrior, list[Gaussian]]], max_count: int) -> np.ndarray:
    sizes = {
        column: len(normals) for block, normals in blocks for column in block.columns if len(normals) > 1
    }
    if (count := math.prod(sizes.values())) > max_count:
        raise NoClosedFormError(
            f"The mixture prior on {len(sizes)} coefficients has more than {max_count:,} labellings, the "
            "maximum that a closed form enumerates. Use `fit`."
        )
    labels = np.zeros((count, sum(len(block.columns) for block, _ in blocks)), dtype=int)
    labels[:, list(sizes)] = np.indices(tuple(sizes.values())).reshape(len(sizes), count).T
    return labels


def _compute_log_beta(concentration: np.ndarray) -> np.ndarray:
    return special.gammaln(concentration).sum(axis=-1) - special.gammaln(concentration.sum(axis=-1))
