"""Formulas give formulaic's matrices, and those that would execute code or be misread are rejected."""

import contextlib

import formulaic
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from bayesreg import prior_table
from bayesreg.design.learning import list_used_columns
from bayesreg.design.request import Request
from bayesreg.errors import BayesregError, InputError


def assert_matches_formulaic(design, rhs, table):
    expected = formulaic.model_matrix(rhs, table, context={})
    assert design.encoder.mean.names == tuple(expected.columns)
    assert_allclose(design.X, expected.to_numpy(float), atol=1e-11)


@pytest.mark.parametrize(
    "rhs",
    [
        *("1", "x + z", "0 + x", "x - 1", "-1 + a + b", "x:z + z", "a*b*c", "a:b", "0 + a:b", "a/b", "a/x"),
        *("x*a - x", "(x + z + a)**2", "(x + z + a)^3", "a:b:x + b", "(a + b)/c", "b:a + a:b"),
        *("log(z) + np.log10(z) + np.sqrt(z)", "I(x**2) + I(x*z/2)", "{x+1}", "I(x>0)", "I((x>0) & (z<3))"),
        *("`my col` + log(`my col`)", "Q('my col')", "scale(x) + center(z)", "scale(x, ddof=0)"),
        *("scale(x, center=False)", "poly(x, 3)*b", "poly(z, 2, raw=True)", "poly(log(z), degree=2)"),
        *("bs(x, df=6)", "bs(x, 4, degree=1)", "bs(z, knots=[2, 3])", "bs(x, df=5, include_intercept=True)"),
        *("0 + cr(x, df=4)", "0 + cc(z, df=4)", "cr(x, df=4, constraints='center')"),
        *(
            "C(k)",
            "0 + C(k)",
            "C(a, contr.sum)*b",
            "C(a, contr.treatment('q'))",
            "C(k, contr.treatment(base=6))",
        ),
        *("C(c, contr.helmert)", "C(c, contr.diff)", "C(c, contr.poly)", "C(a, contr.SAS)", "C(a, Sum)"),
        *(
            "C(a, Treatment(reference='r'))",
            "C(a, levels=['r', 'p', 'q'])",
            "0 + C(a, contr.sum)",
            "C(x > 0)",
        ),
    ],
)
def test_names_order_and_values_match_formulaic(rhs, table, build_design):
    assert_matches_formulaic(build_design(f"y ~ {rhs}", table), rhs, table)


TERMS = st.lists(st.sampled_from(["x", "z", "a", "b", "c"]), min_size=1, max_size=4, unique=True)


@settings(max_examples=60)
@given(st.lists(st.tuples(st.sampled_from(":*/"), TERMS), min_size=1, max_size=3), st.sampled_from("01"))
def test_any_combination_of_operators_matches_formulaic(table, build_design, terms, intercept):
    rhs = " + ".join([intercept, *(operator.join(factors) for operator, factors in terms)])
    assert_matches_formulaic(build_design(f"y ~ {rhs}", table), rhs, table)


def test_natural_spline_with_intercept_has_full_rank(table, build_design):
    X = build_design("y ~ cr(x, df=4)", table).X
    assert np.linalg.matrix_rank(X) == X.shape[1] == 4


@pytest.mark.parametrize("rhs", ["x**2", "x^2", "z + x ** 2", "(x)**2", "(x + 1)**2", "x*x", "x:x", "I(x^2)"])
def test_square_outside_I_is_rejected(rhs, table, build_design):
    with pytest.raises(InputError, match=r"I\(x\*\*2\)"):
        build_design(f"y ~ {rhs}", table)


@pytest.mark.parametrize(
    "term",
    [
        "open({path!r}, 'w')",
        "I(x + open({path!r}, 'w').write('1'))",
        "__import__('pathlib').Path({path!r}).touch()",
        "I(__import__('pathlib').Path({path!r}).touch())",
        "np.save({path!r}, x)",
        "I(x.tofile({path!r}))",
        "poly(x, open({path!r}, 'w'))",
        "C(a, contr.treatment(open({path!r}, 'w')))",
        "C(a, levels=open({path!r}, 'w'))",
        "{{[open({path!r}, 'w') for _ in x]}}",
        "(open({path!r}, 'w') | a)",
    ],
)
def test_formula_cannot_run_code(term, table, build_design, tmp_path):
    with pytest.raises(InputError):
        build_design("y ~ " + term.format(path=str(tmp_path / "made")), table)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y", "needs a ~"),
        ("~ x", "needs a response"),
        ("y ~", "ends too soon"),
        ("y / 10 ~ x", r"I\(y / 10\)"),
        ("y ~ y + x", "also be a predictor"),
        ("y ~ x - z", "difference inside I"),
        ("y ~ 2*x", "inside I"),
        ("y ~ x > 0", "inside I"),
        ("y ~ my col", "backquotes"),
        ("y ~ x | a", "own brackets"),
        ("y ~ x + zz", "'zz'.*Did you mean 'z'"),
        ("y ~ . - zz", "Unknown column 'zz'"),
        ("y ~ lg(z)", "Did you mean 'log'"),
        ("y ~ I(x - x.mean())", r"center\(x\)"),
        ("y ~ I(x / np.std(x))", r"scale\(x\)"),
        ("y ~ x:offset(z)", "only be added"),
        ("y ~ I(x in z)", "takes a list"),
        ("y ~ x - offset(z)", "only be added"),
        ("y ~ x*(1 | a)", "only be added"),
        ("y ~ (1 | log(z))", "must name columns"),
        ("y ~ (1 | a) + (x | a)", "two group terms"),
        ("y ~ (1 | a:b) + (1 | b:a)", "two group terms"),
        ("y ~ log(a)", "'a', row 1 .* is not a number"),
        ("y ~ I(a == 'P ') + I(a == 's')", "Unknown level of 'a': 's'"),
        ("y ~ C(a, contr.treatment('s'))", "reference level"),
        ("y ~ poly(w, 3)", "distinct values"),
        ("y ~ poly(x, deg=2)", "deg"),
        ("y ~ bs(x, df=2)", "`df` of at least 3"),
        ("y ~ scale(0 * x)", "constant"),
        ("y ~ log(x)", r"log\(x\) is infinite or undefined"),
        ("y ~ poly(x, 1000000)", "degree: .* equal to 20,"),
        ("y ~ bs(x, df=1000000000)", "df: .* equal to 200,"),
        ("y ~ I(x * 9**9**9**9)", "infinite"),
        ("y ~ " + "(" * 500 + "x" + ")" * 500, "nest"),
        ("y ~ I(" + "-" * 1500 + "x)", "Cannot read|chain"),
        ("y ~ (" + "+".join(f"x{i}" for i in range(60)) + ")**8", "too many terms"),
        ("y ~ " + "x+" * 300_000 + "x", "at most 500,000 characters"),
    ],
    ids=lambda text: text[:30],
)
def test_error_messages_name_the_cause(formula, message, table, build_design):
    with pytest.raises(InputError, match=message):
        build_design(formula, table)


TOKENS = st.sampled_from(
    [
        *"xzabk10.+-*/:^|~(){}[]`'\",=<\\# \n\0é",
        *(
            "**",
            "||",
            "%in%",
            "2",
            "1e999",
            "log(",
            "I(",
            "C(",
            "Q(",
            "poly(",
            "bs(",
            "cr(",
            "scale(",
            "offset(",
        ),
        *("contr.sum", "df=", "levels=", "np.", "pi", " in ", "None", "lambda", "(1|a)", "`my col`"),
    ]
)


@settings(max_examples=400)
@given(st.sampled_from(["y ~ ", "y ~ x + ", ""]), st.lists(TOKENS, max_size=9).map("".join))
def test_any_text_is_encoded_or_rejected(table, build_design, start, text):
    with contextlib.suppress(BayesregError):
        assert np.isfinite(build_design(start + text, table).X).all()


LEAVES = st.sampled_from(["x", "z", "y", "a", "k", "2", "0", "-1", "'p'", "[1, 2]", "None", "True", "pi"])
TEMPLATES = [
    *("({} + {})", "({} / {})", "({} ** {})", "({} == {})", "({} in {})", "({} | {})", "{}:{}", "log({})"),
    *("I({})", "C({})", "C({}, levels={})", "C({}, contr.treatment({}))", "scale({})", "scale({}, {})"),
    *("poly({}, {})", "bs({}, {})", "bs({}, knots={})", "cr({}, 3, upper_bound={})", "offset({})", "Q({})"),
]
NESTED = st.recursive(
    LEAVES, lambda inner: st.builds(str.format, st.sampled_from(TEMPLATES), inner, inner), max_leaves=5
)


@settings(max_examples=300)
@given(NESTED, st.sampled_from(["y ~ {}", "y ~ I({})", "{} ~ w", "I({}) ~ w"]))
def test_any_nesting_of_functions_is_encoded_or_rejected(table, build_design, term, formula):
    with contextlib.suppress(BayesregError):
        assert np.isfinite(build_design(formula.format(term), table).X).all()


def test_offsets_are_summed(table, build_design):
    design = build_design("y ~ offset(log(z)) + x + offset(w)", table)
    assert design.encoder.mean.names == ("Intercept", "x")
    assert_allclose(design.offset, np.log(table.z) + table.w)


def test_dot_excludes_columns_with_another_role(table, build_design):
    data = table.assign(**{"Unnamed: 0": range(48)})
    design = build_design("log(y) ~ . - k + offset(z) + (x | a/b) - c", data, columns={"weights": "w"})
    assert design.encoder.mean.names == ("Intercept", "x", "my col")


def test_column_names_that_are_keywords_or_functions(build_design):
    x = np.array([1.0, 2, 4, 8])
    names = ["scale", "log", "Intercept", "yield", "Sepal.Length", "मूल्य", "a+b", "pi"]
    formula = (
        "y ~ scale(scale) + log(log) + Intercept + sqrt(yield) + log(Sepal.Length) + मूल्य + `a+b` + I(2*pi)"
    )
    design = build_design(formula, dict.fromkeys(["y", *names], x))
    assert design.encoder.mean.names[:4] == ("Intercept", "scale(scale)", "log(log)", "`Intercept`")
    expected = [(x - x.mean()) / x.std(ddof=1), np.log(x), x, np.sqrt(x), np.log(x), x, x, 2 * x]
    assert_allclose(design.X[:, 1:].T, expected)


def test_pi_is_a_constant_where_no_column_has_its_name(table, build_design):
    design = build_design("y ~ sin(2*pi*x) + np.cos(np.pi*x)", table)
    assert_allclose(design.X[:, 1:].T, [np.sin(2 * np.pi * table.x), np.cos(np.pi * table.x)])


def test_comparisons_with_labels(table, build_design):
    design = build_design("y ~ I(a == 'q') + I(a in ['p', 'r']) + I(k != 6) + I(2 < z <= 3)", table)
    expected = [table.a == "q", table.a != "q", table.k != 6, table.z.between(2, 3)]
    assert_array_equal(design.X[:, 1:].T, expected)


def test_terms_and_sources(table, build_design):
    columns = build_design("y ~ a*log(z) + I(x/z)", table).encoder.mean.columns
    assert columns.terms == {"a": (1, 2), "log(z)": (3,), "I(x / z)": (4,), "a:log(z)": (5, 6)}
    assert columns.sources == (set(), {"a"}, {"a"}, {"z"}, {"x", "z"}, {"a", "z"}, {"a", "z"})


def test_formula_with_thousands_of_terms(build_design):
    data = {f"x{i}": np.array([i, 0.0]) for i in range(2000)}
    design = build_design("y ~ 0 + " + " + ".join(data), data | {"y": [1, 2]})
    assert_array_equal(design.X[0], np.arange(2000))


def test_parameter_formula_has_no_response_and_may_have_no_coefficient(table, build_design):
    with pytest.raises(InputError, match="formula for sigma must have no response"):
        build_design("y ~ x", table, parameter_formulas={"sigma": "y ~ x"})
    priors = prior_table("y ~ x", table, likelihood={"kind": "normal", "sigma": "~ 0 + offset(x)"})
    assert list(priors.index) == ["Intercept", "x"]


def test_parameter_formula_takes_group_terms_and_offsets(table, build_design):
    design = build_design("y ~ x", table, parameter_formulas={"sigma": "~ (1 | a) + offset(x)"})
    assert [term.label for term in design.encoder.groups] == ["sigma[a]"]
    assert_array_equal(design.predictors["sigma"].offset, table.x)


def test_columns_used_needs_only_a_header():
    request = Request("y ~ scale(x) + (1 | g)", {"sigma": "~ z"}, {"weights": "w"})
    assert set(list_used_columns(request, ["Y", "x", "g", "z", "w", "other"])) == {"Y", "x", "g", "z", "w"}
    with pytest.raises(InputError, match="Unknown column 'w'"):
        list_used_columns(request, ["y", "x", "g", "z"])


def test_dot_keeps_columns_whose_names_differ_only_in_spaces(build_design):
    design = build_design("y ~ 0 + .", {"y": [1, 2], "a": [3, 4], " a": [5, 6], " b": [7, 8]})
    assert design.encoder.mean.names == ("a", " a", "b")
    assert design.X.tolist() == [[3, 5, 7], [4, 6, 8]]


def test_non_breaking_spaces_in_a_pasted_formula_are_spaces(table, build_design):
    formula = "y ~ log(z + 1) + poly(x, 2, raw=True) + a"
    assert (
        build_design(formula.replace(" ", "\xa0"), table).encoder.mean
        == build_design(formula, table).encoder.mean
    )
