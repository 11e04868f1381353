"""The disk cache of compiled code. A missing, damaged or unwritable entry only costs a compilation."""

import atexit
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from hashlib import sha256
from pathlib import Path

from bayesreg.errors import BayesregError
from bayesreg.io.atomic import write_atomically

_COMPILER_LIBRARIES = ("pymc", "pytensor", "numba", "llvmlite", "numpy", "scipy")
_CHECKSUM_BYTES = sha256().digest_size
_LOCK_TIMEOUT_SECONDS = 120


def compute_digest(*parts: str) -> str:
    """Return a 128-bit hash of `parts`, in hexadecimal."""
    return sha256("\0".join(parts).encode()).hexdigest()[:32]


@cache
def get_cache_directory() -> Path:
    """Return BAYESREG_CACHE or the user's cache directory; a temporary one where that is not writable."""
    import platformdirs

    with suppress(RuntimeError):  # no home directory
        directory = Path(os.environ.get("BAYESREG_CACHE") or platformdirs.user_cache_path("bayesreg"))
        if _ensure_writable(directory):
            return directory.absolute()
    directory = Path(tempfile.mkdtemp(prefix="bayesreg-"))
    atexit.register(_remove_directory, directory, os.getpid())
    return directory


def _remove_directory(directory: Path, owner_pid: int) -> None:
    if os.getpid() == owner_pid:  # a forked child inherits the exit handlers
        shutil.rmtree(directory, ignore_errors=True)


def _ensure_writable(directory: Path) -> bool:
    try:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=directory).close()
    except OSError:
        return False
    return True


def configure_pytensor_directory() -> None:
    """Point PyTensor into the cache if the home directory is not writable, where importing it would fail."""
    home = os.path.expanduser("~")  # noqa: PTH111 (Path.home raises where there is none)
    default, flags = Path(home, ".pytensor"), os.environ.get("PYTENSOR_FLAGS", "")
    if "base_compiledir" not in flags and not os.access(default if default.exists() else home, os.W_OK):
        os.environ["PYTENSOR_FLAGS"] = f'base_compiledir="{get_cache_directory() / "pytensor"}",{flags}'


@cache
def compute_source_digest() -> str:
    """Return a digest of the package's source, as it was at the first call."""
    files = sorted(Path(__file__).parent.rglob("[!.]*.py"))
    return compute_digest(*(file.read_text("utf-8") for file in files))


@cache
def _compute_code_digest() -> str:
    from importlib.metadata import version

    return compute_digest(compute_source_digest(), sys.version, *map(version, _COMPILER_LIBRARIES))


def get_entry_path(name: str) -> Path:
    """Return the path of the entry `name`. Each version of the code has a directory of its own."""
    return get_cache_directory() / _compute_code_digest() / name


def read_entry(path: Path) -> bytes | None:
    """Return the content that `write_entry` stored at `path`, or None if it is absent or damaged."""
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    checksum, content = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
    return content if sha256(content).digest() == checksum else None


def write_entry(path: Path, content: bytes) -> None:
    """Write `content` and its checksum to `path` atomically. A failure is ignored."""
    if _ensure_writable(get_cache_directory()):
        with suppress(BayesregError), write_atomically(path) as partial:
            partial.write_bytes(sha256(content).digest() + content)


@contextmanager
def lock_entry(name: str) -> Iterator[None]:
    """Wait for another process that computes the entry `name`. The lock only saves work, so it may fail."""
    from filelock import FileLock

    with ExitStack() as stack:
        if _ensure_writable(get_cache_directory()):
            with suppress(OSError):
                stack.enter_context(FileLock(get_entry_path(f"{name}.lock"), _LOCK_TIMEOUT_SECONDS))
        yield
