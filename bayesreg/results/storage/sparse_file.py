"""An in-memory file that allocates only the pages that are written."""

import io
import os
from collections.abc import Iterator
from typing import Any

_PAGE_SIZE = 2**16


class SparseFile(io.RawIOBase):
    """A seekable binary stream of `size` bytes, in which unwritten ranges read as zeros."""

    def __init__(self) -> None:
        self.size = self._position = 0
        self._pages: dict[int, bytearray] = {}

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origins = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self.size}
        self._position = origins[whence] + offset
        return self._position

    def truncate(self, size: int | None = None) -> int:
        self.size = self._position if size is None else size
        return self.size

    def write(self, buffer: Any) -> int:
        source = memoryview(buffer).cast("B")
        for page, span in self._advance_position(len(source)):
            page[:] = source[span]
        self.size = max(self.size, self._position)
        return len(source)

    def readinto(self, buffer: Any) -> int:
        target = memoryview(buffer).cast("B")
        byte_count = max(min(len(target), self.size - self._position), 0)
        for page, span in self._advance_position(byte_count):
            target[span] = page
        return byte_count

    def _advance_position(self, byte_count: int) -> Iterator[tuple[memoryview, slice]]:
        """Yield each page's part of the next `byte_count` bytes, and its slice of those bytes."""
        start = 0
        while start < byte_count:
            index, offset = divmod(self._position, _PAGE_SIZE)
            if index not in self._pages:
                self._pages[index] = bytearray(_PAGE_SIZE)
            part = memoryview(self._pages[index])[offset : offset + byte_count - start]
            yield part, slice(start, start + len(part))
            start, self._position = start + len(part), self._position + len(part)
