"""The plain graph's density in the centred parameterisation, and a fit's draws as points of it."""

from collections.abc import Callable, Hashable, Iterator, Mapping

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import graph_replace
from scipy.special import log_softmax

from bayesreg.design.encoder import Design
from bayesreg.draws import compute_group_cholesky
from bayesreg.graph.evaluate import build_numpy_function
from bayesreg.graph.factory import add_priors
from bayesreg.graph.inversion import invert_correlations, invert_expressions
from bayesreg.graph.problem import DenseTerm, build_problem
from bayesreg.graph.unconstrained import UnconstrainedDensity
from bayesreg.predictors import shift_intercept
from bayesreg.priors import Built
from bayesreg.priors.base import Tensor
from bayesreg.resolve import Resolved
from bayesreg.sites import Values

NOISE_SCALE = ("noise_scale",)  # the key of the noise's scale in `compute_scales`
_LOG_JACOBIAN = "log_jacobian"


class CentredDensity:
    """`UnconstrainedDensity` with the coefficients and effects in place of their standardised variables.

    Those are the latent coordinates of a point. The others are the hyperparameters, which include the
    likelihood's parameters and the variables of a custom prior that has no inverse map. Intercepts are at
    the `centre` of their priors.

    Attributes:
        problem: The arrays of the graph.
        plain: The density on the graph's own coordinates, which have the same layout.
        latent: The coordinates of each dense term (size,) and group term (levels, columns), by its name.
        hyperparameters: The other coordinates.
    """

    def __init__(self, resolved: Resolved, design: Design) -> None:
        self._resolved, self.problem = resolved, build_problem(resolved, design)
        self.plain = UnconstrainedDensity(resolved, design)
        with pm.Model() as self._model:
            self._graph = add_priors(self.problem)
        self._blocks = {block.name: vector for block, vector, _ in self._iterate_blocks()}
        self._vectors = [
            vector
            for variables in self._graph.predictors.values()
            for vector in variables.vectors
            if self._is_latent(vector)
        ]
        coordinates, slices = np.arange(self.plain.size), self.plain.slices
        self.latent = {
            name: coordinates[slices[vector.free.name]]
            for name, vector in self._blocks.items()
            if self._is_latent(vector)
        }
        groups = (group for variables in self._graph.predictors.values() for group in variables.groups)
        self._groups = dict(zip((term.name for term in self.problem.groups), groups, strict=True))
        for name, group in self._groups.items():
            self.latent[name] = np.column_stack([coordinates[slices[raw.name]] for raw in group.raw])
        self.hyperparameters = np.setdiff1d(coordinates, np.concatenate([[], *self.latent.values()], None))
        self._compute_scales = self._build_function(dict(self._iterate_scales()))
        self._standardise_points = self._build_function(self._build_standardisation())
        self._compute_components = self._build_function(
            {
                name: pt.stack(vector.component_log_densities)
                for name, vector in self._blocks.items()
                if vector.component_log_densities is not None
            }
        )

    def compute_scales(self, points: np.ndarray) -> dict[Hashable, np.ndarray]:
        """Return the learned scales of the latent coordinates' priors. Only the hyperparameters are read.

        A dense term's name gives the multiplier of each component's scale, (points, components * size). A
        group term's gives its Cholesky factor, (points, columns**2). `NOISE_SCALE` is (points, 1).
        """
        return self._compute_scales(points)

    def compute_log_density(self, points: np.ndarray) -> np.ndarray:
        """Return the log density (points,), with the mixture indicators summed out."""
        outputs, standardised = self._standardise_points(points), points.copy()
        for vector in self._vectors:
            standardised[:, self.plain.slices[vector.free.name]] = outputs[vector.free]
        return self.plain.compute_log_density(standardised) + outputs[_LOG_JACOBIAN][:, 0]

    def compute_indicator_log_probabilities(self, points: np.ndarray) -> dict[str, np.ndarray]:
        """Return log p(indicator | point), (points, size, components), for each term under a mixture."""
        return {
            name: log_softmax(joint.reshape(len(points), -1, len(self.latent[name])).mT, axis=-1)
            for name, joint in self._compute_components(points).items()
        }

    def convert_draws(self, sites: Values, free: Values) -> np.ndarray | None:
        """Return draws as points (draws, size), or None if some hyperparameter cannot be recovered.

        `sites` has the pooled draws, with group intercepts at their centres. `free` has any draws of the
        free variables, by name.
        """
        count, variables = len(sites["coef"]), self._model.free_RVs
        points = np.empty((count, self.plain.size))
        known = {tensor: sites[name] for name, tensor in self._graph.reported.items() if name in sites}
        for predictor in self.problem.predictors.values():
            coefficients = shift_intercept(sites[predictor.site], predictor.centre)
            for block in predictor.blocks:
                known[self._blocks[block.name].values] = coefficients[:, block.indices]
                if block.name in self.latent:
                    points[:, self.latent[block.name]] = coefficients[:, block.indices]
        recovered = invert_expressions(known, set(variables))
        for group in self._resolved.groups:
            points[:, self.latent[group.name]] = sites[group.effect_site]
            if group.lkj_shape:
                correlations = self._graph.reported[group.correlation_site]
                recovered |= invert_correlations(
                    correlations, compute_group_cholesky(group, sites), variables
                )
        latent = {vector.free for vector in self._vectors}
        for variable in (variable for variable in variables if variable not in latent):
            if (values := free.get(variable.name, recovered.get(variable))) is None:
                return None
            if transform := self._model.rvs_to_transforms[variable]:
                batch = pt.tensor(dtype="float64", shape=(None,) * values.ndim)
                forward = transform.forward(batch, *variable.owner.inputs)
                values = build_numpy_function([batch], forward)(values)
            points[:, self.plain.slices[variable.name]] = values.reshape(count, -1)
        return points

    def _is_latent(self, vector: Built) -> bool:
        is_invertible = vector.to_free is not None or vector.local_scale is not None
        return is_invertible and self._model.rvs_to_transforms.get(vector.free, True) is None

    def _iterate_blocks(self) -> Iterator[tuple[DenseTerm, Built, Tensor]]:
        """Yield each dense term, its variables, and the noise scale that its prior sees."""
        for name, predictor in self.problem.predictors.items():
            variables = self._graph.predictors[name]
            for block, vector in zip(predictor.blocks, variables.vectors, strict=False):
                yield block, vector, variables.noise_scale

    def _iterate_scales(self) -> Iterator[tuple[Hashable, Tensor]]:
        for variables in self._graph.predictors.values():
            if variables.noise_scale is not None:
                yield NOISE_SCALE, variables.noise_scale
        for block, vector, noise_scale in self._iterate_blocks():
            scale = vector.scale if vector.local_scale is None else vector.local_scale
            multipliers = [1.0 if scale is None else scale]
            if mixture := block.prior.to_mixture():
                multipliers = [
                    vector.reported.get(f"scale{index}", 1.0) * (noise_scale if part.times_noise else 1.0)
                    for index, part in enumerate(mixture.get_components())
                ]
            yield block.name, pt.stack([pt.ones(len(block.indices)) * value for value in multipliers])
        for name, group in self._groups.items():
            yield name, pt.stack(group.flatten_cholesky())

    def _build_standardisation(self) -> dict[Hashable, Tensor]:
        """Return the log Jacobian and, by free variable, its standardised value.

        In these expressions a latent free variable holds the centred values.
        """
        standardised: dict[Hashable, Tensor] = {}
        placeholders, log_jacobian = {}, pt.zeros(())
        for vector in self._vectors:
            placeholders[centred := vector.free.type()] = vector.free
            if vector.to_free:
                free, summand = vector.to_free(centred)
            else:
                location = graph_replace(vector.values, {vector.free: pt.zeros_like(centred)})
                free, summand = (centred - location) / vector.local_scale, -pt.log(vector.local_scale).sum()
            # Correlated effects are standardised given the standardised earlier columns.
            free = graph_replace(free, standardised, strict=False)
            standardised[vector.free] = vector.free.type.filter_variable(free)
            log_jacobian += summand
        standardised[_LOG_JACOBIAN] = log_jacobian
        outputs = graph_replace(list(standardised.values()), placeholders, strict=False)
        return dict(zip(standardised, outputs, strict=True))

    def _build_function[K](self, outputs: Mapping[K, Tensor]) -> Callable[..., dict[K, np.ndarray]]:
        """Return a function from points to each of `outputs`, flattened to (points, entries)."""
        if not outputs:
            return lambda points: {}
        plain = self.plain.model
        values = {
            value: value.type.filter_variable(plain.rvs_to_values[plain[variable.name]])
            for variable, value in self._model.rvs_to_values.items()
        }
        expressions = self._model.replace_rvs_by_values(list(map(pt.as_tensor, outputs.values())))
        # One coordinate is prepended, so that a constant output is also repeated for each point.
        first = plain.value_vars[0].flatten()[:1]
        function = self.plain.build_function(
            [pt.concatenate([first, x.flatten()]) for x in graph_replace(expressions, values, strict=False)]
        )
        return lambda points: {key: x[:, 1:] for key, x in zip(outputs, function(points), strict=True)}
