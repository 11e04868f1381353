"""The time limit of one fit, which long computations poll."""

import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from bayesreg.errors import SamplingError


class SamplingTimeoutError(SamplingError):
    """`max_seconds` passed before a round of draws was complete."""


class Deadline:
    """A countdown that any thread may pause, for example during compilation."""

    def __init__(self, max_seconds: float | None) -> None:
        self.max_seconds = max_seconds or math.inf
        self._end, self._lock = time.monotonic() + self.max_seconds, threading.Lock()
        self._pause_count, self._paused_at = 0, 0.0

    def stop_clock(self) -> None:
        """Pause the countdown until a matching call to `resume_clock`. Pauses may overlap."""
        with self._lock:
            if not self._pause_count:
                self._paused_at = time.monotonic()
            self._pause_count += 1

    def resume_clock(self) -> None:
        with self._lock:
            if self._pause_count == 1:
                self._end += time.monotonic() - self._paused_at
            self._pause_count = max(self._pause_count - 1, 0)

    def has_passed(self) -> bool:
        with self._lock:
            return (self._paused_at if self._pause_count else time.monotonic()) >= self._end

    def build_error(self) -> SamplingTimeoutError:
        return SamplingTimeoutError(
            f"Sampling timed out: it did not finish within max_seconds={self.max_seconds:g}."
        )


_current: ContextVar[Deadline | None] = ContextVar("deadline", default=None)


@contextmanager
def limit_time(max_seconds: float | None) -> Iterator[Deadline]:
    """Start a deadline for this context, unless one is already running."""
    deadline = _current.get() or Deadline(max_seconds)
    with _current.set(deadline):
        yield deadline


@contextmanager
def pause_deadline() -> Iterator[None]:
    """Stop the clock of any running deadline."""
    deadline = _current.get() or Deadline(None)
    deadline.stop_clock()
    try:
        yield
    finally:
        deadline.resume_clock()


def check_deadline() -> None:
    """Raise `SamplingTimeoutError` if a running deadline has passed."""
    if (deadline := _current.get()) and deadline.has_passed():
        raise deadline.build_error()
