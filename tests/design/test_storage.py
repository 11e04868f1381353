"""Serialisation of frames and encoders, including encoders saved by the previous release."""

import datetime
import json
import pickle
from dataclasses import replace
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bayesreg as br
from bayesreg.design.encoder import Encoder
from bayesreg.design.frames import deserialize_frame

# Written by commit 81b18f2: encoders of inputs that are now refused or read differently, with their arrays.
RELEASED_ENCODERS = Path(__file__).with_name("released_encoders.jsonl").read_text().splitlines()


@pytest.mark.parametrize("saved", list(map(json.loads, RELEASED_ENCODERS)), ids=lambda saved: saved["name"])
def test_released_encoder_gives_its_original_arrays(saved, write_file):
    encoder = Encoder.from_json(saved["encoder"])
    tables = {
        "expected": deserialize_frame(saved["arrays"], saved["frame"]),
        "expected_from_csv": write_file(saved["csv"]),
    }
    for key, table in tables.items():
        for loaded in encoder, Encoder.from_json(encoder.to_json()):
            design, expected = loaded.encode_table(table, response=True), saved[key]
            assert_allclose(design.X, expected["X"], rtol=0, atol=1e-14)
            assert_array_equal(design.y, expected["y"])
            assert_array_equal(design.time, expected["time"])
            assert [group.index.tolist() for group in design.groups] == expected["groups"]


SURROGATES = pd.Index(["a\udc80", "b\udcff", "c"], dtype=object)
DAY = datetime.date(2024, 1, 1)


@pytest.mark.parametrize(
    ("index", "expected"),
    [
        (SURROGATES, None),
        (pd.CategoricalIndex(SURROGATES), None),
        (pd.MultiIndex(levels=[SURROGATES, [1]], codes=[[0, 1, 2], [0, 0, 0]]), None),
        (pd.Index([1, 2, 3], name="n\udc80"), None),
        (pd.Index([10**400, 1, "a"], dtype=object), None),
        (pd.Index([10**400, 1, 2], dtype=object), None),
        (pd.Index([2**64 - 1, 1, 2], dtype="uint64"), None),
        (pd.Index([[1], b"\xff", Decimal("1.5")], dtype=object), ["[1]", "b'\\xff'", "1.5"]),
        (pd.CategoricalIndex([DAY, str(DAY), "a"]), [str(DAY), str(DAY), "a"]),
        (pd.Index([1j, 2j, 3j]), ["1j", "2j", "3j"]),
    ],
    ids=range(10),
)
def test_any_index_is_loaded(index, expected, build_design, reload_design):
    loaded = reload_design(build_design("y ~ x", pd.DataFrame({"y": [1.0, 2, 4], "x": np.arange(3)}, index)))
    assert (loaded.frame.index.tolist(), loaded.frame.index.names) == (
        expected or index.tolist(),
        index.names,
    )


def test_labels_with_lone_surrogates_stay_distinct(build_design, reload_design):
    design = build_design("y ~ 0 + g", {"y": [1, 2, 4], "g": SURROGATES.to_numpy()})
    assert_array_equal(reload_design(design).X, np.eye(3))


def test_replace_encoding_changes_only_the_levels_and_states(build_design):
    table = pd.DataFrame({"y": [1.0, 2, 4], "x": [0.0, 1, 2], "f": ["a", "b", "b"], "g": ["u", "u", "v"]})
    encoder = build_design("y ~ center(x) + f + (1 | g)", table).encoder
    original = encoder.to_json()
    inputs = {**encoder.inputs, "f": replace(encoder.inputs["f"], levels=("b", "c", "a"))}
    replaced = encoder.replace_encoding(inputs, {"center(x)": {"center": 10.0, "scale": 1.0}}, ())
    for item in replaced, pickle.loads(pickle.dumps(replaced)):
        assert item.mean.names == ("Intercept", "center(x)", "f[T.c]", "f[T.a]")
        assert item.groups[0].levels == ("u", "v")
        assert_array_equal(item.encode_table(table).X, [[1, -10, 0, 1], [1, -9, 0, 0], [1, -8, 0, 0]])
    assert encoder.to_json() == original


@pytest.mark.parametrize("encoding", ["text", "[]", '{"inputs": {"x": {"kind": 1}}, "states": {}}'])
def test_invalid_carried_encoding_is_rejected(encoding):
    prior = br.priors.MvNormal(mu=[0], cov=[[1]], encoding=encoding)
    with pytest.raises(br.InputError, match="not one from `to_prior`"):
        br.prior_table("y ~ center(x)", {"y": [1.0, 2, 4], "x": [0.0, 1, 2]}, prior=prior)
