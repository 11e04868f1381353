import contextlib
import json
from pathlib import Path

import jsonschema
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import bayesreg as br
from bayesreg.batch.config import read_config
from bayesreg.batch.schema import build_json_schema
from bayesreg.io.yaml_text import parse_yaml
from bayesreg.records import TaggedRecord

VALID_YAML = """\
data: sales.csv
output: out
by: store
sampler: {seed: 1}
models:
  plain:
    formula: y ~ x
  robust:
    use: robust.yaml
    formula: y ~ x + I(x**2)
"""


@pytest.fixture
def config_path(tmp_path, sales):
    sales().to_csv(tmp_path / "sales.csv", index=False)
    (tmp_path / "robust.yaml").write_text("formula: a ~ b\nlikelihood: student_t\nprior: laplace\n")
    (tmp_path / "new.csv").write_text("store,z\na,1\n")
    (tmp_path / "batch.yaml").write_text(VALID_YAML)
    return tmp_path / "batch.yaml"


def test_an_entry_overrides_the_file_that_it_uses(config_path):
    config = read_config(config_path)
    assert config.models[1].model == br.Model("y ~ x + I(x**2)", likelihood="student_t", prior="laplace")
    assert config.batch.output == config_path.parent / "out"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("sampler:", "samplr:", "line 4: samplr: .*Did you mean 'sampler'"),
        ("seed:", "sed:", "line 4: sampler.sed: .*Did you mean 'seed'"),
        ("use:", "uses:", "line 9: models.robust.uses: .*Did you mean 'use'"),
        ("robust:", "plain:", "line 8: The key 'plain' is repeated"),
        ("robust.yaml", "absent.yaml", "line 9: .*There is no file .*absent.yaml"),
        ("sales.csv", "absent.csv", "line 1: data: There is no file"),
        ("sales.csv", "absent*.csv", "line 1: data: There are no CSV"),
        ("output: out", "output: sales.csv", "line 2: output: .*is a file"),
        ("by: store", "by: stores", "line 3: by: .*Did you mean 'store'"),
        ("by: store", "by: [store, Store]", "line 3: by.1: .*named once"),
        ("by: store", "by: [store, x]", "line 7: .*'x' is in `by`"),
        ("by: store", "by: store\nstream: true", "line 4: stream: "),
        ("by: store", "by: store\ncompare_exact: no", "line 4: compare_exact: .*boolean"),
        (
            "by: store",
            "by: store\nread: {encodng: cp1252}",
            "line 4: read.encodng: .*Did you mean 'encoding'",
        ),
        ("by: store", "by: store\npredict: new.csv", "line 4: predict: Unknown column 'x'"),
        ("y ~ x\n", "y ~ xx\n", "line 7: models.plain.formula: .*Did you mean 'x'"),
        ("y ~ x\n", "y ~ x\n    weights: w\n", "line 8: models.plain.weights: Unknown column 'w'"),
        ("y ~ x\n", "y ~ x\n    prior: {kind: normal, mu: [1, 2]}\n", "line 8: .*2 numbers for 1"),
        ("y ~ x\n", "y ~ x\n    group_priors: {site: 1}\n", "line 8: models.plain.group_priors.site"),
        (
            "y ~ x\n",
            "y ~ x\n    term_priors:\n      Intercept: flat\n      X: flat\n",
            "line 10: .*Did you mean 'x'.*exist: .*'Intercept'",
        ),
    ],
)
def test_invalid_field_is_reported_with_its_line_before_any_job_runs(config_path, pool, old, new, message):
    config_path.write_text(VALID_YAML.replace(old, new))
    with pytest.raises(br.InputError, match=f"batch.yaml, {message}"):
        br.run_batch(config_path)
    assert not pool.tasks
    assert not (config_path.parent / "out").exists()


def test_error_in_a_model_file_names_that_file(config_path):
    (config_path.parent / "robust.yaml").write_text("likelihood: student_t\nterm_priors:\n  X: flat\n")
    with pytest.raises(br.InputError, match=r"robust\.yaml, line 3: term_priors\.X"):
        br.run_batch(config_path, dry_run=True)


@pytest.mark.parametrize("call", ["open('made', 'w')", "__import__('os').mkdir('made')"])
def test_a_formula_cannot_run_code(config_path, pool, monkeypatch, call):
    monkeypatch.chdir(config_path.parent)
    config_path.write_text(VALID_YAML.replace("y ~ x\n", f"y ~ {call}\n"))
    with pytest.raises(br.InputError, match="line 7"):
        br.run_batch(config_path)
    assert not Path("made").exists()


def test_a_dry_run_lists_the_jobs_and_writes_nothing(config_path):
    status = br.run_batch(config_path, dry_run=True).status
    assert status[["model", "store", "status", "n_rows"]].to_numpy().tolist() == [
        [model, store, "pending", 30] for model in ("plain", "robust") for store in "abc"
    ]
    assert not (config_path.parent / "out").exists()


@pytest.mark.parametrize("options", [{"workers": 0}, {"force": "no"}, {"workers": 1, "scheduler": "a"}])
def test_invalid_options_raise(config_path, options):
    with pytest.raises(br.InputError, match=next(iter(options))):
        br.run_batch(config_path, dry_run=True, **options)


def test_the_schema_is_small_and_agrees_with_the_reader(monkeypatch):
    built_in = [kind for kind in TaggedRecord._registered if kind.is_built_in()]  # other tests add their own
    monkeypatch.setattr(TaggedRecord, "_registered", built_in)
    schema = build_json_schema("batch")
    jsonschema.Draft202012Validator.check_schema(schema)
    assert len(json.dumps(schema)) < 60_000
    is_accepted = jsonschema.Draft202012Validator(schema).is_valid
    examples = [path.read_text() for path in (Path(__file__).parents[2] / "configs").glob("*.yaml")]
    assert all(is_accepted(parse_yaml(text, "f").data) for text in (VALID_YAML, *examples))
    for invalid in (
        "prior: laplce",
        "prior: {kind: normal, sigam: 1}",
        "likelihood: {kind: normal, sigma: -1}",
    ):
        assert not is_accepted(parse_yaml(f"{VALID_YAML}    {invalid}", "f").data)


FRAGMENTS = [
    *"\n\t :#,[]{}'\"`~|>-*&!%?\\\0é",
    *("&a ", "*a", "<<: ", "!!int ", "!!set ", "---\n", "%YAML 1.1\n", '"\\U99999999"', '"\\0"', '"\\ud800"'),
    *("null", "[]", "{}", "[[1]]", "{a: 1}", "true", "1", "-1", ".nan", "1e999", "9" * 400, "a" * 300, "."),
    *("\nby: ", "\npredict: ", "\nread: ", "\ntimeout: ", "\n    prior: ", "\n    noise: ", "\n    use: "),
    *("{kind: covariance, matrix: ", "{kind: mixture, components: ", "\n    term_priors: ", "self: "),
]
EDIT = st.tuples(
    st.integers(0, len(VALID_YAML)), st.integers(0, 12), st.lists(st.sampled_from(FRAGMENTS), max_size=3)
)


@settings(max_examples=300, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(EDIT, min_size=1, max_size=2), st.booleans())
def test_mutated_config_is_accepted_or_raises_input_error(config_path, edits, whole_values):
    text = VALID_YAML
    for start, length, fragments in edits:
        if whole_values and (colon := text.find(": ", start)) > 0:
            start, length = colon + 2, text.find("\n", colon) - colon - 2
        text = text[:start] + "".join(fragments) + text[start + length :]
    config_path.write_text(text, encoding="utf-8")
    with contextlib.suppress(br.InputError):
        assert len(br.run_batch(config_path, dry_run=True).status)
