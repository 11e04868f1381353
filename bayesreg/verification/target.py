"""The plain graph's density, in coordinates that remove the funnels of learned scales."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.distributions.distribution import support_point
from pytensor.graph import graph_replace

from bayesreg.design.encoder import Design
from bayesreg.graph.evaluate import build_numpy_function
from bayesreg.graph.factory import add_priors
from bayesreg.graph.problem import build_problem
from bayesreg.graph.unconstrained import UnconstrainedDensity
from bayesreg.priors.base import Tensor
from bayesreg.resolve import Resolved


class Target:
    """`UnconstrainedDensity` with its non-centred vectors partially centred.

    Where a value is m + s * raw, with a learned scale s and a conditional mean m, the coordinate is

        w = r * raw + m * s * I / r,  r = sqrt(1 + s**2 * I).

    If I is the data's Fisher information about the value, w has unit variance whatever s is. I starts at 0,
    where w = raw. Any I gives the same posterior. `points` is always (point count, `size`).

    Attributes:
        plain: The density in the graph's own coordinates.
        size: The number of coordinates.
        is_coefficient: A mask of the coordinates that are coefficients in the data's units.
        is_transformed: A mask of the coordinates of constrained variables.
        evaluation_count: The number of points at which the density has been evaluated.
    """

    def __init__(self, resolved: Resolved, design: Design) -> None:
        self.plain = plain = UnconstrainedDensity(resolved, design)
        self.size, self.evaluation_count, model = plain.size, 0, plain.model
        with pm.Model() as self._prior_model:  # the plain graph does not keep its scales
            graph = add_priors(build_problem(resolved, design))
        vectors = [
            (vector, predictor.conditional_means.get(index))
            for predictor in graph.predictors.values()
            for index, vector in enumerate(predictor.vectors)
        ]
        self.is_coefficient = self._select_variables([vector.values.name for vector, _ in vectors])
        transformed = [rv.name for rv in model.free_RVs if model.rvs_to_transforms[rv] is not None]
        self.is_transformed = self._select_variables(transformed)
        self._component_terms = [v.component_log_densities for v, _ in vectors if v.component_log_densities]

        self._values = {rv.name: model.rvs_to_values[rv] for rv in model.free_RVs}
        self._information: dict[str, Tensor] = {}
        self._scales: list[Tensor] = []
        self._raw: dict[Tensor, Tensor] = {}  # each plain value, as a function of the new coordinates
        self._centred: dict[Tensor, Tensor] = {}  # the inverse
        self._log_jacobian = pt.zeros(())
        for vector, mean in vectors:
            scale = vector.scale if vector.local_scale is None else vector.local_scale
            if isinstance(scale, pt.TensorVariable) and vector.free is not None:
                self._add_centring(vector.free.name, scale, 0.0 if mean is None else mean)

    def compute_log_density(self, points: np.ndarray) -> np.ndarray:
        """Return the log density, which is -inf where it is undefined."""
        self.evaluation_count += len(points)
        log_density = self._density_function(points)[0]
        return np.where(np.isfinite(log_density), log_density, -np.inf)

    def compute_gradient(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the log density and its gradient. They are -inf and 0 where either is undefined."""
        self.evaluation_count += len(points)
        log_density, *parts = self._gradient_function(points)
        gradient = _concatenate_parts(parts)
        is_valid = np.isfinite(log_density) & np.isfinite(gradient).all(axis=1)
        return np.where(is_valid, log_density, -np.inf), np.where(is_valid[:, None], gradient, 0.0)

    def compute_likelihood_gradient(self, points: np.ndarray) -> np.ndarray:
        """Return the gradient of the log likelihood."""
        return np.nan_to_num(_concatenate_parts(self._likelihood_function(points)[1:]), posinf=0, neginf=0)

    def compute_sites(self, points: np.ndarray) -> dict[str, np.ndarray]:
        """Return the value (point count, *site's shape) of each site but the mixture indicators."""
        return self.plain.compute_sites(self.convert_to_plain(points))

    def compute_component_logits(self, points: np.ndarray) -> list[np.ndarray]:
        """Return, for each mixture block, the indicators' log odds (point count, coefficient, component)."""
        logits = [pt.stack(terms, axis=-1) for terms in self._component_terms]
        outputs = list(map(self._substitute_values, logits))
        return self.plain.build_function(outputs)(self.convert_to_plain(points)) if outputs else []

    def compute_support_point(self) -> np.ndarray:
        """Return the plain coordinates of a central value of each prior."""
        model, centres = self.plain.model, dict[Tensor, Tensor]()
        for rv in model.free_RVs:
            centres[rv] = graph_replace(support_point(rv), centres, strict=False)
        outputs = [
            transform.forward(centre, *rv.owner.inputs)
            if (transform := model.rvs_to_transforms[rv])
            else centre
            for rv, centre in centres.items()
        ]
        return np.nan_to_num(np.concatenate([np.ravel(part) for part in build_numpy_function([], outputs)()]))

    def convert_to_plain(self, points: np.ndarray) -> np.ndarray:
        return _concatenate_parts(self._to_plain_function(points)) if self._raw else points

    def convert_from_plain(self, points: np.ndarray) -> np.ndarray:
        return _concatenate_parts(self._from_plain_function(points)) if self._raw else points

    def update_information(self, points: np.ndarray, gradients: np.ndarray) -> None:
        """Fit I to posterior draws by least squares on E[gradient**2] = (1 + s**2 I_new) / (1 + s**2 I).

        This changes the coordinates, so points must be converted to plain ones before, and back after.
        """
        scales = self._scale_function(points) if self._raw else []
        for (name, shared), scale in zip(self._information.items(), scales, strict=True):
            information, variance = shared.get_value(), scale.reshape(len(points), -1) ** 2
            slope = variance / (1 + variance * information)
            excess = gradients[:, self.plain.slices[name]] ** 2 - 1
            change = np.nan_to_num((slope * excess).sum(axis=0) / (slope**2).sum(axis=0), posinf=0, neginf=0)
            shared.set_value(np.maximum(information + change, information / 10))

    def _add_centring(self, name: str, scale: Tensor, mean: Tensor) -> None:
        scale, mean = (self._substitute_values(pt.as_tensor(tensor)) for tensor in (scale, mean))
        value, columns = self._values[name], self.plain.slices[name]
        size = columns.stop - columns.start
        information = self._information[name] = pytensor.shared(np.zeros(size), shape=(size,))
        factor = pt.sqrt(1 + scale**2 * information)
        shift = mean * scale * information / factor
        self._centred[value] = factor * value + shift
        raw = (value - self._substitute_raw(shift)) / factor
        self._raw[value] = pt.specify_shape(raw, value.type.shape)
        self._log_jacobian -= pt.log(factor).sum()
        self._scales.append(scale + 0 * value)

    def _substitute_values(self, tensor: Tensor) -> Tensor:
        """Return a tensor of the prior's graph as a function of the plain graph's value variables."""
        prior_model = self._prior_model
        values = {prior_model.rvs_to_values[rv]: self._values[rv.name] for rv in prior_model.free_RVs}
        values = {old: old.type.filter_variable(new) for old, new in values.items()}
        return graph_replace(prior_model.replace_rvs_by_values([tensor])[0], values, strict=False)

    def _substitute_raw(self, tensor: Tensor) -> Tensor:
        # Each replacement contains the variable that it replaces, so it is done in two steps.
        placeholders = {value: value.type() for value in self._raw}
        replacements = {placeholders[value]: raw for value, raw in self._raw.items()}
        return graph_replace(graph_replace(tensor, placeholders, strict=False), replacements, strict=False)

    def _select_variables(self, names: Sequence[str]) -> np.ndarray:
        mask = np.zeros(self.size, dtype=bool)
        for name in self.plain.slices.keys() & names:
            mask[self.plain.slices[name]] = True
        return mask

    @cached_property
    def _log_density(self) -> Tensor:
        return self._substitute_raw(self.plain.model.logp()) + self._log_jacobian

    @cached_property
    def _density_function(self) -> Callable[..., list]:
        return self.plain.build_function([self._log_density])

    @cached_property
    def _gradient_function(self) -> Callable[..., list]:
        return self.plain.build_function([self._log_density], gradient=True)

    @cached_property
    def _likelihood_function(self) -> Callable[..., list]:
        return self.plain.build_function([self._substitute_raw(self.plain.model.datalogp)], gradient=True)

    @cached_property
    def _scale_function(self) -> Callable[..., list]:
        return self.plain.build_function(self._scales)

    @cached_property
    def _to_plain_function(self) -> Callable[..., list]:
        return self.plain.build_function([self._raw.get(value, value) for value in self._values.values()])

    @cached_property
    def _from_plain_function(self) -> Callable[..., list]:
        return self.plain.build_function([self._centred.get(value, value) for value in self._values.values()])


def _concatenate_parts(parts: Sequence[np.ndarray]) -> np.ndarray:
    return np.concatenate([part.reshape(len(part), -1) for part in parts], axis=1)
