"""Groups of labelled arrays as a NetCDF-4 file: HDF5 with a dimension scale attached to every axis.

Writing through xarray takes longer than a small model takes to fit.
"""

import math
from collections.abc import Iterator, Mapping
from operator import itemgetter
from typing import Any

import h5py
import numpy as np

from bayesreg.analysis.trees import ArrayGroup
from bayesreg.results.storage.sparse_file import SparseFile

type Arrays = Mapping[str, np.ndarray]
type Chunk = bytes | memoryview

_BLOCK_SIZE = 2**22  # the array elements that are copied at once
_EFFECT_NDIM = 4  # (chain, draw, level, column)


def serialize_groups(groups: Mapping[str, ArrayGroup], attributes: Mapping[str, str]) -> Iterator[Chunk]:
    """Yield consecutive chunks of a file with `groups`, whose root group has `attributes`.

    HDF5 does not recover from a failed write, so it only lays the file out in memory. It reserves the arrays'
    byte ranges without filling them, so that no array is copied whole.
    """
    image, reserved = SparseFile(), []
    with h5py.File(image, "w", libver=("v108", "v108"), track_order=True) as file:
        file.attrs.update(attributes)
        for name, group in groups.items():
            reserved += _lay_out_group(file.create_group(name, track_order=True), group)
    image.seek(0)
    for offset, values in sorted(reserved, key=itemgetter(0)):
        yield image.read(offset - image.tell())
        yield from iterate_bytes(values)
        image.seek(offset + values.nbytes)
    yield image.readall()


def iterate_bytes(values: np.ndarray) -> Iterator[memoryview]:
    """Yield the bytes of `values` in C order, in blocks of bounded size."""
    for index in _iterate_blocks(values.shape):
        block = values[index]
        # Transposing a compact copy is several times faster than reading across the whole array.
        yield (block if block.flags.c_contiguous else block.copy("K")).ravel().view(np.uint8).data


def read_arrays(file: h5py.File, group_name: str, max_bytes: int) -> Arrays:
    """Return a group's numeric arrays. Each must be in the file itself, and no larger than `max_bytes`."""
    arrays = {}
    for name in (node := _get_member(file, group_name)):
        stored = _get_member(node, name)
        if stored.external or stored.is_virtual or stored.nbytes > max_bytes:
            raise ValueError(f"{name!r} is not stored in the file")
        if stored.dtype.kind in "fiu":
            values = _read_effects(stored) if stored.ndim == _EFFECT_NDIM else stored[()]
            arrays[name] = values.astype(bool) if stored.attrs.get("dtype") == "bool" else values
    return arrays


def collect_arrays(group: ArrayGroup) -> Arrays:
    """Return what `read_arrays` gives for `group` once it is written."""
    coords = {name: labels for name, labels in group.coords.items() if isinstance(labels, np.ndarray)}
    return coords | {name: values for name, (_, values) in group.arrays.items()}


def _get_member(node: h5py.Group, name: str) -> h5py.Group | h5py.Dataset:
    """Return a member of `node`. A link is not followed, since it could lead into another file."""
    if not isinstance(node.get(name, getlink=True), h5py.HardLink):
        raise ValueError(f"{name!r} is not stored in the file")
    return node[name]


def _iterate_blocks(shape: tuple[int, ...]) -> Iterator[tuple[Any, ...]]:
    """Yield the indices of consecutive blocks of an array in C order, each of `_BLOCK_SIZE` or less."""
    if math.prod(shape) <= _BLOCK_SIZE:
        yield (...,)
    elif step := _BLOCK_SIZE // math.prod(shape[1:]):
        yield from ((slice(start, start + step),) for start in range(0, shape[0], step))
    else:
        yield from ((first, *rest) for first in range(shape[0]) for rest in _iterate_blocks(shape[1:]))


def _read_effects(stored: h5py.Dataset) -> np.ndarray:
    """Return group effects with each effect's draws adjacent in memory, which makes predictions faster."""
    values = np.empty(stored.shape[2:] + stored.shape[:2], stored.dtype).transpose(2, 3, 0, 1)
    for index in _iterate_blocks(stored.shape):
        values[index] = stored[index]
    return values


def _lay_out_group(node: h5py.Group, group: ArrayGroup) -> list[tuple[int, np.ndarray]]:
    """Write a group's labels and metadata. Return each array that is not empty, after its file offset."""
    scales, reserved = {}, []
    for dimension, labels in group.coords.items():
        if not isinstance(labels, np.ndarray):  # HDF5 cannot hold a NUL; the header has the exact labels
            labels = np.array([label.replace("\0", "\ufffd") for label in labels], h5py.string_dtype())
        scales[dimension] = node.create_dataset(dimension, data=labels)
        scales[dimension].make_scale(dimension)
    for name, (dimensions, values) in group.arrays.items():
        properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
        properties.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
        dtype = np.int8 if values.dtype == bool else values.dtype
        stored = node.create_dataset(name, values.shape, dtype, dcpl=properties)
        if values.size:
            reserved.append((stored.id.get_offset(), values))
        if values.dtype == bool:  # NetCDF has no boolean type; this is how xarray stores one
            stored.attrs["dtype"] = "bool"
        for axis, dimension in enumerate(dimensions):
            h5py.h5ds.attach_scale(stored.id, scales[dimension].id, axis)
    return reserved
