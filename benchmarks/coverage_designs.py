"""Simulated studies whose true parameters are known. Each function takes a random generator."""

from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pandas as pd
from scipy import special, stats

from benchmarks.responses import KINDS, get_model_fields, simulate_response


@dataclass(frozen=True)
class Study:
    table: pd.DataFrame
    formula: str
    truth: dict[str, float]  # by row of the summary
    fields: dict = field(default_factory=dict)  # of the model


def build_study(predictors, slopes, response, scored=None, **fields):
    """Return a regression of `y` on columns x0, x1, ..., of which the first `scored` are scored."""
    table = pd.DataFrame(np.column_stack([predictors])).add_prefix("x")
    truth = dict(zip(table.columns[:scored], np.ravel(slopes)[:scored], strict=True))
    return Study(table.assign(y=response), "y ~ " + " + ".join(table), truth, fields)


def build_logistic_study(rng, predictors, slopes, intercept=0.0, scored=None):
    eta = intercept + np.dot(predictors, slopes)
    response = (rng.logistic(size=len(eta)) < eta) * 1
    return build_study(predictors, slopes, response, scored, likelihood="bernoulli")


def build_quantile_fields(q):
    return {"likelihood": {"kind": "asymmetric_laplace", "q": q}}


def simulate_profit(rng):
    sales = 100 + 30 * rng.standard_normal(50)
    margin = 10 + rng.standard_normal(50)
    return build_study(np.c_[sales, sales - margin], [1, -1], rng.normal(margin, 3), 1)


def simulate_squared_year(rng):
    year = 1990.0 + np.arange(30)
    return build_study(np.c_[year**2, year], [0.01], rng.normal((year - 2005) ** 2 / 100, 1.5), 1)


def simulate_skewed_binary(rng):
    return build_logistic_study(rng, np.exp(1.5 * rng.standard_normal(50)), 1.0, -1.5)


def simulate_skewed_counts(rng):
    dose = np.exp(1.5 * rng.standard_normal(40))
    return build_study(dose, -1.0, rng.poisson(np.exp(0.5 - dose)), likelihood="poisson")


def simulate_steep_binary(rng):
    return build_logistic_study(rng, rng.standard_normal(40), 4.0)


def simulate_rare_outcome(rng):
    return build_logistic_study(rng, (rng.random(1000) < 0.1) * 1.0, 2.0, -5.3)


def simulate_many_effects(rng):
    return build_logistic_study(rng, rng.standard_normal((300, 30)), rng.normal(0, 6**-0.5, 30))


def simulate_one_effect(rng):
    return build_logistic_study(rng, rng.standard_normal((300, 20)), 2 * np.eye(20)[0], scored=1)


def simulate_panel(rng):
    table = pd.DataFrame({"g": np.arange(300) // 10, "x": rng.standard_normal(300)})
    table["y"] = rng.normal(table.x, 0.3)
    table["x"] += 30 * rng.standard_normal(30)[table.g]
    return Study(table, "y ~ x + (1 | g)", {"x": 1.0})


def simulate_heteroscedastic(rng, q):
    x = 2 * rng.random(300)
    return build_study(x, 1 + stats.norm.ppf(q), rng.normal(1 + x, 0.3 + x), **build_quantile_fields(q))


def simulate_few_groups(rng):
    table = pd.DataFrame({"g": np.arange(48) // 8, "x": rng.standard_normal(48)})
    table["y"] = rng.normal(5 + table.x + rng.normal(0, 2, 6)[table.g])
    return Study(table, "y ~ x + (1 | g)", {"Intercept": 5.0, "sd(Intercept | g)": 2.0})


def simulate_two_way_panel(rng):
    table = pd.DataFrame({"g": np.arange(240) // 12, "h": np.arange(240) % 12, "x": rng.standard_normal(240)})
    table["y"] = rng.normal(table.x, 0.3)
    table["x"] += rng.normal(0, 20, 20)[table.g] + rng.normal(0, 20, 12)[table.h]
    return Study(table, "y ~ x + (1 | g) + (1 | h)", {"x": 1.0})


def simulate_binary_groups(rng):
    table = pd.DataFrame({"g": np.arange(240) // 6, "x": rng.standard_normal(240)})
    table["y"] = (rng.logistic(size=240) < 1.5 * table.x + rng.normal(0, 3, 40)[table.g]) * 1
    return Study(table, "y ~ x + (1 | g)", {"x": 1.5, "sd(Intercept | g)": 3.0}, {"likelihood": "bernoulli"})


def simulate_unbalanced_factor(rng):
    levels, effects = np.repeat(np.arange(12), [150, 100, 60, *[10] * 9]), np.r_[0, rng.normal(0, 1.5, 11)]
    table = pd.DataFrame({"f": [f"l{k:02}" for k in levels]})
    table["y"] = (rng.logistic(size=len(table)) < effects[levels] - 0.5) * 1
    truth = {f"f[T.l{k:02}]": effects[k] for k in range(1, 12)}
    return Study(table, "y ~ f", truth, {"likelihood": "bernoulli"})


def simulate_collinear_binary(rng):
    shared = rng.normal(0, 50, (200, 1))
    return build_logistic_study(rng, shared + rng.standard_normal((200, 2)), [1.0, -1.0], scored=1)


def simulate_peaked_counts(rng):
    x = rng.uniform(-6, 6, 120)
    return build_study(np.c_[x**2, x], [-1.0], rng.poisson(np.exp(2 - x**2)), 1, likelihood="poisson")


def simulate_overdispersed_counts(rng):
    predictors = np.c_[rng.lognormal(0, 1.2, 100), rng.standard_normal((100, 4))]
    mean = np.exp(1.5 + predictors @ [-0.7, 0.3, 0.3, 0, 0])
    counts = rng.poisson(rng.gamma(2, mean / 2))
    return build_study(predictors, [-0.7], counts, 1, likelihood="negative_binomial")


def simulate_strong_gamma(rng):
    x = rng.standard_normal(25)
    return build_study(x, 3.0, rng.gamma(2, np.exp(3 * x) / 2), likelihood="gamma")


def simulate_year_interaction(rng):
    table = pd.DataFrame({"year": rng.uniform(2000, 2020, 60), "arm": np.arange(60) % 2})
    table["y"] = rng.normal(0.3 * (table.year - 2010) * table.arm)
    return Study(table, "y ~ year * arm", {"year:arm": 0.3, "arm": -603.0})


def simulate_heavy_tails(rng):
    sales = rng.normal(5000, 1500, 150)
    margin = rng.normal(0, 4, 150)
    response = margin + rng.standard_t(2.5, 150)
    return build_study(np.c_[sales, sales - margin], [1.0], response, 1, likelihood="student_t")


def simulate_skewed_quartile(rng):
    predictors = rng.standard_normal((200, 3))
    response = predictors @ [1, 0.5, 0] + rng.lognormal(size=200)
    return build_study(predictors, [1, 0.5, 0], response, **build_quantile_fields(0.25))


def simulate_trending_predictor(rng):
    shocks, noise = rng.standard_normal(150), np.zeros(150)
    for step in range(150):
        noise[step] = 0.95 * noise[step - 1] + rng.normal(0, 0.5)
    table = pd.DataFrame({"t": np.arange(150), "x": np.arange(150) / 10 + shocks})
    fields = {"noise": {"kind": "ar1", "time": "t"}}
    return Study(table.assign(y=0.4 * table.x + noise), "y ~ x", {"x": 0.4}, fields)


def simulate_informative_survey(rng):
    x = rng.standard_normal(3000)
    noise = rng.normal(0, 0.5 + np.abs(x))
    inclusion = 0.02 + 0.2 * special.expit(noise)
    table = pd.DataFrame({"x": x, "y": 1 + x + noise, "w": 1 / inclusion})[rng.random(3000) < inclusion]
    return Study(table, "y ~ x", {"Intercept": 1.0, "x": 1.0}, {"weights": {"column": "w", "kind": "survey"}})


def simulate_family(rng, kind):
    """Return 80 rows with a strong Normal predictor and a rare binary one, under the likelihood `kind`."""
    table = pd.DataFrame({"x0": rng.standard_normal(80), "x1": 1.0 * (np.arange(80) < 16)})
    truth = {"x0": 1.5, "x1": -1.0}
    table = table.assign(**simulate_response(rng, kind, table.to_numpy() @ list(truth.values())))
    if kind == "categorical":
        truth = {f"mu[{y}, {x}]": sign * truth[x] for y, sign in ((1, 1), (2, -1)) for x in truth}
    return Study(table, "y ~ x0 + x1", truth, get_model_fields(kind))


# The default priors were developed on these designs, or on close variants.
DEVELOPMENT_DESIGNS = {
    "nearly collinear columns": simulate_profit,
    "a year and its square": simulate_squared_year,
    "logistic, a skewed predictor": simulate_skewed_binary,
    "Poisson, a skewed predictor": simulate_skewed_counts,
    "Poisson, a narrow peak": simulate_peaked_counts,
    "logistic, a slope of 4 on 40 rows": simulate_steep_binary,
    "logistic, a rare outcome": simulate_rare_outcome,
    "logistic, 30 moderate effects": simulate_many_effects,
    "logistic, one strong effect among 20": simulate_one_effect,
    "a slope within groups": simulate_panel,
    "the median, with a growing spread": lambda rng: simulate_heteroscedastic(rng, 0.5),
    "the 0.9 quantile, with a growing spread": lambda rng: simulate_heteroscedastic(rng, 0.9),
}
# No default was changed in response to these.
HELD_OUT_DESIGNS = {
    "the intercept and sd of 6 groups": simulate_few_groups,
    "a slope within two crossed factors": simulate_two_way_panel,
    "logistic, a group sd of 3": simulate_binary_groups,
    "logistic, a factor with rare levels": simulate_unbalanced_factor,
    "logistic, nearly collinear columns": simulate_collinear_binary,
    "negative binomial, one skewed predictor of 5": simulate_overdispersed_counts,
    "gamma, a slope of 3 on 25 rows": simulate_strong_gamma,
    "an interaction with a year": simulate_year_interaction,
    "Student-t, nearly collinear columns": simulate_heavy_tails,
    "the lower quartile of skewed noise": simulate_skewed_quartile,
    "AR(1), a trending predictor": simulate_trending_predictor,
    "survey weights that depend on the response": simulate_informative_survey,
}
FAMILY_DESIGNS = {kind: partial(simulate_family, kind=kind) for kind in KINDS}
