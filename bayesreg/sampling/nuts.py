"""One chain of nutpie's NUTS on a whitened density."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from bayesreg.errors import SamplingError
from bayesreg.sampling.callbacks import ChainContext, compile_callbacks
from bayesreg.sampling.compile.internals import run_nutpie_chain
from bayesreg.sampling.density import Density
from bayesreg.sampling.whitening import Whitening

# From ArviZ's name for each statistic to nutpie's.
_STATISTICS = {
    "diverging": "diverging",
    "energy": "energy",
    "lp": "logp",
    "n_steps": "n_steps",
    "tree_depth": "depth",
    "reached_max_treedepth": "maxdepth_reached",
    "step_size": "step_size",
    "acceptance_rate": "mean_tree_accept",
}
_MAX_STEP_SIZE = 1.2  # radians: three such steps just exceed the half period at which NUTS detects a U-turn


@dataclass(frozen=True)
class Tuning:
    """The settings of NUTS's warm-up and integrator."""

    tune: int
    target_accept: float
    low_rank: bool = False  # whether to adapt a low-rank mass matrix instead of a diagonal one
    nearly_normal: bool = False  # whether to integrate the Gaussian part of the Hamiltonian exactly


class NutsChain:
    """One NUTS chain from the whitened point `start`. It fills `draws`, of shape (n_draws, n_reported)."""

    def __init__(
        self,
        density: Density,
        modes: Sequence[Whitening],
        tuning: Tuning,
        start: np.ndarray,
        rng: np.random.Generator,
        draws: np.ndarray,
    ) -> None:
        self._tuning, self._start, self._n_draws = tuning, start, len(draws)
        self._seed, self._callbacks = int(rng.integers(2**63)), compile_callbacks()
        draws[:, 0] = rng.random(len(draws))  # selects the mode of each draw
        self.context = ChainContext(density, modes, tuning.tune, draws)

    @property
    def n_completed(self) -> int:
        """The number of draws so far, warm-up included."""
        return self.context.draw_index + self._tuning.tune

    def run(self, check_interrupt: Callable[[], None]) -> dict[str, np.ndarray]:
        """Run the chain, and return each sampler statistic with shape (n_draws,)."""
        check_interrupt()
        tuning, context, n_draws = self._tuning, self.context, self._n_draws
        options = {"num_tune": tuning.tune, "num_draws": n_draws, "target_accept": tuning.target_accept}
        if tuning.nearly_normal:
            options |= {"exact_normal_trajectory": True, "max_step_size": _MAX_STEP_SIZE}
        trace = run_nutpie_chain(
            self._callbacks, context.table, self._start, self._seed, tuning.low_rank, options, check_interrupt
        )
        if context.draw_index != n_draws:
            raise SamplingError(f"NUTS returned {context.draw_index} draws; expected {n_draws}.")
        return {name: trace.column(key).to_numpy()[tuning.tune :] for name, key in _STATISTICS.items()}
