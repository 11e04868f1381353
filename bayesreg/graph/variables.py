"""The PyTensor variables of a regression's graph, by term."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from bayesreg.lazy_imports import pm
from bayesreg.priors import Built
from bayesreg.priors.base import Tensor


@dataclass(frozen=True)
class GroupGraph:
    """A group term in the graph: effects[i] = sum over j of cholesky[i][j] * raw[j], each over the levels."""

    raw: list[Tensor]
    sds: list[Tensor]
    cholesky: list[list[Tensor]]  # the lower triangle, row by row; None where an entry is zero
    effects: list[Tensor]

    def flatten_cholesky(self) -> list[Tensor]:
        """Return the entries of the square Cholesky factor, row by row."""
        padded = ([*row, *[None] * (len(self.sds) - len(row))] for row in self.cholesky)
        return [0.0 if entry is None else entry for row in padded for entry in row]


@dataclass
class PredictorGraph:
    """One predictor's variables in the graph."""

    coefficients: Tensor = None
    groups: list[GroupGraph] = field(default_factory=list)
    # Each block's coefficients, and then each group term's effects, one varying column at a time.
    vectors: list[Built] = field(default_factory=list)
    # By index in `vectors`: the mean of correlated effects, given the term's earlier columns.
    conditional_means: dict[int, Tensor] = field(default_factory=dict)
    noise_scale: Tensor = None  # of the response around this predictor, where one number serves all rows


@dataclass
class RegressionGraph:
    """The variables of a graph that are reported, and those that the sampler may reparameterise."""

    reported: dict[str, Tensor] = field(default_factory=dict)  # by site
    predictors: dict[str, PredictorGraph] = field(default_factory=dict)
    lengths: dict[str, Tensor] = field(default_factory=dict)  # of the free vectors, by name

    @contextmanager
    def record_length(self, length: Tensor) -> Iterator[None]:
        """Record that the free vectors added in this block have `length`, unless they fix their own."""
        free = pm.modelcontext(None).free_RVs
        count = len(free)
        yield
        self.lengths |= {variable.name: length for variable in free[count:]}
