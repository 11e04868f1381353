"""The prior on the correlations between a group's effects."""

from typing import ClassVar

from bayesreg.lazy_imports import pm
from bayesreg.priors.base import Prior, Tensor
from bayesreg.records import Positive


class LKJ(Prior):
    """The LKJ prior on the correlation matrix of a group term's effects.

    Args:
        eta: The shape. 1 is uniform over correlation matrices, and larger values favour weak correlations.

    Raises:
        InputError: A field is unknown or invalid.

    Examples:
        >>> import bayesreg as br
        >>> br.priors.LKJ(eta=4)
        LKJ(eta=4.0)
    """

    kind: ClassVar[str] = "lkj"

    eta: Positive = 2.0

    def build(self, name: str, size: int) -> list[list[Tensor]]:
        """Add the partial correlations to the current PyMC model, and return the Cholesky factor's rows.

        The construction is the C-vine of Lewandowski, Kurowicka and Joe (2009). Row i has i + 1 entries.
        """
        rows = []
        for i in range(size):
            remaining_norm, row = 1.0, []
            for j in range(i):
                shape = self.eta + (size - 2 - j) / 2
                fraction = pm.Beta(f"{name}_{i}_{j}", shape, shape)
                row.append((2 * fraction - 1) * remaining_norm)
                remaining_norm = remaining_norm * 2 * pm.math.sqrt(fraction * (1 - fraction))
            rows.append([*row, remaining_norm])
        return rows
