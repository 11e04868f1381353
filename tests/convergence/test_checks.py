import numpy as np
import pytest

from bayesreg.convergence import check_convergence
from bayesreg.draws import Draws
from bayesreg.sites import INDICATORS, Site

COEF = Site("coef", {"coefficient": ("a", "<b>")}, ("a", "<b>"))
CHAIN = np.arange(4)[:, None]


def check_draws(change=lambda draws: draws, shape=(4, 1000), divergences=0, labels=None):
    """Check white noise, with `change` applied to the second coefficient."""
    values = {"coef": np.random.default_rng(0).normal(size=(*shape, 2))}
    values["coef"][..., 1] = change(values["coef"][..., 1])
    variables = [COEF]
    if labels is not None:
        values[INDICATORS] = labels[..., None]
        variables.append(Site(INDICATORS, {"mixture_coefficient": ("a",)}))
    diverging = np.arange(np.prod(shape)).reshape(shape) < divergences
    return check_convergence(variables, Draws(values, {"diverging": diverging}))


def test_independent_draws_pass():
    diagnostics = check_draws()
    assert diagnostics.ok and diagnostics.trusted and diagnostics.draws_multiplier < 1
    assert "passed" in repr(diagnostics)


@pytest.mark.parametrize(("shift", "trusted"), [(0.5, True), (2, False)])
def test_chains_that_disagree(shift, trusted):
    diagnostics = check_draws(lambda draws: draws + shift * (CHAIN == 0))
    assert (diagnostics.ok, diagnostics.trusted) == (False, trusted)
    assert "disagree about <b>" in diagnostics.problems[0]
    assert "<b>" not in diagnostics._repr_html_()


@pytest.mark.parametrize(
    ("count", "ok", "trusted"), [(4, True, True), (5, False, True), (40, False, True), (41, False, False)]
)
def test_divergences(count, ok, trusted):
    diagnostics = check_draws(divergences=count)
    assert (diagnostics.ok, diagnostics.trusted, diagnostics.divergences) == (ok, trusted, count)


def test_few_draws_fail_a_check_but_are_trusted():
    diagnostics = check_draws(shape=(2, 100))
    assert diagnostics.trusted and diagnostics.draws_multiplier > 2
    assert "effective draws" in diagnostics.problems[-1]


def test_one_chain_is_compared_with_itself():
    assert check_draws(shape=(1, 2000)).ok
    assert not check_draws(lambda draws: draws + np.linspace(0, 3, 2000), shape=(1, 2000)).trusted


def test_one_constant_is_allowed_but_chains_that_never_move_are_not():
    assert check_draws(np.zeros_like).ok
    assert not check_draws(lambda draws: 0 * draws + CHAIN).trusted
    constant = check_convergence(
        [COEF], Draws({"coef": np.ones((4, 500, 2))}, {"diverging": np.zeros((4, 500), dtype=bool)})
    )
    assert not constant.trusted
    assert "never moved" in repr(constant)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_draws_that_are_not_finite_are_not_trusted(value):
    diagnostics = check_draws(lambda draws: np.where(draws > 3, value, draws))
    assert not diagnostics.trusted
    assert "not finite" in repr(diagnostics)


def test_component_indicators_are_checked():
    labels = np.random.default_rng(1).integers(2, size=(4, 4000))
    assert check_draws(shape=(4, 4000), labels=labels).ok
    short = check_draws(labels=labels[:, :1000])
    assert short.trusted
    assert "probabilities of component[a]" in short.problems[0]
    assert not check_draws(labels=np.broadcast_to(CHAIN % 2, (4, 1000))).trusted
