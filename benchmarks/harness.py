"""Measurement in a subprocess, and printing of Markdown tables."""

import json
import os
import resource
import signal
import subprocess
import sys
import time
from importlib import import_module


def run_isolated(function, *arguments, timeout=600, **environment):
    """Call `function` in a new process, and return its dict with `wall` seconds and `peak_mb` added.

    The peak is that of the largest single process, workers included. Return None if the process is killed,
    or exceeds `timeout` seconds.
    """
    call = json.dumps([function.__module__, function.__name__, arguments])
    started = time.perf_counter()
    if (output := run_process([sys.executable, "-m", __name__, call], timeout, **environment)) is None:
        return None
    return json.loads(output.splitlines()[-1]) | {"wall": time.perf_counter() - started}


def run_process(command, timeout, **environment):
    """Return the standard output of `command`, or None if it is killed or exceeds `timeout` seconds."""
    with subprocess.Popen(
        command,
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            output, errors = process.communicate(timeout=timeout)
        except subprocess.TimeoutExpired:
            return None
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
    if process.returncode < 0:  # killed by a signal, for example when out of memory
        return None
    if process.returncode:
        raise RuntimeError(errors)
    return output


def time_call(function, *arguments, **keywords):
    started = time.perf_counter()
    result = function(*arguments, **keywords)
    return time.perf_counter() - started, result


def time_best(function, repeats=3):
    return min(time_call(function)[0] for _ in range(repeats))


def time_command(*arguments, repeats=3, status=0):
    """Return the minimum time of a `bayesreg` command, which must exit with `status`."""
    command = [sys.executable, "-m", "bayesreg", *arguments]

    def run_command():
        result = subprocess.run(command, capture_output=True, text=True)
        assert result.returncode == status, result.stderr

    return time_best(run_command, repeats)


def print_header(*names):
    print_row(*names)
    print_row(*["---"] * len(names))


def print_row(*cells):
    print("|", " | ".join(map(format_cell, cells)), "|", flush=True)


def format_cell(cell):
    if not isinstance(cell, float):
        return str(cell)
    return f"{cell:.3g}" if cell < 999 else f"{cell:,.0f}"


def format_ratio(ratio):
    return f"{ratio:,.0f}x" if ratio >= 10 else f"{ratio:.1f}x"


if __name__ == "__main__":
    module, name, arguments = json.loads(sys.argv[1])
    result = getattr(import_module(module), name)(*arguments) or {}
    peak = max(resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    print("\n" + json.dumps(result | {"peak_mb": peak / (2**20 if sys.platform == "darwin" else 2**10)}))
