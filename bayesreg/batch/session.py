"""One run of a batch, from building its jobs to writing its output directory."""

from contextlib import nullcontext
from functools import partial
from typing import Any

from bayesreg.batch.checks import locate_errors
from bayesreg.batch.cluster import open_dask_pool
from bayesreg.batch.config import Config
from bayesreg.batch.dispatch import Reusable, dispatch_jobs, find_reusable
from bayesreg.batch.index_page import write_index_page
from bayesreg.batch.jobs import BatchJob, build_jobs, hash_json
from bayesreg.batch.sources import list_input_files
from bayesreg.batch.spreadsheet import write_csv
from bayesreg.batch.store import INDEX_FILE, SUPERSEDED, TABLE_FILES, OutputStore
from bayesreg.batch.tables import BatchResult, build_result_tables, build_status_table
from bayesreg.batch.workers import Pool

_RETENTION_NOTE = "They are in no table, and stay in fits/ until a run with --prune deletes them."


def _check_output(config: Config, jobs: list[BatchJob], store: OutputStore) -> dict[str, str]:
    """Return the file name of each table that the run writes, after checking that it may be written."""
    batch = config.batch
    is_requested = {
        "predictions": batch.predict is not None,
        "comparison": any(job.inputs.needs_loo for job in jobs),
        "exact": batch.compare_exact,
        "verification": batch.verify,
    }
    files = {table: file for table, file in TABLE_FILES.items() if is_requested.get(table, True)}
    with locate_errors(config, "output"):
        store.check_overwrite([*files.values(), INDEX_FILE], list_input_files(batch.data, batch.predict))
    return files


def list_jobs(config: Config, force: bool, prune: bool) -> BatchResult:
    """Return the result of a dry run, in which each job is either reused or `pending`."""
    (jobs, notes), store = build_jobs(config), OutputStore(config.batch.output)
    _check_output(config, jobs, store)
    reused = {} if force else find_reusable(jobs, store)

    def build_row(job: BatchJob) -> tuple[Any, ...]:
        if reused.get(job):
            return _build_status_row(store, reused, job)
        return "pending", "", job.n_rows, job in reused, ""

    unused = store.list_unused_fits({job.stem for job in jobs})
    notes += _describe_unused_fits(unused, "The run would delete them." if prune else _RETENTION_NOTE)
    return BatchResult(store.directory, build_status_table(jobs, config.batch.by, build_row), notes=notes)


def run_jobs(
    config: Config, pool: Pool | str, force: bool, prune: bool, progress: bool | None
) -> BatchResult:
    """Run the pending jobs on `pool`, a local pool or a scheduler's address, and write the results."""
    batch, (jobs, notes), store = config.batch, build_jobs(config), OutputStore(config.batch.output)
    files = _check_output(config, jobs, store)
    pool_context = open_dask_pool(pool) if isinstance(pool, str) else nullcontext(pool)
    with pool_context as workers, store.lock_directory():
        run_key = hash_json([(job.stem, job.tables_key) for job in jobs])
        store.start_run([*files.values(), INDEX_FILE], run_key)
        reused = {} if force else find_reusable(jobs, store)
        dispatch_jobs(batch, [job for job in jobs if not reused.get(job)], reused, workers, store, progress)

        status = build_status_table(jobs, batch.by, partial(_build_status_row, store, reused))
        tables, loo_notes = build_result_tables(jobs, batch.by, files, store)
        stems = {job.stem for job in jobs if store.has_current_fit(job.stem)}
        consequence = "They were deleted." if prune else _RETENTION_NOTE
        notes += (*loo_notes, *_describe_unused_fits(store.list_unused_fits(stems), consequence))
        result = BatchResult(store.directory, status, **tables, notes=notes)
        writers = {file: partial(write_csv, getattr(result, table)) for table, file in files.items()}
        writers[INDEX_FILE] = partial(write_index_page, config, result, list(files.values()))
        store.write_results(writers)
        if prune:
            store.prune_fits(stems)
    return result


def _describe_unused_fits(stems: list[str], consequence: str) -> tuple[str, ...]:
    superseded_count = sum(stem.startswith(f"{SUPERSEDED}/") for stem in stems)
    counts = {"no job needs": len(stems) - superseded_count, "a newer fit superseded": superseded_count}
    return tuple(f"Saved fits that {kind}: {n:,}. {consequence}" for kind, n in counts.items() if n)


def _build_status_row(store: OutputStore, reused: Reusable, job: BatchJob) -> tuple[Any, ...]:
    outcome, path = store.get_outcome(job.stem), store.get_fit_path(job.stem)
    fit = path.relative_to(store.directory).as_posix() if store.has_current_fit(job.stem) else ""
    message = outcome.message
    if job.inputs.new is not None and not len(job.new_rows):
        message = f"{message} `predict` has no rows for this group.".lstrip()
    return outcome.status, message, outcome.n_rows or job.n_rows, job in reused, fit
