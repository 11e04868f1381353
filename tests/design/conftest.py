import json

import numpy as np
import pandas as pd
import pytest

from bayesreg.design.encoder import Encoder
from bayesreg.design.frames import deserialize_frame, serialize_frame
from bayesreg.design.learning import make_design
from bayesreg.design.request import Request


@pytest.fixture(scope="session")
def table():
    rng = np.random.default_rng(0)
    row_count = 48
    return pd.DataFrame(
        {
            "y": rng.uniform(0.1, 0.9, row_count),
            "x": rng.normal(size=row_count),
            "z": rng.uniform(1, 5, row_count),
            "w": rng.integers(1, 4, row_count),
            "k": rng.permutation(np.arange(row_count) % 4 * 4 + 2),
            "a": rng.permutation(list("pqr") * 16),
            "b": rng.permutation(list("uv") * 24),
            "c": rng.permutation(list("efgh") * 12),
            "my col": rng.uniform(1, 2, row_count),
        }
    )


@pytest.fixture(scope="session")
def build_design():
    def build_from_formula(formula, data, read=None, levels=None, **request):
        return make_design(Request(formula, **request), data, read, levels)

    return build_from_formula


@pytest.fixture
def write_file(tmp_path):
    def write_text(text, name="table.csv", encoding="utf-8"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(text.encode(encoding))
        return path

    return write_text


@pytest.fixture(scope="session")
def solve_least_squares():
    def solve_design(design):
        return np.linalg.lstsq(design.X, design.y)[0]

    return solve_design


@pytest.fixture(scope="session")
def reload_design():
    def restore_design(design):
        """Return the design that loading a saved fit rebuilds."""
        arrays, metadata = serialize_frame(design.frame)
        stored_encoder, metadata = json.loads(json.dumps([design.encoder.to_json(), metadata]))
        return Encoder.from_json(stored_encoder).encode_table(
            deserialize_frame(arrays, metadata), response=True
        )

    return restore_design
