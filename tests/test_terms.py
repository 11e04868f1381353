"""A user-defined term works wherever a built-in one does."""

import doctest
import json
from typing import ClassVar

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import bayesreg as br
from bayesreg.records import TaggedRecord
from tests.factories import build_fit, draw_around


class Harmonics(br.terms.Term):
    kind: ClassVar[str] = "harmonics"

    period: float
    k: int = 1

    def build_basis(self, x, state):
        angles = 2 * np.pi * x[:, None] * np.arange(1, self.k + 1) / self.period
        return np.hstack([np.sin(angles), np.cos(angles)])

    def default_prior(self, state):
        return "ridge"


class MedianHinge(br.terms.Term):
    kind: ClassVar[str] = "median_hinge"

    def learn_state(self, x, weights):
        return {"knot": np.quantile(x, 0.5, weights=weights, method="inverted_cdf")}

    def build_basis(self, x, state):
        x -= state["knot"]  # in place, which must not reach the table
        return np.maximum(x, 0)


class Saddle(br.terms.Term):
    kind: ClassVar[str] = "saddle"
    column_counts: ClassVar[tuple[int, ...]] = (2,)

    analytic: bool = False

    def build_basis(self, x, state):
        return x[:, 0] ** 2 * x[:, 1]

    def differentiate_basis(self, x, state):
        return [2 * x[:, 0] * x[:, 1], x[:, 0] ** 2] if self.analytic else None


TERM = "harmonics(day, period=7, k=2)"


@pytest.fixture(autouse=True)
def restore_registry(monkeypatch):
    monkeypatch.setattr(TaggedRecord, "_registered", list(TaggedRecord._registered))


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    day, x = rng.uniform(0, 70, 120), rng.normal(size=120)
    y = 1 + 2 * np.sin(2 * np.pi * day / 7) + x + rng.normal(0, 0.3, 120)
    return pd.DataFrame({"day": day, "x": x, "y": y, "g": list("abc") * 40, "w": rng.integers(0, 3, 120)})


def add_harmonic_columns(data):
    angle = 2 * np.pi * data.day / 7
    return data.assign(s1=np.sin(angle), s2=np.sin(2 * angle), c1=np.cos(angle), c2=np.cos(2 * angle))


def list_block_sizes(fit, predictor="mu"):
    return [(block.prior.kind, len(block.columns)) for block in fit.resolved.predictors[predictor].blocks]


def test_docstring_example_runs():
    example = doctest.DocTestParser().get_doctest(
        br.terms.Term.__doc__, {"__name__": "example"}, "Term", "", 0
    )
    assert not doctest.DocTestRunner().run(example).failed


def test_posterior_equals_that_of_precomputed_columns(data):
    actual = br.exact(f"y ~ {TERM}", data)
    expected = br.exact("y ~ s1 + s2 + c1 + c2", add_harmonic_columns(data), prior="ridge")
    assert list(actual.mean.index) == ["Intercept", *(f"{TERM}[{i}]" for i in range(1, 5))]
    assert_allclose(actual.cov, expected.cov, atol=1e-10)
    new = pd.DataFrame({"day": [-3.0, 100.0]})
    assert_allclose(actual.predict(new)["mean"], expected.predict(add_harmonic_columns(new))["mean"])


def test_sampled_fit_matches_the_closed_form(data):
    fit = br.fit(f"y ~ x + {TERM}", data, seed=1)
    assert br.compare_exact(fit).ok
    assert f"prior_scale({TERM})" in fit.summary().index
    assert len(fit.band("day"))


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, [("elliptical", 2), ("ridge", 4)]),
        ({"prior": "laplace"}, [("normal", 1), ("laplace", 1), ("ridge", 4)]),
        ({"term_priors": {TERM: "cauchy"}}, [("elliptical", 2), ("cauchy", 4)]),
        ({"term_priors": {f"{TERM}[1]": "cauchy"}}, [("elliptical", 2), ("cauchy", 1), ("ridge", 3)]),
    ],
)
def test_default_prior_is_a_block_unless_overridden(data, fields, expected):
    fit = build_fit(f"y ~ x + {TERM}", data, {}, **fields)
    assert list_block_sizes(fit) == expected
    assert fit.prior_table.loc[f"{TERM}[4]", "default"] == (expected[-1][0] == "ridge")


def test_earlier_posterior_replaces_the_default_prior(data):
    formula, fields = f"y ~ median_hinge(x) + {TERM}", {"likelihood": {"kind": "normal", "sigma": 0.3}}
    first = br.exact(formula, data[:60], **fields)
    second = br.exact(formula, data[60:], prior=first.to_prior(), **fields)
    X = first.design.encoder.encode_table(data[60:]).X
    assert_allclose(np.linalg.inv(second.cov), np.linalg.inv(first.cov) + X.T @ X / 0.09, rtol=1e-6)


def test_term_in_interactions_group_terms_and_parameter_formulas(data):
    likelihood = {"kind": "normal", "sigma": f"~ {TERM}"}
    fit = build_fit(f"y ~ g:{TERM} + (0 + {TERM} || g)", data, {}, likelihood=likelihood)
    basis = add_harmonic_columns(data)[["s1", "s2", "c1", "c2"]].to_numpy()
    assert_allclose(fit.design.X[:, 1::3], basis * (data.g == "a").to_numpy()[:, None], atol=1e-12)
    assert_allclose(fit.design.groups[0].matrix, basis, atol=1e-12)
    assert_allclose(fit.design.predictors["sigma"].matrix[:, 1:], basis, atol=1e-12)
    assert (list_block_sizes(fit)[-1], list_block_sizes(fit, "sigma")[-1]) == (("ridge", 12), ("ridge", 4))


@given(st.sampled_from([1e-6, 1.0, 365.25, 1e9]), st.sampled_from([0, 1, 1e4]), st.floats(-1, 1))
def test_numerical_slope_is_accurate_in_any_units(data, period, origin, phase):
    rows = data.assign(day=period * (origin + data.day / 7))
    fit = build_fit(f"y ~ harmonics(day, {period})", rows, {"coef": draw_around([0, 1, 2], 1e-12)})
    slope = fit.slopes(new={"day": [period * (origin + phase)]}).loc["day", "mean"]
    angle = 2 * np.pi * phase
    assert slope * period / (2 * np.pi) == pytest.approx(np.cos(angle) - 2 * np.sin(angle), abs=1e-4)


@pytest.mark.parametrize("analytic", [False, True])
def test_slopes_and_contrasts_of_a_term_of_two_columns(data, analytic):
    fit = build_fit(f"y ~ saddle(x, 2 * day, {analytic})", data, {"coef": draw_around([0, 1], 1e-12)})
    expected = [np.mean(4 * data.x * data.day), np.mean(2 * data.x**2)]
    assert_allclose(fit.slopes().loc[["x", "day"], "mean"], expected, rtol=1e-9 if analytic else 1e-5)
    assert fit.contrasts("x", [1, 2])["mean"].item() == pytest.approx(6 * data.day.mean())


def test_numerical_slope_at_a_kink_is_the_mean_of_both_sides():
    rows = {"x": np.arange(5.0), "y": [0, 1, 0, 2, 3]}
    fit = build_fit("y ~ median_hinge(x)", rows, {"coef": draw_around([0, 1], 1e-12)})
    assert_allclose(fit.slopes(by="x")["mean"], [0, 0, 0.5, 1, 1], atol=1e-6)


def test_state_is_learned_under_weights_and_saved(data, tmp_path):
    br.Model(f"y ~ median_hinge(x) + {TERM}", weights="w").to_yaml(tmp_path / "model.yaml")
    fit = build_fit(br.load_model(tmp_path / "model.yaml"), data, {})
    knot = np.quantile(data.x.repeat(data.w), 0.5, method="inverted_cdf")
    assert json.loads(json.dumps(fit.design.encoder.states))["median_hinge(x)"] == {"knot": knot}
    assert_allclose(fit.design.frame.x, data.x)
    fit.save(tmp_path / "fit.nc")
    new = {"x": [5.0], "day": [1.0]}
    pd.testing.assert_frame_equal(
        br.load_fit(tmp_path / "fit.nc").predict(new, seed=1), fit.predict(new, seed=1)
    )
    TaggedRecord._registered.remove(MedianHinge)
    with pytest.raises(br.InputError, match="'median_hinge'"):
        br.load_fit(tmp_path / "fit.nc")


def test_only_a_term_that_learns_nothing_is_streamed(data, tmp_path):
    data.to_parquet(path := tmp_path / "rows.parquet")
    assert_allclose(br.exact(f"y ~ {TERM}", path, stream=True).mean, br.exact(f"y ~ {TERM}", data).mean)
    with pytest.raises(br.InputError, match=r"median_hinge\(x\) needs all the rows"):
        br.exact("y ~ median_hinge(x)", path, stream=True)


def define_term(kind="custom", **methods):
    return type("Custom", (br.terms.Term,), {"__module__": __name__, "kind": kind, **methods})


def test_redefinition_changes_only_later_fits(data):
    define_term(build_basis=lambda self, x, state: x)
    encoder = br.exact("y ~ custom(x)", data).design.encoder
    define_term(build_basis=lambda self, x, state: x**2)
    assert encoder.encode_table({"x": [3]}).X[0, 1] == 3
    assert br.exact("y ~ custom(x)", data).design.encoder.encode_table({"x": [3]}).X[0, 1] == 9


@pytest.mark.parametrize("kind", ["log", "bs", "C", "offset", "two words"])
def test_kind_cannot_shadow_a_built_in_function(kind):
    with pytest.raises(br.InputError, match=f"Custom.kind is '{kind}'"):
        define_term(kind)
    assert "Custom" not in [term.__name__ for term in br.terms.Term.list_kinds().values()]


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        ({"build_basis": lambda self, x, state: np.array([x, x])}, "shape"),
        ({"build_basis": lambda self, x, state: x[:, None, None]}, "shape"),
        ({"build_basis": lambda self, x, state: None}, "shape"),
        ({"build_basis": lambda self, x, state: np.log(x)}, "infinite or undefined"),
        ({"build_basis": lambda self, x, state: np.cumsum(x)}, "depends on other rows"),
        ({"build_basis": lambda self, x, state: state["absent"]}, "KeyError"),
        ({"learn_state": lambda self, x, weights: {"function": np.sin}}, "JSON"),
        ({"learn_state": lambda self, x, weights: None}, "JSON"),
        ({"differentiate_basis": lambda self, x, state: np.ones(3)}, "shape"),
        ({"default_prior": lambda self, state: "rigde"}, "Did you mean 'ridge'"),
    ],
)
def test_invalid_result_names_the_class(data, methods, message):
    define_term(**{"build_basis": lambda self, x, state: x} | methods)
    with pytest.raises(br.InputError, match=f"Custom.*{message}"):
        build_fit("y ~ custom(x)", data, {}).slopes()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("harmonics(day)", "period: Field required"),
        ("harmonics(day, perid=7)", "Did you mean 'period'"),
        ("harmonics(day, 7, k=1.5)", "k: .*integer"),
        ("harmonics(day, 7, 1, 2)", "too many arguments"),
        ("harmonics(day, 7, period=7)", "two for one field"),
        ("harmonics(day, period=len('abc'))", "must be a constant"),
        ("harmonics(g, 7)", "not a number"),
        ("saddle(x)", "needs 2 column"),
        ("saddle(x, 1)", "must be one column"),
    ],
)
def test_invalid_call_is_rejected(data, call, message):
    with pytest.raises(br.InputError, match=message):
        br.prior_table(f"y ~ {call}", data)


class SlopeByLevel(br.terms.Term):
    kind: ClassVar[str] = "slope_by_level"
    factor_fields: ClassVar[tuple[str, ...]] = ("by",)

    by: str

    def learn_columns(self, columns):
        return {"labels": columns[-1][1].levels}

    def build_basis(self, x, state):
        return x[:, :1] * (x[:, 1:] == np.arange(len(state["labels"])))

    def label_basis(self, state):
        return state["labels"]


class LevelIndex(br.terms.Term):
    kind: ClassVar[str] = "level_index"
    reads_factors: ClassVar[bool] = True

    def build_basis(self, x, state):
        return x


@pytest.mark.parametrize("levels", [("a", "b", "c"), (5, 10, 20)])
def test_a_term_reads_a_factor_as_level_indices(levels):
    rng = np.random.default_rng(1)
    index, x = np.arange(30) % 3, rng.normal(size=30)
    rows = pd.DataFrame({"x": x, "g": np.array(levels)[index], "y": rng.normal(size=30)})
    encoder = br.exact("y ~ slope_by_level(x, by=g) + level_index(g)", rows).design.encoder
    restored = type(encoder).from_json(encoder.to_json())
    assert restored.mean.names[1] == f"slope_by_level(x, by=g)[{levels[0]}]"
    expected = np.column_stack([np.ones(30), x[:, None] * np.eye(3)[index], index])
    np.testing.assert_allclose(restored.encode_table(rows[2:]).X, expected[2:])
    with pytest.raises(br.InputError, match="'g' has the level '7'"):
        restored.encode_table({"x": [0.0], "g": [7]})
    with pytest.raises(br.InputError, match="must be a column's name"):
        br.exact("y ~ slope_by_level(x, by='g')", rows)
