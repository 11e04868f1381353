"""Progress reports during sampling. By default, a fit that finishes quickly prints nothing."""

import math
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack

_DELAY_SECONDS = 0.5

type _UpdateBar = Callable[[str, int, int], None]


class ProgressReporter(ExitStack):
    """A context manager for a progress bar on standard error or in a notebook.

    If `enabled` is None, the bar appears after `_DELAY_SECONDS`, and only in a terminal or a notebook.
    """

    def __init__(self, enabled: bool | None) -> None:
        super().__init__()
        self._enabled, self._start_time, self._has_reported = enabled, math.inf, False
        ipython = "ipykernel" in sys.modules and sys.modules.get("IPython")
        self._in_notebook = ipython and hasattr(ipython.get_ipython(), "kernel")
        self._update: _UpdateBar | None = None

    def report_compilation(self) -> None:
        """Print that a model is being compiled, once and unless progress is disabled."""
        if self._enabled is not False and not self._has_reported:
            self._has_reported = True
            print("Compiling this kind of model, once for this machine.", file=sys.stderr, flush=True)

    def update_bar(self, stage: str, completed: int, total: int) -> None:
        """Show that `completed` of `total` draws of `stage` are done."""
        self._start_time = min(self._start_time, time.monotonic())
        if self._update is None and self._should_show():
            self._update = self._open_notebook_bar() if self._in_notebook else self._open_terminal_bar()
        if self._update:
            self._update(stage, completed, total)

    def _should_show(self) -> bool:
        if self._enabled is not None:
            return self._enabled
        is_interactive = self._in_notebook or (sys.stderr is not None and sys.stderr.isatty())
        return is_interactive and time.monotonic() - self._start_time > _DELAY_SECONDS

    def _open_terminal_bar(self) -> _UpdateBar:
        from rich import console, progress

        stderr = console.Console(stderr=True)
        bar = progress.Progress(console=stderr, transient=not self._enabled, redirect_stdout=False)
        task = bar.add_task("")
        self.enter_context(bar)
        return lambda stage, done, total: bar.update(task, description=stage, completed=done, total=total)

    def _open_notebook_bar(self) -> _UpdateBar:
        """Display a plain HTML bar, because Rich's needs ipywidgets in a notebook."""
        from IPython.display import display

        handle = display({"text/plain": ""}, raw=True, display_id=True)
        self.callback(handle.update, {"text/plain": ""}, raw=True)

        def update_display(stage: str, done: int, total: int) -> None:
            html = f'{stage} <progress value="{done}" max="{total}"></progress> {done:,} of {total:,}'
            handle.update({"text/html": html, "text/plain": f"{stage}: {done:,} of {total:,}"}, raw=True)

        return update_display
