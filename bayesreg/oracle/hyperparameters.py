"""The unknown scales and correlations of a model, as the coordinates of one vector: a node.

A scale's coordinate is the log of the field that has its prior. A correlation's is Fisher's z. A group term
has the partial correlations of the C-vine as coordinates, which the LKJ prior makes independent.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np
from scipy import special

from bayesreg.errors import NoClosedFormError
from bayesreg.oracle.intervals import Monotone
from bayesreg.oracle.prior import FreeScale, NormalPrior, build_noise_scale
from bayesreg.resolve import GroupPrior, Resolved

MAX_UNKNOWNS = 4  # besides sigma and rho
_MAX_LOG_SCALE = 150.0  # beyond it a scale acts as zero or infinity, and its prior as a power law


@dataclass(frozen=True)
class FreeCorrelation:
    """An unknown correlation r = tanh(node), such that (r + 1) / 2 is Beta(shape, shape)."""

    shape: float

    def compute_log_prior(self, nodes: np.ndarray) -> np.ndarray:
        log_density = special.log_expit(2 * nodes) + special.log_expit(-2 * nodes)
        return self.shape * log_density + np.log(2) - special.betaln(self.shape, self.shape)


@dataclass(frozen=True, eq=False)
class Reported:
    """One row of the summary: an increasing function `to_value` of a coordinate that depends on `axes`."""

    site: str
    axes: tuple[int, ...]
    compute_coordinate: Callable[[np.ndarray], np.ndarray]  # of nodes (count, dimensions)
    to_value: Monotone
    to_coordinate: Monotone


@dataclass(frozen=True, eq=False)
class GroupCovariance:
    """The covariance of one level's effects, as a function of the node."""

    prior: GroupPrior
    scales: dict[int, tuple[int, FreeScale]]  # by varying column: the axis of its learned sd
    correlations: dict[tuple[int, int], int]  # by (row, earlier column): the axis of a partial correlation

    def compute_factor(self, nodes: np.ndarray) -> np.ndarray:
        """Return F (nodes, columns, columns), where F F' is the covariance with the intercept at zero."""
        size = len(self.prior.sds)
        factor = np.zeros((len(nodes), size, size))
        for row, sd in enumerate(self.prior.sds):
            remainder: Any = (
                np.exp(_compute_log_scale(*self.scales[row], nodes)) if row in self.scales else sd
            )
            for column in range(row if self.correlations else 0):
                z = nodes[:, self.correlations[row, column]]
                factor[:, row, column], remainder = remainder * np.tanh(z), remainder / np.cosh(z)
            factor[:, row, row] = remainder
        if self.centre:
            factor[:, 0] -= np.array(self.centre) @ factor
        return factor

    @property
    def centre(self) -> tuple[float, ...] | None:
        """The values of the varying columns at which a node has the intercept's sd."""
        return self.prior.centre

    def list_direct_columns(self) -> list[int]:
        """Return the varying columns whose reported sd is a function of its own axis."""
        return [column for column in self.scales if column or not any(self.centre or ())]

    def move_to_prior(self, nodes: np.ndarray) -> np.ndarray | float:
        """Change `nodes` in place to the coordinates of the term's priors, and return the log Jacobian."""
        return 0.0

    def compute_log_sd(self, column: int, nodes: np.ndarray) -> np.ndarray:
        return np.log(np.linalg.norm(self.compute_factor(nodes)[:, column], axis=1))

    def compute_fisher_z(self, pair: tuple[int, int], nodes: np.ndarray) -> np.ndarray:
        """Return arctanh of a correlation, which is log(|u + v| / |u - v|) for the factor's unit rows."""
        rows = self.compute_factor(nodes)[:, pair]
        rows /= np.linalg.norm(rows, axis=2, keepdims=True)
        lengths = [np.linalg.norm(rows[:, 0] + sign * rows[:, 1], axis=1) + 1e-16 for sign in (1, -1)]
        return np.log(lengths[0] / lengths[1])

    def iter_reported(self) -> Iterator[Reported]:
        prior, is_shifted = self.prior, any(self.centre or ())
        correlation_axes = tuple(self.correlations.values())
        all_axes = tuple(sorted((*(axis for axis, _ in self.scales.values()), *correlation_axes)))
        for column, (axis, scale) in self.scales.items():
            if column in self.list_direct_columns():
                yield from _iter_reported_scales(axis, scale)
            else:
                yield Reported(
                    prior.sd_site, all_axes, partial(self.compute_log_sd, column), np.exp, _compute_log
                )
        for pair in combinations(range(len(prior.sds)), 2) if self.correlations else ():
            if is_shifted or pair[0]:
                axes = all_axes if is_shifted else correlation_axes
                compute_z = partial(self.compute_fisher_z, pair)
                yield Reported(prior.correlation_site, axes, compute_z, np.tanh, _compute_arctanh)
            else:
                yield _report_correlation(prior.correlation_site, self.correlations[pair[::-1]])


@dataclass(frozen=True, eq=False)
class EllipticCovariance(GroupCovariance):
    """A 2 x 2 covariance with priors on the intercept at zero, far from the `mean` of the slope's column.

    The sds at zero and at the mean are the distances from a point to two foci that are |mean| sd[1] apart.
    The priors need the first on a log scale and the data need the second, and elliptic coordinates (mu, nu)
    give both. A node has the log of the sd at the mean, log(sinh(mu)) and arctanh(cos(nu)).
    """

    mean: float

    @property
    def centre(self) -> tuple[float, ...]:
        return 0.0, self.mean

    @property
    def axes(self) -> list[int]:
        return [self.scales[0][0], self.scales[1][0], self.correlations[1, 0]]

    def list_direct_columns(self) -> list[int]:
        return []

    def compute_factor(self, nodes: np.ndarray) -> np.ndarray:
        log_sd, log_sinh, z = nodes[:, self.axes].T
        sinh, factor = np.exp(log_sinh), np.zeros((len(nodes), 2, 2))
        excess = sinh**2 / (np.hypot(1, sinh) + 1)  # cosh(mu) - 1, without cancellation
        radius = np.exp(log_sd) / (excess + 2 * special.expit(2 * z))  # half the distance between the foci
        factor[:, 0, 0] = radius * (excess * np.tanh(z) - 2 * special.expit(-2 * z))
        factor[:, 0, 1], factor[:, 1, 0] = radius * sinh / np.cosh(z), 2 * radius / self.mean
        return factor

    def move_to_prior(self, nodes: np.ndarray) -> np.ndarray:
        """The Jacobian is (cosh(mu) + cos(nu)) / cosh(mu)."""
        log_sd, log_sinh, _ = nodes[:, self.axes].T
        moved = (
            self.compute_log_sd(0, nodes),
            self.compute_log_sd(1, nodes),
            self.compute_fisher_z((0, 1), nodes),
        )
        nodes[:, self.axes] = np.column_stack(moved)
        return log_sd - moved[1] - np.log(abs(self.mean) / 2) - np.logaddexp(0, 2 * log_sinh) / 2


class Hyperparameters:
    """The unknowns of a model in the order of a node's coordinates, and the quantities that they set.

    `means` has, by group term, the `mean` of each one that is to be an `EllipticCovariance`.
    """

    def __init__(self, resolved: Resolved, prior: NormalPrior, means: Mapping[int, float]) -> None:
        self.unknowns: list[FreeScale | FreeCorrelation] = list(prior.scales)
        self.block_scales = dict(enumerate(prior.scales))
        self.groups = [self._add_group(group, means.get(k)) for k, group in enumerate(resolved.groups)]
        if len(self.unknowns) > MAX_UNKNOWNS:
            raise NoClosedFormError(
                f"The model learns {len(self.unknowns)} scales and correlations besides the noise's, and a "
                f"closed form can integrate over {MAX_UNKNOWNS}. Use `fit`."
            )
        self.noise, noise = build_noise_scale(resolved), resolved.model.effective_noise
        self.noise_axis = self._add_axis(self.noise) if isinstance(self.noise, FreeScale) else None
        self.rho: float | None = getattr(noise, "rho", 0.0)
        self.rho_axis = self._add_axis(FreeCorrelation(1.0)) if self.rho is None else None

    def _add_axis(self, unknown: FreeScale | FreeCorrelation) -> int:
        self.unknowns.append(unknown)
        return len(self.unknowns) - 1

    def _add_group(self, group: GroupPrior, mean: float | None) -> GroupCovariance:
        scales, correlations, size = {}, {}, len(group.sds)
        for column, sd in enumerate(group.sds):
            if not isinstance(sd, float):
                scale = FreeScale(sd, 1.0, {group.sd_site: 1.0})
                scales[column] = self._add_axis(scale), scale
        for column, row in combinations(range(size), 2):
            if group.lkj_shape:
                shape = group.lkj_shape + (size - 2 - column) / 2
                correlations[row, column] = self._add_axis(FreeCorrelation(shape))
        fields = group, scales, correlations
        return EllipticCovariance(*fields, mean) if mean else GroupCovariance(*fields)

    def _move_to_priors(self, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return `nodes` in the coordinates of the priors, and the log Jacobian of that map."""
        moved, log_jacobian = nodes.copy(), np.zeros(len(nodes))
        for group in self.groups:
            log_jacobian += group.move_to_prior(moved)
        return moved, log_jacobian

    def compute_log_prior(self, nodes: np.ndarray) -> np.ndarray:
        """Return the prior's log density at `nodes` (count, dimensions), with the Jacobian."""
        nodes, total = self._move_to_priors(nodes)
        for unknown, values in zip(self.unknowns, nodes.T, strict=True):
            inside = values.clip(-_MAX_LOG_SCALE, _MAX_LOG_SCALE)
            total += (log_prior := unknown.compute_log_prior(inside))
            if (excess := values - inside).any():
                slope = log_prior - unknown.compute_log_prior(inside - np.sign(excess))
                total += np.abs(excess) * slope
        return total

    def compute_log_sigma(self, nodes: np.ndarray) -> np.ndarray:
        if isinstance(self.noise, FreeScale):
            assert self.noise_axis is not None
            return _compute_log_scale(self.noise_axis, self.noise, nodes)
        return np.full(len(nodes), np.log(self.noise))

    def compute_rho(self, nodes: np.ndarray) -> np.ndarray:
        return np.full(len(nodes), self.rho) if self.rho_axis is None else np.tanh(nodes[:, self.rho_axis])

    def compute_log_block_scales(self, nodes: np.ndarray) -> np.ndarray:
        """Return (nodes, learned prior scales + 1). The last column is 0, for the scale index -1."""
        columns = [_compute_log_scale(axis, scale, nodes) for axis, scale in self.block_scales.items()]
        return np.column_stack([*columns, np.zeros(len(nodes))])

    def compute_log_scales(self, nodes: np.ndarray) -> np.ndarray:
        """Return (nodes, scales): the log of each reported scale, and of the stationary sd over sigma."""
        columns = [
            scale.to_log_value(values, power).clip(-_MAX_LOG_SCALE, _MAX_LOG_SCALE)
            for scale, values in zip(self.unknowns, self._move_to_priors(nodes)[0].T, strict=True)
            if isinstance(scale, FreeScale)
            for power in scale.reported.values()
        ]
        if self.rho_axis is not None:
            columns.append(np.log(np.cosh(nodes[:, self.rho_axis])))
        return np.reshape(columns, (len(columns), len(nodes))).T

    def list_reported(self) -> list[Reported]:
        """Return the summary's rows for the unknowns. Those of one site are in the order of its entries."""
        reported = [row for group in self.groups for row in group.iter_reported()]
        for axis, scale in [*self.block_scales.items(), (self.noise_axis, self.noise)]:
            if axis is not None and isinstance(scale, FreeScale):
                reported += _iter_reported_scales(axis, scale)
        return reported if self.rho_axis is None else [*reported, _report_correlation("rho", self.rho_axis)]


def _compute_log_scale(axis: int, scale: FreeScale, nodes: np.ndarray) -> np.ndarray:
    return scale.to_log_value(nodes[:, axis]).clip(-_MAX_LOG_SCALE, _MAX_LOG_SCALE)


def _iter_reported_scales(axis: int, scale: FreeScale) -> Iterator[Reported]:
    for site, power in scale.reported.items():
        maps = partial(scale.to_values, power), partial(scale.to_nodes, power)
        yield Reported(site, (axis,), partial(_select_coordinate, axis, np.sign(power)), *maps)


def _report_correlation(site: str, axis: int) -> Reported:
    return Reported(site, (axis,), partial(_select_coordinate, axis, 1.0), np.tanh, _compute_arctanh)


def _select_coordinate(axis: int, sign: float, nodes: np.ndarray) -> np.ndarray:
    return sign * nodes[:, axis]


def _compute_log(values: np.ndarray) -> np.ndarray:
    return np.log(values.clip(min=0))


def _compute_arctanh(values: np.ndarray) -> np.ndarray:
    return np.arctanh(values.clip(-1, 1))
