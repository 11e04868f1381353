"""Noise whose covariance is given, up to `sigma`."""

from typing import Any, ClassVar

import numpy as np

from bayesreg.errors import InputError
from bayesreg.noise.base import Arrays, Conditioning, Moments, Noise, NoiseConditional, NoiseRows, Residuals
from bayesreg.records import CovarianceMatrix


class KnownSE(Noise):
    """Independent noise with a known standard error in each row, as in a meta-analysis.

    A row's noise sd is its standard error times the likelihood's `sigma`, which is 1 unless it is given.

    Args:
        column: The data column of standard errors.

    Raises:
        InputError: A field is unknown or invalid.

    Examples:
        >>> import bayesreg as br
        >>> br.noise.KnownSE(column="se")
        KnownSE(column='se')
    """

    kind: ClassVar[str] = "known_se"
    independent: ClassVar[bool] = True
    sets_scale: ClassVar[bool] = True

    column: str

    def get_columns(self) -> dict[str, str]:
        return {"se": self.column}

    def estimate_sd(self, rows: NoiseRows) -> float:
        return float(np.median(rows.se))

    def prepare_arrays(self, rows: NoiseRows) -> dict[str, np.ndarray]:
        return {"se": rows.se}

    def whiten_values(self, values: Any, arrays: Arrays, **learned: Any) -> Any:
        return values / arrays["se"]

    def apply_cholesky(self, white: np.ndarray, arrays: Arrays, **learned: Any) -> np.ndarray:
        return white * arrays["se"]

    def compute_log_determinant(self, arrays: Arrays, **learned: Any) -> Any:
        return 2 * np.log(arrays["se"]).sum()

    def predict_moments(
        self, rows: NoiseRows, new: NoiseRows, residuals: Residuals, **learned: Any
    ) -> Moments:
        if new.se is None:
            return super().predict_moments(rows, new, residuals)
        return lambda block: (0.0, new.se[block])


class PrecisionWeights(KnownSE):
    """The noise structure of precision weights: each row's sd is `sigma` / sqrt(weight). It has no kind."""

    sets_scale: ClassVar[bool] = False


class Covariance(Noise):
    """Noise with a known covariance between rows, up to the factor `sigma**2`.

    Args:
        matrix: The covariance matrix, with one row and one column for each row of the table.

    Raises:
        InputError: `matrix` is not symmetric and positive definite.

    Examples:
        >>> import bayesreg as br
        >>> br.noise.Covariance(matrix=[[1, 0.5], [0.5, 1]])
        Covariance(matrix=<2 x 2 matrix>)
    """

    kind: ClassVar[str] = "covariance"

    matrix: CovarianceMatrix

    def check_size(self, n_rows: int) -> None:
        if len(self.matrix.cholesky) != n_rows:
            raise InputError(f"The noise covariance is {self.matrix}, but the table has {n_rows} rows.")

    def estimate_sd(self, rows: NoiseRows) -> float:
        return float(np.sqrt(np.median(np.diag(self.matrix.values)[rows.positions])))

    def prepare_arrays(self, rows: NoiseRows) -> dict[str, np.ndarray]:
        from scipy.linalg.lapack import dtrtri

        positions, cholesky = rows.positions, self.matrix.cholesky
        if not np.array_equal(positions, np.arange(len(cholesky))):
            cholesky = np.linalg.cholesky(self.matrix.values[np.ix_(positions, positions)])
        whitener = dtrtri(cholesky, lower=True)[0]
        return {"cholesky": cholesky, "whitener": whitener, "diagonal": np.diag(cholesky)}

    def whiten_values(self, values: Any, arrays: Arrays, **learned: Any) -> Any:
        return values @ arrays["whitener"].T

    def apply_cholesky(self, white: np.ndarray, arrays: Arrays, **learned: Any) -> np.ndarray:
        return white @ arrays["cholesky"].T

    def compute_log_determinant(self, arrays: Arrays, **learned: Any) -> Any:
        return 2 * np.log(arrays["diagonal"]).sum()

    def build_conditional(
        self, rows: NoiseRows, known: np.ndarray, conditioning: Conditioning, **learned: Any
    ) -> NoiseConditional:
        positions, covariance = rows.positions, self.matrix.values
        precision = np.linalg.inv(covariance[np.ix_(positions[known], positions[known])])
        cross_covariance = covariance[np.ix_(positions[known], positions[~known])]
        coefficients, variance = np.empty((len(precision), len(positions))), np.empty(len(positions))
        coefficients[:, known] = np.eye(len(precision)) - precision / np.diag(precision)
        variance[known] = 1 / np.diag(precision)
        coefficients[:, ~known] = precision @ cross_covariance
        explained = np.vecdot(cross_covariance.T, coefficients[:, ~known].T)
        variance[~known] = np.diag(covariance)[positions[~known]] - explained

        def bind_residuals(residuals: Residuals) -> Moments:
            observed = residuals(np.flatnonzero(known))
            return lambda block: (observed @ coefficients[:, block], np.sqrt(variance[block]))

        return bind_residuals

    def predict_moments(
        self, rows: NoiseRows, new: NoiseRows, residuals: Residuals, **learned: Any
    ) -> Moments:
        if new is not rows:
            return super().predict_moments(rows, new, residuals)
        sds = self._compute_sds(rows)
        return lambda block: (0.0, sds[block])

    def apply_correlation(
        self, rows: NoiseRows, new: NoiseRows, white: np.ndarray, **learned: Any
    ) -> np.ndarray:
        if new is not rows:
            return white
        return self.apply_cholesky(white, self.prepare_arrays(rows)) / self._compute_sds(rows)

    def _compute_sds(self, rows: NoiseRows) -> np.ndarray:
        return np.sqrt(np.diag(self.matrix.values)[rows.positions])
