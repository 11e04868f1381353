"""The multistart search for the global mode."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import product

import numpy as np

from bayesreg.design.encoder import Design
from bayesreg.errors import InputError
from bayesreg.graph.problem import build_problem
from bayesreg.optimisation.ascent import Optimiser
from bayesreg.optimisation.checks import make_unbounded_error
from bayesreg.optimisation.density import get_density
from bayesreg.optimisation.roots import compute_roots, snap_roots
from bayesreg.predictors import shift_intercept
from bayesreg.resolve import Resolved
from bayesreg.resolve.targets import build_targets, estimate_noise_scale
from bayesreg.sampling.compress import compress_rows
from bayesreg.sites import MEAN

# A kink's width at each stage, as a change in log density. The rough search stops after the first three.
_SMOOTHINGS = 10.0 ** -np.arange(9)
_MAX_FINALISTS, _FINALIST_MARGIN = 8, 5.0


class ModeSearch:
    """A model's density on points that concatenate the variables of `Density`, and its starting points."""

    def __init__(self, resolved: Resolved, design: Design) -> None:
        targets, self.likelihood = build_targets(resolved.model, design), resolved.likelihood
        rows = design if design.weights is None else design.take_rows(design.weights > 0)
        problem = compress_rows(build_problem(resolved, rows), targets[MEAN].moments)
        self.density, self.numbers = get_density(problem)
        initial = self.density.initialise(*self.numbers)
        self.centres = np.concatenate([np.ravel(x) for x in initial])
        ends = np.cumsum([x.size for x in initial])
        self.indices = [
            np.arange(end - x.size, end).reshape(x.shape) for x, end in zip(initial, ends, strict=True)
        ]
        self.scales, self.is_transformed = np.ones(ends[-1]), np.ones(ends[-1], dtype=bool)
        noise = estimate_noise_scale(resolved.model, design, explained=False)
        for name, variable in self.density.settings.items():
            self.centres[self.indices[variable]] = math.log(self.likelihood.suggest_value(name, noise))

        self.null_fit, self.least_squares = self.centres.copy(), self.centres.copy()
        self.peak_widths, self.kink_locations = np.full(ends[-1], np.inf), []
        self.masks: list[np.ndarray] = []
        for (name, index), variable in self.density.vectors.items():
            predictor, target, entries = problem.predictors[name], targets[name], self.indices[variable]
            self.is_transformed[entries], self.scales[entries] = False, target.noise_sd
            if index >= len(predictor.blocks):  # group effects
                continue
            prior, columns = predictor.blocks[index].prior, predictor.blocks[index].indices
            fitted = shift_intercept(target.estimate_coefficients()[0], predictor.centre)[columns]
            # Identical columns must start apart, or a prior that favours one leaves both at a saddle point.
            self.least_squares[entries] = fitted + 1e-3 * np.cos(columns) * fitted * (columns > 0)
            self.null_fit[entries] = (columns == 0) * target.terms.has_intercept * target.centre
            self.scales[entries] = target.estimate_standard_errors()[columns]
            if (widths := prior.get_peak_widths()) is not None:
                self.peak_widths[entries] = widths
            if mixture := prior.to_mixture():
                means = [part.approximate_gaussian(len(columns)).mean for part in mixture.get_components()]
                self.kink_locations += [(entries, mean) for mean in means]
                self.masks.append(np.zeros(np.shape(means)))
            elif not prior.to_gaussian(len(columns)):
                self.kink_locations.append((entries, self.centres[entries]))
        self.bounded = []
        for (name, index), variable in self.density.roots.items():
            block, target, entries = (
                problem.predictors[name].blocks[index],
                targets[name],
                self.indices[variable],
            )
            bounds, normal = block.prior.get_bounds(), block.prior.approximate_gaussian(len(entries))
            assert bounds is not None and normal is not None
            errors = np.minimum(target.estimate_standard_errors()[block.indices], normal.cholesky)
            fitted = target.estimate_coefficients()[0][block.indices]
            self.least_squares[entries], self.scales[entries] = compute_roots(fitted, errors, bounds)
            self.centres[entries] = self.null_fit[entries] = compute_roots(normal.mean, errors, bounds)[0]
            self.is_transformed[entries] = False
            self.bounded.append((entries, bounds))
        self.zeros = np.zeros_like(self.density.locate_kinks(*self._list_inputs(self.centres)))
        # Under heavy tails, an exact fit to most rows can take the noise's scale to rounding error.
        is_additive = self.likelihood.additive and design.se is None
        self.min_noise = 1e-14 * abs(design.y).mean() if is_additive and design.y is not None else 0.0

    def find_mode(self) -> dict[str, np.ndarray]:
        """Return the sites at the best local mode. Only competitive starting points are fully optimised."""
        initial = np.unique([self.null_fit, self.least_squares, self.centres], axis=0)
        starts = sorted(filter(self._is_feasible, initial), key=self._compute_log_density, reverse=True)
        if not starts:
            raise InputError("No starting point has a mean that the likelihood allows. Use its default link.")
        starts += [self._find_maximum(starts[0], masks).point for masks in self._iterate_labellings()]
        rough = [self._find_maximum(start, self.masks).point for start in starts]
        values = np.array(list(map(self._compute_log_density, rough)))
        order = np.argsort(-values)
        distinct = order[-np.diff(values[order], prepend=np.inf) > 1e-3][:_MAX_FINALISTS]
        finalists = (rough[index] for index in distinct if values[index] > values.max() - _FINALIST_MARGIN)
        best = max(map(self._refine_point, finalists), key=lambda x: self._compute_log_density(x.point))
        best = self._switch_peaks(best)
        self._check_maximum(best)
        point, tolerances = best.point, 1e-7 * np.linalg.norm(best.basis, axis=1)
        for entries, locations in self.kink_locations if self.zeros.size else ():
            is_active = abs(point[entries] - locations) <= tolerances[entries] + 16 * np.spacing(
                abs(locations)
            )
            point[entries[is_active]] = locations[is_active]
        for entries, bounds in self.bounded:
            point[entries] = snap_roots(point[entries], 1e3 * tolerances[entries], bounds)
        return self.density.report(*self._list_inputs(point))

    def _find_maximum(
        self, start: np.ndarray, masks: Sequence[np.ndarray], stage_count: int = 3
    ) -> Optimiser:
        """Maximise by the method of multipliers, with narrower `Kinks` at each stage.

        A kink of weight c has the width w = smoothing / c, and its multiplier is updated by t += u / w.
        """
        optimiser, multipliers = Optimiser(start, self.scales, self.is_transformed), self.zeros
        for smoothing in _SMOOTHINGS[0 if self.zeros.size else stage_count - 1 : stage_count]:
            widths = self.zeros
            if widths.size:
                weights = self.density.weigh_kinks(
                    *self._list_inputs(optimiser.point), 0.0, widths, widths, *masks
                )
                widths = np.where(weights > 1e-100, smoothing / weights, 0.0)
            objective = partial(self._evaluate_objective, controls=(widths, multipliers, *masks))
            optimiser.maximise_objective(objective, max(smoothing**3 / 100, 1e-20))
            if widths.size:
                arguments = self.density.locate_kinks(*self._list_inputs(optimiser.point))
                multipliers = np.where(widths > 0, multipliers + arguments / widths, 0.0)
        return optimiser

    def _refine_point(self, point: np.ndarray) -> Optimiser:
        return self._find_maximum(point, self.masks, len(_SMOOTHINGS))

    def _iterate_labellings(self) -> Iterator[list[np.ndarray]]:
        """Yield the masks that assign each coefficient under a mixture prior to one component."""
        choices = [product(np.log(np.eye(len(mask))), repeat=mask.shape[1]) for mask in self.masks]
        return ([np.transpose(rows) for rows in labelling] for labelling in product(*choices) if labelling)

    def _switch_peaks(self, best: Optimiser) -> Optimiser:
        """Move each coefficient between a heavy-tailed prior's peak and least squares, while that helps."""
        candidates = np.flatnonzero(abs(self.least_squares - self.centres) > 3 * self.peak_widths)
        previous = None
        while best is not previous:
            previous = best
            for entry in candidates:
                point, peaks = best.point.copy(), np.array([self.centres[entry], self.least_squares[entry]])
                point[entry] = peaks[abs(peaks - point[entry]).argmax()]
                if self._is_feasible(point):
                    point = self._find_maximum(point, self.masks).point
                    if self._compute_log_density(point) > self._compute_log_density(best.point) + 1e-6:
                        best = self._refine_point(point)
        return best

    def _check_maximum(self, best: Optimiser) -> None:
        """Raise an `InputError` if the search ended at a limit or at the boundary of the support."""
        value, likelihood = self._compute_log_density(best.point), self.likelihood
        for name, variable in self.density.settings.items():
            larger, entry = best.point.copy(), self.indices[variable]
            larger[entry] += 2
            is_flat = (
                not getattr(likelihood, name).proper and self._compute_log_density(larger) > value - 0.01
            )
            field, power = likelihood.scale_field, likelihood.scale_power
            scale = self.density.report(*self._list_inputs(best.point))[name] ** power
            if is_flat or abs(best.point[entry]).max() > 250 or (name == field and scale < self.min_noise):
                remedy = "Fix it at a number, or give it a prior such as log_normal."
                raise make_unbounded_error(f"`{name}` goes to zero or to infinity", remedy)
        if not best.decrement < 1:
            raise InputError("The posterior has no mode inside the range that the link and the priors allow.")

    def _list_inputs(self, point: np.ndarray) -> list[np.ndarray]:
        return [*self.numbers, *(np.asarray(point[entries]) for entries in self.indices)]

    def _evaluate_objective(
        self, point: np.ndarray, controls: Sequence[np.ndarray]
    ) -> tuple[float, np.ndarray]:
        value, gradient = self.density.differentiate(*self._list_inputs(point), np.array(1.0), *controls)
        return (
            (float(value), gradient) if np.isfinite(value + gradient.sum()) else (-np.inf, gradient * np.nan)
        )

    def _compute_log_density(self, point: np.ndarray) -> float:
        return self._evaluate_objective(point, (self.zeros, self.zeros, *self.masks))[0]

    def _is_feasible(self, point: np.ndarray) -> bool:
        return self._compute_log_density(point) > -np.inf
