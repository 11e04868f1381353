"""A chain that moves each block in turn, and gathers what the warm-up adapts."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from bayesreg.jit import jit_entry, jit_noalloc
from bayesreg.sampling.collapsed import factor, target
from bayesreg.sampling.collapsed.moves import MAX_STEPS, move_effects, move_scales
from bayesreg.sampling.collapsed.records import Layout, Reference, State, Surrogate
from bayesreg.sampling.compile.ffi import copy_vector, evaluate_density, view_array
from bayesreg.sampling.loops import compute_dot

# Of a draw's moves: whether any diverged, their steps, and their mean step size and acceptance rate. The
# energy and the log density are those of the last block, given the terms outside it.
STATISTICS = {
    "diverging": bool,
    "n_steps": int,
    "step_size": float,
    "acceptance_rate": float,
    "energy": float,
    "lp": float,
}
_MIN_BUFFERED_DRAWS, _BUFFERED_VALUES = 32, 2**16
_MIN_LOG_STEP, _MAX_LOG_STEP = math.log(0.1 / MAX_STEPS), math.log(2.0)


class Schedule(NamedTuple):
    """What all chains share in one stage."""

    reference: Reference
    proposal: Layout  # under which the moves are made
    relaxations: np.ndarray  # (blocks,)
    sweep_count: int  # over all blocks, for each draw
    target_accept: float  # 0 once the step sizes are fixed


class Trace(NamedTuple):
    """One chain's output. Each array but `secants` has a row for each draw."""

    reported: np.ndarray
    positions: np.ndarray  # of the prior
    statistics: np.ndarray
    effects: np.ndarray  # term by term, each as (levels, varying columns)
    # For each row of each predictor, sums over the draws of: the linear predictor, its score, its change
    # since the previous draw squared, and that change times the score's. Then that draw's. Empty if unused.
    secants: np.ndarray


@dataclass
class CollapsedChain:
    """One chain in one stage. It modifies `state` and `log_steps`, and fills `trace`."""

    layout: Layout
    surrogate: Surrogate
    schedule: Schedule
    state: State
    log_steps: np.ndarray  # (blocks,)
    rng: Generator
    trace: Trace
    batch_size: int  # the number of draws between checks for an interrupt
    n_completed: int = 0

    def run(self, check_interrupt: Callable[[], None]) -> dict[str, np.ndarray]:
        """Run the chain, and return each sampler statistic with shape (n_draws,)."""
        trace, model = self.trace, (self.layout, self.surrogate, self.state)
        # One draw's effects are far apart in `trace`, so they are copied there for many draws at a time.
        draw_count, effect_count = trace.effects.shape
        buffer = np.empty((max(_MIN_BUFFERED_DRAWS, _BUFFERED_VALUES // (effect_count + 1)), effect_count))
        for start in range(0, draw_count, len(buffer)):
            effects = buffer[: draw_count - start]
            for first in range(0, len(effects), self.batch_size):
                check_interrupt()
                batch = trace._replace(effects=effects[first : first + self.batch_size])
                _run_draws(*model, self.schedule, self.log_steps, self.rng, batch, self.n_completed)
                self.n_completed += len(batch.effects)
            trace.effects[start : self.n_completed] = effects
        columns = zip(STATISTICS.items(), trace.statistics.T, strict=True)
        return {name: column.astype(dtype) for (name, dtype), column in columns}


@jit_entry
def _run_draws(
    layout: Layout,
    surrogate: Surrogate,
    state: State,
    schedule: Schedule,
    log_steps: np.ndarray,
    rng: Generator,
    trace: Trace,
    start: int,
) -> None:
    """Make a draw for each row of `trace.effects`. The rest of `trace` is filled from the row `start`.

    If `schedule.proposal` omits the likelihood, a block's two moves read no row. They run in random order,
    which makes them reversible, and one Metropolis step on the likelihood's residual then keeps or undoes
    both: a surrogate transition (Liu 2001).
    """
    work, proposal = np.empty((7, max(len(state.z), len(state.position)))), schedule.proposal
    saved_position, saved_z = (
        view_array(work[5], 0, len(state.position)),
        view_array(work[6], 0, len(state.z)),
    )
    block_count, is_delayed = len(layout.blocks), len(proposal.likelihood) < len(layout.likelihood)
    move_count = schedule.sweep_count * block_count
    constant = potential = residual = energy = error = step = 0.0
    for draw in range(start, start + len(trace.effects)):
        statistics = trace.statistics[draw]
        for move in range(move_count):
            number = move % block_count
            block, relaxation = layout.blocks[number], schedule.relaxations[number]
            if block_count > 1 or not block.scale_count or (draw == start and move == 0):
                constant = target.enter_block(layout, surrogate, state, number)
                potential = constant + target.evaluate_potential(proposal, surrogate, state, block)
                residual = target.evaluate_rows(layout, surrogate, state, block) if is_delayed else 0.0
            if is_delayed:
                copy_vector(state.position, saved_position)
                copy_vector(state.z, saved_z)
            scales_turn = int(is_delayed and rng.random() < 0.5)
            for turn in range(2):
                if turn != scales_turn:
                    step = math.exp(log_steps[number]) / max(state.factors[1], 1.0)  # wider is stiffer
                    potential, energy, error, step_count = move_effects(
                        proposal, surrogate, state, block, potential - constant, step, relaxation, rng, work
                    )
                    potential, energy = potential + constant, energy - constant
                    statistics[1] += step_count
                elif block.scale_count:
                    constant, potential = move_scales(
                        proposal, surrogate, state, number, schedule.reference, potential, rng, work
                    )
            acceptance = math.exp(min(-error, 0.0))
            if schedule.target_accept:  # Robbins-Monro stochastic approximation
                change = (acceptance - schedule.target_accept) / (1 + draw * schedule.sweep_count / 2) ** 0.7
                log_steps[number] = min(max(log_steps[number] + change, _MIN_LOG_STEP), _MAX_LOG_STEP)
            if is_delayed:
                change = target.evaluate_rows(layout, surrogate, state, block) - residual
                probability = math.exp(min(change, 0.0)) if change < np.inf else 0.0
                acceptance *= probability
                if rng.random() < probability:
                    residual += change
                else:
                    copy_vector(saved_position, state.position)
                    copy_vector(saved_z, state.z)
                    constant = target.update_factor(proposal, surrogate, state, block)
                    potential = constant + target.evaluate_potential(proposal, surrogate, state, block)
                    residual = target.evaluate_rows(layout, surrogate, state, block)
            elif not len(layout.likelihood):
                factor.convert_tiers(layout, state, block, np.bool_(True))
            statistics[0] += error == np.inf
            statistics[2] += step / move_count
            statistics[3] += acceptance / move_count
            squares = compute_dot(state.z, state.z, block.root_start + block.root_size)
            statistics[4], statistics[5] = energy - residual, potential + residual - squares / 2
        _store_draw(layout, state, trace, draw, trace.effects[draw - start])
        if len(trace.secants):
            _add_secants(layout, state, trace.secants, draw > 0)


@jit_noalloc
def _store_draw(layout: Layout, state: State, trace: Trace, draw: int, effects: np.ndarray) -> None:
    copy_vector(state.reported, trace.reported[draw])
    copy_vector(state.position, trace.positions[draw])
    for number in range(len(layout.terms) if len(effects) else 0):
        term = layout.terms[number]
        values = factor.view_term(state.effects, term.effects, term)
        out = view_array(effects, term.effects, (term.level_count, term.width))
        for i in range(term.width):
            for level in range(term.level_count):
                out[level, i] = values[i, level]


@jit_noalloc
def _add_secants(layout: Layout, state: State, secants: np.ndarray, has_previous: bool) -> None:
    """Add this draw to `Trace.secants`. Each score's change is with all else held at this draw."""
    row_count = len(state.rest)
    scores = view_array(state.scratch, 0, row_count)
    for start in range(0, secants.shape[1], row_count):
        rows, previous = view_array(state.rows, start, row_count), view_array(secants[4], start, row_count)
        gradient = view_array(state.row_gradient, start, row_count)
        variance = 1.0 if start else state.reported[layout.noise_scale] ** 2
        evaluate_density(layout.likelihood, state.rows, state.row_gradient, state.reported)
        copy_vector(gradient, scores)
        for row in range(row_count):
            rows[row], previous[row] = previous[row] if has_previous else rows[row], rows[row]
        evaluate_density(layout.likelihood, state.rows, state.row_gradient, state.reported)
        for row in range(row_count):
            change, index = previous[row] - rows[row], start + row
            secants[0, index] += previous[row]
            secants[1, index] += variance * scores[row]
            secants[2, index] += change * change
            secants[3, index] += variance * change * (gradient[row] - scores[row])
            rows[row] = previous[row]
