import io
import json
import resource
from pathlib import Path

import arviz
import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure

import bayesreg as br
from bayesreg.results.storage import deserialize_fit, serialize_fit
from tests.factories import DRAW_COUNT, build_exact_fit, build_fit, simulate_line


def simulate_table():
    data = simulate_line(24).assign(
        g=["a/b", "<b>", "NA", "é"] * 6,
        n=30,
        count=np.arange(24) % 7,
        day=pd.date_range("2020-01-01", periods=24, freq="MS"),
        w=np.arange(1, 25) / 4,
        hit=["no", "yes", "yes"] * 8,
        private="not for the file",
    )
    return data.set_axis([f"r{k // 2}" for k in range(24)])


MODELS = [
    (
        "y ~ scale(x) + poly(w, 2) + g + day",
        {"weights": {"column": "count", "kind": "frequency"}, "prior": "horseshoe"},
    ),
    ("log(w) ~ bs(x, df=4) + (x | g)", {"likelihood": {"kind": "student_t", "sigma": "~ x"}}),
    ("count ~ x + offset(log(w)) + (1 | g:hit)", {"likelihood": {"kind": "binomial", "trials": "n"}}),
    ("hit ~ I(x / w)", {"likelihood": "bernoulli"}),
    ("y ~ x", {"noise": {"kind": "ar1", "time": "day", "series": "hit"}}),
    ("y ~ x", {"noise": {"kind": "covariance", "matrix": np.eye(24) + 0.5}}),
    ("y ~ 1", {"noise": {"kind": "known_se", "column": "w"}}),
    ("y ~ x + w", {"prior": "spike_slab"}),
    (
        "y ~ x + (1 | hit)",
        {"likelihood": {"kind": "normal", "sigma": "~ scale(w) + offset(log(w)) + (x | g) + (1 | hit)"}},
    ),
]


@pytest.fixture
def saved(tmp_path):
    build_exact_fit(simulate_line()).save(tmp_path / "fit.nc")
    return tmp_path / "fit.nc"


def edit_header(path, change):
    with h5py.File(path, "r+") as file:
        file.attrs["bayesreg"] = change(file.attrs["bayesreg"])


@pytest.mark.parametrize(("formula", "fields"), MODELS)
def test_a_loaded_fit_gives_identical_outputs(tmp_path, formula, fields):
    data, path = simulate_table(), tmp_path / "new directory" / "fit.nc"
    data.iloc[3, [0, 1]] = np.nan
    indicators = (np.random.default_rng(0).random((DRAW_COUNT, 2)) < 0.001).astype(np.int8)
    values = {"component": indicators} if fields.get("prior") == "spike_slab" else {}
    fit = build_fit(formula, data, values, missing="drop", **fields)
    fit.save(path)
    loaded, new = br.load_fit(path), data.dropna().tail(5).assign(day=pd.Timestamp("2022-03-01"))
    assert (loaded.resolved, loaded.settings, loaded.notes) == (fit.resolved, fit.settings, fit.notes)
    assert repr(loaded) == repr(fit)
    for compute_output in (
        lambda f: f.summary(),
        lambda f: f.predict(),
        lambda f: f.predict(new),
        lambda f: f.prior_table,
    ):
        pd.testing.assert_frame_equal(compute_output(loaded), compute_output(fit), check_exact=True)
    groups = {"log_likelihood": True, "posterior_predictive": True}
    xr.testing.assert_identical(loaded.to_idata(**groups), fit.to_idata(**groups))
    assert b"not for the file" not in path.read_bytes()

    with arviz.from_netcdf(path, engine="h5netcdf") as tree:
        for name in ("posterior", "sample_stats", "observed_data"):
            xr.testing.assert_equal(tree[name].to_dataset(), fit.idata[name].to_dataset())


@given(st.lists(st.text(st.characters(categories=["L", "N", "P", "S"]), min_size=1), min_size=2, max_size=4))
def test_any_labels_round_trip(tmp_path_factory, labels):
    data = simulate_line(12).assign(g=np.resize([f"{k}\0{label}" for k, label in enumerate(labels)], 12))
    fit, path = build_fit("y ~ g + (0 + x | g)", data, {}), tmp_path_factory.mktemp("labels") / "fit.nc"
    fit.save(path)
    assert br.load_fit(path).predict(data).equals(fit.predict(data))


def test_an_index_that_is_not_valid_unicode_round_trips(tmp_path):
    index = pd.Index(["a\udc80", 10**400, *range(28)], dtype=object, name="n\udc80")
    build_fit("y ~ x", simulate_line().set_axis(index), {}).save(tmp_path / "fit.nc")
    pd.testing.assert_index_equal(br.load_fit(tmp_path / "fit.nc").predict().index, index)


def test_a_matrix_of_predictors_round_trips(tmp_path):
    X = np.random.default_rng(0).normal(size=(30, 3))
    fit = build_fit("y ~ X", {"X": X, "y": simulate_line().y}, {})
    fit.save(tmp_path / "fit.nc")
    assert br.load_fit(tmp_path / "fit.nc").predict({"X": X}).equals(fit.predict({"X": X}))


def test_a_streamed_fit_round_trips_and_rejects_outputs_that_need_every_row(tmp_path):
    simulate_line(6000).to_parquet(tmp_path / "rows.parquet")
    fit = br.fit("y ~ x", tmp_path / "rows.parquet", stream=True, seed=1)
    fit.save(tmp_path / "fit.nc")
    loaded = br.load_fit(tmp_path / "fit.nc")
    np.testing.assert_array_equal(loaded.design.streamed.r_factor, fit.design.streamed.r_factor)
    assert loaded.predict(simulate_line()).equals(fit.predict(simulate_line()))
    assert loaded.n_rows == 6000
    assert "a sample of" in repr(loaded)
    for method in (loaded.loo, loaded.kfold, loaded.r2, loaded.slopes, loaded.prior_sensitivity):
        with pytest.raises(br.InputError, match="needs every row"):
            method()


def test_a_loaded_fit_plots_and_refits(tmp_path):
    data = simulate_line()
    data.loc[7] = [15.0, 27.0]
    fit = build_exact_fit(data)
    fit.save(tmp_path / "fit.nc")
    loaded = br.load_fit(tmp_path / "fit.nc")
    assert loaded.loo().refitted.any()
    assert loaded.loo().elpd == fit.loo().elpd
    assert loaded.plot_band("x", ax=Figure().subplots()).get_xlabel() == "x"


def test_the_header_names_the_seed_and_the_versions(saved):
    with h5py.File(saved) as file:
        header = json.loads(file.attrs["bayesreg"])
    assert (header["format_version"], header["settings"]["seed"]) == (3, 1)
    assert header["versions"]["numpy"] == np.__version__


@pytest.mark.parametrize("fraction", [0, 0.01, 0.5, 0.999])
def test_a_truncated_file_is_rejected(saved, fraction):
    saved.write_bytes(saved.read_bytes()[: int(fraction * saved.stat().st_size)])
    with pytest.raises(br.InputError, match=r"fit\.nc: it is cut short"):
        br.load_fit(saved)


def test_other_files_are_rejected(tmp_path):
    build_exact_fit(simulate_line()).idata.to_netcdf(tmp_path / "arviz.nc", engine="h5netcdf")
    simulate_line().to_csv(tmp_path / "rows.csv")
    for name, message in [
        ("arviz.nc", "not one that bayesreg saved"),
        ("rows.csv", "not a saved fit"),
        ("missing.nc", "no file"),
    ]:
        with pytest.raises(br.InputError, match=message):
            br.load_fit(tmp_path / name)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text.replace('"format_version": 3', '"format_version": 4'), "Upgrade bayesreg"),
        (lambda text: text[:100], "damaged"),
        (lambda text: text.replace('"n_dropped": 0', '"n_dropped": "none"'), r"(?s)damaged.*n_dropped"),
        (lambda text: text.replace('"label"', '"title"'), r"(?s)damaged.*blocks\.0\.title"),
        (lambda text: text.replace("y ~ x", "y ~ x + I(x**2)", 1), "does not match"),
    ],
)
def test_a_newer_or_damaged_header_is_rejected(saved, change, message):
    edit_header(saved, change)
    with pytest.raises(br.InputError, match=message):
        br.load_fit(saved)


def test_a_saved_formula_cannot_run_code(saved, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    edit_header(saved, lambda text: text.replace("y ~ x", "y ~ x + open('ran', 'w')"))
    with pytest.raises(br.InputError, match="open"):
        br.load_fit(saved)
    assert not Path("ran").exists()


def test_draws_must_be_in_the_file_itself(saved, tmp_path):
    build_exact_fit(simulate_line()).save(tmp_path / "other.nc")
    with h5py.File(saved, "r+") as file:
        del file["posterior"]
        file["posterior"] = h5py.ExternalLink(tmp_path / "other.nc", "posterior")
    with pytest.raises(br.InputError, match="not stored in the file"):
        br.load_fit(saved)


def test_a_failed_write_leaves_the_existing_file_intact(saved):
    before, fit = saved.read_bytes(), build_exact_fit(simulate_line(seed=1))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(br.BayesregError, match="File too large"):
        try:
            resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))  # fails as a full disk would
            fit.save(saved)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]


def test_a_file_of_format_1_still_opens():
    directory = Path(__file__).parents[1] / "fixtures"
    fit, expected = br.load_fit(directory / "format_1.nc"), pd.read_csv(directory / "format_1.csv")
    predictions = expected.drop(columns=["x", "f", "g"])
    pd.testing.assert_frame_equal(fit.predict(expected)[predictions.columns], predictions, rtol=1e-9)
    assert (fit.n_rows, fit.n_dropped, fit.settings.seed) == (47, 1, 1)
    assert list(fit.summary().index) == [
        "Intercept",
        "scale(x)",
        "f[T.v]",
        "f[T.w]",
        "sigma",
        "sd(Intercept | g)",
    ]


def test_a_quantile_fit_of_format_1_keeps_its_priors_weights_and_draws(tmp_path):
    directory = Path(__file__).parents[1] / "fixtures"
    expected = pd.read_csv(directory / "format_1_quantile.csv", index_col=0)
    br.load_fit(directory / "format_1_quantile.nc").save(tmp_path / "again.nc")
    for path in (directory / "format_1_quantile.nc", tmp_path / "again.nc"):
        fit = br.load_fit(path)
        pd.testing.assert_frame_equal(fit.summary().join(fit.prior_table["prior"]), expected, rtol=1e-9)
        assert "assume that the noise is asymmetric Laplace" in str(fit)
        assert np.isfinite(fit.loo().elpd)


@pytest.mark.parametrize("array", ["posterior/coef", "posterior/sigma", "training/floats", None])
def test_a_flipped_bit_is_rejected(tmp_path, array):
    path = tmp_path / "fit.nc"
    build_fit("y ~ x", simulate_line(), {}).save(path)
    image = bytearray(path.read_bytes())
    with h5py.File(path) as file:
        offset = file[array].id.get_offset() if array else image.index(b'"seed": 1') + 8
    image[offset] ^= 1
    path.write_bytes(image)
    with pytest.raises(br.InputError, match=r"damaged.*checksum"):
        br.load_fit(path)


def test_the_bytes_of_a_fit_are_its_file(saved):
    content = serialize_fit(br.load_fit(saved))
    assert content == saved.read_bytes()
    assert deserialize_fit(br.Fit, io.BytesIO(content)).predict().equals(br.load_fit(saved).predict())
