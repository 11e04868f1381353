"""The `bayesreg` command. Slow imports are deferred until a command needs them."""

import gc
import io
import sys


def main() -> None:
    gc.set_threshold(100_000)  # imports allocate many objects and little garbage
    from bayesreg.cli.commands import app

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="bayesreg")
    except SystemExit as error:
        # Skip the garbage collection at shutdown. After an error it is needed: HDF5 crashes on a file
        # that the traceback still references.
        if not error.code:
            gc.freeze()
        raise
