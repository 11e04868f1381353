"""One worker process, which runs the callables that it is sent."""

import contextlib
import gc
import importlib
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from typing import Any

import cloudpickle
import psutil
from loky.backend import get_context

from bayesreg.cache import get_cache_directory
from bayesreg.errors import BayesregError

_THREAD_POOLS = ("OMP", "OPENBLAS", "MKL", "BLIS", "NUMBA", "RAYON")
_THREAD_LIMITS = (*(f"{pool}_NUM_THREADS" for pool in _THREAD_POOLS), "VECLIB_MAXIMUM_THREADS")
_ENVIRONMENT = dict.fromkeys((*_THREAD_LIMITS, "LOKY_MAX_CPU_COUNT"), "1")


class JobLostError(BayesregError):
    """A job timed out, or its process died."""


class WorkerDiedError(JobLostError):
    """The worker process ended. The message is its signal or exit code."""


class Worker:
    """One process, which keeps its compiled models from job to job.

    Only the worker holds its end of the connection, so its death ends every read and write, even halfway
    through a message. An executor's shared queues would wait for the rest of the message.
    """

    def __init__(self) -> None:
        self._connection, worker_end = multiprocessing.Pipe()
        parent_pipe, self._parent_pipe_writer = multiprocessing.Pipe(duplex=False)
        environment = _ENVIRONMENT | {"BAYESREG_CACHE": str(get_cache_directory())}
        # Unlike multiprocessing's, loky's processes do not run the user's script again.
        self._process = get_context("loky").Process(
            target=_run_worker_loop, args=(worker_end, parent_pipe), env=environment, daemon=True
        )
        with worker_end, parent_pipe:
            self._process.start()
        self._handle = psutil.Process(self._process.pid)
        self._is_ready = False
        self._stop_lock = threading.Lock()

    def run_job(self, job: Callable[[], Any], timeout: float | None) -> Any:
        """Return `job()`, or raise its exception. After a `JobLostError` the worker is stopped."""
        request, timed_out = cloudpickle.dumps(job), threading.Event()

        def handle_timeout() -> None:
            timed_out.set()
            self.stop_process()

        timer = threading.Timer(timeout or 0, handle_timeout)
        try:
            if not self._is_ready:  # the imports do not count toward `timeout`
                self._connection.recv_bytes()
                self._is_ready = True
            if timeout:
                timer.start()
            self._connection.send_bytes(request)
            response = self._connection.recv_bytes()
        except EOFError, OSError:
            self.stop_process()
            self._connection.close()
            if timed_out.is_set():
                raise JobLostError(f"The job timed out: it was stopped after {timeout:g} seconds.") from None
            raise WorkerDiedError(_describe_exit_code(self._process.exitcode)) from None
        finally:
            timer.cancel()
        result, error = cloudpickle.loads(response)
        if error is not None:
            raise error
        return result

    def stop_process(self) -> None:
        """Kill the process and its descendants. Any thread may call this, at any time."""
        with self._stop_lock:
            processes = [self._handle]
            with contextlib.suppress(psutil.Error):
                processes += self._handle.children(recursive=True)
            for process in processes:
                with contextlib.suppress(psutil.Error):
                    process.kill()
            self._process.join()
            self._parent_pipe_writer.close()


def _describe_exit_code(exit_code: int | None) -> str:
    return {-number: number.name for number in signal.Signals}.get(exit_code or 0, f"exit code {exit_code}")


def _run_worker_loop(connection: Any, parent_pipe: Any) -> None:
    """Run jobs until the parent ends, even if it is killed. Ctrl-C is left to the parent."""

    def wait_for_parent_exit() -> None:
        with contextlib.suppress(EOFError, OSError):
            parent_pipe.recv()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=wait_for_parent_exit, daemon=True).start()
    gc.set_threshold(100_000)  # imports allocate many objects and little garbage
    importlib.import_module("bayesreg.batch.execution")
    with contextlib.suppress(EOFError, OSError):
        connection.send_bytes(b"ready")
        while True:
            connection.send_bytes(_execute_request(connection.recv_bytes()))


def _execute_request(request: bytes) -> bytes:
    try:
        return cloudpickle.dumps((cloudpickle.loads(request)(), None))
    except Exception as error:
        return cloudpickle.dumps((None, error))
