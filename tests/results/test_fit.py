import pickle
import subprocess
import sys
from dataclasses import FrozenInstanceError, replace

import arviz_stats
import numpy as np
import pytest

import bayesreg as br
from tests.factories import build_exact_fit, build_fit, simulate_line

OUTPUTS = [
    "summary",
    "predict",
    "predict_draws",
    "loo",
    "r2",
    "residuals",
    "coverage",
    "slopes",
    "prior_sensitivity",
    "to_idata",
]


@pytest.mark.parametrize(
    ("output", "arguments"),
    [*((name, ()) for name in OUTPUTS), *((name, ("x",)) for name in ("probability", "hdi", "contrasts"))],
)
def test_every_output_repeats_the_convergence_warning(output, arguments):
    fit = build_exact_fit(simulate_line())
    fit = replace(fit, diagnostics=replace(fit.diagnostics, problems=("Too few draws.",)))
    for _ in range(2):
        with pytest.warns(br.ConvergenceWarning, match="Too few draws") as caught:
            getattr(fit, output)(*arguments)
        assert [warning.filename for warning in caught] == [__file__]
    assert "Warning: Too few draws." in repr(fit)


@pytest.mark.filterwarnings("ignore:DataTree.ds is deprecated")  # raised inside ArviZ
def test_idata_works_with_arviz():
    fit = br.fit("y ~ x", simulate_line(), seed=1)
    assert list(fit.idata.children) == ["posterior", "sample_stats", "observed_data", "constant_data"]
    assert list(fit.idata.posterior["coef"].coefficient) == ["Intercept", "x"]
    assert not arviz_stats.diagnose(fit.idata, show_diagnostics=False)
    tree = fit.to_idata(log_likelihood=True, posterior_predictive=True, prior=True)
    assert arviz_stats.loo_pit(tree)["y"].shape == (30,)
    assert tree.prior["sigma"].std() > 5 * tree.posterior["sigma"].std()
    assert "log_likelihood" not in fit.idata.children


def test_notes_count_the_dropped_rows():
    data = simulate_line(10)
    data.loc[[2, 5], "x"] = np.nan
    fit = build_fit("y ~ x", data, {}, missing="drop", likelihood={"kind": "asymmetric_laplace", "q": 0.9})
    assert (fit.n_rows, fit.n_dropped) == (8, 2)
    assert list(fit.predict().index) == [0, 1, 3, 4, 6, 7, 8, 9]
    for text in (" ".join(fit.notes), repr(fit), fit._repr_html_()):
        assert "2 of 10" in text
        assert "working likelihood" in text


def test_fit_is_frozen_and_picklable():
    fit = build_exact_fit(simulate_line())
    size = len(pickle.dumps(fit))
    fit.idata, fit.loo()
    assert len(pickle.dumps(fit)) == size
    assert pickle.loads(pickle.dumps(fit)).predict().equals(fit.predict())
    with pytest.raises(FrozenInstanceError):
        fit.draws = None


def test_loaded_normal_fit_does_not_import_heavy_libraries(tmp_path):
    build_exact_fit(simulate_line()).save(tmp_path / "fit.nc")
    script = (
        "import sys, bayesreg as br; fit = br.load_fit('fit.nc'); fit.summary(); fit.predict({'x': [1]}); "
        "fit.save('again.nc'); fit.loo(); print(*sys.modules)"
    )
    process = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    assert not {"pymc", "pytensor", "xarray", "arviz_base", "matplotlib", "scipy.stats"} & set(
        process.stdout.split()
    )
