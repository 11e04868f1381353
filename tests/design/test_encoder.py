"""New rows get the training rows' encoding, before and after storage."""

import json
import pickle
from datetime import timedelta, timezone

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from bayesreg.design.encoder import Encoder
from bayesreg.design.frames import deserialize_frame, serialize_frame
from bayesreg.design.learning import infer_shared_encoding, make_design
from bayesreg.design.request import Request
from bayesreg.errors import InputError
from bayesreg.io.read_options import ReadOptions

FULL_FORMULA = (
    "scale(log(y)) ~ scale(x)*a + poly(z, 2) + bs(x, df=5) + cr(z, df=3, constraints='center') "
    "+ C(k, contr.sum) + offset(center(z)) + (x + b | c) + (1 | k:b)"
)


@pytest.fixture(scope="module")
def full_design(table, build_design):
    return build_design(
        FULL_FORMULA, table, parameter_formulas={"sigma": "~ scale(z) + b"}, columns={"weights": "w"}
    )


def round_trip_json(data):
    return json.loads(json.dumps(data, allow_nan=False))


def list_arrays(design):
    groups = [array for group in design.groups for array in (group.index, group.matrix)]
    return [design.X, design.offset, design.predictors["sigma"].matrix, *groups]


@given(st.lists(st.integers(0, 47), max_size=60))
def test_row_encoding_is_independent_of_other_rows(full_design, table, rows):
    new = table.iloc[rows, ::-1].drop(columns=["y", "w"])
    encoded = full_design.encoder.encode_table(new)
    assert encoded.y is None
    assert encoded.frame.index.equals(new.index)
    for actual, expected in zip(list_arrays(encoded), list_arrays(full_design.take_rows(rows)), strict=True):
        assert_allclose(actual, expected, atol=1e-14)


def test_storage_reproduces_the_design_exactly(full_design):
    stored, metadata = serialize_frame(full_design.frame)
    frame = deserialize_frame(stored, round_trip_json(metadata))
    for encoder in (
        Encoder.from_json(round_trip_json(full_design.encoder.to_json())),
        pickle.loads(pickle.dumps(full_design.encoder)),
    ):
        restored = encoder.encode_table(frame, response=True)
        assert (encoder.mean, encoder.groups, encoder.response) == (
            full_design.encoder.mean,
            full_design.encoder.groups,
            full_design.encoder.response,
        )
        for actual, expected in zip(
            [restored.y, *list_arrays(restored)], [full_design.y, *list_arrays(full_design)], strict=True
        ):
            assert_array_equal(actual, expected)


@pytest.mark.parametrize("zone", ["dateutil/Europe/Paris", timezone(timedelta(hours=2), "CEST")], ids=str)
def test_index_in_a_nonstandard_zone_round_trips(zone):
    frame = pd.DataFrame({"y": [1.0, 2]}, index=pd.date_range("2024-03-30", periods=2, tz=zone))
    assert (deserialize_frame(*serialize_frame(frame)).index == frame.index).all()


@pytest.mark.parametrize(
    "index",
    [
        pd.Index([5, 5, 2**60], name="id"),
        pd.Index(["a/b", None, "é"]),
        pd.date_range("2024-03-30", periods=3, tz="Europe/Paris", name="day"),
        pd.date_range("2024-03-30", periods=3, tz="+05:30"),
        pd.period_range("2024-01", periods=3, freq="M"),
        pd.MultiIndex.from_arrays([["a", "a", "b"], [0.5, 1.5, 2.5]], names=["site", None]),
        pd.CategoricalIndex(["u", "v", "u"]),
        pd.to_timedelta([1, 2, 3], "h"),
    ],
    ids=lambda index: type(index).__name__,
)
def test_frame_round_trips_through_arrays(index, build_design):
    dates = pd.to_datetime(["2020-01-01 10:00", "1600-01-01 00:00", "2021-01-01 00:00"])
    data = pd.DataFrame({"y": [1.0, 2, 3], "a/b <c>": ["=1", "NA", "=1"], "d": dates}).set_axis(index)
    frame = build_design("y ~ .", data).frame
    stored, metadata = serialize_frame(frame)
    assert {array.dtype.kind for array in stored.values()} <= {"f", "i"}
    pd.testing.assert_frame_equal(
        deserialize_frame(stored, round_trip_json(metadata)), frame, check_freq=False
    )


def test_saved_formula_is_validated_on_load(full_design, tmp_path):
    saved = full_design.encoder.to_json()
    saved["request"]["formula"] = f"y ~ open({str(tmp_path / 'made')!r}, 'w')"
    with pytest.raises(InputError, match="cannot run other code"):
        Encoder.from_json(saved)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "overrides", [{"inputs": {}}, {"states": {}}, {"names": []}, {"group_levels": []}, {"request": 1}]
)
def test_corrupt_encoder_is_rejected(full_design, overrides):
    with pytest.raises(InputError):
        Encoder.from_json(full_design.encoder.to_json() | overrides)


@pytest.mark.parametrize(
    "rhs", ["scale(x)", "center(x)", "poly(x, 3)", "bs(x, df=7)", "cr(x, 4, constraints='center')"]
)
def test_weights_count_as_repeated_rows(rhs, table, build_design):
    table = table.assign(w=table.w - 1)
    weighted = build_design(f"y ~ {rhs}", table, columns={"weights": "w"})
    repeated = build_design(f"y ~ {rhs}", table.loc[table.index.repeat(table.w)])
    assert_allclose(np.repeat(weighted.X, table.w, axis=0), repeated.X, atol=1e-12)


def test_weights_that_sum_to_one_still_scale(table, build_design):
    request = {"columns": {"weights": "w"}, "weight_kind": "frequency"}
    X = build_design("y ~ scale(x) + bs(z, df=5)", table.assign(w=1 / 48), **request).X
    assert 0.5 < X[:, 1].std() < 1.5
    assert_allclose(X[:, 2:], build_design("y ~ 0 + bs(z, df=5)", table).X, atol=1e-12)


@pytest.mark.parametrize("rhs", ["bs(z, df=5)", "cr(z, df=4)"])
def test_splines_extrapolate_linearly(rhs, table, build_design):
    encoder = build_design(f"y ~ {rhs}", table).encoder
    inside, edge, near, far = encoder.encode_table({"z": table.z.max() + np.array([-1e-7, 0, 1, 10])}).X
    assert_allclose(near - edge, (edge - inside) / 1e-7, atol=1e-5)
    assert_allclose(far - edge, 10 * (near - edge), atol=1e-10)


@pytest.mark.parametrize(
    "new", [[3, 1], [3.0, 1.0], [" 3", "1.0"], pd.Categorical([3, 1]), pd.array([3, 1], "Int8")]
)
@pytest.mark.parametrize("term", ["g", "C(g)"])
def test_level_matches_in_any_dtype(term, new, build_design):
    encoder = build_design(f"y ~ {term}", {"y": np.arange(6), "g": list("123123")}).encoder
    assert_array_equal(encoder.encode_table({"g": new}).X, [[1, 0, 1], [1, 0, 0]])


@pytest.mark.parametrize(
    ("trained", "new"), [(308, "308"), ("308", 308), (308, 308.0), ("0308", 308), (True, "TRUE")]
)
def test_group_matches_in_any_dtype(trained, new, build_design):
    design = build_design("y ~ (1 | g)", {"y": [1, 2], "g": [trained, type(trained)(0)]})
    (group,) = design.encoder.encode_table({"g": [new]}).groups
    assert (group.index[0], group.new_levels) == (design.groups[0].index[0], ())


def test_unseen_level_is_rejected(table, build_design):
    encoder = build_design("y ~ a + C(k)", table).encoder
    with pytest.raises(InputError, match=r"'a' has the level 's' in row 2 .*'p', 'q', 'r'"):
        encoder.encode_table({"a": ["p", "s"], "k": 2})
    with pytest.raises(InputError, match="'k' has the level '3'"):
        encoder.encode_table({"a": "p", "k": 3})


def test_unseen_groups_follow_the_known_ones(table, build_design):
    encoder = build_design("y ~ (1 | a)", table).encoder
    (group,) = encoder.encode_table({"a": ["t", "q", "s", "T"]}).groups
    assert group.index.tolist() == [3, 1, 4, 3]
    assert group.new_levels == ("T", "s")
    assert encoder.encode_table(pd.DataFrame(index=range(3)), groups=False).X.shape == (3, 1)


def test_group_terms(table, build_design):
    design = build_design("y ~ x + (x || c) + (0 + z | k) + (1 | a/b)", table)
    terms = design.encoder.groups
    assert [(term.factor, term.columns, term.correlated) for term in terms] == [
        ("c", ("Intercept", "x"), False),
        ("k", ("z",), True),
        ("a", ("Intercept",), True),
        ("a:b", ("Intercept",), True),
    ]
    assert terms[1].levels == ("2", "6", "10", "14")
    assert_array_equal(np.array(terms[3].levels)[design.groups[3].index], table.a + ":" + table.b)
    assert_array_equal(design.groups[0].matrix, np.column_stack([np.ones(48), table.x]))


def test_colon_in_a_label_does_not_merge_groups(build_design):
    design = build_design("y ~ (1 | a:b)", {"y": [1, 2], "a": ["p:q", "p"], "b": ["r", "q:r"]})
    assert len(set(design.encoder.groups[0].levels)) == 2


def test_level_limit_applies_to_factors_and_not_to_groups(build_design):
    data = {"y": np.zeros(60_000), "id": np.arange(60_000) // 3}
    (group,) = build_design("y ~ (1 | id)", data).groups
    assert_array_equal(group.index, data["id"])
    assert group.matrix.shape == (60_000, 1)
    with pytest.raises(InputError, match="'id' has 20,000 levels"):
        build_design("y ~ C(id)", data)
    data |= {"a": data["id"] % 1000, "b": data["id"] % 11}
    with pytest.raises(InputError, match=r"C\(a\):C\(b\).*cells"):
        build_design("y ~ C(a):C(b)", data)


def test_fixed_levels_give_every_subset_the_same_columns(table):
    request = Request("b ~ a + C(k) + (1 | c)", binary=True)
    levels, _ = infer_shared_encoding(request, table, ReadOptions())
    assert levels == {"a": ("p", "q", "r"), "k": ("2", "6", "10", "14"), "b": ("u", "v")}
    rows = ((table.a != "p") & (table.k > 2) & (table.b == "u")).to_numpy()
    part, whole = (
        make_design(request, table[rows], levels=levels),
        make_design(request, table).take_rows(rows),
    )
    assert part.encoder.mean == whole.encoder.mean
    assert_array_equal(part.X, whole.X)
    assert not part.y.any()


def test_column_can_be_a_slope_and_labels(table):
    request = Request("y ~ k + C(k):x + (1 | k)")
    design = make_design(
        request, table[table.k > 2], levels=infer_shared_encoding(request, table, ReadOptions())[0]
    )
    assert design.encoder.mean.names[1:3] == ("k", "C(k)[2]:x")
    assert design.encoder.groups[0].levels == ("6", "10", "14")
    assert_array_equal(design.X[:, 1], table.k[table.k > 2])


def test_design_without_a_response(table):
    design = make_design(Request("log(absent) ~ x"), table, response=False)
    assert design.y is None
    assert Encoder.from_json(design.encoder.to_json()).response.label == "log(absent)"


def test_take_and_row_name(table, build_design):
    data = table.set_axis([f"r{i}" for i in range(48)]).assign(x=lambda t: t.x.mask(t.index == "r0"))
    design = build_design("y ~ x + (1 | a)", data, missing="drop")
    part = design.take_rows(slice(1, 4))
    assert np.shares_memory(part.X, design.X)
    assert part.positions.tolist() == [2, 3, 4]
    assert part.describe_row(0) == "row 3 (counting from 1; index r2)"
    assert_array_equal(part.y, part.frame.y)


@pytest.mark.parametrize(
    "lhs",
    [
        *(
            "y",
            "log(y)",
            "np.log1p(y)",
            "log10(y)",
            "log2(y)",
            "sqrt(y)",
            "logit(y)",
            "scale(y)",
            "I(y / 1000)",
        ),
        *(
            "log(y + 1)",
            "I(1 - y)",
            "I(-2 / y)",
            "I(y ** 0.25)",
            "center(log(100 * y))",
            "arcsinh(y)",
            "cbrt(y)",
        ),
    ],
)
def test_response_transform_is_inverted(lhs, table, build_design):
    design = build_design(f"{lhs} ~ x", table)
    response = design.encoder.response
    assert (response.column, response.transformed) == ("y", lhs != "y")
    assert_allclose(response.to_data_scale(design.y), table.y)
    up, down = (
        design.encoder.encode_table(table.assign(y=table.y + h), response=True).y for h in (1e-6, -1e-6)
    )
    assert_allclose(response.compute_log_jacobian(table.y), np.log(np.abs(up - down) / 2e-6), atol=1e-6)


@pytest.mark.parametrize("lhs", ["abs(y)", "I(y / z)", "I(y**2)", "I(y + log(y))", "I(y > 0.5)"])
def test_noninvertible_response_raises(lhs, table, build_design):
    response = build_design(f"{lhs} ~ x", table).encoder.response
    assert not response.invertible
    with pytest.raises(InputError, match="one-to-one"):
        response.to_data_scale(np.ones(2))


@pytest.mark.parametrize(
    ("values", "y", "success"),
    [
        ([0, 0, 0], [0, 0, 0], None),
        ([True, False, True], [1, 0, 1], None),
        (["1", "0", "1"], [1, 0, 1], None),
        (["yes", "no", "Yes "], [1, 0, 1], "yes"),
        (pd.Categorical(["dead", "alive", "dead"], ["dead", "alive"]), [0, 1, 0], "alive"),
        (pd.Categorical(["no"] * 3, ["no", "yes"]), [0, 0, 0], "yes"),
    ],
)
def test_binary_response(values, y, success, build_design):
    design = build_design("y ~ 1", {"y": values}, binary=True)
    assert design.y.tolist() == y
    assert design.encoder.response.success == success
    assert success is None or repr(success) in design.encoder.notes[-1]


@pytest.mark.parametrize("values", [["a", "b", "c"], ["a", "a", "a"]])
def test_labelled_response_needs_two_labels(values, build_design):
    with pytest.raises(InputError, match="two labels"):
        build_design("y ~ 1", {"y": values}, binary=True)


def test_missing_value_code_applies_to_new_rows(table, build_design):
    saved = round_trip_json(build_design("y ~ x", table, {"missing_values": [-999]}).encoder.to_json())
    with pytest.raises(InputError, match="Missing values"):
        Encoder.from_json(saved).encode_table({"x": [-999]})
