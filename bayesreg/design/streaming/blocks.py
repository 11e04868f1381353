"""Map-reduce over the blocks of a table that does not fit in memory."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from itertools import batched
from typing import Any

from bayesreg.design.tables import InputTable, with_index_columns
from bayesreg.errors import InputError
from bayesreg.io.files.sources import is_dask, is_file_source, list_files, read_file_blocks, with_file_scan
from bayesreg.io.read_options import ReadOptions
from bayesreg.io.selection import ColumnSelection

BLOCK_CELLS = 2_000_000
type _Block = tuple[str, int, Any]  # its origin, the number of preceding rows, and the frame

_FAN_IN = 8  # the summaries that one Dask task merges


@dataclass(frozen=True)
class BlockSource:
    source: Any  # files, or a Dask DataFrame
    options: ReadOptions
    selection: ColumnSelection

    def __post_init__(self) -> None:
        if not (is_dask(self.source) or is_file_source(self.source)):
            raise InputError("Only files or a Dask DataFrame can be read in blocks.")

    def map_blocks[T](self, summarise: Callable[[InputTable, int], T]) -> Iterator[T]:
        """Yield `summarise(block, block_index)` for each block, computed sequentially in this process."""
        for index, block in enumerate(self._iter_frames()):
            yield _summarise_block(summarise, self.selection, block, index)

    def map_reduce[T](self, summarise: Callable[[InputTable, int], T], merge: Callable[[T, T], T]) -> T:
        """Return the summaries of all blocks, merged in order. Dask partitions are summarised on workers."""
        if not is_dask(self.source):
            return reduce(merge, self.map_blocks(summarise))
        from dask import delayed

        task = delayed(partial(_summarise_block, summarise, self.selection))
        tasks = [task((f"partition {i}", 0, part), i) for i, part in enumerate(self.source.to_delayed())]
        while len(tasks) > 1:
            tasks = [delayed(reduce)(merge, list(batch)) for batch in batched(tasks, _FAN_IN, strict=False)]
        return tasks[0].compute()

    @cached_property
    def _file_options(self) -> ReadOptions:
        return with_file_scan(list_files(self.source), self.options, self.selection)

    def _iter_frames(self) -> Iterator[_Block]:
        if is_dask(self.source):
            for number, partition in enumerate(self.source.to_delayed()):
                yield f"partition {number}", 0, partition.compute()
            return
        for file in list_files(self.source):
            start = 0
            for frame in read_file_blocks(file, self._file_options, self.selection, BLOCK_CELLS):
                yield str(file[0]), start, frame.set_axis(range(start, start + len(frame)))
                start += len(frame)


def _summarise_block[T](
    summarise: Callable[..., T], selection: ColumnSelection, block: _Block, index: int
) -> T:
    origin, start, frame = block
    try:
        return summarise(InputTable(with_index_columns(frame, selection.columns), start), index)
    except InputError as error:
        raise InputError(f"In {origin}, among rows {start + 1} to {start + len(frame)}: {error}") from None
