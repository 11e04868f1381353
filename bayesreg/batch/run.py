"""The entry point of a batch. Slow imports are deferred until the configuration is validated."""

import os
from collections.abc import Mapping
from contextlib import nullcontext
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field, StrictBool

from bayesreg.batch.config import read_config
from bayesreg.errors import InputError
from bayesreg.records import Record
from bayesreg.settings import StrictInteger

if TYPE_CHECKING:
    from bayesreg.batch.tables import BatchResult


class _Options(Record):
    workers: Annotated[StrictInteger, Field(ge=1, le=4096)] | None
    scheduler: str | None
    dry_run: StrictBool
    force: StrictBool
    prune: StrictBool
    progress: StrictBool | None


def run_batch(
    config: str | os.PathLike[str] | Mapping[str, Any],
    *,
    workers: int | None = None,
    scheduler: str | None = None,
    dry_run: bool = False,
    force: bool = False,
    prune: bool = False,
    progress: bool | None = None,
) -> BatchResult:
    """Fit each model of a batch to each group, write the results to its output directory, and return them.

    A job that fails does not raise: it is `failed` in the result's `status`, and the result is not `ok`.

    Args:
        config: The path of a batch file, or a mapping of its fields. In a mapping, `data` and `predict` may
            also be frames, and a model may be a `Model`.
        workers: Processes on this machine; by default, and at most, one for each core.
        scheduler: The address of a `dask.distributed` scheduler, whose workers run the jobs instead.
        dry_run: Validate the batch and list the jobs, but fit and write nothing.
        force: Fit every job again, even where an earlier fit could be reused.
        prune: Delete the saved fits that no job of this batch needs. By default they stay on disk.
        progress: Whether to show progress; by default, in a terminal or a notebook.

    Returns:
        A `BatchResult` with the tables `status`, `summary`, `predictions`, `comparison`, `exact` and
        `verification`.

    Raises:
        InputError: An argument, a field or a table is invalid, a result would overwrite an input or a file
            that no run wrote, or another run has locked the output directory.
        BayesregError: The output directory cannot be written, or the connection to the scheduler is lost.

    Examples:
        >>> import bayesreg as br
        >>> models = {"line": "foodexp ~ income"}
        >>> config = {"data": br.datasets.load("engel"), "output": "results", "models": models}
        >>> br.run_batch(config, dry_run=True).verdict
        '1 job: 1 to do.'
        >>> br.run_batch(config, workers=1).summary["parameter"].tolist()
        ['Intercept', 'income', 'sigma']
    """
    _Options(
        workers=workers, scheduler=scheduler, dry_run=dry_run, force=force, prune=prune, progress=progress
    )
    if workers and scheduler is not None:
        raise InputError("Give `workers` or `scheduler`, not both: a scheduler has its own workers.")
    parsed = read_config(config)
    sampler = parsed.batch.sampler
    if dry_run:
        from bayesreg.batch.session import list_jobs

        return list_jobs(parsed, force, prune)

    from bayesreg.batch.workers import open_local_pool

    # The workers start first, so that their imports overlap with this process's imports and data loading.
    with nullcontext(scheduler) if scheduler else open_local_pool(workers, sampler.cores) as pool:
        from bayesreg.batch.session import run_jobs

        return run_jobs(parsed, pool, force, prune, sampler.progress if progress is None else progress)
