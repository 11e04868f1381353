"""The keywords that override a record's fields, in every public function that has them."""

import inspect

import pytest

import bayesreg as br
from bayesreg.keywords import UNSET
from bayesreg.oracle.evidence import EvidenceOptions
from bayesreg.settings import Settings

MODEL_FUNCTIONS = [br.fit, br.prior_table, br.build, br.prior_predictive, br.exact, br.empirical_bayes]
MODEL_FUNCTIONS += [br.calibrate, br.map_estimate, br.load_model]


def get_defaults(function, record_class):
    parameters = inspect.signature(function).parameters
    return {name: parameters[name].default for name in record_class.model_fields}


@pytest.mark.parametrize("function", MODEL_FUNCTIONS)
def test_every_model_field_is_an_optional_keyword(function):
    assert set(get_defaults(function, br.Model).values()) == {UNSET}


@pytest.mark.parametrize(
    ("function", "record_class"),
    [
        (br.fit, Settings),
        (br.sample, Settings),
        (br.calibrate, Settings),
        (br.empirical_bayes, EvidenceOptions),
    ],
)
def test_keyword_defaults_equal_those_of_the_record(function, record_class):
    assert get_defaults(function, record_class) == dict(record_class())


@pytest.mark.parametrize("function", MODEL_FUNCTIONS)
def test_misspelt_keyword_gets_a_suggestion(function):
    with pytest.raises(br.InputError, match=r"'likelihod'\. Did you mean 'likelihood'"):
        function("y ~ x", likelihod="normal")


def test_only_given_keywords_override_the_model(tmp_path):
    food, model = br.datasets.load("engel"), br.Model("foodexp ~ income", prior="ridge", missing="drop")
    model.to_yaml(tmp_path / "model.yaml")
    assert br.exact(model, food).model == model
    assert br.exact(model, food, prior=None).model == model.replace(prior=None)
    assert br.exact(model, food, formula="income ~ foodexp").model.formula == "income ~ foodexp"
    assert br.load_model(tmp_path / "model.yaml", prior=None) == model.replace(prior=None)


def test_record_signature_lists_the_fields_before_and_after_first_use():
    class Subclass(br.noise.AR1):
        lag: int = 1

    expected = "(*, time, series=None, rho=None, lag=1)"
    assert str(inspect.signature(Subclass)) == expected
    Subclass(time="t")
    assert str(inspect.signature(Subclass)) == expected
    assert str(inspect.signature(br.Model)).startswith("(formula, *, likelihood=Normal(), prior=None,")
