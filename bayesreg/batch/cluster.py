"""Job execution on a `dask.distributed` cluster. Rows and results are serialized: no files are shared."""

import multiprocessing
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import closing, contextmanager
from functools import partial
from typing import Any

import bayesreg
from bayesreg.batch.process import JobLostError
from bayesreg.batch.workers import Pool, WorkerSupervisor
from bayesreg.errors import BayesregError, InputError

_CONNECT_TIMEOUT_SECONDS = 10

# Used inside a Dask worker. Its threads delegate jobs to subprocesses, which can be killed on a timeout
# and can crash without affecting the Dask worker's other jobs.
_supervisor = WorkerSupervisor()


def _run_on_worker(job: Callable[[], Any], timeout: float | None, version: str) -> Any:
    if version != bayesreg.__version__:
        raise JobLostError(f"The Dask worker has bayesreg {bayesreg.__version__}, not {version}.")
    # Daemonic processes may not have children, to prevent orphans. These workers exit with their parent.
    multiprocessing.current_process().daemon = False
    return _supervisor.run_job(job, timeout)


class _DaskPool:
    shares_files = False

    def __init__(self, client: Any) -> None:
        self._client, self._executor = client, client.get_executor(pure=False)

    def count_workers(self) -> int:
        try:
            return sum(self._client.nthreads().values())
        except Exception as error:
            raise BayesregError("The Dask scheduler is unreachable. Run again to resume.") from error

    def allocate_cores(self, n_jobs: int, requested: int | None) -> int:
        return 1  # Dask allocates one core per worker thread

    def submit_job(self, job: Callable[[], Any], timeout: float | None) -> Future[Any]:
        # A partial stops Dask from traversing the job's arguments as a task graph.
        call = partial(_run_on_worker, job, timeout, bayesreg.__version__)
        return self._executor.submit(call, key=f"bayesreg-{uuid.uuid4().hex}")


@contextmanager
def open_dask_pool(address: str) -> Iterator[Pool]:
    """Connect to the scheduler at `address`, and yield a pool of its workers."""
    try:
        from distributed import Client
    except ImportError:
        raise InputError('A scheduler needs the extra `dask`: pip install ".[dask]" in a clone.') from None
    try:
        client = Client(address, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"Cannot reach a Dask scheduler at {address!r}: {error}") from None
    with closing(client), client.as_current():  # a Dask DataFrame is then computed on the cluster too
        yield _DaskPool(client)
