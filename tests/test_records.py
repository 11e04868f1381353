import numpy as np
import pytest
from pydantic import ValidationError

import bayesreg as br
from bayesreg import likelihoods, priors
from bayesreg.records import FieldError


def test_an_object_a_mapping_and_a_kind_name_are_equivalent():
    forms = [priors.Laplace(), {"kind": "laplace"}, "laplace"]
    assert {priors.Prior.parse_spec(form) for form in forms} == {priors.Laplace()}


def test_a_record_is_frozen_and_replace_is_checked():
    prior = priors.Normal(sigma=1)
    with pytest.raises(ValidationError, match="frozen"):
        prior.sigma = 2
    with pytest.raises(br.InputError, match="above 0"):
        prior.replace(sigma=0)
    assert prior.replace(mu=np.arange(2)) == priors.Normal(mu=[0.0, 1.0], sigma=1.0)


def test_only_what_was_given_is_shown_and_stored():
    likelihood = likelihoods.StudentT(sigma=priors.HalfNormal(sigma=5))
    assert str(likelihood) == "StudentT(sigma=HalfNormal(sigma=5.0))"
    assert likelihood.to_dict() == {"kind": "student_t", "sigma": {"kind": "half_normal", "sigma": 5.0}}


def test_an_error_has_the_path_to_its_field():
    with pytest.raises(FieldError, match="Did you mean 'sigma'") as caught:
        br.Model("y ~ x", prior={"kind": "mixture", "components": ["normal", {"kind": "normal", "sigam": 1}]})
    assert caught.value.path == ("prior", "components", 1, "sigam")


@pytest.mark.parametrize("value", [3, None, {}, {"kind": 3}, ["normal"], likelihoods.Normal()])
def test_invalid_prior_is_refused(value):
    with pytest.raises(br.InputError, match="prior"):
        priors.Prior.parse_spec(value)


def test_a_matrix_is_copied_and_compares_by_value():
    cov = np.eye(2)
    prior = priors.MvNormal(cov=cov)
    cov[0, 0] = 5
    assert {prior} == {priors.MvNormal(cov=[[1, 0], [0, 1]])}
    assert prior != priors.MvNormal(cov=cov)


@pytest.mark.parametrize(
    ("cov", "message"),
    [
        ([[1, 0], [0]], "a square matrix"),
        ([[1, 0]], "must be square"),
        ([[1, 0.5], [0, 1]], "symmetric"),
        ([[1, 2], [2, 1]], "positive definite"),
        ([[np.nan]], "finite"),
    ],
)
def test_invalid_covariance_is_refused(cov, message):
    with pytest.raises(br.InputError, match=message):
        priors.MvNormal(cov=cov)


@pytest.mark.parametrize(
    ("build", "hint"),
    [
        (lambda: br.fit("y ~ x", {}, family="bernoulli"), "Did you mean 'likelihood'"),
        (lambda: br.fit("y ~ x", {}, priors={"x": "normal"}), "term_priors={'x'"),
        (lambda: br.fit("y ~ x", {}, random_seed=1), "Did you mean 'seed'"),
        (lambda: br.exact("y ~ x", {}, dropna=True), "missing='drop'"),
        (lambda: br.Model("y ~ x", likelihood="gaussian"), "Did you mean 'normal'"),
        (lambda: br.Model("y ~ x", prior={"x": priors.Normal()}), "`term_priors`"),
        (lambda: br.Model("y ~ x", {"y": [1]}), "br.fit(model, data)"),
        (lambda: priors.Normal(0, 1), "Normal(mu=0, sigma=1)"),
        (lambda: priors.Normal(1), "Normal(mu=..., sigma=...)"),
        (lambda: priors.HalfNormal(2), "HalfNormal(sigma=2)"),
        (lambda: priors.Normal(sd=1), "Did you mean 'sigma'"),
        (lambda: likelihoods.Binomial("n"), "Binomial(trials='n')"),
    ],
)
def test_foreign_spelling_gets_a_suggestion(build, hint):
    with pytest.raises(br.InputError) as caught:
        build()
    assert hint in str(caught.value)
