"""The plain PyMC graph as a log density on one flat unconstrained vector, vectorised over points."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
import pytensor.tensor as pt
from pymc.model.transform.optimization import freeze_dims_and_data
from pymc.pytensorf import constant_fold
from pytensor.graph import rewrite_graph, vectorize_graph
from pytensor.graph.rewriting.basic import in2out, node_rewriter
from pytensor.tensor.rewriting.ofg import inline_symbolic_for_fusion
from pytensor.tensor.special import LogSumExp

from bayesreg.design.encoder import Design
from bayesreg.draws import list_sites
from bayesreg.errors import InputError
from bayesreg.graph.evaluate import build_numpy_function, build_random_function
from bayesreg.graph.factory import build_pymc_model
from bayesreg.priors.base import Tensor
from bayesreg.resolve import Resolved

_REWRITES = "canonicalize", "stabilize", "local_check_parameter_to_ninf_switch"
# Otherwise its inner graph is called in a Python loop over the points.
_INLINE_LOG_SUM_EXP = in2out(node_rewriter([LogSumExp])(inline_symbolic_for_fusion.fn))
_BLOCK_SIZE = 2**16  # the array elements in one intermediate value


class UnconstrainedDensity:
    """The joint density p(y, theta(z)) |d theta / d z| of `build_pymc_model`, with every constant.

    A point z concatenates the free variables under PyMC's default transforms, so the integral over z is
    the evidence. An improper prior has the constant that its PyMC distribution gives it. Mixture indicators
    are summed out. `points` is always (point count, `size`), and each function is built on its first use.

    Attributes:
        model: The PyMC model, with its data and dimensions as constants.
        slices: The coordinates of each free variable, by the variable's name.
        size: The number of coordinates.
    """

    def __init__(self, resolved: Resolved, design: Design) -> None:
        self.model = model = freeze_dims_and_data(build_pymc_model(resolved, design))
        self._site_names = [site.name for site in list_sites(resolved, design.encoder) if site.name in model]
        self._values = [model.rvs_to_values[variable] for variable in model.free_RVs]
        shapes = constant_fold([self._transform_variable(variable).shape for variable in model.free_RVs])
        self._shapes = [tuple(map(int, shape)) for shape in shapes]
        ends = np.cumsum([0, *(np.prod(shape, dtype=int) for shape in self._shapes)]).tolist()
        self.slices = {rv.name: slice(*ends[index : index + 2]) for index, rv in enumerate(model.free_RVs)}
        self.size: int = ends[-1]
        self._points_per_block = max(_BLOCK_SIZE // max(len(design), self.size), 1)

    def compute_log_density(self, points: np.ndarray) -> np.ndarray:
        """Return the log density (point count,). It is -inf where it is undefined."""
        return _replace_undefined(self._density_function(points)[0])

    def compute_gradient(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the log density and its gradient (point count, `size`), which may be NaN if that is -inf."""
        log_density, *gradients = self._gradient_function(points)
        return _replace_undefined(log_density), _concatenate_variables(gradients)

    def compute_sites(self, points: np.ndarray) -> dict[str, np.ndarray]:
        """Return the value (point count, *site's shape) of each site but the mixture indicators."""
        return dict(zip(self._site_names, self._site_function(points), strict=True))

    def draw_prior(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Return `count` independent points from the prior, or raise `InputError` if it is improper."""
        try:
            drawn = [self._prior_function(rng) for _ in range(count)]
        except NotImplementedError as error:
            raise InputError("A prior is improper, so there is nothing to draw from.") from error
        return _concatenate_variables([np.array(variable) for variable in zip(*drawn, strict=True)])

    def build_function(self, outputs: Sequence[Tensor], gradient: bool = False) -> Callable[..., list]:
        """Return `outputs`, which depend on the model's value variables, as a function of `points`.

        With `gradient`, the derivatives of the first output by each value variable follow the outputs.
        """
        inputs = [pt.tensor(dtype="float64", shape=(None, *shape)) for shape in self._shapes]
        # Stable forms, such as that of log(sigmoid(x)), are recognised only before axes are added.
        # A parameter check becomes a switch first, or one invalid point would fail its whole block.
        stable = [rewrite_graph(x, include=_REWRITES, custom_rewrite=_INLINE_LOG_SUM_EXP) for x in outputs]
        batched = vectorize_graph(stable, dict(zip(self._values, inputs, strict=True)))
        batched += pt.grad(batched[0].sum(), inputs, disconnected_inputs="ignore") if gradient else []
        function = build_numpy_function(inputs, batched)

        def evaluate_block(block: np.ndarray) -> list[np.ndarray]:
            layout = zip(self.slices.values(), self._shapes, strict=True)
            return function(*(block[:, columns].reshape(len(block), *shape) for columns, shape in layout))

        def evaluate_points(points: np.ndarray) -> list[np.ndarray]:
            step = self._points_per_block
            blocks = (evaluate_block(points[start : start + step]) for start in range(0, len(points), step))
            return [np.concatenate(parts) for parts in zip(*blocks, strict=True)]

        return evaluate_points

    @cached_property
    def _log_density(self) -> Tensor:
        return self.model.logp()

    @cached_property
    def _density_function(self) -> Callable[..., list]:
        return self.build_function([self._log_density])

    @cached_property
    def _gradient_function(self) -> Callable[..., list]:
        return self.build_function([self._log_density], gradient=True)

    @cached_property
    def _site_function(self) -> Callable[..., list]:
        sites = [self.model[name] for name in self._site_names]
        return self.build_function(self.model.replace_rvs_by_values(sites))

    @cached_property
    def _prior_function(self) -> Callable[..., list]:
        return build_random_function([], list(map(self._transform_variable, self.model.free_RVs)))

    def _transform_variable(self, variable: Tensor) -> Tensor:
        transform = self.model.rvs_to_transforms[variable]
        return variable if transform is None else transform.forward(variable, *variable.owner.inputs)


def _concatenate_variables(arrays: Sequence[np.ndarray]) -> np.ndarray:
    return np.concatenate([array.reshape(len(array), -1) for array in arrays], axis=1)


def _replace_undefined(log_density: np.ndarray) -> np.ndarray:
    return np.where(log_density < np.inf, log_density, -np.inf)
