import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, wait

import arviz as az
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from numba.core import event
from numba.extending import is_jitted
from pytensor.link.numba.dispatch import basic

import bayesreg as br
from bayesreg.graph.numbers import split_numbers, uses_custom_classes
from bayesreg.sampling.compile import density_cache, internals

FIT = """
import sys, bayesreg as br
fit = br.fit("y ~ x", {"x": [1, 2, 3, 4, 5], "y": [1.1, 1.9, 3.3, 3.8, 5.2]}, seed=1)
print(fit.summary().loc["x", "mean"])
"""


def run_script(code, **environment):
    process = subprocess.run(
        [sys.executable, "-c", code],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        check=False,
    )
    assert process.returncode == 0, process.stderr
    return process.stdout.splitlines(), process.stderr


def simulate_line(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=30 + seed)
    return {"x": x, "y": (1 + x + rng.normal(size=len(x))) * (1000 if seed == 3 else 1)}


def test_other_rows_columns_names_and_numbers_need_no_compilation(monkeypatch):
    br.fit("y ~ x", simulate_line(0), seed=1)
    monkeypatch.setattr(density_cache, "compile_density", lambda *_: pytest.fail("compiled again"))
    n_compiled, rng = len(density_cache._memory_cache), np.random.default_rng(0)
    br.fit("y ~ x", simulate_line(3), seed=1, prior={"kind": "normal", "mu": 1000, "sigma": 700})
    table = {
        "X": rng.normal(size=(99, 7)),
        "g": list("abc") * 33,
        "w": [1, 2, 3] * 33,
        "z": rng.normal(size=99),
    }
    br.fit("z ~ X + g", table, seed=1, weights="w", term_priors={"g": {"kind": "normal", "sigma": 3}})
    assert len(density_cache._memory_cache) == n_compiled


def test_a_fit_does_not_depend_on_earlier_fits():
    forward = [br.fit("y ~ x", simulate_line(seed), seed=1).draws.values["coef"] for seed in range(5)]
    backward = [
        br.fit("y ~ x", simulate_line(seed), seed=1).draws.values["coef"] for seed in reversed(range(5))
    ]
    for first, second in zip(forward, reversed(backward), strict=True):
        np.testing.assert_array_equal(first, second)


def test_nutpie_can_still_be_imported_after_a_fit():
    code = FIT + "import nutpie; print(nutpie._lib is sys.modules['nutpie._lib'], nutpie.__version__)"
    assert run_script(code)[0][-1].startswith("True 0.16.")


@pytest.mark.parametrize("precision", ["float64", "float32"])
def test_threads_sample_custom_graphs_and_leave_pytensor_unchanged(precision):
    def build_graph(distribution):
        with pm.Model() as graph:
            distribution("a", 3.0, 2.0)
        return graph

    with pytensor.config.change_flags(floatX=precision), ThreadPoolExecutor(2) as pool:
        attributes = dict(vars(basic))
        graphs = map(build_graph, [pm.Normal, pm.Logistic])
        futures = [pool.submit(br.sample, graph, seed=1) for graph in list(graphs)]
        while wait(futures, 0.002).not_done:
            assert attributes.items() <= vars(basic).items()
        assert pytensor.config.floatX == precision
    for future in futures:
        draws = future.result().posterior["a"]
        assert abs(draws.mean() - 3) < 4 * az.mcse(draws.to_numpy())


def record_numba_compilation():
    """Return the name and options of each generated function that PyTensor compiles for a graph."""
    x = pt.vector("x")
    with (
        pytensor.config.change_flags(numba__cache=False),
        event.install_recorder("numba:compile") as recorder,
    ):
        function = pytensor.function([x], pt.exp(x) * pt.log1p(x) + x, mode="NUMBA")
        np.testing.assert_allclose(function([1.0]), np.e * np.log(2) + 1)
    dispatchers = [compilation.data["dispatcher"] for _, compilation in recorder.buffer]
    generated = [dispatcher for dispatcher in dispatchers if hasattr(dispatcher.py_func, "__source__")]
    return [(dispatcher.__name__, dict(dispatcher.targetoptions)) for dispatcher in generated]


def sample_normal_graph():
    with pm.Model() as graph:
        pm.Normal("a", pt.arange(3.0), 2.0)
    br.sample(graph, seed=1)


def test_a_fit_does_not_change_how_pytensor_compiles_other_graphs():
    expected = record_numba_compilation()
    assert "numba_composite" in dict(expected)
    sample_normal_graph()
    assert record_numba_compilation() == expected


def test_other_pytensor_functions_are_not_modified_when_compiled_during_a_fit():
    x = pytensor.scalar.float64("x")
    graph = pytensor.graph.FunctionGraph([x], [pytensor.scalar.exp(x) * x])
    other = basic.numba_funcify(graph, fgraph_name="numba_composite")
    callees = {name: value for name, value in other.py_func.__globals__.items() if is_jitted(value)}
    options = dict(other.targetoptions)
    with internals.generate_numba_source(graph).optimize_callees():
        other.compile("(float64,)")
    assert callees
    assert callees.items() <= other.py_func.__globals__.items()
    assert other.targetoptions == options


def test_a_custom_class_is_detected_in_a_record_and_in_its_structure():
    class CustomNormal(br.priors.Normal):
        pass

    for prior, expected in [(br.priors.Normal(sigma=1), False), (CustomNormal(sigma=1), True)]:
        value = {"priors": (prior,), "data": np.zeros(3)}
        assert uses_custom_classes(value) is expected
        assert uses_custom_classes(split_numbers(value)[0]) is expected
