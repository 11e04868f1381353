"""The check that a smooth's basis is large enough for the data, and refitting with a larger one."""

import ast
import math
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from bayesreg import limits
from bayesreg.analysis.posterior import BoundModel, Posterior, build_scope, get_row_weights
from bayesreg.analysis.smooths import SmoothFit, get_smooth_fits
from bayesreg.design.encoder import Design
from bayesreg.design.terms.smooths import SmoothBlock
from bayesreg.errors import InputError, join_names
from bayesreg.formula.term import FittedTerm
from bayesreg.resolve import Resolved, resolve_priors

_PACKAGE_DIRECTORY = str(Path(__file__).parents[1])
_MAX_EDF_SHARE = 0.8  # of the basis functions; above it, the basis limits the curve and the penalty does not
_MAX_TERM_COLUMNS = 1000  # over all levels of `by`, for a basis that grows
_Z_THRESHOLD, _PEAK_THRESHOLD = 4.0, 8.0  # each is exceeded by chance in fewer than 1 of 1,000 fits
_FUNCTIONS_PER_CYCLE = {1: 6, 2: 4}  # along each axis, by the number of columns
_BINS_PER_AXIS = {1: 8192, 2: 128}


def fit_with_adequate_bases[R: BoundModel](
    solve: Callable[[Resolved, Design], R],
    sample: Callable[[R], Posterior],
    resolved: Resolved,
    design: Design,
) -> R:
    """Return the result of `solve`, after enlarging each default basis that was too small for the data.

    `sample` returns the draws of a result. A basis that is too small and cannot grow adds a note.
    """
    while True:
        result = solve(resolved, design)
        if not resolved.list_smooths(design.encoder):
            return result
        sizes, notes = dict[SmoothBlock, int](), dict[str, None]()
        for fit in get_smooth_fits(sample(result)):
            smooth, size = fit.smooth, fit.smooth.fitted["size"]
            if size >= smooth.fitted["max_size"]:
                continue
            max_size = min(limits.SMOOTH_COLUMNS, _MAX_TERM_COLUMNS // len(smooth.fitted["by_levels"]))
            required = _estimate_required_size(fit, design)
            is_saturated = fit.edf.mean() > _MAX_EDF_SHARE * smooth.columns.size
            can_grow = smooth.term.k is None and size < max_size
            if can_grow and (is_saturated or 0 < required <= 2 * max_size):
                sizes[smooth] = min(max(3 * size // 2, required * (required <= 2 * max_size)), max_size)
            elif required:
                notes[_describe_inadequate_basis(smooth)] = None
        if not sizes:
            return _add_notes(result, list(notes))
        try:
            design = _resize_bases(design, sizes)
            resolved = resolve_priors(resolved.model, design)
        except InputError as error:  # such as a size limit, or a basis that would fit the rows exactly
            labels = join_names(dict.fromkeys(smooth.term_label for smooth in sizes))
            return _add_notes(result, [*notes, f"The basis of {labels} is too small. With more: {error}"])


def _describe_inadequate_basis(smooth: SmoothBlock) -> str:
    advice = "Raise `k` or leave it out." if smooth.term.k else "Add a periodic term, or AR(1) noise."
    return f"The residuals vary along {smooth.term_label} in more detail than its basis can follow. {advice}"


def _add_notes[R: BoundModel](result: R, notes: list[str]) -> R:
    for note in notes:
        warnings.warn(note, skip_file_prefixes=(_PACKAGE_DIRECTORY,))
    encoder = result.design.encoder
    if not (added := [note for note in notes if note not in encoder.notes]):
        return result
    return replace(
        result, design=replace(result.design, encoder=replace(encoder, notes=(*encoder.notes, *added)))
    )


def _resize_bases(design: Design, sizes: Mapping[SmoothBlock, int]) -> Design:
    """Return `design` encoded with bases of these `sizes`, which are learned from its rows."""
    encoder, scope, weights = design.encoder, build_scope(design), get_row_weights(design)
    states = dict(encoder.states)
    for smooth in sorted(sizes, key=sizes.__getitem__):  # blocks of one term share a state: the largest
        x, fitted = smooth.evaluate_arguments(scope)[weights > 0], smooth.fitted
        learned = smooth.term.replace(k=sizes[smooth]).learn_state(x, weights[weights > 0])
        state = {**fitted, **{key: np.asarray(value).tolist() for key, value in learned.items()}}
        states[ast.unparse(smooth.factor.tree)] = FittedTerm(smooth.term, x, weights, state)
    encoded = encoder.replace_encoding(encoder.inputs, states, encoder.notes).encode_table(design.frame, True)
    return replace(encoded, positions=design.positions, n_dropped=design.n_dropped)


def _estimate_required_size(fit: SmoothFit, design: Design) -> int:
    """Return the size of a basis that can follow the structure in the residuals; 0 if they have none."""
    smooth, scope = fit.smooth, build_scope(design)
    values, codes = smooth.term.split_columns(smooth.evaluate_arguments(scope))
    scores = math.prod((scope.compute_vector(factor) for factor in smooth.multipliers), start=fit.scores)
    points = smooth.term.normalise_points(values, smooth.fitted)
    is_weighted = get_row_weights(design) > 0
    low, high = min(points[is_weighted].min(), 0), max(points[is_weighted].max(), 1)  # `update` adds rows
    points, size = (points - low) / (high - low) * (1 - 1e-12), smooth.fitted["size"]
    required = [0]
    for level in smooth.levels:
        rows = is_weighted & (codes == level)
        distinct, sums = _merge_ties(points[rows], scores[rows])
        if norm := np.linalg.norm(sums):
            arguments = distinct, sums / norm, size
            required.append(_find_periodogram_peak(*arguments) or _find_cell_resolution(*arguments))
    return max(required)


def _merge_ties(points: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct points, each with its sum of `scores`. Repeated rows are no evidence of a curve."""
    keys = points @ [1, 1j] if points.shape[1] == 2 else points[:, 0]
    _, first_rows, codes = np.unique(keys, return_index=True, return_inverse=True)
    return points[first_rows], np.bincount(codes, scores)


def _index_cells(points: np.ndarray, count: int) -> np.ndarray:
    """Return each point's cell in a grid over the unit box, with `count` cells along each axis."""
    return (points * count).astype(int) @ count ** np.arange(points.shape[1])


def _find_periodogram_peak(points: np.ndarray, scores: np.ndarray, size: int) -> int:
    """Return the size of a basis for the frequency of a significant peak (Fisher's test), or else 0.

    For independent `scores` of norm 1, each |sum(scores exp(i w x))|^2 is about Exponential(1).
    """
    column_count = points.shape[1]
    count = min(
        _BINS_PER_AXIS[column_count], 1 << math.ceil(math.log2(8 * len(points) ** (1 / column_count)))
    )
    sums = np.bincount(_index_cells(points, count), scores, count**column_count)
    powers = np.abs(np.fft.fftn(sums.reshape((count,) * column_count))).ravel() ** 2
    cycles = np.sqrt(sum(np.ix_(*[np.fft.fftfreq(count, 1 / count) ** 2] * column_count))).ravel()
    sizes = (_FUNCTIONS_PER_CYCLE[column_count] * cycles) ** column_count
    is_tested = (sizes > size / 2) & (2 * cycles <= np.count_nonzero(sums) ** (1 / column_count))
    peak = np.argmax(powers * is_tested)
    is_significant = is_tested[peak] and powers[peak] > np.log(is_tested.sum()) + _PEAK_THRESHOLD
    return math.ceil(sizes[peak]) if is_significant else 0


def _find_cell_resolution(points: np.ndarray, scores: np.ndarray, size: int) -> int:
    """Return the number of cells within which `scores` are most significantly correlated, or else 0."""
    z, cell_count = max(_iterate_cell_statistics(points, scores, size), default=(0.0, 0))
    return cell_count if z > _Z_THRESHOLD else 0


def _iterate_cell_statistics(
    points: np.ndarray, scores: np.ndarray, size: int
) -> Iterator[tuple[float, int]]:
    """Yield Zheng's (1996) lack-of-fit statistic for each grid of at least `size` cells, with their number.

    It is the sum of the products of `scores` over pairs of rows in one cell, divided by its sd. It is about
    standard Normal for independent scores, whatever their variances.
    """
    squares, column_count = scores**2, points.shape[1]
    count = math.ceil(size ** (1 / column_count))
    while count**column_count <= len(points):
        cells = _index_cells(points, count)
        products = np.square(np.bincount(cells, scores)).sum() - squares.sum()
        variance = 2 * (np.square(np.bincount(cells, squares)).sum() - squares @ squares)
        if variance > 1e-12:
            yield products / math.sqrt(variance), count**column_count
        count *= 2
