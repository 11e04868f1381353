"""The term `fourier`: harmonics of a known period."""

from typing import ClassVar

import numpy as np
from pydantic import Field

from bayesreg import limits
from bayesreg.formula.term import State, Term

_PHASE_RESOLUTION = 1e9  # phases that are closer than its reciprocal, in cycles, are one phase


class Fourier(Term):
    """sin(2 pi j x / period) and cos(2 pi j x / period) for j = 1, ..., k: (rows, 2 k).

    A date enters in days. With exactly 2 k distinct phases, as for 12 months and k=6, the last harmonic is at
    the Nyquist frequency. Its two functions are then proportional, and only the larger one is kept.
    """

    kind: ClassVar[str] = "fourier"

    period: float = Field(365.25, gt=0)
    k: int = Field(3, ge=1, le=limits.SPLINE_COLUMNS // 2)

    def learn_state(self, x: np.ndarray, weights: np.ndarray) -> State:
        phases = np.rint(x / self.period % 1 * _PHASE_RESOLUTION) % _PHASE_RESOLUTION
        if (phase_count := len(np.unique(phases))) < 2 * self.k:
            raise ValueError(
                f"k={self.k} needs {2 * self.k} distinct values within the period of {self.period:g}, but "
                f"the column has {phase_count}. Lower `k`, or check that `period` is in the column's units "
                "(days, for dates)"
            )
        if len(x) * 2 * self.k > limits.CELLS:
            raise ValueError(f"k={self.k} on {len(x):,} rows exceeds the limit of {limits.CELLS:,} cells")
        functions = list(range(2 * self.k))
        if phase_count == 2 * self.k:
            last_pair = self.build_basis(x, {"functions": functions[-2:]})
            del functions[int(last_pair.std(axis=0).argmin()) - 2]
        return {"functions": functions}

    def build_basis(self, x: np.ndarray, state: State, order: int = 0) -> np.ndarray:
        """Return the basis (`order` 0) or its derivative (1), which is a quarter of a cycle ahead."""
        harmonics, is_cosine = np.divmod(np.add(state["functions"], 2), 2)
        cycles = (x % self.period / self.period)[:, None] * harmonics + (is_cosine + order) / 4
        return np.sin(2 * np.pi * cycles) * (2 * np.pi * harmonics / self.period) ** order

    def differentiate_basis(self, x: np.ndarray, state: State) -> np.ndarray:
        return self.build_basis(x, state, order=1)

    def label_basis(self, state: State) -> list[str]:
        return [f"{('sin', 'cos')[index % 2]}{index // 2 + 1}" for index in state["functions"]]
