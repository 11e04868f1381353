"""Fits whose group effects are float32 views of a larger array, as the sampler stores very many effects."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bayesreg as br
from bayesreg.convergence import check_convergence
from bayesreg.results.storage import netcdf
from tests.factories import build_fit

LEVEL_COUNT = 400


def replace_effects(fit, effects):
    draws = replace(fit.draws, values={**fit.draws.values, fit.resolved.groups[0].effect_site: effects})
    return replace(fit, draws=draws, diagnostics=check_convergence(fit.variables, draws))


def get_effects(fit):
    return fit.draws.values[fit.resolved.groups[0].effect_site]


@pytest.fixture(scope="module", params=["C", "F"])
def fit(request):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"g": np.arange(2 * LEVEL_COUNT) // 2, "x": rng.normal(size=2 * LEVEL_COUNT)})
    template = build_fit("y ~ x + (x | g)", data.assign(y=rng.normal(size=len(data))), {})
    stored = np.array(rng.normal(0.3, 0.01, (4000, 2 * LEVEL_COUNT + 3)), np.float32, order=request.param)
    return replace_effects(template, stored[:, 3:].reshape(4, 1000, LEVEL_COUNT, 2))


def test_tables_equal_those_of_float64_draws(fit):
    expected, rows = replace_effects(fit, get_effects(fit).astype(float)), fit.design.frame[:20]
    pd.testing.assert_frame_equal(fit.group_effects(), expected.group_effects(), rtol=1e-12, atol=0)
    pd.testing.assert_frame_equal(fit.predict(rows), expected.predict(rows), rtol=1e-12, atol=0)
    means = get_effects(expected).mean(axis=(0, 1))
    np.testing.assert_allclose(fit.group_effects()["mean"], means.T.ravel(), rtol=1e-12)


@pytest.mark.parametrize("block_size", [500, 2**16])
def test_saving_in_blocks_keeps_the_draws_and_their_dtype(fit, tmp_path, monkeypatch, block_size):
    monkeypatch.setattr(netcdf, "_BLOCK_SIZE", block_size)
    fit.save(tmp_path / "fit.nc")
    np.testing.assert_array_equal(
        get_effects(br.load_fit(tmp_path / "fit.nc")), get_effects(fit), strict=True
    )
    with xr.open_datatree(tmp_path / "fit.nc") as tree:
        xr.testing.assert_equal(tree["posterior"].dataset, fit.idata["posterior"].dataset)


def test_saving_and_exporting_do_not_copy_the_effects(fit, tmp_path, monkeypatch):
    monkeypatch.setattr(netcdf, "_BLOCK_SIZE", 2**16)
    fit.save(tmp_path / "fit.nc")  # imports modules
    fit.to_idata()
    tracemalloc.start()
    try:
        fit.save(tmp_path / "fit.nc")
        fit.to_idata()
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < get_effects(fit).nbytes / 4
