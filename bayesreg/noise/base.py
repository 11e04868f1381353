"""The base class of noise structures. The noise has the covariance sigma**2 * C, with C = L @ L.T."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Literal, Protocol

import numpy as np

from bayesreg.priors.base import Tensor
from bayesreg.records import TaggedRecord


class NoiseRows(Protocol):
    """The part of a design that a noise structure reads."""

    @property
    def positions(self) -> np.ndarray: ...
    @property
    def se(self) -> Any: ...
    @property
    def time(self) -> Any: ...
    @property
    def series(self) -> Any: ...


Arrays = Mapping[str, Any]  # the result of `Noise.prepare_arrays`
# All values are in units of sigma, and broadcast to (draws, rows).
Residuals = Callable[[np.ndarray], np.ndarray]  # the residuals of the training rows at these indices
Moments = Callable[[Any], tuple[Any, Any]]  # the noise's mean and sd in the rows at a slice or indices
NoiseConditional = Callable[[Residuals], Moments]  # the mean is linear in the residuals
# The rows that a row is conditioned on: all earlier ones, the earlier ones in the fit, or all in the fit.
type Conditioning = Literal["earlier", "earlier_retained", "retained"]


class Noise(TaggedRecord):
    """A noise structure. `prepare_arrays` precomputes the `arrays` that the other methods take.

    `whiten_values` and `compute_log_determinant` accept both NumPy arrays and PyTensor variables.
    """

    family: ClassVar[str] = "noise structure"
    independent: ClassVar[bool] = False  # whether C is diagonal
    sequential: ClassVar[bool] = False  # whether its rows have an order in time
    sets_scale: ClassVar[bool] = False  # whether sigma is 1 unless it is given

    def get_columns(self) -> dict[str, str]:
        """Return the data columns that the structure reads, by role."""
        return {}

    def list_learned_parameters(self) -> tuple[str, ...]:
        """Return the names of the structure's unknown parameters."""
        return ()

    def build_parameters(self) -> dict[str, Tensor]:
        """Add the unknown parameters to the current PyMC model."""
        return {}

    def check_size(self, n_rows: int) -> None:
        """Raise an `InputError` if the structure requires a table with other than `n_rows` rows."""

    def estimate_sd(self, rows: NoiseRows) -> float:
        """Return a typical row's noise sd at sigma = 1."""
        return 1.0

    def prepare_arrays(self, rows: NoiseRows) -> dict[str, np.ndarray]:
        """Precompute the arrays that describe C on `rows`."""
        raise NotImplementedError

    def whiten_values(self, values: Any, arrays: Arrays, **learned: Any) -> Any:
        """Return inv(L) @ values, for `values` of shape (..., rows)."""
        raise NotImplementedError

    def apply_cholesky(self, white: np.ndarray, arrays: Arrays, **learned: Any) -> np.ndarray:
        """Return L @ white, for a NumPy array (..., rows): independent draws become correlated noise."""
        raise NotImplementedError

    def compute_log_determinant(self, arrays: Arrays, **learned: Any) -> Any:
        """Return the log determinant of C."""
        raise NotImplementedError

    def compress_rows(self, table: np.ndarray, arrays: Arrays) -> tuple[np.ndarray, Arrays]:
        """Return a `table` (columns, rows) with usually far fewer rows, and its `arrays`.

        For any learned parameters, the whitened table's cross products and the log determinant are unchanged.
        """
        return table, arrays

    def build_conditional(
        self, rows: NoiseRows, known: np.ndarray, conditioning: Conditioning, **learned: Any
    ) -> NoiseConditional:
        """Return each training row's noise, given that of the other rows where the mask `known` is true.

        Only a sequential structure reads `conditioning`. Under "earlier", a row that is not `known` is
        conditioned on all earlier rows, known or not.
        """
        if not self.independent:
            raise NotImplementedError
        return lambda residuals: self.predict_moments(rows, rows, residuals, **learned)

    def find_successors(self, rows: NoiseRows, known: np.ndarray) -> np.ndarray:
        """Return the index of the next `known` row in each row's sequence, or its own if there is none."""
        return np.arange(len(known))

    def predict_moments(
        self, rows: NoiseRows, new: NoiseRows, residuals: Residuals, **learned: Any
    ) -> Moments:
        """Return the noise's moments for a new observation at each row of `new`, which may be `rows`."""
        sd = self.estimate_sd(rows)
        return lambda block: (0.0, sd)

    def apply_correlation(
        self, rows: NoiseRows, new: NoiseRows, white: np.ndarray, **learned: Any
    ) -> np.ndarray:
        """Give standard draws `white` (draws, new rows) the correlations that `predict_moments` omits."""
        return white
