"""Lines in the space of group effects, along which a row's effects are integrated out.

A row's density depends on a predictor's effects only through that linear predictor. For each draw, the line
passes through the drawn effects in the direction in which the other rows constrain it least. Any
direction gives a valid estimate, so the approximations here affect only the Monte Carlo error.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesreg.analysis.blocks import BLOCK_SIZE, concatenate_blocks
from bayesreg.analysis.posterior import Posterior, get_noise, thin_draws
from bayesreg.analysis.response import condition_responses
from bayesreg.design.arrays import GroupRows
from bayesreg.draws import compute_group_cholesky

# Below this leverage a term is not integrated: it adds little variance, and its level has many rows.
_MIN_LEVERAGE = 0.1
_INFORMATION_DRAW_COUNT = 31
_PAIRS_SIZE = BLOCK_SIZE // 4  # an integral holds a (draws, pairs) array for each node


@dataclass(frozen=True, eq=False)
class _GroupTermDraws:
    """One group term, with the rows' weights in the posterior and the weights that are to be removed."""

    rows: GroupRows
    effects: np.ndarray  # (draws, levels, columns)
    cholesky: np.ndarray  # (draws, columns, columns), of the effects' covariance
    information: np.ndarray  # (rows,): the Fisher information about the linear predictor at weight 1
    weights: np.ndarray
    removed: np.ndarray

    @cached_property
    def level_information(self) -> np.ndarray:
        """(levels, columns, columns): the likelihood's information about each level's effects."""
        level_count, width = self.effects.shape[1:]
        total = np.zeros((level_count, width, width))
        for k, column in enumerate(self.rows.matrix.T * self.weights * self.information):
            np.add.at(total[:, k], self.rows.index, self.rows.matrix * column[:, None])
        return total

    @cached_property
    def leverage(self) -> np.ndarray:
        """(rows,): the variance of the term given all other parameters, times the row's information."""
        prior = (self.cholesky @ self.cholesky.mT).mean(axis=0)
        covariance = np.linalg.solve(np.eye(len(prior)) + prior @ self.level_information, prior[None])
        matrix, index = self.rows.matrix, self.rows.index
        variance = sum(np.vecdot(covariance[index, k], matrix) * column for k, column in enumerate(matrix.T))
        return variance * self.information * np.maximum(self.removed, 1)

    @cached_property
    def isolated(self) -> np.ndarray:
        """(rows,): whether the row's level has no weight left once the row is removed."""
        return np.bincount(self.rows.index, self.weights)[self.rows.index] <= self.removed

    @cached_property
    def integrated(self) -> np.ndarray:
        """(rows,): whether the row's line moves this term's effects."""
        return (self.leverage > _MIN_LEVERAGE) | (self.isolated & self.rows.matrix.any(axis=1))

    @cached_property
    def members(self) -> list[np.ndarray]:
        """For each level, the indices of its rows of positive weight."""
        fitted = np.flatnonzero(self.weights)
        levels = self.rows.index[fitted]
        counts = np.bincount(levels, minlength=self.effects.shape[1])
        return np.split(fitted[np.argsort(levels, kind="stable")], np.cumsum(counts)[:-1])

    @cached_property
    def _inverse_cholesky(self) -> np.ndarray:
        return np.linalg.inv(self.cholesky)

    def compute_direction(self, targets: np.ndarray) -> np.ndarray:
        """Return (draws, targets, columns): each line's direction in whitened effects, not normalised."""
        matrix = self.rows.matrix[targets] * self.integrated[targets, None]
        direction = matrix @ self.cholesky
        shared = np.flatnonzero(self.integrated[targets] & ~self.isolated[targets])
        rows, vectors, cholesky = targets[shared], matrix[shared, :, None], self.cholesky[:, None]
        removed = (self.removed[rows] * self.information[rows])[:, None, None] * vectors * vectors.mT
        remaining = self.level_information[self.rows.index[rows]] - removed
        precision = np.eye(matrix.shape[1]) + cholesky.mT @ remaining @ cholesky
        direction[:, shared] = np.linalg.solve(precision, direction[:, shared, :, None])[..., 0]
        return direction

    def whiten_effects(self, targets: np.ndarray) -> np.ndarray:
        """Return (draws, targets, columns): the targets' effects, standard Normal under the prior."""
        return self.effects[:, self.rows.index[targets]] @ self._inverse_cholesky.mT


@dataclass(frozen=True, eq=False)
class Lines:
    """The lines of some target rows, in units of the prior's sd along each.

    A pair is a line and a row whose density changes along it. A line's pairs are consecutive, and the first
    holds its target.
    """

    predictor: str  # whose effects move
    pair_rows: np.ndarray  # (pairs,): indices in the design
    pair_lines: np.ndarray  # (pairs,)
    starts: np.ndarray  # (lines,): the index of each line's first pair
    position: np.ndarray  # (draws, lines): the drawn effects' coordinate, standard Normal under the prior
    directions: tuple[tuple[GroupRows, np.ndarray], ...]  # by term: (draws, lines, columns)

    @property
    def targets(self) -> np.ndarray:
        return self.pair_rows[self.starts]

    def compute_slopes(self, rows: np.ndarray, lines: np.ndarray) -> np.ndarray:
        """Return (draws, rows): the derivative of each row's linear predictor along its entry of `lines`."""
        slopes = np.zeros((len(self.position), len(rows)), order="F")
        for term, direction in self.directions:
            same_level = term.index[rows] == term.index[self.targets[lines]]
            for k, column in enumerate(term.matrix[rows].T * same_level):
                slopes += direction[:, lines, k] * column
        return slopes

    def find_moved_rows(self, rows: np.ndarray) -> np.ndarray:
        """Return the indices into `rows` of those that share a level with a target, in a term that moves."""
        shared = [np.isin(term.index[rows], term.index[self.targets]) for term, _ in self.directions]
        return np.flatnonzero(np.any(shared, axis=0))

    def sum_pairs(self, values: np.ndarray) -> np.ndarray:
        """Return (draws, lines): the sum of `values` (draws, pairs) over each line's pairs."""
        return values if len(self.starts) == values.shape[1] else np.add.reduceat(values, self.starts, axis=1)


class LineBuilder:
    """Chooses lines in the effects of predictor `name`. Rows have `weights`, and lose `removed`."""

    def __init__(self, posterior: Posterior, name: str, weights: np.ndarray, removed: np.ndarray) -> None:
        design, values, noise = posterior.design, posterior.pooled, get_noise(posterior)
        information, self._predictor = _estimate_information(posterior, name), name
        priors, self._terms = posterior.resolved.predictors[name].groups, []
        for prior, rows in zip(priors, design.predictors[name].groups, strict=True):
            effects, cholesky = values[prior.effect_site], compute_group_cholesky(prior, values)
            self._terms.append(_GroupTermDraws(rows, effects, cholesky, information, weights, removed))
        self._successors = noise.find_successors(design, weights > 0) if noise else np.arange(len(design))
        # Correlated noise is applied to one line at a time.
        self._max_pair_count = 0 if noise and not noise.independent else _PAIRS_SIZE // posterior.n_draws
        self.leverage = np.sum([term.leverage for term in self._terms], axis=0)

    def split_targets(self, targets: np.ndarray) -> Iterator[list[np.ndarray]]:
        """Yield blocks of bounded size, with the rows of the pairs of each target that has a line."""
        block: list[np.ndarray] = []
        pair_count = 0
        for target in targets[np.any([term.integrated[targets] for term in self._terms], axis=0)]:
            terms = (term for term in self._terms if term.integrated[target])
            rows = np.concatenate([[target], *(term.members[term.rows.index[target]] for term in terms)])
            rows = np.union1d(rows, self._successors[rows])
            if block and pair_count + len(rows) > self._max_pair_count:
                yield block
                block, pair_count = [], 0
            block.append(np.append(target, rows[rows != target]))
            pair_count += len(rows)
        if block:
            yield block

    def build_lines(self, block: list[np.ndarray]) -> Lines:
        """Return the lines of a block from `split_targets`."""
        targets, counts = np.array([rows[0] for rows in block]), np.array([len(rows) for rows in block])
        terms = [term for term in self._terms if term.integrated[targets].any()]
        whitened = [term.compute_direction(targets) for term in terms]
        norm = np.sqrt(sum(np.vecdot(direction, direction) for direction in whitened))
        position, directions = np.zeros_like(norm), []
        for term, direction in zip(terms, whitened, strict=True):
            position += np.vecdot(direction, term.whiten_effects(targets)) / norm
            directions.append((term.rows, direction @ term.cholesky.mT / norm[..., None]))
        pair_lines, starts = np.repeat(np.arange(len(block)), counts), np.cumsum(counts) - counts
        return Lines(self._predictor, np.concatenate(block), pair_lines, starts, position, tuple(directions))


def _estimate_information(posterior: Posterior, predictor: str) -> np.ndarray:
    """Return each row's information about the linear predictor `predictor`, as a median over a few draws."""
    posterior = thin_draws(posterior, _INFORMATION_DRAW_COUNT)
    responses_at = condition_responses(posterior)

    def estimate_block(block: slice) -> np.ndarray:
        responses = responses_at(block)
        with np.errstate(all="ignore"):
            information, _ = responses.compute_irls_terms(predictor, responses.rows.y)
        return np.median(np.nan_to_num(np.broadcast_to(information, responses.eta.shape), posinf=0), axis=0)

    return concatenate_blocks(posterior, len(posterior.design), estimate_block)
