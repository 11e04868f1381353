"""Local maximisation of a smooth function: SciPy's L-BFGS, preconditioned by the Hessian."""

from collections.abc import Callable

import numpy as np
from scipy import optimize

from bayesreg.deadline import check_deadline
from bayesreg.errors import ConvergenceError

type Objective = Callable[[np.ndarray], tuple[float, np.ndarray]]  # the value and the gradient
_MAX_RESTARTS, _MAX_WHITENING_PASSES = 200, 5


class Optimiser:
    """An iterate, and the coordinates z = root @ x, x = basis @ z in which its Hessian is about -I.

    Args:
        point: The initial x, (size,).
        scales: The order of magnitude of each entry's posterior sd.
        is_transformed: Which entries are logs or logits. The objective may be flat far out in those.
    """

    def __init__(self, point: np.ndarray, scales: np.ndarray, is_transformed: np.ndarray) -> None:
        self.point, self.is_transformed = point, is_transformed
        self.basis, self.root = np.diag(scales), np.diag(1 / scales)
        self.decrement = np.inf  # the squared distance to the maximum, in sds

    def maximise_objective(self, objective: Objective, tolerance: float) -> None:
        """Ascend until `decrement` is below `tolerance`, or until no step improves the objective."""
        for _ in range(_MAX_RESTARTS):
            value, gradient = objective(self.point)
            self._update_basis(objective, gradient)
            first, resolution = self.basis.T @ gradient, 1e-14 * (abs(value) + 100)
            gain = self._run_lbfgs(objective, value, np.linalg.norm(first), max(resolution, tolerance))
            # Near the maximum, rounding hides differences in value. Newton's steps need only the gradient.
            step = self.basis.T @ objective(self.point)[1]
            while tolerance < step @ step < 1e-3:
                following = self.basis.T @ objective(point := self.point + self.basis @ step)[1]
                if not following @ following < step @ step / 2:
                    break
                self.point, step = point, following
            self.decrement = step @ step
            if self.decrement <= tolerance or (gain <= resolution and self.decrement >= first @ first / 2):
                return
        raise ConvergenceError(
            "The search for the mode did not converge: the posterior has a nearly flat ridge."
        )

    def _run_lbfgs(self, objective: Objective, value: float, length: float, tolerance: float) -> float:
        """Return the gain. SciPy's first trial step has length 1, which is scaled to Newton's `length`."""
        if not length**2 > tolerance:
            return 0.0
        origin = self.point

        def compute_loss(z: np.ndarray) -> tuple[float, np.ndarray]:
            trial, gradient = objective(origin + self.basis @ z * length)
            loss = (value - trial) / length**2
            # The line search cannot interpolate from an infinite or enormous loss.
            return (loss, -gradient @ self.basis / length) if loss < 10 else (10.0, np.zeros(len(z)))

        options = {"maxiter": 10 + len(origin) // 4, "ftol": 0, "gtol": np.sqrt(tolerance) / length}
        result = optimize.minimize(
            compute_loss, np.zeros(len(origin)), jac=True, method="L-BFGS-B", options=options
        )
        self.point = origin + self.basis @ result.x * length
        return -result.fun * length**2

    def _update_basis(self, objective: Objective, gradient: np.ndarray) -> None:
        """Whiten by the Hessian's absolute eigenvalues, from forward differences along the present basis.

        One pass resolves a condition number of 1e8, so an ill-conditioned problem takes several.
        """
        for _ in range(_MAX_WHITENING_PASSES):
            check_deadline()
            rounding = np.max(abs(self.root) @ np.spacing(abs(self.point)))  # in sds
            transformed = self.basis[self.is_transformed]
            steps = max(1e-5, np.sqrt(rounding)) / abs(transformed).max(axis=0, initial=1)
            changes = [objective(self.point + offset)[1] - gradient for offset in (self.basis * steps).T]
            hessian = np.array(changes) @ self.basis / steps[:, None]
            if not (is_finite := np.isfinite(hessian).all(axis=1)).all():  # a step left the support
                hessian = np.diag(np.where(is_finite, -1.0, -1e8))
            values, vectors = np.linalg.eigh(1e-8 * transformed.T @ transformed - (hessian + hessian.T) / 2)
            scales = np.sqrt(np.maximum(abs(values), 1e-8 * abs(values).max(initial=1)))
            self.basis, self.root = self.basis @ vectors / scales, (vectors * scales).T @ self.root
            if scales.max() < 1e3 * min(scales.min(), 1):
                break
