"""The output directory. No other module writes or deletes files in it."""

import hashlib
import json
import os
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, SoftFileLock, Timeout

from bayesreg.batch.task import Outcome
from bayesreg.errors import BayesregError, InputError
from bayesreg.io.atomic import write_atomically

INDEX_FILE = "index.html"
_TABLES = "status", "summary", "predictions", "comparison", "exact", "verification"
TABLE_FILES = {name: f"{name}.csv" for name in _TABLES}
SUPERSEDED = "superseded"  # the subdirectory for fits whose job was fitted again to other inputs
_RESULT_FILES = (*TABLE_FILES.values(), INDEX_FILE)


@dataclass(frozen=True)
class JobRecord:
    """A job's metadata, stored under these field names. It is written first, so every fit has a record."""

    fit_key: str
    tables_key: str
    fit_digest: str | None
    outcome: Outcome


@dataclass(frozen=True)
class SavedFit:
    record: JobRecord
    content: bytes
    is_superseded: bool


class OutputStore:
    """The saved fits, job records and result files of one output directory."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._state_path = directory / ".bayesreg"
        self._manifest_path = self._state_path / "ledger.json"
        self._records_path = self._state_path / "jobs"
        self._outdated_path = self._state_path / "outdated"
        # This run's outcomes that have no fit. They are not stored, so the job's earlier fit stays as it is.
        self._failures: dict[str, Outcome] = {}

    def get_fit_path(self, stem: str) -> Path:
        return self.directory / "fits" / f"{stem}.nc"

    def _get_record_path(self, stem: str) -> Path:
        return self._records_path / f"{stem}.json"

    @contextmanager
    def lock_directory(self) -> Iterator[None]:
        """Acquire an exclusive lock on the directory. It is released when the process exits or is killed."""
        try:
            self._state_path.mkdir(parents=True, exist_ok=True)
            with ExitStack() as stack:
                try:
                    stack.enter_context(FileLock(self._state_path / "lock", timeout=0))
                except Timeout:
                    raise
                except OSError:  # no `flock`, as on some network file systems; a retry breaks a stale lock
                    stack.enter_context(SoftFileLock(self._state_path / "soft_lock", timeout=1))
                yield
        except Timeout:
            raise InputError(f"Another run is writing to {self.directory}. Wait for it to end.") from None
        except OSError as error:
            raise BayesregError(f"Cannot write to {self.directory}: {error.strerror or error}.") from error

    def check_overwrite(self, names: Collection[str], inputs: Collection[Path]) -> None:
        """Raise `InputError` if the run would overwrite one of `inputs`, or a file that no run wrote."""
        if os.path.lexists(self.directory) and not os.path.isdir(self.directory):  # noqa: PTH112
            raise InputError(f"{self.directory} is a file, not a directory.")
        owned = self._list_owned_files()
        for name in (*names, *owned):
            path = self.directory / name
            if os.path.exists(path) and any(map(path.samefile, inputs)):  # noqa: PTH110
                raise InputError(f"{path} is an input, and would be overwritten. Choose another `output`.")
            if os.path.lexists(path) and name not in owned:
                raise InputError(f"{path} was not written by a run. Move it, or choose another `output`.")

    def start_run(self, names: Collection[str], run_key: str) -> None:
        """Record the files `names` in the manifest, and remove the tables of a run with another `run_key`.

        Each table is truncated and moved, so that its replacement inherits its permissions or symbolic link.
        """
        if _read_json(self._manifest_path).get("run") != run_key:
            self._outdated_path.mkdir(exist_ok=True)
            for name in self._list_owned_files():
                if os.path.lexists(path := self.directory / name):
                    _write_bytes(path, b"")
                    path.replace(self._outdated_path / name)
        _write_bytes(self._manifest_path, json.dumps({"run": run_key, "files": list(names)}).encode())

    def _list_owned_files(self) -> list[str]:
        claimed = _read_json(self._manifest_path).get("files", ())
        return [name for name in _RESULT_FILES if name in claimed]

    def _read_record(self, stem: str) -> JobRecord | None:
        fields = _read_json(self._get_record_path(stem))
        try:
            return JobRecord(outcome=Outcome(**fields.pop("outcome")), **fields)
        except KeyError, TypeError:
            return None

    def get_outcome(self, stem: str) -> Outcome:
        """Return the outcome of a job that this run has finished or reused."""
        if stem in self._failures:
            return self._failures[stem]
        record = self._read_record(stem)
        return record.outcome if record else Outcome("failed", "The job's record was deleted during the run.")

    def has_current_fit(self, stem: str) -> bool:
        return stem not in self._failures and self.get_fit_path(stem).exists()

    def find_fit(self, stem: str, fit_key: str) -> SavedFit | None:
        """Return the job's trusted and intact fit for `fit_key`, whether it is current or superseded."""
        for candidate in stem, _get_superseded_stem(stem, fit_key):
            record = self._read_record(candidate)
            is_match = record and record.outcome.sampled and record.fit_key == fit_key
            if record and is_match and (content := self._read_fit(candidate, record)):
                return SavedFit(record, content, is_superseded=candidate != stem)
        return None

    def _read_fit(self, stem: str, record: JobRecord) -> bytes | None:
        """Return the bytes of the saved fit, or None unless they match `record.fit_digest`."""
        try:
            content = self.get_fit_path(stem).read_bytes()
        except OSError:
            return None
        return content if hashlib.sha256(content).hexdigest() == record.fit_digest else None

    def save_result(
        self, stem: str, fit_key: str, tables_key: str, outcome: Outcome, fit: bytes | None
    ) -> None:
        """Store a job's result. Its fit for another `fit_key` is first copied to `SUPERSEDED`."""
        if not fit:
            self._failures[stem] = outcome
            return
        previous = self._read_record(stem)
        if previous and previous.fit_key != fit_key and (content := self._read_fit(stem, previous)):
            self._write_job(_get_superseded_stem(stem, previous.fit_key), previous, content, stem)
        record = JobRecord(fit_key, tables_key, hashlib.sha256(fit).hexdigest(), outcome)
        self._write_job(stem, record, fit, stem)
        duplicate = self._read_record(superseded_stem := _get_superseded_stem(stem, fit_key))
        if duplicate and duplicate.fit_digest == record.fit_digest:  # it is the current fit again
            self._delete_job(superseded_stem)

    def _write_job(self, stem: str, record: JobRecord, fit: bytes, permissions_stem: str) -> None:
        metadata = json.dumps(vars(record) | {"outcome": vars(record.outcome)}).encode()
        for path, content in (self._get_record_path(stem), metadata), (self.get_fit_path(stem), fit):
            _write_bytes(path, content, self.get_fit_path(permissions_stem))  # records can contain responses

    def _delete_job(self, stem: str) -> None:
        self.get_fit_path(stem).unlink(missing_ok=True)
        self._get_record_path(stem).unlink(missing_ok=True)

    def _list_other_stems(self, stems: Collection[str]) -> list[str]:
        paths = (record.relative_to(self._records_path) for record in self._records_path.rglob("*.json"))
        return [stem for path in paths if (stem := path.with_suffix("").as_posix()) not in stems]

    def list_unused_fits(self, stems: Collection[str]) -> list[str]:
        """Return the stems, other than `stems`, that have a saved fit."""
        return [stem for stem in self._list_other_stems(stems) if self.get_fit_path(stem).exists()]

    def prune_fits(self, stems: Collection[str]) -> None:
        """Delete the fits and records other than those of `stems`."""
        for stem in self._list_other_stems(stems):
            self._delete_job(stem)

    def write_results(self, writers: Mapping[str, Callable[[Path], Any]]) -> None:
        """Write the results, and remove the temporary files of a run that was killed."""
        for name, write in writers.items():
            path, placeholder = self.directory / name, self._outdated_path / name
            if os.path.lexists(placeholder) and not os.path.lexists(path):
                placeholder.replace(path)
            write(path)
        for prefix in "", f"{self._state_path.name}/**/", "fits/**/":
            for temporary in self.directory.glob(f"{prefix}.*.bayesreg-partial"):
                temporary.unlink()


def _get_superseded_stem(stem: str, fit_key: str) -> str:
    return f"{SUPERSEDED}/{stem}-{fit_key[:16]}"


def _write_bytes(path: Path, content: bytes, permissions_from: Path | None = None) -> None:
    with write_atomically(path, permissions_from) as temporary:
        temporary.write_bytes(content)


def _read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except OSError, ValueError:
        return {}
    return content if isinstance(content, dict) else {}
