import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bayesreg as br
from bayesreg import likelihoods, priors
from bayesreg.batch.config import read_config


@pytest.fixture
def load(tmp_path):
    def load(text, **fields):
        (tmp_path / "model.yaml").write_text(text, encoding="utf-8")
        return br.load_model(tmp_path / "model.yaml", **fields)

    return load


def test_a_file_equals_the_model_built_from_objects(load):
    text = """
formula: y ~ x + answer
likelihood: {kind: student_t, sigma: 1e-3}
prior: laplace
term_priors:
  no: {kind: normal, mu: 3, sigma: 0.1}
  1: flat
"""
    assert load(text) == br.Model(
        "y ~ x + answer",
        likelihood=likelihoods.StudentT(sigma=0.001),
        prior=priors.Laplace(),
        term_priors={"no": priors.Normal(mu=3, sigma=0.1), "1": priors.Flat()},
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("formula: y ~ x\npriors: laplace", "line 2: priors: .*Did you mean 'prior'"),
        ("formula: y ~ x\nprior:\n  kind: normal\n  sigam: 1", "line 4: prior.sigam: .*Did you mean 'sigma'"),
        ("formula: y ~ x\n\nlikelihood: poison", "line 3: .*Did you mean 'poisson'"),
        (
            "formula: y ~ x\nprior:\n kind: mixture\n components:\n - normal\n - {kind: normal, sigma: -1}",
            "line 6: prior.components.1.sigma: Must be above 0",
        ),
        ("formula: y ~ x\nprior: {kind: normal, times_noise: no}", "line 2: .*valid boolean"),
        ("formula: y ~ x\nlikelihood: poisson\nnoise: {kind: ar1, time: t}", "line 3: noise: "),
        ("prior: laplace", "needs a formula"),
        ("", "Expected a model's fields"),
        ("- y ~ x", "Expected a model's fields"),
    ],
)
def test_an_error_gives_the_file_the_line_and_the_nearest_name(load, text, message):
    with pytest.raises(br.InputError, match=f"model.yaml.*{message}"):
        load(text)


def test_keywords_complete_or_override_the_file(load):
    expected = br.Model("a ~ b", prior="laplace")
    assert load("prior: laplace", formula="a ~ b") == expected
    assert load("formula: y ~ x\nprior: laplace", formula="a ~ b") == expected
    with pytest.raises(br.InputError, match=r"^prior\.kind: Unknown"):
        load("formula: y ~ x", prior="laplce")


def test_a_covariance_may_be_a_csv_file_beside_the_model(load, tmp_path):
    text = "formula: y ~ x\nprior: {kind: mv_normal, cov: c.csv}\nnoise:\n  kind: covariance\n  matrix: c.csv"
    (tmp_path / "c.csv").write_text("2,0.5\r\n0.5,1\r\n", encoding="utf-8-sig")
    model = load(text)
    assert (
        np.asarray(model.noise.matrix).tolist()
        == np.asarray(model.prior.cov).tolist()
        == [[2, 0.5], [0.5, 1]]
    )
    for content in ("a,b\n2,0\n0,1", "", "1,0\n1"):
        (tmp_path / "c.csv").write_text(content)
        with pytest.raises(br.InputError, match=r"line 2: .*c\.csv must hold only rows of numbers"):
            load(text)
    with pytest.raises(br.InputError, match=r"line 5: noise\.matrix: Cannot read .*absent\.csv"):
        load(text.replace("matrix: c.csv", "matrix: absent.csv"), prior="flat")


POSITIVE = st.floats(1e-12, 1e12)
NUMBER = st.floats(-1e12, 1e12)
SCALE = POSITIVE | st.builds(priors.HalfNormal, sigma=st.none() | POSITIVE)
SIMPLE = st.builds(priors.Normal, mu=st.none() | NUMBER, sigma=SCALE) | st.builds(priors.Cauchy, beta=SCALE)
PRIOR = st.one_of(
    SIMPLE,
    st.builds(priors.Laplace, mu=st.lists(NUMBER, min_size=1, max_size=3)),
    st.builds(priors.Mixture, components=st.lists(SIMPLE, min_size=2, max_size=3)),
    st.builds(priors.MvNormal, cov=POSITIVE.map(lambda scale: scale * (np.eye(2) + 0.3))),
    st.sampled_from(
        ["flat", "horseshoe", "r2d2", "spike_slab", "ridge", "ard", {"kind": "ridge", "sigma": None}]
    ),
)
QUOTED_FORMULAS = st.text(st.characters(exclude_characters="`", codec="utf-8"), min_size=1).map(
    "`{}` ~ x".format
)
MODEL = st.builds(
    br.Model,
    formula=QUOTED_FORMULAS | st.sampled_from(["`a #1` ~ poly(x, 2) + a:b", "y ~ x + (1 | g)"]),
    likelihood=st.builds(likelihoods.StudentT, sigma=SCALE | st.just("~ x")),
    prior=st.none() | PRIOR,
    term_priors=st.dictionaries(st.text() | st.sampled_from(["no", "1", "g[T.b]"]), PRIOR, max_size=2),
    group_priors=st.dictionaries(st.text(), SCALE, max_size=2),
    noise=st.none() | st.builds(br.noise.KnownSE, column=st.text()),
    missing=st.sampled_from(["error", "drop"]),
)


@given(MODEL)
def test_a_model_survives_a_yaml_round_trip(tmp_path_factory, model):
    file = tmp_path_factory.getbasetemp() / "round_trip.yaml"
    assert model.to_yaml(file) == model.to_yaml() == file.read_text(encoding="utf-8")
    assert br.load_model(file) == model


def test_a_model_too_large_to_read_back_is_not_written(tmp_path):
    with pytest.raises(br.InputError, match="CSV file"):
        br.Model("y ~ x", noise={"kind": "covariance", "matrix": np.eye(600)}).to_yaml(tmp_path / "m.yaml")
    assert not list(tmp_path.iterdir())


def test_displays_list_the_fields_and_keep_names_as_text():
    model = br.Model("y ~ `<b>x</b>`", term_priors={"<b>x</b>": {"kind": "laplace", "b": 2}})
    assert "  term_priors[<b>x</b>]  Laplace(b=2.0)" in str(model).splitlines()
    assert "<b>" not in model._repr_html_()
    assert "&lt;b&gt;x&lt;/b&gt;" in model._repr_html_()


@pytest.mark.parametrize(
    ("text", "fields"),
    [
        ("prior: {kind: NORMAL, sigma: '50.5'}", {"prior": {"kind": "normal", "sigma": 50.5}}),
        ("prior: {kind: Normal, mu: ['1', -.5e3]}", {"prior": {"kind": "normal", "mu": [1, -500]}}),
        ("likelihood: {kind: Student-T, nu: .5e3}", {"likelihood": {"kind": "student_t", "nu": 500}}),
        ("missing: DROP", {"missing": "drop"}),
        ("weights: 2024.10", {"weights": "2024.10"}),
        ("weights: {column: 007, kind: Survey}", {"weights": {"column": "007", "kind": "survey"}}),
    ],
)
def test_yaml_value_is_coerced_to_the_field_type(text, fields, tmp_path):
    (path := tmp_path / "model.yaml").write_text(f"formula: y ~ x\n{text}\n")
    model = br.load_model(path)
    assert model == br.Model("y ~ x", **fields)
    assert model.to_yaml() == br.Model("y ~ x", **fields).to_yaml()


def test_yaml_number_is_text_where_a_batch_expects_text(tmp_path):
    (tmp_path / "2023_12").mkdir()
    (path := tmp_path / "batch.yaml").write_text(
        "data: 2023_12\noutput: 2024_01\nby: [2024, 1.10]\nmodels: {a: y ~ x}\n"
        "sampler: {draws: 1_000, chains: '2'}\nread: {missing_values: [099], sheet: 2}\n"
    )
    batch = read_config(path).batch
    assert (batch.output.name, batch.by, batch.read.missing_values) == ("2024_01", ("2024", "1.10"), ("099",))
    assert (batch.sampler.draws, batch.sampler.chains, batch.read.sheet) == (1000, 2, 2)
    assert type(batch.sampler.draws) is type(batch.read.sheet) is int
