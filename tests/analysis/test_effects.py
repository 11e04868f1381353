import ast

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import bayesreg as br
from bayesreg.analysis.intervals import compute_hdi
from bayesreg.analysis.posterior import thin_draws
from bayesreg.analysis.response import Responses
from bayesreg.design.terms.columns import Columns
from bayesreg.formula.functions import BINARY, ELEMENTWISE, UNARY
from tests.factories import build_fit, draw_around, simulate_line


@pytest.fixture(scope="module")
def data():
    return simulate_line(24).assign(g=["a", "b", "c"] * 8, w=np.arange(24) % 4, hit=np.arange(24) % 2)


def assert_summarises(row, draws):
    expected = [draws.mean(), draws.std(ddof=1), *compute_hdi(draws), np.mean(draws > 0)]
    np.testing.assert_allclose(row[["mean", "sd", "hdi_low", "hdi_high", "p_positive"]], expected, rtol=1e-4)


def test_a_slope_includes_every_term_and_uses_weights(data):
    fit = build_fit("y ~ x + I(x**2) + offset(3 * x)", data, {}, weights="w")
    _, linear, square = fit.pooled["coef"].T
    assert_summarises(fit.slopes().loc["x"], 3 + linear + 2 * square * np.average(data.x, weights=data.w))
    assert_summarises(fit.slopes("x", new={"x": [10.0]}).loc["x"], 3 + linear + 20 * square)


def test_effects_are_on_the_scale_of_the_response(data):
    fit = build_fit("hit ~ x + g", data, {"coef": draw_around([0, 1, 0.5, -1], 0.3)}, likelihood="bernoulli")
    coef = fit.pooled["coef"]
    probability = expit(coef @ fit.design.X.T)
    slope = coef[:, 1:2] * probability * (1 - probability)
    assert_summarises(fit.slopes().loc["x"], slope.mean(axis=1))
    assert_summarises(fit.slopes(by="g").loc[("x", "b")], slope[:, data.g == "b"].mean(axis=1))
    base = coef[:, :2] @ fit.design.X[:, :2].T
    assert list(fit.contrasts("g").index) == ["b - a", "c - a"]
    assert_summarises(fit.contrasts("g").loc["c - a"], (expit(base + coef[:, 3:]) - expit(base)).mean(axis=1))


def test_contrasts_between_values(data):
    fit = build_fit("log(y) ~ x + hit", data.assign(y=data.y.abs()), {})
    a, b, c = fit.pooled["coef"].T
    assert_summarises(fit.contrasts("x", [1, 3]).loc["3 - 1"], 2 * b)
    assert_summarises(fit.contrasts("hit").loc["1 - 0"], c)
    on_data_scale = fit.contrasts("x", [0, 1], new={"x": [5], "hit": [0]}, scale="data")
    assert_summarises(
        on_data_scale.iloc[0], (np.exp(a + b) - np.exp(a)) * np.exp(fit.pooled["sigma"] ** 2 / 2)
    )
    low, high = np.quantile(data.x, [0.25, 0.75], method="nearest")
    assert_summarises(fit.contrasts("x").iloc[0], (high - low) * b)


def test_group_slopes_are_included_unless_groups_is_population(data):
    fit = build_fit("y ~ x + (x | g)", data, {})
    slope = fit.pooled["coef"][:, 1]
    assert_summarises(fit.slopes(groups="population").loc["x"], slope)
    assert_summarises(fit.slopes(by="g").loc[("x", "c")], slope + fit.pooled["g_effect"][:, 2, 1])


def test_slopes_of_dates_matrices_splines_and_logarithms(data):
    dated = build_fit("y ~ day", data.assign(day=pd.date_range("2020-01-01", periods=24, freq="W")), {})
    assert_summarises(dated.slopes().loc["day"], dated.pooled["coef"][:, 1])
    assert dated.contrasts("day", ["2020-01-01", "2020-01-11"])["mean"].item() == pytest.approx(5, abs=0.1)
    matrix = build_fit("y ~ X", {"X": data[["x", "w"]].to_numpy(), "y": data.y}, {})
    assert_summarises(matrix.slopes().loc["X[1]"], matrix.pooled["coef"][:, 2])
    assert np.isfinite(build_fit("y ~ bs(x, df=4)", data, {}).slopes()).all(axis=None)
    x = np.geomspace(1e-4, 1e4, 24)
    logged = build_fit("y ~ log(x)", data.assign(x=x), {})
    assert_summarises(logged.slopes().loc["x"], logged.pooled["coef"][:, 1] * np.mean(1 / x))


def test_invalid_arguments_are_rejected(data):
    fit = build_fit("y ~ x + C(w)", data, {})
    assert list(fit.slopes().index) == ["x"]
    assert list(fit.contrasts("w").index) == ["1 - 0", "2 - 0", "3 - 0"]
    for call, message in [
        (lambda: fit.slopes("w"), "no slope"),
        (lambda: fit.slopes("X"), "Did you mean 'x'"),
        (lambda: fit.slopes(by="site"), "site"),
        (lambda: fit.slopes(new=data.head(0)), "no rows"),
        (lambda: fit.contrasts("x", [1]), "two or more"),
        (lambda: fit.contrasts("w", [0, 7]), "7"),
        (lambda: fit.contrasts("x", [0, "high"]), "'high'"),
        (lambda: fit.contrasts("x", [0, np.nan]), "missing or infinite"),
        (lambda: fit.slopes(by=["w", 3]), "`by` 3"),
        (lambda: fit.slopes(by="y", new=data), "`by` 'y'"),
    ]:
        with pytest.raises(br.InputError, match=message):
            call()


@pytest.mark.parametrize("dtype", [int, float, bool, str])
def test_by_accepts_a_column_of_any_type(data, dtype):
    fit = build_fit("y ~ x * married", data.assign(married=data.hit.astype(dtype)), {})
    coef = fit.pooled["coef"]
    for table in (fit.slopes("x", by="married"), fit.contrasts("x", [0, 1], by="married")):
        assert_summarises(table.iloc[0], coef[:, 1])
        assert_summarises(table.iloc[1], coef[:, 1] + coef[:, 3])


def test_by_accepts_several_columns_and_lists_the_combinations_that_occur(data):
    rows = data[(data.g != "a") | (data.hit == 1)].assign(day=pd.Timestamp("2024-01-01"))
    fit = build_fit("y ~ x * hit + x:day + (x | g)", rows, {})
    table, coef = fit.slopes("x", by=["g", "hit"]), fit.pooled["coef"]
    assert table.index.names == ["predictor", "g", "hit"]
    assert list(table.loc["x"].index) == [("a", 1), ("b", 0), ("b", 1), ("c", 0), ("c", 1)]
    assert_summarises(table.loc[("x", "c", 1)], coef[:, 1] + coef[:, 3] + fit.pooled["g_effect"][:, 2, 1])
    assert list(fit.slopes("x", by="day").index) == [("x", pd.Timestamp("2024-01-01"))]
    assert len(fit.slopes("x", by="g", new=rows, groups="population")) == 3
    assert fit.contrasts("hit", by=["hit"]).index.names == ["contrast", "hit"]


@pytest.mark.parametrize(
    "step",
    ["I(age >= 65)", "I(age == 65)", "floor(age / 10)", "I(age // 5)", "sign(age - 65)", "C(age > 65)"],
)
def test_a_step_adds_nothing_to_a_slope(step):
    ages = {"age": np.arange(50, 80), "y": simulate_line().y}
    fit = build_fit(f"y ~ age + {step}", ages, {})
    assert_summarises(fit.slopes("age").iloc[0], fit.pooled["coef"][:, 1])
    with pytest.raises(br.InputError, match="only through steps"):
        build_fit(f"y ~ {step}", ages, {}).slopes("age")


@pytest.mark.parametrize("term", ["sqrt(x)", "I(x**0.3)", "cbrt(x - 4)", "arcsin(x / 5)", "sqrt(x):cbrt(x)"])
def test_an_infinite_derivative_is_refused(term):
    fit = build_fit(f"y ~ {term}", simulate_line(6).assign(x=np.arange(6)), {})
    with pytest.raises(br.InputError, match=r"derivative .* in 'x' is infinite at row"):
        fit.slopes()
    assert np.isfinite(fit.slopes(new={"x": [1, 2]})).all(axis=None)


@pytest.mark.parametrize(
    ("term", "derivative"),
    [
        ("I(x * sqrt(x))", 1.5 * np.sqrt([0, 1, 2, 3])),
        ("sqrt(x):I(x > 0)", [0, *0.5 / np.sqrt([1, 2, 3])]),
        ("where(x > 0, log(x), 0)", [0, 1, 1 / 2, 1 / 3]),
        ("sqrt(maximum(x - 2.75, 0))", [0, 0, 0, 1]),
        ("abs(x)", [1, 1, 1, 1]),
        ("maximum(x, 1)", [0, 0.5, 1, 1]),
        ("clip(x, 1, 3)", [0, 0.5, 1, 1]),
        ("I(x % 2)", [1, 1, 1, 1]),
    ],
)
def test_derivatives_at_kinks_and_removable_singularities(term, derivative):
    fit = build_fit(
        f"y ~ {term}", simulate_line(4).assign(x=np.arange(4)), {"coef": draw_around([0, 1], 1e-12)}
    )
    np.testing.assert_allclose(fit.slopes(by="x")["mean"], derivative, atol=1e-9)


@pytest.mark.parametrize(("degree", "derivative"), [(0, [0, 0, 0, 0]), (1, [1, 2, 3, 3])])
def test_a_spline_is_differentiated_between_its_knots(degree, derivative):
    formula = f"y ~ bs(x, knots=[1], degree={degree}, extrapolation='raise')"
    fit = build_fit(
        formula,
        simulate_line(4).assign(x=np.arange(4)),
        {"coef": draw_around([0, 1, 7][: degree + 2], 1e-12)},
    )
    np.testing.assert_allclose(fit.slopes(by="x")["mean"], derivative, atol=1e-8)


def test_a_row_of_weight_zero_does_not_make_a_derivative_infinite():
    fit = build_fit("y ~ sqrt(x)", simulate_line(3).assign(x=[0, 4, 16], w=[0, 1, 1]), {}, weights="w")
    assert_summarises(fit.slopes().loc["x"], fit.pooled["coef"][:, 1] * (1 / 4 + 1 / 8) / 2)


def test_the_slope_of_a_binary_predictor_is_the_change_from_0_to_1(data):
    fit = build_fit("w ~ x + sqrt(hit)", data, {}, likelihood="poisson")
    coef = fit.pooled["coef"]
    baseline = np.exp(coef[:, :2] @ fit.design.X[:, :2].T).mean(axis=1)
    assert_summarises(fit.slopes().loc["hit"], baseline * np.expm1(coef[:, 2]))


def compute_mean_draws(fit, rows, **arguments):
    return fit.predict_draws(rows, **arguments).values.reshape(fit.n_draws, -1).mean(axis=1)


def test_every_function_and_operator_of_a_formula_has_its_derivative():
    operands = ["(x / 3)", "(1 - x / 2)", "(x / 4 + 0.5)"]
    terms = [f"{name}({', '.join(operands[:count])})" for name, (_, count) in ELEMENTWISE.items()]
    terms += [
        ast.unparse(ast.BinOp(ast.Name(operands[0]), operator(), ast.Name(operands[1])))
        for operator in BINARY
    ]
    terms += [ast.unparse(ast.UnaryOp(operator(), ast.Name("x"))) for operator in UNARY]
    terms = [f"I(x + ({term}))" for term in terms] + ["poly(log(x), 3)", "poly(x, 2, raw=True)"]
    arguments = {"scale": "", "center": "", "poly": ", 2", "cc": ", df=4, lower_bound=0, upper_bound=2"}
    arguments |= {"s": "", "gp": "", "fourier": ", period=5, k=2"}
    built_in = [kind for kind, term in br.terms.Term.list_kinds().items() if term.is_built_in()]
    built_in.remove("mo")  # it takes a factor, which has no derivative
    terms += [f"{name}(x{arguments.get(name, ', df=4')})" for name in built_in]
    fit = thin_draws(
        build_fit(f"y ~ {' + '.join(terms)}", simulate_line().assign(x=np.linspace(0.2, 1.7, 30)), {}), 50
    )
    x = np.array([0.1, 0.31, 0.9, 1.33, 1.9])
    expected = (compute_mean_draws(fit, {"x": x + 1e-6}) - compute_mean_draws(fit, {"x": x - 1e-6})) / 2e-6
    np.testing.assert_allclose(
        fit.slopes(new={"x": x}).loc["x", ["mean", "sd"]], [expected.mean(), expected.std(ddof=1)], rtol=1e-6
    )


MODELS = [
    ("y ~ x * g * z + I((g == 'b') * x * z) + offset(x**2)", {}),
    ("y ~ bs(x, df=4):C(g, contr.helmert) + z + (x | g) + (1 | g:site)", {}),
    ("count ~ x * g + z + (0 + I(x**2) | site) + offset(x)", {"likelihood": "poisson"}),
    ("y ~ x + z + (x + g || site)", {"likelihood": {"kind": "log_normal", "sigma": "~ 0 + x + x:g"}}),
    ("y ~ x + g + site", {"likelihood": {"kind": "gamma", "link": "inverse", "alpha": "~ z"}}),
    ("log(y) ~ z + (1 | g/site)", {"likelihood": {"kind": "normal", "tau": "~ x + g"}}),
    ("sqrt(y) ~ x + g", {"noise": {"kind": "known_se", "column": "z"}}),
    ("log(y) ~ x + g", {"noise": {"kind": "ar1", "time": "count"}}),
]


@pytest.mark.parametrize(("formula", "fields"), MODELS)
def test_effects_match_differences_of_predictions(data, formula, fields):
    rng = np.random.default_rng(0)
    rows = data.assign(
        x=rng.random(24), z=rng.random(24), y=data.y.abs(), count=range(24), site=[*"pqrs"] * 6
    )
    fit = thin_draws(build_fit(formula, rows, {}, **fields), 100)
    new = rows if "site" in formula and "|" not in formula else rows.replace({"site": {"s": "unseen"}})

    def predict_at(**columns):
        return compute_mean_draws(fit, new.assign(**columns), scale="data")

    slope = (predict_at(x=new.x + 1e-8) - predict_at(x=new.x - 1e-8)) / 2e-8
    assert_summarises(fit.slopes(new=new, scale="data").loc["x"], slope)
    assert_summarises(
        fit.contrasts("x", [0.2, 0.9], new=new, scale="data").iloc[0], predict_at(x=0.9) - predict_at(x=0.2)
    )
    assert_summarises(
        fit.contrasts("g", new=new, scale="data").loc["c - a"], predict_at(g="c") - predict_at(g="a")
    )
    if "|" in formula:
        table = fit.contrasts("site", ["p", "other"], new=new, scale="data")
        assert_summarises(table.iloc[0], predict_at(site="other") - predict_at(site="p"))


@pytest.mark.parametrize("terms", ["X", "scale(X):z + I(X[1] ** 2)", "X:I(X**2) + I(X * z)"])
def test_effects_of_a_matrix_column_match_differences_of_predictions(terms):
    rng = np.random.default_rng(0)
    rows = {"X": rng.random((20, 3)), "z": rng.random(20), "y": np.arange(20) % 2}
    fit = thin_draws(build_fit(f"y ~ {terms}", rows, {}, likelihood="bernoulli"), 100)

    def predict_at(values):
        return compute_mean_draws(fit, rows | {"X": np.where([0, 1, 0], values, rows["X"])})

    slope = (predict_at(rows["X"] + 1e-6) - predict_at(rows["X"] - 1e-6)) / 2e-6
    assert_summarises(fit.slopes().loc["X[1]"], slope)
    assert_summarises(fit.contrasts("X[1]", [0.2, 0.7]).iloc[0], predict_at(0.7) - predict_at(0.2))


def test_binomial_effects_equal_those_of_the_trials_as_bernoulli_rows(data):
    rows, values = data.assign(n=1 + 5 * data.w, k=data.hit), {"coef": draw_around([0, 1, 0.5, -1], 0.3)}
    binomial = build_fit("k ~ x + g", rows, values, likelihood={"kind": "binomial", "trials": "n"})
    bernoulli = build_fit("k ~ x + g", rows.loc[rows.index.repeat(rows.n)], values, likelihood="bernoulli")
    pd.testing.assert_frame_equal(binomial.slopes(by="g"), bernoulli.slopes(by="g"))
    pd.testing.assert_frame_equal(binomial.contrasts("x"), bernoulli.contrasts("x"))
    intercept, slope = values["coef"].T[:2]
    table = binomial.contrasts("x", [0, 1], new={"x": [0], "g": ["a"]})
    assert_summarises(table.iloc[0], expit(intercept + slope) - expit(intercept))


@pytest.mark.parametrize("x", [np.arange(20), pd.date_range("2024-01-01", periods=20)])
@pytest.mark.parametrize(("kind", "unit"), [("frequency", 1), ("frequency", 0.001), ("survey", 700)])
def test_default_values_are_weighted_quartiles(x, kind, unit):
    rows = simulate_line(20).assign(x=x, w=unit * np.repeat([30, 1], [5, 15]))
    fit = build_fit("y ~ x", rows, {}, weights={"column": "w", "kind": kind})
    assert_summarises(fit.contrasts("x").iloc[0], (4 - 1) * fit.pooled["coef"][:, 1])


def test_default_values_ignore_rows_of_weight_zero():
    rows = simulate_line(10).assign(x=[0] * 8 + [2, 9], w=[1] * 9 + [0])
    assert list(build_fit("y ~ x", rows, {}, weights="w").contrasts("x").index) == ["2 - 0"]


def build_fit_with_levels(level_count, formula, likelihood):
    rng = np.random.default_rng(0)
    rows = simulate_line(3 * level_count).assign(g=np.arange(3 * level_count) % level_count)
    fit = build_fit(formula, rows.assign(y=rows.y > 1), {}, likelihood=likelihood)
    name = "g_effect" if "|" in formula else "coef"
    fit.draws.values[name][...] += rng.normal(size=fit.draws.values[name].shape[2:])
    return thin_draws(fit, 100)


@pytest.mark.parametrize(
    ("formula", "likelihood"), [("y ~ x + C(g)", "bernoulli"), ("y ~ x + (1 | g)", "poisson")]
)
def test_contrasts_of_many_levels_take_few_evaluations_per_row(formula, likelihood, monkeypatch):
    fit, cell_counts = build_fit_with_levels(300, formula, likelihood), []
    compute_mean = Responses.compute_mean
    monkeypatch.setattr(
        Responses, "compute_mean", lambda self: cell_counts.append(self.mu.size) or compute_mean(self)
    )
    table = fit.contrasts("g")
    assert sum(cell_counts) < 70 * fit.n_draws * fit.n_rows
    for level in (1, 150, 299):
        after, before = (compute_mean_draws(fit, fit.design.frame.assign(g=value)) for value in (level, 0))
        assert_summarises(table.loc[f"{level} - 0"], after - before)


def test_effects_do_not_rebuild_the_design_matrix(monkeypatch):
    fit = build_fit_with_levels(50, "y ~ x * C(g)", "normal")
    monkeypatch.setattr(Columns, "build_matrix", None)
    coef = fit.pooled["coef"]
    assert_summarises(fit.contrasts("g").iloc[-1], coef[:, 50] + coef[:, -1] * fit.design.frame.x.mean())
    assert_summarises(fit.slopes().loc["x"], coef[:, 1] + coef[:, 51:].sum(axis=1) / 50)
