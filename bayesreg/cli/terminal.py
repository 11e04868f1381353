"""Results on standard output, messages on standard error, and errors as exit statuses."""

import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import typer

from bayesreg.errors import BayesregError, ConvergenceWarning, InputError

FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130

# Characters that a terminal interprets: control codes and bidirectional overrides.
_CONTROL_CHARACTERS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def print_result(result: str, end: str = "\n") -> None:
    print(_escape_controls(result), end=end, flush=True)


def print_message(message: str) -> None:
    print(_escape_controls(message), file=sys.stderr, flush=True)


def _escape_controls(text: str) -> str:
    return _CONTROL_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], text)


@contextmanager
def report_errors() -> Iterator[None]:
    """Print each warning once, and convert an error to a message and an exit status, with no traceback."""
    shown = set[str]()

    def show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
        # A fit's later outputs repeat its convergence warning with a shorter message.
        key = "convergence" if isinstance(message, ConvergenceWarning) else str(message)
        if key not in shown:
            shown.add(key)
            print_message(f"Warning: {message}")

    try:
        with warnings.catch_warnings(action="default", category=UserWarning):
            warnings.showwarning = show_warning
            yield
    except BayesregError as error:
        print_message(f"Error: {error}")
        raise typer.Exit(BAD_INPUT if isinstance(error, InputError) else FAILED) from None
    except MemoryError:
        print_message("Error: Out of memory.")
        raise typer.Exit(FAILED) from None
    except KeyboardInterrupt:
        print_message("Interrupted.")
        raise typer.Exit(INTERRUPTED) from None
