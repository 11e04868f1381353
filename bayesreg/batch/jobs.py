"""The jobs of a batch: one per model and group, with the cache keys that decide whether it is reused."""

import hashlib
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

import bayesreg
from bayesreg.batch import checks
from bayesreg.batch.config import Batch, Config, NamedModel
from bayesreg.batch.groups import split_groups
from bayesreg.batch.levels import LevelIndex
from bayesreg.batch.new_rows import assign_new_rows, describe_unpredicted_groups, read_predict_table
from bayesreg.batch.overlap import check_no_overlap
from bayesreg.batch.sources import Label, hash_source, make_row_hasher, read_first_rows, read_rows
from bayesreg.design.learning import infer_shared_encoding
from bayesreg.io.files.sources import is_file_source, list_files, should_stream
from bayesreg.io.read_options import ReadOptions
from bayesreg.io.selection import ColumnSelection
from bayesreg.resolve import build_request
from bayesreg.settings import Settings

_TABLES_VERSION = 2  # increment when the tables derived from a fit change; saved fits are still reused
_NO_ROWS = np.arange(0)

type RowIndices = dict[Label, np.ndarray]  # by group


def hash_json(*values: Any) -> str:
    """Return the SHA-256 digest of `values` as JSON. Output directories store it, so it must be stable."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()


@dataclass(frozen=True, eq=False)
class ModelInputs:
    """A model and its tables, which all of its jobs share."""

    named: NamedModel
    frame: pd.DataFrame  # the columns that the model uses; only the first rows if `streamed` is set
    level_index: LevelIndex
    read: ReadOptions  # includes the date origin that all groups share
    streamed: str | None  # the digest of the data, if they are read in blocks
    new: pd.DataFrame | None  # the rows to predict
    new_read: ReadOptions  # the reading options of `new`
    needs_loo: bool


@dataclass(frozen=True, eq=False)
class BatchJob:
    """The fit of one model to one group."""

    inputs: ModelInputs
    label: Label
    rows: np.ndarray  # indices into `inputs.frame`
    new_rows: np.ndarray  # indices into `inputs.new`
    settings: Settings
    fit_key: str  # the cache key of the draws
    tables_key: str  # the cache key of the job's rows in the result tables

    @property
    def model_name(self) -> str:
        return self.inputs.named.name

    @property
    def n_rows(self) -> int | None:
        """The row count, or None for streamed data, where only the fit determines it."""
        return None if self.inputs.streamed else len(self.rows)

    @cached_property
    def stem(self) -> str:
        """The stem of the job's file names: a path-safe slug of the model and the label, and their digest."""
        slug = re.sub("[^a-z0-9]+", "-", " ".join([self.model_name, *self.label]).lower())[:60].strip("-")
        return f"{slug or 'fit'}-{hash_json(self.model_name, self.label)[:16]}"


def build_jobs(config: Config) -> tuple[list[BatchJob], tuple[str, ...]]:
    """Read and validate the tables, and return the jobs and the notes on the whole batch."""
    batch = config.batch
    required = [checks.list_required_columns(named) for named in config.models]
    all_columns = list(dict.fromkeys(name for spec in required for name in spec.columns))
    with checks.locate_errors(config, "data"):
        streamed = not batch.by and (should_stream(batch.data) if batch.stream is None else batch.stream)
        frames = _read_frames(batch, required, all_columns, streamed)
    checks.check_by(config, frames[0])
    columns = [checks.list_model_columns(*pair, batch.by) for pair in zip(config.models, frames, strict=True)]
    with checks.locate_errors(config, "data"):
        checks_overlap = is_file_source(batch.data) and not batch.allow_overlap
        if checks_overlap and (batch.by or not should_stream(batch.data)):
            check_no_overlap(list_files(batch.data), batch.read, (*batch.by, *all_columns))
    groups, notes = split_groups(config, frames[0])
    data_key = hash_source(batch.data) if streamed else None
    jobs: list[BatchJob] = []
    responses = [next(iter(spec.columns)) for spec in required]
    for named, spec, table, used_columns in zip(config.models, required, frames, columns, strict=True):
        frame, request = table[used_columns], build_request(named.model)
        with checks.locate_errors(config, "data"):
            levels, read = infer_shared_encoding(request, frame, batch.read)
        group_frames = (frame.iloc[rows] for rows in groups.values())
        design = checks.build_trial_design(named.model, group_frames, batch.read, levels)
        # The first rows of a streamed table may lack a level that a prior names.
        if design is not None and not (streamed and levels):
            checks.check_priors(named, design)
        if design is not None and batch.by:
            notes += checks.describe_learned_transforms(named, design)
        fit_read = read if batch.by else batch.read
        level_index = LevelIndex(request, frame, levels, fit_read.label_case)
        notes += tuple(level_index.describe_other_references(groups))
        new, new_read, new_groups = None, batch.read, {}
        if batch.predict is not None:
            with checks.locate_errors(config, "predict"):
                new, new_read = read_predict_table(batch, read, spec, levels, design)
                new_groups = assign_new_rows(new, batch.by, list(groups), chain(*columns))
            notes += describe_unpredicted_groups(groups, new_groups)
        needs_loo = batch.loo and responses.count(next(iter(spec.columns))) > 1 and not streamed
        inputs = ModelInputs(named, frame, level_index, fit_read, data_key, new, new_read, needs_loo)
        jobs += _iter_jobs(batch, inputs, groups, new_groups)
    return jobs, tuple(dict.fromkeys(notes))


def _read_frames(
    batch: Batch, specs: list[ColumnSelection], columns: list[str], streamed: bool
) -> list[pd.DataFrame]:
    """Return each model's data. The table is read once per distinct set of label columns in `specs`."""

    @cache
    def read_frame(labels: frozenset[str]) -> pd.DataFrame:
        required = ColumnSelection(columns, labels, any(spec.whole for spec in specs))
        if streamed:
            return read_first_rows(batch.data, batch.read, required)
        return read_rows(batch.data, batch.read, batch.by, required)

    return [read_frame(frozenset(spec.labels)) for spec in specs]


def _iter_jobs(
    batch: Batch, inputs: ModelInputs, groups: RowIndices, new_groups: RowIndices
) -> Iterator[BatchJob]:
    """Yield a job, with its seed and cache keys, for each group that has rows to fit or to predict."""
    model, read, new_read = inputs.named.model.to_dict(), inputs.read.to_dict(), inputs.new_read.to_dict()
    levels_key = hash_json(inputs.level_index.levels)
    # `verify` is hashed only where it is set, so that the keys of earlier releases still match.
    options = batch.compare_exact, inputs.needs_loo, batch.prob, *["verify"] * batch.verify
    hash_rows = None if inputs.streamed else make_row_hasher(inputs.frame)
    hash_new_rows = None if inputs.new is None else make_row_hasher(inputs.new)
    model_keys = {}  # memoized by factor levels, which most groups share
    for label in groups | new_groups:
        rows, new_rows = groups.get(label, _NO_ROWS), new_groups.get(label, _NO_ROWS)
        seed = int(hash_json(batch.sampler.seed or 0, inputs.named.name, label)[:13], 16)
        settings = batch.sampler.replace(seed=seed, cores=None, progress=False)
        levels = inputs.level_index.select_levels(rows)
        if (coded := tuple(tuple(levels[name]) for name in inputs.level_index.codes)) not in model_keys:
            model_keys[coded] = hash_json(model, levels, read, bayesreg.__version__)
        data_key = hash_rows(rows) if hash_rows else inputs.streamed
        fit_key = hash_json(model_keys[coded], data_key, settings.to_dict())
        new_key = hash_new_rows(new_rows) if hash_new_rows else None
        tables_key = hash_json(_TABLES_VERSION, fit_key, levels_key, new_key, new_read, *options)
        yield BatchJob(inputs, label, rows, new_rows, settings, fit_key, tables_key)
