"""Submission of jobs to a pool, with a bounded number in flight."""

from collections import deque
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import replace
from typing import Any

from bayesreg.batch.config import Batch
from bayesreg.batch.jobs import BatchJob
from bayesreg.batch.progress import show_progress
from bayesreg.batch.store import OutputStore
from bayesreg.batch.task import FitTask, Outcome, format_error
from bayesreg.batch.workers import Pool
from bayesreg.design.plan import make_plan
from bayesreg.errors import BayesregError
from bayesreg.formula.expressions import parse_terms
from bayesreg.io.files.sources import is_dask
from bayesreg.resolve import build_request

_JOBS_PER_WORKER = 3  # in flight; bounded so that memory does not grow with the batch
_POLL_SECONDS = 1

type Reusable = dict[BatchJob, bool]


def find_reusable(jobs: list[BatchJob], store: OutputStore) -> Reusable:
    """Return the jobs that have a valid saved fit, each mapped to whether its tables are up to date too."""
    reusable = {}
    for job in jobs:
        if saved := store.find_fit(job.stem, job.fit_key):
            has_tables = saved.record.tables_key == job.tables_key and saved.record.outcome.status != "failed"
            reusable[job] = has_tables and not saved.is_superseded
    return reusable


def dispatch_jobs(
    batch: Batch,
    jobs: list[BatchJob],
    reused: Reusable,
    pool: Pool,
    store: OutputStore,
    progress: bool | None,
) -> None:
    """Run `jobs` on `pool` and save their results in `store`. Those in `reused` load their saved fit."""

    def read_saved_fit(job: BatchJob) -> bytes | None:
        saved = store.find_fit(job.stem, job.fit_key) if job in reused else None
        return saved.content if saved else None

    queued, running = deque(jobs), dict[Future[Any], BatchJob]()
    cores, failed_count = pool.allocate_cores(len(jobs), batch.sampler.cores), 0
    with show_progress(len(jobs), progress) as report_progress:
        while queued or running:
            worker_count = pool.count_workers()
            while queued and len(running) < _JOBS_PER_WORKER * max(worker_count, 1):
                job = queued.popleft()
                running[_submit_job(batch, job, cores, read_saved_fit(job), pool)] = job
            for future in wait(running, _POLL_SECONDS, FIRST_COMPLETED).done:
                job = running.pop(future)
                if future.cancelled():
                    raise BayesregError("The scheduler cancelled the jobs. Run again to resume.")
                if error := future.exception():
                    fit = read_saved_fit(job)
                    outcome = Outcome("failed", format_error(error), sampled=fit is not None)
                else:
                    outcome, fit = future.result()
                store.save_result(job.stem, job.fit_key, job.tables_key, outcome, fit)
                failed_count += outcome.status == "failed"
            suffix = f"({failed_count:,} failed)" if failed_count else ""
            done_count = len(jobs) - len(queued) - len(running)
            report_progress(done_count, suffix if worker_count else "(waiting for workers)")


def _submit_job(batch: Batch, job: BatchJob, cores: int, saved: bytes | None, pool: Pool) -> Future[Any]:
    """Submit the task of `job`, or return a failed future if it has no rows or cannot be prepared."""
    inputs = job.inputs
    if not len(job.rows):
        reason = f"This group has {len(job.new_rows):,} of the rows to predict, but no rows to fit."
        return _make_failed_future(BayesregError(reason))
    plan = make_plan(build_request(inputs.named.model))
    task = FitTask(
        model=inputs.named.model,
        data=batch.data if inputs.streamed else inputs.frame.iloc[job.rows],
        stream=batch.stream if inputs.streamed else False,
        levels=None if inputs.streamed else inputs.level_index.select_levels(job.rows),
        table_levels=inputs.level_index.levels,
        read=inputs.read,
        settings=job.settings.replace(cores=cores),
        saved=saved,
        new=inputs.new.iloc[job.new_rows] if inputs.new is not None and len(job.new_rows) else None,
        new_read=inputs.new_read,
        prob=batch.prob,
        compare_exact=batch.compare_exact,
        verify=batch.verify,
        loo=inputs.needs_loo,
        terms=list(parse_terms(factor.tree for factor in plan.expressions).values()),
    )
    if inputs.streamed and (not pool.shares_files or is_dask(batch.data)):
        try:
            task = replace(task, data=None, prepared=task.prepare_model())
        except Exception as error:
            return _make_failed_future(error)
    return pool.submit_job(task, batch.timeout)


def _make_failed_future(error: Exception) -> Future[Any]:
    future = Future[Any]()
    future.set_exception(error)
    return future
