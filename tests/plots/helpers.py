"""Test data, fits of every kind of model built from known draws, and helpers that inspect figures."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
from matplotlib.text import Text

from tests.factories import DRAW_COUNT, build_fit, draw_around

SPECIAL_NAMES = ["$a$", "_hidden", "<b>x</b>"]


def simulate_data(n=90, seed=0):
    rng = np.random.default_rng(seed)
    x, exposure, trials = rng.uniform(-2, 2, n), rng.uniform(1, 5, n), rng.integers(5, 40, n)
    eta = 0.5 + 0.5 * x
    probability = 1 / (1 + np.exp(-eta))
    columns = {
        "x": x,
        "z": rng.uniform(10, 20, n),
        "g": rng.choice(SPECIAL_NAMES, n, p=[0.2, 0.5, 0.3]),
        "site": [f"s{k % 6}" for k in range(n)],
        "day": pd.date_range("2024-01-01", periods=n, freq="7D"),
        "exposure": exposure,
        "n": trials,
        "w": rng.integers(0, 4, n),
        "se": rng.uniform(0.3, 1, n),
        "y": eta + rng.normal(0, 0.5, n),
        "positive": np.exp(eta + rng.normal(0, 0.5, n)),
        "share": rng.beta(10 * probability, 10 * (1 - probability)),
        "answer": np.where(rng.uniform(size=n) < probability, "yes", "no"),
        "k": rng.binomial(trials, probability),
        "events": rng.poisson(exposure * np.exp(eta)),
    }
    return pd.DataFrame(columns)


MODEL_KINDS = {
    "normal": ("y ~ x", {}),
    "transformed": ("log(positive) ~ x", {}),
    "student_t": ("y ~ x", {"likelihood": {"kind": "student_t", "nu": 4, "sigma": "~ x"}}),
    "laplace": ("y ~ x", {"likelihood": "laplace"}),
    "quantile": ("y ~ x", {"likelihood": {"kind": "asymmetric_laplace", "q": 0.9}}),
    "log_normal": ("positive ~ x", {"likelihood": "log_normal"}),
    "gamma": ("positive ~ x", {"likelihood": {"kind": "gamma", "alpha": 4}}),
    "beta": ("share ~ x", {"likelihood": {"kind": "beta", "nu": 10}}),
    "bernoulli": ("answer ~ x", {"likelihood": "bernoulli"}),
    "binomial": ("k ~ x", {"likelihood": {"kind": "binomial", "trials": "n"}}),
    "poisson": ("events ~ x + offset(log(exposure))", {"likelihood": "poisson"}),
    "negative_binomial": ("events ~ x", {"likelihood": "negative_binomial"}),
    "weights": ("y ~ x", {"weights": "w"}),
    "known_se": ("y ~ x", {"noise": {"kind": "known_se", "column": "se"}}),
    "covariance": ("y ~ x", {"noise": {"kind": "covariance", "matrix": np.eye(90) + 0.2}}),
    "ar1": ("y ~ x", {"noise": {"kind": "ar1", "time": "day"}}),
    "groups": ("y ~ x + (x | site) + (1 | g)", {}),
}


@cache
def build_example_fit(kind):
    formula, fields = MODEL_KINDS[kind]
    return build_fit(formula, simulate_data(), {"coef": draw_around([0.5, 0.5])}, **fields)


def build_bimodal_fit(prior, centres, fraction):
    """Build a fit of y ~ x + z with x near `centres[1]` in `fraction` of the draws, and z in all."""
    labels = np.column_stack(
        [np.random.default_rng(3).uniform(size=DRAW_COUNT) < fraction, np.ones(DRAW_COUNT)]
    ).astype(int)
    slopes = np.take(centres, labels) + draw_around([0, 0]) * np.where(np.take(centres, labels), 1, 1e-3)
    values = {"coef": np.column_stack([draw_around(0.0, seed=2), slopes]), "component": labels}
    fit = build_fit("y ~ x + z", simulate_data(), values, prior=prior)
    return replace(fit, diagnostics=replace(fit.diagnostics, problems=()))  # N is too few for indicators


def get_figure(drawn):
    return np.ravel(drawn)[0].figure


def get_figure_text(drawn):
    """Return all visible text of a figure, on one line."""
    texts = (artist.get_text() for artist in get_figure(drawn).findobj(Text) if artist.get_visible())
    return " ".join(" ".join(texts).split())


def find_artists(ax, label):
    return [artist for artist in ax.get_children() if artist.get_label() == label]


def assert_nothing_is_clipped(drawn):
    figure = get_figure(drawn)
    figure.draw_without_rendering()
    bbox, (width, height) = figure.get_tightbbox(), figure.get_size_inches()
    assert min(bbox.x0, bbox.y0, width - bbox.x1, height - bbox.y1) > -0.01
