"""The numba decorators for this package's own loops. All use the disk cache."""

import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import NullCache
from numba.core.ccallback import CFunc
from numba.core.compiler import CompileResult
from numba.core.serialize import dumps

from bayesreg import cache

cache.compute_source_digest()  # now, since the files may change between this import and the first compilation


class _MachineCodeCache(NullCache):
    """Stores one function's machine code in `bayesreg.cache`.

    numba's own cache misses a change to a callee in another file, and raises on a damaged file or where
    there is no writable directory.
    """

    def __init__(self, function: Any) -> None:
        self._name = f"{function.__module__}.{function.__qualname__}"

    def _get_path(self, signature: Any, codegen: Any) -> Path:
        key = cache.compute_digest(self._name, str(signature), str(codegen.magic_tuple()))
        return cache.get_entry_path(f"{key}.nbc")

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        content = cache.read_entry(self._get_path(signature, context.codegen()))
        return CompileResult._rebuild(context, *pickle.loads(content)) if content else None

    def save_overload(self, signature: Any, result: Any) -> None:
        if not result.library.has_dynamic_globals:  # addresses that are valid only in this process
            cache.write_entry(self._get_path(signature, result.codegen), dumps(result._reduce()))


def create_decorator(**options: Any) -> Callable[[Any], Any]:
    """Return `numba.njit(**options)` with the disk cache."""

    def wrap_function(function: Any) -> Any:
        dispatcher = numba.njit(error_model="numpy", no_cfunc_wrapper=True, **options)(function)
        dispatcher._cache = _MachineCodeCache(function)
        return dispatcher

    return wrap_function


def compile_c_function(function: Any, signature: Any, use_cache: bool = True, **options: Any) -> Any:
    """Return `numba.cfunc(signature, **options)(function)`, with the disk cache if `use_cache`."""
    c_function = CFunc(function, (signature.args, signature.return_type), {}, options)
    if use_cache:
        c_function._cache = _MachineCodeCache(function)
    c_function.compile()
    return c_function


_FAST_MATH = {"reassoc", "contract"}
# For functions that Python calls. They release the GIL.
jit_entry = create_decorator(fastmath=_FAST_MATH, nogil=True)
# For functions that only compiled code calls: omitting the Python wrapper saves compile time.
jit_inner = create_decorator(fastmath=_FAST_MATH, no_cpython_wrapper=True, _nrt=True)
# For such functions that neither allocate nor return an array. Reference counting of every array in a named
# tuple, on each call, would otherwise cost more than their arithmetic.
jit_noalloc = create_decorator(fastmath=_FAST_MATH, no_cpython_wrapper=True, _nrt=False)
# For those of them that mostly call others. numba would otherwise optimise all their callees once more.
jit_inline = create_decorator(inline="always")
