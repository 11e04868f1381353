"""Fits under a cache that is warm, stale, damaged or unwritable. Each starts a new process."""

import inspect
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import bayesreg as br
from bayesreg import cache
from bayesreg.sampling.compile import density_cache
from bayesreg.sampling.compile.ffi import evaluate_density
from bayesreg.sampling.density import evaluate_rows

FIT = """
import sys, bayesreg as br
data = {"x": [1, 2, 3, 4, 5], "y": [1.1, 1.9, 3.3, 3.8, 5.2]}
print(br.fit("y ~ x", data, seed=1).summary().loc["x", "mean"])
"""


def run_script(script, directory, **environment):
    """Return the printed lines and the messages. `directory` is first on the import path."""
    environment = os.environ | {"BAYESREG_CACHE": directory / "cache"} | environment
    process = subprocess.run(
        [sys.executable, "-c", script],
        env=environment,
        cwd=directory,
        capture_output=True,
        text=True,
        check=False,
    )
    assert process.returncode == 0, process.stderr
    return process.stdout.splitlines(), process.stderr


@pytest.fixture(scope="module")
def first_fit(tmp_path_factory):
    """A directory with a warm cache, and the slope from the fit that filled it."""
    directory = tmp_path_factory.mktemp("first_fit")
    (slope,), messages = run_script(FIT, directory)
    assert "Compiling" in messages
    return directory, float(slope)


@pytest.fixture
def expected_slope(first_fit, tmp_path):
    shutil.copytree(first_fit[0] / "cache", tmp_path / "cache")
    return pytest.approx(first_fit[1], abs=1e-9)


def test_a_warm_cache_imports_no_compiler(tmp_path, expected_slope):
    script = FIT + "print(*{'pymc', 'arviz', 'xarray', 'matplotlib'} & sys.modules.keys())"
    (slope, heavy_imports), messages = run_script(script, tmp_path)
    assert (float(slope), heavy_imports, messages) == (expected_slope, "", "")


def test_the_first_fit_precompiles_the_kernels_in_a_subprocess(tmp_path):
    script = f"""
import os
from {density_cache.__name__} import {density_cache._start_precompilation.__name__} as start_precompilation
os.process_cpu_count = lambda: 2
with start_precompilation() as process:
    pass
print(process.returncode)
"""
    assert run_script(script, tmp_path)[0] == ["0"]
    assert list(tmp_path.rglob("*.nbc"))


def test_damaged_machine_code_is_compiled_again(tmp_path, expected_slope):
    for index, path in enumerate(sorted(tmp_path.rglob("*.nbc"))):
        content = path.read_bytes()
        path.write_bytes(content[:100] if index % 2 else content[:1000] + bytes(1000) + content[2000:])
    assert float(run_script(FIT, tmp_path)[0][0]) == expected_slope
    assert run_script(FIT, tmp_path)[1] == ""


@pytest.mark.parametrize("damage", [lambda stored: b"", lambda stored: stored[:-1], bytes.swapcase])
def test_a_damaged_entry_reads_as_absent(tmp_path, damage):
    cache.write_entry(path := tmp_path / "entry", b"content")
    assert cache.read_entry(path) == b"content"
    path.write_bytes(damage(path.read_bytes()))
    assert cache.read_entry(path) is None


def test_an_edit_to_a_callee_in_another_file_takes_effect(tmp_path, expected_slope):
    shutil.copytree(Path(br.__file__).parent, tmp_path / "bayesreg")
    path = tmp_path / Path(inspect.getfile(evaluate_density.py_func)).relative_to(
        Path(br.__file__).parents[1]
    )
    original = "return _call_density(target[0], arguments)"
    assert original in path.read_text()
    path.write_text(path.read_text().replace(original, "return 123.0"))
    script = f"""
import numpy as np
from {evaluate_rows.__module__} import {evaluate_rows.__name__} as caller
values = np.zeros(1)
caller(np.zeros(2, dtype=np.int64), np.zeros((1, 1)), values, np.zeros((1, 1)), np.zeros(0))
print(values[0])
"""
    assert run_script(script, tmp_path)[0] == ["123.0"]
    assert not list((tmp_path / "bayesreg").rglob("*.nb?"))


def test_a_fit_needs_no_writable_home_and_no_flock_and_ignores_float32(tmp_path, expected_slope):
    script = """
import errno, fcntl
def raise_no_locks(*_):
    raise OSError(errno.ENOLCK, "No locks available")
fcntl.flock = raise_no_locks
"""
    script += FIT + "import pytensor; print(pytensor.config.floatX)"
    (tmp_path / "file").touch()
    (tmp_path / "temporary").mkdir()
    unwritable = {name: tmp_path / "file" / name for name in ("HOME", "XDG_CACHE_HOME", "BAYESREG_CACHE")}
    environment = {"PYTENSOR_FLAGS": "floatX=float32", "TMPDIR": tmp_path / "temporary", **unwritable}
    (slope, precision), _ = run_script(script, tmp_path, **environment)
    assert (float(slope), precision) == (expected_slope, "float32")
    assert not list((tmp_path / "temporary").glob("bayesreg-*"))


def test_the_cache_may_be_deleted_between_two_kinds_of_model(tmp_path, expected_slope):
    script = """
import shutil
shutil.rmtree("cache")
print(br.fit("y ~ x", data, seed=1, likelihood={"kind": "normal", "sigma": 0.01}).summary().loc["x", "mean"])
"""
    (first, second), _ = run_script(FIT + script, tmp_path)
    assert (float(first), float(second)) == (expected_slope, pytest.approx(1.01, abs=0.001))
    assert (tmp_path / "cache").stat().st_mode & 0o777 == 0o700
