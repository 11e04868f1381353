"""Adding rows to a result, and a closed form that starts from no rows."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from scipy import stats

import bayesreg as br
from bayesreg import likelihoods, priors
from bayesreg.results.updating import prepare_update
from tests.factories import build_fit, simulate_line

MODEL = br.Model(
    "y ~ x",
    prior=priors.Normal(mu=1, sigma=2),
    intercept_prior=priors.Normal(mu=0, sigma=3),
    likelihood=likelihoods.Normal(sigma=1),
)
ROWS = simulate_line(24).assign(
    level=pd.Categorical(list("bac") * 8, list("bac")),
    text=list("uv") * 12,
    site=[f"s{index // 2}" for index in range(24)],
    number=np.arange(24) // 2,
    w=[1, 2, 3] * 8,
    day=pd.date_range("2024-03-20", periods=24),
)
ROWS["local_day"] = ROWS["day"].dt.tz_localize("Europe/Paris")


def test_loaded_fit_updates_to_the_posterior_of_all_rows(tmp_path):
    br.fit("y ~ x", ROWS[:8], seed=3).save(tmp_path / "first.nc")
    first = br.load_fit(tmp_path / "first.nc")
    updated, expected = first.update(ROWS[8:]), br.exact("y ~ x", ROWS).summary()
    assert (first.n_rows, updated.n_rows, updated.settings) == (8, 24, first.settings)
    table = updated.summary()
    assert (abs(table["mean"] - expected["mean"]) < 4 * table["mcse_mean"]).all()
    assert_frame_equal(table, br.fit("y ~ x", ROWS, seed=3).summary())
    assert first.update(ROWS[8:], draws=1200, chains=2).draws.values["coef"].shape == (2, 1200, 2)


def test_streamed_fit_updates_to_the_posterior_of_all_rows(tmp_path):
    ROWS[:8].to_csv(tmp_path / "first.csv", index=False)
    updated = br.fit("y ~ x", tmp_path / "first.csv", stream=True, seed=3).update(ROWS[8:])
    table, expected = updated.summary(), br.exact("y ~ x", ROWS).summary()
    assert updated.n_rows == 24
    assert (abs(table["mean"] - expected["mean"]) < 4 * table["mcse_mean"]).all()


@pytest.mark.parametrize(
    ("formula", "fields"),
    [
        ("y ~ x + (x | site)", {}),
        ("y ~ x + (1 | number) + (1 | site:text)", {}),
        ("y ~ text + (1 | text:site)", {"likelihood": {"kind": "normal", "sigma": "~ (1 | site)"}}),
        ("y ~ x", {"weights": {"column": "w", "kind": "survey"}}),
        ("y ~ x", {"weights": "w", "missing": "drop"}),
        ("y ~ x + local_day", {"noise": {"kind": "ar1", "time": "day"}}),
    ],
)
def test_update_has_the_priors_and_rows_of_one_fit(formula, fields):
    rows = ROWS.assign(x=ROWS["x"].mask(ROWS.index.isin([8, 15]))) if "missing" in fields else ROWS
    resolved, design = prepare_update(build_fit(formula, rows[:9], {}, **fields), rows[9:], None)
    expected = build_fit(formula, rows, {}, **fields)
    assert resolved == expected.resolved
    assert_frame_equal(design.frame, expected.design.frame)
    assert (design.n_dropped, design.encoder.groups) == (expected.n_dropped, expected.design.encoder.groups)
    for name in ("X", "y", "positions", "weights", "time"):
        assert_array_equal(getattr(design, name), getattr(expected.design, name))
    for group, expected_group in zip(design.groups, expected.design.groups, strict=True):
        assert_array_equal(group.index, expected_group.index)


def test_new_groups_follow_a_declared_order():
    first = ROWS[:4].assign(site=pd.Categorical(ROWS["site"][:4], ["s1", "s0"]))
    _, design = prepare_update(build_fit("y ~ x + (1 | site)", first, {}), ROWS[4:8], None)
    levels = np.array(design.encoder.groups[0].levels)
    assert levels.tolist() == ["s1", "s0", "s2", "s3"]
    assert_array_equal(levels[design.groups[0].index], ROWS["site"][:8])


def test_rows_without_labels_are_numbered_on():
    updated = br.exact(MODEL, {"x": [0, 1], "y": [1, 2]}).update({"x": [2], "y": [3]})
    assert updated.predict().index.tolist() == [0, 1, 2]


def test_invalid_update_is_refused_before_sampling():
    fit = build_fit("y ~ x + site", ROWS[:8], {})
    for rows, options, message in [
        (ROWS[8:], {}, "no coefficient for"),
        (ROWS[:8].drop(columns="y"), {}, "'y'"),
        (ROWS[:8], {"draws": 0}, "draws"),
        (ROWS[:8], {"prior": "flat"}, "Unknown option"),
    ]:
        with pytest.raises(br.InputError, match=message):
            fit.update(rows, **options)


def test_no_rows_give_the_prior():
    prior = br.exact(MODEL, ROWS[:0], likelihood=likelihoods.Normal(sigma=priors.Gamma(alpha=4, beta=2)))
    assert_allclose(prior.summary()[["mean", "sd"]], [[0, 3], [1, 2], [2, 1]], atol=1e-8)
    assert (prior.n_rows, prior.log_evidence) == (0, pytest.approx(0, abs=1e-8))
    band = prior.band("x", grid=[2])
    assert_allclose(band[["hdi_low", "hdi_high"]].iloc[0], stats.norm(2, 5).interval(0.94))
    assert_allclose(band["pred_sd"], np.sqrt(25 + 5))
    assert_frame_equal(prior.update(ROWS[:0]).summary(), prior.summary())


@pytest.mark.parametrize(
    "fields",
    [
        {"formula": "y ~ x * level"},
        {"formula": "y ~ C(text, levels=['v', 'u']) + bs(x, knots=[0], lower_bound=-2, upper_bound=2)"},
        {"formula": "y ~ day", "read": {"date_origin": "2024-01-01"}},
        {"formula": "y ~ local_day", "read": {"date_origin": "2024-01-01"}},
        {"weights": "w"},
        {"noise": {"kind": "known_se", "column": "w"}},
        {"prior": priors.Normal(mu=0, sigma=priors.HalfNormal(sigma=2))},
        {"prior": priors.SpikeSlab(slab=2)},
        {
            "prior": priors.Normal(mu=0, sigma=2, times_noise=True),
            "likelihood": likelihoods.Normal(tau=priors.Gamma(alpha=3, beta=2)),
        },
    ],
)
def test_updates_from_no_rows_equal_one_fit(fields):
    updated = br.exact(MODEL, ROWS[:0], **fields).update(ROWS[:1]).update(ROWS[1:])
    expected = br.exact(MODEL, ROWS, **fields)
    assert_frame_equal(updated.summary(), expected.summary())
    assert updated.log_evidence == pytest.approx(expected.log_evidence)


def test_empty_columns_without_a_dtype_are_numeric(tmp_path):
    (tmp_path / "header.csv").write_text("x,y\n")
    for table in ({"x": [], "y": []}, pd.DataFrame(columns=["x", "y"]), tmp_path / "header.csv"):
        assert_allclose(br.exact(MODEL, table).update(ROWS).mean, br.exact(MODEL, ROWS).mean)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"intercept_prior": None, "likelihood": "normal"}, "priors of 'Intercept', 'sigma'"),
        ({"prior": "ridge"}, "priors of 'x'"),
        ({"prior": "flat"}, "flat prior is improper"),
        ({"formula": "y ~ text"}, "levels of 'text'"),
        ({"formula": "y ~ scale(x)"}, r"learn scale\(x\)"),
        ({"formula": "y ~ bs(x, df=4)"}, r"learn bs\(x"),
        ({"formula": "y ~ day"}, "date_origin"),
        ({"noise": {"kind": "ar1", "time": "day", "rho": 0.5}}, "time step"),
        ({"noise": {"kind": "covariance", "matrix": np.eye(2)}}, "covariance"),
    ],
)
def test_what_needs_rows_is_refused(fields, message):
    with pytest.raises(br.InputError, match=message):
        br.exact(MODEL, ROWS[:0], **fields)


def test_dropping_every_row_is_an_error():
    with pytest.raises(br.InputError, match="every row has a missing value"):
        br.exact(MODEL, ROWS.assign(x=np.nan), missing="drop")
