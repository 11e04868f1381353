import json

import numpy as np
import pandas as pd
import pytest

import bayesreg as br
from bayesreg.batch.scores import describe_unranked, rank_models, serialize_loo
from tests.factories import build_fit, draw_around, simulate_fit


def store_scores(fits):
    return json.loads(
        json.dumps({name: serialize_loo(fit.loo(), fit.design.positions) for name, fit in fits.items()})
    )


def build_normal_fit(data, slope=1.5, **fields):
    return build_fit("y ~ x", data, {"coef": draw_around([3, slope]), "sigma": 2.0}, **fields)


@pytest.mark.parametrize("difference", ["units", "rows", "weights", "conditioning"])
def test_unranked_model_reports_the_error_of_compare(difference):
    counts, data, _ = simulate_fit("negative_binomial")
    data = data.assign(w=2, lag=(data.y + data.x).shift(fill_value=0))
    if difference == "conditioning":
        data = data.assign(y=data.y + data.x)
    others = {
        "units": counts,
        "rows": build_normal_fit(data[1:]),
        "weights": build_normal_fit(data, weights="w"),
        "conditioning": build_fit("y ~ lag", data, {"coef": draw_around([3, 0]), "sigma": 2.0}),
    }
    fits = {
        "first": build_normal_fit(data, noise={"kind": "covariance", "matrix": np.eye(60) + 0.1}),
        "other": others[difference],
    }
    with pytest.raises(br.InputError) as error:
        br.compare(fits)
    records = store_scores(fits)
    assert not list(rank_models(records))
    assert describe_unranked(records).keys() == fits.keys()
    assert describe_unranked(records)["other"] == str(error.value)


def test_stored_survey_scores_keep_their_design_based_errors():
    data = simulate_fit("poisson")[1].assign(w=np.linspace(100, 900, 60))
    fits = {
        f"slope {slope}": build_normal_fit(data, slope, weights={"column": "w", "kind": "survey"})
        for slope in (0, 1)
    }
    (table,) = rank_models(store_scores(fits))
    pd.testing.assert_frame_equal(table.drop(columns="best"), br.compare(fits))


@pytest.mark.parametrize("formula", ["y ~ x", "y ~ x + (1 | g)"])
def test_stored_ar1_scores_use_the_conditioning_that_compare_chooses(formula):
    data = simulate_fit("poisson")[1].assign(t=range(60), g=np.arange(60) // 20)
    fits = {
        "ar1": build_normal_fit(data, noise={"kind": "ar1", "time": "t"}),
        "other": build_fit(formula, data, {"coef": draw_around([3, 1.5]), "sigma": 2.0}),
    }
    (table,) = rank_models(store_scores(fits))
    pd.testing.assert_frame_equal(table.drop(columns="best"), br.compare(fits))


def test_a_record_without_units_or_conditioning_is_ranked():
    observed = {"label": "y", "y": [1.0, 2.0], "log_jacobian": [0.0, 0.0], "discrete": False}
    observed |= {"weights": [1.0, 1.0], "index": [0, 1], "checksums": {"y": 17}}
    records = {
        name: {"observed": observed, "pointwise": [-1.0, score], "n_bad_k": 0}
        for name, score in [("a", -3.0), ("b", -2.0)]
    }
    (table,) = rank_models(records)
    assert table.elpd.to_dict() == {"b": -3, "a": -4}
    assert not describe_unranked(records)
    assert describe_unranked({"a": records["a"]}) == {"a": "No other model has a score."}
