"""Worker pools. Each process runs one job at a time, so a crash or a timeout fails only that job."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from typing import Any, Protocol

import loky

from bayesreg.batch.process import JobLostError, Worker, WorkerDiedError

_PRESTARTED_WORKERS = 4  # the others start on demand


class Pool(Protocol):
    """An executor of jobs: local processes or a Dask cluster."""

    shares_files: bool  # whether a job can read this process's files

    def count_workers(self) -> int:
        """Return the number of jobs that can run concurrently."""

    def allocate_cores(self, n_jobs: int, requested: int | None) -> int:
        """Return the number of concurrent chains per job, when `n_jobs` jobs are pending."""

    def submit_job(self, job: Callable[[], Any], timeout: float | None) -> Future[Any]: ...


class WorkerSupervisor:
    """Assigns an idle worker to each calling thread, and replaces workers that die."""

    def __init__(self, initial_count: int = 0) -> None:
        self._lock = threading.Lock()
        self._idle = [Worker() for _ in range(initial_count)]
        self._alive = set(self._idle)
        self._stopped = False

    def run_job(self, job: Callable[[], Any], timeout: float | None) -> Any:
        """Return `job()`. It is retried once if its worker dies, since the cause may be external."""
        with suppress(WorkerDiedError):
            return self._run_once(job, timeout)
        try:
            return self._run_once(job, timeout, is_retry=True)
        except WorkerDiedError as error:
            message = f"The job's worker process died, twice ({error}). It may have run out of memory."
            raise JobLostError(message) from None

    def _run_once(self, job: Callable[[], Any], timeout: float | None, is_retry: bool = False) -> Any:
        with self._lock:
            if self._stopped:
                raise JobLostError("The run was stopped.")
            # Whatever killed one worker may have killed the idle ones too.
            worker = self._idle.pop() if self._idle and not is_retry else Worker()
            self._alive.add(worker)
        try:
            return worker.run_job(job, timeout)
        except JobLostError:
            with self._lock:
                self._alive.remove(worker)
            raise
        finally:
            if worker in self._alive:
                self._idle.append(worker)

    def close(self) -> None:
        with self._lock:
            self._stopped = True
            for worker in self._alive:
                worker.stop_process()


class _LocalPool(WorkerSupervisor):
    shares_files = True

    def __init__(self, worker_count: int, threads: Executor) -> None:
        super().__init__(min(worker_count, _PRESTARTED_WORKERS))
        self.worker_count, self.threads = worker_count, threads

    def count_workers(self) -> int:
        return self.worker_count

    def allocate_cores(self, n_jobs: int, requested: int | None) -> int:
        busy_count = max(min(n_jobs, self.worker_count), 1)
        return max(min(requested or self.worker_count // busy_count, loky.cpu_count() // busy_count), 1)

    def submit_job(self, job: Callable[[], Any], timeout: float | None) -> Future[Any]:
        return self.threads.submit(self.run_job, job, timeout)


@contextmanager
def open_local_pool(worker_count: int | None, cores_per_job: int | None) -> Iterator[Pool]:
    """Yield a pool of at most one process per core; by default, one per `cores_per_job` cores."""
    cores = loky.cpu_count()
    worker_count = min(worker_count or max(cores // (cores_per_job or 1), 1), cores)
    with ThreadPoolExecutor(worker_count) as threads, closing(_LocalPool(worker_count, threads)) as pool:
        yield pool
