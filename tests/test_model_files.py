from pathlib import Path

import jsonschema
import numpy as np
import pandas as pd
import pytest

import bayesreg as br
from bayesreg.batch.schema import build_json_schema
from bayesreg.io.yaml_text import read_yaml
from bayesreg.resolve import prepare_model

MODELS = Path(__file__).parents[1] / "models"
FILES = sorted(MODELS.glob("*.yaml"))
SLOPE = 2.0


def simulate_rows(model, n=120):
    """Return rows for `model`, in which the slope of x is `SLOPE` on the link's scale."""
    rng = np.random.default_rng(1)
    x, exposure, group = rng.uniform(-1, 1, n), rng.uniform(1, 5, n), np.arange(n) % 10
    predictor = 0.5 + SLOPE * x
    probability, mean = (
        1 / (1 + np.exp(-predictor)),
        np.exp(predictor) * (exposure if "exposure" in model.formula else 1),
    )
    responses = {
        "bernoulli": rng.binomial(1, probability),
        "ordinal": np.digitize(predictor, [0, 1]),
        "categorical": np.digitize(predictor, [0, 1]),
        "binomial": rng.binomial(10, probability),
        "beta": rng.beta(20 * probability, 20 * (1 - probability)),
        "poisson": rng.poisson(mean),
        "negative_binomial": rng.poisson(mean * rng.gamma(3, 1 / 3, n)),
        "gamma": mean * rng.gamma(5, 1 / 5, n),
        "log_normal": mean * rng.lognormal(0, 0.4, n),
    }
    responses |= {"beta_binomial": responses["binomial"], "ordered_beta": responses["beta"].round(1)}
    kind = model.likelihood.kind.removeprefix("zero_inflated_").removeprefix("hurdle_")
    y = responses.get(kind, predictor + rng.normal(0, 0.5, n))
    if model.censored and model.censored.event:
        return pd.DataFrame({"y": responses["gamma"], "x": x, "event": group > 2})
    others = {"trials": 10, "exposure": exposure, "se": 0.5, "t": range(n), "group": group, "study": range(n)}
    others |= {"day": pd.date_range("2024-01-01", periods=n, freq="3D")}
    others |= {"level": np.array(["low", "medium", "high"])[group % 3]}
    noise = {f"z{k}": rng.normal(size=n) for k in range(5)}
    return pd.DataFrame({"y": y, "x": x} | (noise if "." in model.formula else others))


@pytest.fixture(scope="module")
def validator():
    return jsonschema.Draft202012Validator(build_json_schema("model"))


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.stem)
def test_each_file_has_a_comment_and_resolves(file, validator):
    assert file.read_text().startswith("# ")
    validator.validate(read_yaml(file).data)
    model = br.load_model(file)
    resolved, design = prepare_model(model, simulate_rows(model))
    assert len(design) == 120
    assert resolved.mean.size == len(design.encoder.mean.names)


def test_there_is_a_file_for_each_shrinkage_prior_and_likelihood():
    models = [br.load_model(file) for file in FILES]
    shrinkage = {"mixture", "spike_slab", "horseshoe", "r2d2", "ridge", "lasso", "ard"}
    assert {model.prior.kind for model in models if model.prior} >= shrinkage
    assert len({model.likelihood.kind for model in models}) == 26


@pytest.mark.parametrize("name", ["linear", "robust"])
def test_a_file_recovers_the_slope(name):
    model = br.load_model(MODELS / f"{name}.yaml")
    slope = br.fit(model, simulate_rows(model), seed=1).summary().loc["x"]
    assert abs(slope["mean"] - SLOPE) < 3 * slope["sd"] < 0.4


@pytest.mark.parametrize(
    ("text", "location"),
    [
        ("missing: drop\nformula: y ~ open('made', 'w')", "line 2: formula"),
        (
            "formula: y ~ x\nlikelihood:\n  kind: normal\n  sigma: ~ open('made', 'w')",
            "line 4: likelihood.sigma",
        ),
    ],
)
def test_a_formula_that_calls_code_is_refused_on_loading(text, location, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("model.yaml").write_text(text)
    with pytest.raises(br.InputError, match=f"model.yaml, {location}: A formula cannot run other code"):
        br.load_model("model.yaml")
    assert not Path("made").exists()
