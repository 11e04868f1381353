"""Progress reporting on standard error, with an estimate of the remaining time."""

import datetime
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_LOG_INTERVAL_SECONDS = 10

type ProgressCallback = Callable[[int, str], None]  # takes the finished job count and a suffix


@contextmanager
def show_progress(total: int, enabled: bool | None) -> Iterator[ProgressCallback]:
    """Yield a callback that draws a bar in a terminal or a notebook, and logs lines elsewhere.

    With `enabled=None`, only a terminal or a notebook shows progress.
    """
    is_interactive = sys.stderr.isatty() or "ipykernel" in sys.modules
    if not total or not (is_interactive if enabled is None else enabled):
        yield lambda done_count, suffix: None
    elif is_interactive:
        yield from _show_bar(total)
    else:
        yield _make_line_logger(total)


def _show_bar(total: int) -> Iterator[ProgressCallback]:
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

    columns = BarColumn(), MofNCompleteColumn(), "jobs,", TimeRemainingColumn(), "left {task.description}"
    console = Console(stderr=True)
    with Progress(
        *columns, console=console, transient=True, refresh_per_second=4, speed_estimate_period=600
    ) as bar:
        task = bar.add_task("", total=total)
        yield lambda done_count, suffix: bar.update(task, completed=done_count, description=suffix)


def _make_line_logger(total: int) -> ProgressCallback:
    # The rate is measured from the first result, because the time before it is mostly compilation.
    last_logged, baseline = time.monotonic(), None

    def log_progress(done: int, suffix: str) -> None:
        nonlocal last_logged, baseline
        now, estimate = time.monotonic(), ""
        baseline = baseline or ((now, done) if done else None)
        if now - last_logged < _LOG_INTERVAL_SECONDS:
            return
        if baseline and done > baseline[1]:
            remaining = (now - baseline[0]) * (total - done) / (done - baseline[1])
            estimate = f", about {datetime.timedelta(seconds=round(remaining))} left"
        print(f"{done:,} of {total:,} jobs done{estimate} {suffix}".rstrip(), file=sys.stderr, flush=True)
        last_logged = now

    return log_progress
