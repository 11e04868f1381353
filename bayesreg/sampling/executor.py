"""Parallel execution of chains, within the limits of `cores` and `max_seconds`."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from typing import Any, Protocol

import numpy as np
from numba.core import event
from threadpoolctl import ThreadpoolController

from bayesreg.deadline import Deadline
from bayesreg.sampling.progress import ProgressReporter
from bayesreg.settings import Settings


class RunnableChain(Protocol):
    """One chain in one round of sampling."""

    @property
    def n_completed(self) -> int:
        """The number of draws so far, warm-up included."""

    def run(self, check_interrupt: Callable[[], None]) -> dict[str, np.ndarray]:
        """Return each sampler statistic with shape (n_draws,). Polls `check_interrupt`, which may raise."""


class ChainExecutor:
    """Runs chains on threads. All rounds of a fit share its generator, deadline and progress bar."""

    def __init__(self, settings: Settings, progress: ProgressReporter, deadline: Deadline) -> None:
        self.settings, self.progress, self._deadline = settings, progress, deadline
        self.rng = np.random.default_rng(settings.seed)

    def run_chains(
        self, chains: Sequence[RunnableChain], stage: str, chain_length: int
    ) -> dict[str, np.ndarray]:
        """Run `chains`, and return each sampler statistic with shape (n_chains, n_draws).

        The progress bar shows `stage`, and counts `chain_length` draws per chain, warm-up included. On a
        timeout, an error or KeyboardInterrupt, every chain is stopped before the exception propagates.
        """
        stopped, total = threading.Event(), len(chains) * chain_length

        def check_interrupt() -> None:
            if stopped.is_set() or self._deadline.has_passed():
                raise self._deadline.build_error()  # never retrieved once `stopped` is set

        with ThreadPoolExecutor(min(len(chains), self.settings.cores or count_cores())) as pool:
            try:
                pending = set(futures := [pool.submit(chain.run, check_interrupt) for chain in chains])
                while pending:
                    done, pending = wait(pending, timeout=0.1, return_when=FIRST_EXCEPTION)
                    for future in done:
                        future.result()  # raises the chain's exception
                    self.progress.update_bar(stage, sum(chain.n_completed for chain in chains), total)
            finally:
                stopped.set()
        return {name: np.array([future.result()[name] for future in futures]) for name in futures[0].result()}


class _CompilerListener(event.Listener):
    def __init__(self, deadline: Deadline) -> None:
        self._deadline = deadline

    def on_start(self, _: event.Event) -> None:
        self._deadline.stop_clock()

    def on_end(self, _: event.Event) -> None:
        self._deadline.resume_clock()


def exclude_compilation(deadline: Deadline) -> AbstractContextManager[object]:
    """Pause `deadline` whenever numba compiles a function or loads one from its cache, in any thread."""
    return event.install_listener("numba:compiler_lock", _CompilerListener(deadline))


def count_cores() -> int:
    """Return the number of cores that this process may use."""
    return os.process_cpu_count() or 1


_get_controller = cache(ThreadpoolController)
_blas_lock, _blas_limiters = threading.Lock(), list[Any]()  # the same limiter, once for each open context


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread, because the chains already occupy the cores.

    The limit is process-wide, so the last of several concurrent contexts restores the original.
    """
    with _blas_lock:
        limiter = _blas_limiters[0] if _blas_limiters else _get_controller().limit(limits=1, user_api="blas")
        _blas_limiters.append(limiter)
    try:
        yield
    finally:
        with _blas_lock:
            _blas_limiters.pop()
            if not _blas_limiters:
                limiter.restore_original_limits()
