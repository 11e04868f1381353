"""Atomic file writes: a crash or a full disk never damages the existing file."""

import os
import shutil
import stat
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from bayesreg.errors import BayesregError, InputError


@contextmanager
def write_atomically(path: str | os.PathLike[str], permissions_from: Path | None = None) -> Iterator[Path]:
    """Yield a temporary path, which atomically replaces `path` when the `with` block succeeds.

    A symbolic link is followed. The new file has the permissions of the file that it replaces, or of
    `permissions_from`. A pipe or a device is written directly.
    """
    if not isinstance(path, str | os.PathLike) or not Path(path).name:
        raise InputError(f"Expected the path of a file to write, not {path!r}.")
    requested = Path(path)
    try:
        if requested.is_fifo() or requested.is_char_device():
            yield requested
            return
        target = Path(os.path.realpath(requested, strict=os.path.ALLOW_MISSING))
        target.parent.mkdir(parents=True, exist_ok=True)
        temporary = target.with_name(f".{uuid.uuid4().hex}.bayesreg-partial")
        template = permissions_from or target
        has_template = template.is_file()
        try:
            temporary.touch(0o600 if has_template else 0o666)
            yield temporary
            with temporary.open("rb+") as stream:
                if has_template:
                    _copy_permissions(template, temporary)
                os.fsync(stream.fileno())
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise BayesregError(f"Cannot write {requested}: {error.strerror or error}.") from error


def _copy_permissions(source: Path, target: Path) -> None:
    """Copy the owner, group, mode and ACL. Where the group cannot be kept, the new group gets no access."""
    status = source.stat()
    if hasattr(os, "chown"):
        for owner, group in (-1, status.st_gid), (status.st_uid, -1):
            with suppress(OSError):
                os.chown(target, owner, group)
    with suppress(OSError):  # a file system without modes keeps the initial private mode
        shutil.copystat(source, target)
        os.utime(target)
    if target.stat().st_gid != status.st_gid:
        target.chmod(stat.S_IMODE(status.st_mode) & ~stat.S_IRWXG)
