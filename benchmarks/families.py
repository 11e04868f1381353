"""CPU seconds of a refit for each 1,000 effective draws, by likelihood, against Bambi or hand-written PyMC.

Usage: python -m benchmarks.families [KIND ...]. Both sides fit y ~ x0 + ... + x4 with their default priors.
The peer samples with nutpie's low-rank adaptation. `normal` and the likelihoods of times are right-censored.
"""

import sys
import time

import numpy as np
import pandas as pd

from benchmarks.harness import format_ratio, print_header, print_row
from benchmarks.responses import CENSORED_KINDS, KINDS, get_model_fields, has_trials, simulate_response

PREDICTORS = [f"x{index}" for index in range(5)]
TERMS = " + ".join(PREDICTORS)
# By row count. On many rows sampling dominates the peer's cost, so one short chain measures it.
PEER_SETTINGS = {
    500: {"chains": 4, "tune": 400, "draws": 1000},
    20_000: {"chains": 1, "tune": 150, "draws": 400},
}
PYMC_KINDS = ("ordered_beta", "skew_normal", "log_logistic", "cox")  # Bambi lacks them
BAMBI_NAMES = {
    "ordinal": "cumulative",
    "normal": "gaussian",
    "zero_inflated_negative_binomial": "zero_inflated_negativebinomial",
    "hurdle_negative_binomial": "hurdle_negativebinomial",
    "hurdle_log_normal": "hurdle_lognormal",
}


def simulate_table(kind, row_count):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(row_count, len(PREDICTORS)))
    response = simulate_response(rng, kind, X @ [0.4, -0.3, 0.2, 0.1, 0])
    return pd.DataFrame(X, columns=PREDICTORS).assign(**response)


def fit_bayesreg(kind, table):
    """Return the smallest bulk ESS."""
    import bayesreg as br

    fit = br.fit(f"y ~ {TERMS}", table, **get_model_fields(kind), seed=1, cores=1, progress=False)
    return fit.summary()["ess_bulk"].min()


def build_bambi_model(kind, table):
    import bambi as bmb

    response = "y"
    if kind in CENSORED_KINDS:
        response, table = "censored(y, status)", table.assign(status=np.where(table.died, "none", "right"))
    elif has_trials(kind):
        response, table = "p(y, trials)", table.astype({"y": int})
    elif kind in ("ordinal", "categorical"):
        table = table.assign(y=pd.Categorical(table.y.astype(str), ordered=kind == "ordinal"))
    return bmb.Model(f"{response} ~ {TERMS}", table, family=BAMBI_NAMES.get(kind, kind))


def build_pymc_model(kind, table):
    import pymc as pm
    from scipy.interpolate import BSpline

    y, died = table["y"].to_numpy(), np.asarray(table.get("died"))
    with pm.Model() as model:
        slopes = pm.Normal("slopes", 0, 2.5, shape=len(PREDICTORS))
        eta = pm.Normal("Intercept", 0, 2.5) + table[PREDICTORS].to_numpy() @ slopes
        if kind == "skew_normal":
            sigma, alpha = pm.HalfNormal("sigma", 2.5), pm.Normal("alpha", 0, 4)
            pm.SkewNormal("y", mu=eta, sigma=sigma, alpha=alpha, observed=y)
        elif kind == "ordered_beta":
            first = pm.Normal("first", -1, 2.5)
            below, above = eta - first, eta - first - pm.LogNormal("gap", 1, 1)
            between = pm.math.log(pm.math.sigmoid(below) - pm.math.sigmoid(above))
            is_interior = (y > 0) & (y < 1)
            ends = pm.math.log1pexp(below[y == 0]).sum() + pm.math.log1pexp(-above[y == 1]).sum()
            pm.Potential("ends", between[is_interior].sum() - ends)
            mu, nu = pm.math.sigmoid(eta[is_interior]), pm.LogNormal("nu", 3, 2)
            pm.Beta("y", alpha=mu * nu, beta=(1 - mu) * nu, observed=y[is_interior])
        elif kind == "log_logistic":
            alpha = pm.HalfNormal("alpha", 5)
            z = alpha * (np.log(y) - eta)
            pm.Potential("rows", (died * (z + np.log(alpha)) - (1 + died) * pm.math.log1pexp(z)).sum())
        else:  # proportional hazards over a basis of seven I-splines
            knots = np.r_[[0] * 4, np.quantile(y[died], [0.25, 0.5, 0.75]), [y.max()] * 4]
            basis, weights = BSpline(knots, np.eye(7), 3), pm.Dirichlet("weights", np.ones(7))
            events = (eta[died] + np.log(pm.math.dot(basis(y[died]), weights))).sum()
            hazards = np.exp(eta) * pm.math.dot(basis.antiderivative()(y), weights)
            pm.Potential("rows", events - hazards.sum())
    return model


def fit_peer(kind, table, **options):
    """Return the smallest bulk ESS."""
    import arviz as az
    import pymc as pm

    options |= {"cores": 1, "random_seed": 1, "progressbar": False, "nuts": {"adaptation": "low_rank"}}
    if kind in PYMC_KINDS:
        idata = pm.sample(model=build_pymc_model(kind, table), nuts_sampler="nutpie", **options)
    else:
        idata = build_bambi_model(kind, table).fit(inference_method="nutpie", **options)
    return az.summary(idata, round_to="none")["ess_bulk"].min()


def measure_cost(fit, *arguments, **options):
    """Return the CPU seconds for each 1,000 effective draws."""
    started = time.process_time()
    ess = fit(*arguments, **options)
    return float(1000 * (time.process_time() - started) / ess)


def main(*kinds):
    print_header("Likelihood", "Rows", "bayesreg", "Peer", "Its time", "Speedup")
    for kind in kinds or KINDS:
        fit_bayesreg(kind, simulate_table(kind, 100))  # fills the compile cache
        for row_count, settings in PEER_SETTINGS.items():
            table = simulate_table(kind, row_count)
            fit_peer(kind, table, chains=1, tune=5, draws=5)  # the peer's compiled code depends on the shape
            actual = measure_cost(fit_bayesreg, kind, table)
            peer = measure_cost(fit_peer, kind, table, **settings)
            name = "PyMC" if kind in PYMC_KINDS else "Bambi"
            print_row(kind, f"{row_count:,}", actual, name, peer, format_ratio(peer / actual))


if __name__ == "__main__":
    main(*sys.argv[1:])
