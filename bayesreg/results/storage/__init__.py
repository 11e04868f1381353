"""Conversion between a fit and the bytes of its NetCDF file. docs/results.md describes the format."""

import json
import os
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from importlib.metadata import version
from typing import Any, BinaryIO

import h5py
import numpy as np

import bayesreg
from bayesreg.analysis.posterior import Posterior
from bayesreg.analysis.trees import SAMPLE, ArrayGroup, build_basic_groups, build_draws_group
from bayesreg.convergence import check_convergence
from bayesreg.design.arrays import Streamed
from bayesreg.design.encoder import Design, Encoder
from bayesreg.design.frames import deserialize_frame, serialize_frame
from bayesreg.draws import Draws, list_sites
from bayesreg.errors import InputError
from bayesreg.resolve import Resolved, build_request
from bayesreg.results.storage.netcdf import (
    Arrays,
    Chunk,
    collect_arrays,
    iterate_bytes,
    read_arrays,
    serialize_groups,
)
from bayesreg.results.storage.schema import FORMAT_VERSION, HeaderSchema, parse_header
from bayesreg.sampling.executor import count_cores
from bayesreg.settings import Settings

_HEADER, _CHECKSUM = "bayesreg", "checksum"  # the root group's attributes
_UNADJUSTED = "unadjusted_posterior"  # only where the draws have a sandwich adjustment
_LOADED_GROUPS = ("posterior", "sample_stats", "training", _UNADJUSTED)  # in the order of the checksum
_LIBRARY_VERSIONS = {name: version(name) for name in ("numpy", "pymc", "pytensor", "nutpie")}


def serialize_fit(fit: Posterior) -> bytes:
    """Return the contents of a saved fit's file."""
    return b"".join(iterate_file_chunks(fit))


def iterate_file_chunks(fit: Posterior) -> Iterator[Chunk]:
    """Return the contents of a saved fit's file as consecutive chunks, without copying all draws."""
    design, (matrices, frame) = fit.design, serialize_frame(fit.design.frame)
    header = HeaderSchema.dump_record(
        fit,
        format_version=FORMAT_VERSION,
        versions={"bayesreg": bayesreg.__version__} | _LIBRARY_VERSIONS,
        encoder=design.encoder.to_json(),
        frame=frame,
        n_dropped=design.n_dropped,
        streamed=design.streamed,
        problems=fit.diagnostics.problems,
        trusted=fit.diagnostics.trusted,
    )
    groups = build_basic_groups(fit) | {"training": _build_training_group(design, matrices)}
    if adjusted_sites := [site for site in fit.variables if site.name in fit.draws.unadjusted]:
        groups[_UNADJUSTED] = build_draws_group(fit.draws.unadjusted, adjusted_sites)
    text = json.dumps(header)
    arrays = {name: collect_arrays(groups[name]) for name in _LOADED_GROUPS if name in groups}
    return serialize_groups(groups, {_HEADER: text, _CHECKSUM: _compute_checksum(text, arrays)})


def deserialize_fit[P: Posterior](fit_class: type[P], stream: BinaryIO, source: object = "the fit") -> P:
    """Invert `serialize_fit`, for any format version. An `InputError` names the file as `source`."""
    try:
        size = stream.seek(0, os.SEEK_END)
        with h5py.File(stream) as file:
            if _HEADER not in file.attrs:
                raise InputError("it is a NetCDF file, but not one that bayesreg saved.")
            header = parse_header(json.loads(file.attrs[_HEADER]))
            arrays = {name: read_arrays(file, name, size) for name in _LOADED_GROUPS if name in file}
            fit = _build_fit(fit_class, header, arrays)  # first, since its errors are more specific
            if file.attrs[_CHECKSUM] != _compute_checksum(file.attrs[_HEADER], arrays):
                raise ValueError("its contents do not match their checksum")
        return fit
    except InputError as error:
        raise InputError(f"Cannot load {source}: {error}") from error
    except (OSError, RuntimeError, ValueError, LookupError, TypeError, AttributeError) as error:
        reason = f"it is cut short, damaged or not a saved fit ({error})"
        raise InputError(f"Cannot load {source}: {reason}.") from error


def _compute_checksum(header: str, groups: Mapping[str, Arrays]) -> str:
    crc = zlib.crc32(header.encode())
    for arrays in groups.values():
        for name in sorted(arrays):
            for chunk in iterate_bytes(arrays[name]):
                crc = zlib.crc32(chunk, crc)
    return f"{crc:08x}"


def _build_training_group(design: Design, matrices: Arrays) -> ArrayGroup:
    arrays = {name: ((f"{name}_column", "row"), matrix) for name, matrix in matrices.items()}
    if design.streamed:
        arrays["triangle"] = (("triangle_row", "triangle_column"), design.streamed.r_factor)
    coords = {axes[k]: np.arange(matrix.shape[k]) for axes, matrix in arrays.values() for k in (0, 1)}
    return ArrayGroup(arrays, coords | {"row": design.positions})


def _build_fit[P: Posterior](
    fit_class: type[P], header: Mapping[str, Any], groups: Mapping[str, Arrays]
) -> P:
    resolved, encoder = Resolved(**header["resolved"]), Encoder.from_json(header["encoder"])
    if build_request(resolved.model) != encoder.request or resolved.mean.size != len(encoder.mean.names):
        raise ValueError("its model does not match its encoding")
    design = replace(
        encoder.encode_table(deserialize_frame(groups["training"], header["frame"]), response=True),
        positions=groups["training"]["row"],
        n_dropped=header["n_dropped"],
        streamed=header["streamed"] and Streamed(groups["training"]["triangle"], **header["streamed"]),
    )
    sites = {site.name: site for site in list_sites(resolved, encoder)}
    values = {name: groups["posterior"][name] for name in sites}
    stats = {name: array for name, array in groups["sample_stats"].items() if name not in SAMPLE}
    unadjusted = {name: array for name, array in groups.get(_UNADJUSTED, {}).items() if name in sites}
    for name, array in (*values.items(), *unadjusted.items()):
        if array.shape != stats["diverging"].shape + sites[name].shape or np.isnan(array.min(initial=0)):
            raise ValueError(f"the draws of {name} do not match its model")
    draws, settings = Draws(values, stats, unadjusted), Settings(**header["settings"])
    diagnostics = check_convergence(tuple(sites.values()), draws, settings.cores or count_cores())
    diagnostics = replace(diagnostics, problems=header["problems"], trusted=header["trusted"])
    return fit_class(resolved, design, draws, diagnostics, settings)
