"""The cache of compiled densities: each model structure is compiled once per machine.

For each structure, the disk cache holds a manifest (the slots of the position and the source of a small
generated module) and that module's machine code. A later process then needs neither PyMC nor the compiler.
"""

import gc
import json
import os
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numba

from bayesreg import cache
from bayesreg.graph.numbers import uses_custom_classes
from bayesreg.jit import compile_c_function
from bayesreg.sampling.compile.ffi import DENSITY_SIGNATURE
from bayesreg.sampling.executor import count_cores
from bayesreg.sampling.layout import CompileAssumptions, Slot

if TYPE_CHECKING:
    from bayesreg.sampling.rewrite import SymbolicDensity


@dataclass(frozen=True)
class CompiledDensity:
    """A compiled log density, and the layout of its position."""

    function: Any  # a numba cfunc of the type `DENSITY_SIGNATURE`
    slots: Sequence[Slot]


_memory_cache: dict[object, CompiledDensity] = {}
_compiler_lock = threading.RLock()


def get_compiled_density(
    structure: tuple[object, ...],
    build: Callable[[], SymbolicDensity],
    options: CompileAssumptions,
    on_compile: Callable[[], None],
) -> CompiledDensity:
    """Return the compiled density of `structure`. `on_compile` and `build` run only on a cache miss."""
    with _compiler_lock:
        if structure not in _memory_cache:
            # A user's class may be edited between two processes, which the structure would not show.
            name = f"{cache.compute_digest(repr(structure))}.manifest"
            manifest = None if uses_custom_classes(structure) else cache.get_entry_path(name)
            if not (density := _load_density(manifest)):
                on_compile()
            _memory_cache[structure] = density or compile_density(build, options, manifest)
        return _memory_cache[structure]


def compile_density(
    build: Callable[[], SymbolicDensity], options: CompileAssumptions, manifest: Path | None
) -> CompiledDensity:
    """Compile the density that `build` returns, and write its manifest to the path `manifest`, if given.

    If another process is compiling the same density, this waits and loads its machine code.
    """
    with _start_precompilation(), disable_gc(), lock_compiler():
        from bayesreg.sampling.compile.codegen import generate_module_source
        from bayesreg.sampling.compile.lowering import lower_density

        symbolic = build()
        graph = lower_density(symbolic, options)
        source = generate_module_source(symbolic, graph)
        name = f"density_{cache.compute_digest(source, graph.hash or os.urandom(16).hex())}"
        with cache.lock_entry(name), graph.optimize_callees():
            function = _compile_module(name, source, graph.namespace, use_cache=graph.hash is not None)
    if manifest and graph.hash:
        slots = [asdict(slot) for slot in symbolic.slots]
        cache.write_entry(manifest, json.dumps({"name": name, "source": source, "slots": slots}).encode())
    return CompiledDensity(function, symbolic.slots)


@contextmanager
def lock_compiler() -> Iterator[None]:
    """Build graphs one thread at a time, with the defaults of the PyTensor flags that change machine code."""
    import pytensor

    defaults = {"floatX": "float64", "warn_float64": "ignore", "numba__fastmath": True, "numba__cache": True}
    with _compiler_lock, pytensor.config.change_flags(**defaults):
        yield


def _start_precompilation() -> AbstractContextManager[object]:
    """Run `precompile` in a subprocess on an installation's first fit. Leaving the context waits for it."""
    marker = cache.get_entry_path("precompilation_started")
    if not marker.exists() and count_cores() > 1:
        cache.write_entry(marker, b"")
        command = [sys.executable, "-P", "-m", "bayesreg.sampling.precompile"]
        import_path = os.pathsep.join([str(Path(cache.__file__).parents[1]), *filter(None, sys.path)])
        env = os.environ | {"PYTHONPATH": import_path, "BAYESREG_CACHE": str(cache.get_cache_directory())}
        with suppress(OSError):  # this process then compiles the kernels on first use
            return subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    return nullcontext()


@contextmanager
def disable_gc() -> Iterator[None]:
    """Disable the cyclic garbage collector, which takes a fifth of the time of a compilation."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _load_density(manifest: Path | None) -> CompiledDensity | None:
    """Load a density from the disk cache. Return None if its manifest or its machine code is unusable."""
    if not (content := manifest and cache.read_entry(manifest)):
        return None
    fields = json.loads(content)
    try:
        function = _compile_module(fields["name"], fields["source"], {}, use_cache=True)
    except numba.TypingError:  # the machine code is absent, damaged or for another processor
        return None
    return CompiledDensity(function, [Slot(**slot) for slot in fields["slots"]])


def _compile_module(name: str, source: str, namespace: Mapping[str, Any], use_cache: bool) -> Any:
    """Return the C function `density` of `source`. `namespace` is needed only on a cache miss."""
    module = sys.modules[f"bayesreg_{name}"] = ModuleType(f"bayesreg_{name}")
    vars(module).update(namespace)
    exec(compile(source, f"<{name}>", "exec"), vars(module))
    return compile_c_function(module.density, DENSITY_SIGNATURE, use_cache, error_model="numpy")
