"""The graphs' log densities and gradients equal a stored snapshot, so a refactoring changes no posterior."""

import json

import numpy as np
import pytest

from tests.fixtures.density_snapshot import MODELS, SNAPSHOT_PATH, evaluate_graph


@pytest.mark.parametrize("name", MODELS)
def test_log_density_and_gradient_equal_the_snapshot(name):
    expected, result = json.loads(SNAPSHOT_PATH.read_text())[name], evaluate_graph(MODELS[name])
    assert result.keys() == expected.keys()
    for variable, values in expected.items():
        np.testing.assert_allclose(result[variable], values, rtol=1e-9, atol=1e-9, err_msg=variable)
