"""CPU time of a refit for each effective draw, for censored responses, against Bambi or hand-written PyMC."""

import resource
import sys

import numpy as np
import pandas as pd

from benchmarks import tools
from benchmarks.harness import format_ratio, print_header, print_row

SLOPES = ["x0", "x1", "x2"]
TERMS = " + ".join(SLOPES)
# Bambi's family, for the likelihoods that it has.
FAMILIES = {"weibull": "weibull", "exponential": "exponential", "normal": "gaussian"}
LIKELIHOODS = (*FAMILIES, "log_logistic", "cox")


def simulate_times(likelihood, size):
    """Return times of which about a third are right-censored; under `normal`, their logarithms."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(size, len(SLOPES)))
    time, follow_up = np.exp(1 + X @ [0.5, -0.3, 0]) * rng.weibull(1.5, size), rng.uniform(1, 8, size)
    y, died = np.minimum(time, follow_up), time <= follow_up
    table = pd.DataFrame(X, columns=SLOPES).assign(died=died, status=np.where(died, "none", "right"))
    return table.assign(y=np.log(y) if likelihood == "normal" else y)


def fit_bayesreg(likelihood, table, seed):
    import bayesreg as br

    fit = br.fit(
        f"y ~ {TERMS}", table, likelihood=likelihood, censored={"event": "died"}, seed=seed, progress=False
    )
    return fit.summary()["ess_bulk"].min(), fit.draws.stats["n_steps"].mean()


def build_peer_model(likelihood, table):
    """Return a PyMC model: log-logistic times, or proportional hazards over a basis of seven I-splines."""
    import pymc as pm
    from scipy.interpolate import BSpline

    y, died = table["y"].to_numpy(), table["died"].to_numpy()
    with pm.Model() as model:
        eta = pm.Normal("Intercept", 0, 5) + table[SLOPES].to_numpy() @ pm.Normal("slopes", 0, 2.5, shape=3)
        if likelihood == "log_logistic":
            alpha = pm.HalfNormal("alpha", 5)
            z = alpha * (np.log(y) - eta)
            pm.Potential("rows", (died * (z + np.log(alpha)) - (1 + died) * pm.math.log1pexp(z)).sum())
        else:
            knots = np.r_[[0] * 4, np.quantile(y[died], [0.25, 0.5, 0.75]), [y.max()] * 4]
            basis, weights = BSpline(knots, np.eye(7), 3), pm.Dirichlet("weights", np.ones(7))
            events = (eta[died] + np.log(pm.math.dot(basis(y[died]), weights))).sum()
            pm.Potential(
                "rows", events - (np.exp(eta) * pm.math.dot(basis.antiderivative()(y), weights)).sum()
            )
    return model


def fit_peer(likelihood, table, seed):
    import arviz as az
    import bambi as bmb
    import pymc as pm

    if likelihood in FAMILIES:
        model = bmb.Model(f"censored(y, status) ~ {TERMS}", table, family=FAMILIES[likelihood])
        idata = tools.sample_bambi(model, "low rank", seed)
    else:
        options = tools.get_sampler_options("low rank", seed)
        idata = pm.sample(model=build_peer_model(likelihood, table), nuts_sampler="nutpie", **options)
    return az.summary(idata, round_to="none")["ess_bulk"].min(), float(
        idata["sample_stats"]["n_steps"].mean()
    )


def measure_fit(fit, *arguments):
    """Return the CPU seconds for 1,000 effective draws, and the leapfrog steps for each draw."""

    def get_cpu_seconds():
        return sum(
            sum(resource.getrusage(who)[:2]) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
        )

    started = get_cpu_seconds()
    ess, step_count = fit(*arguments)
    return float(1000 * (get_cpu_seconds() - started) / ess), float(step_count)


def main(likelihoods=LIKELIHOODS):
    print_header("Likelihood", "Rows", "bayesreg", "Steps", "Peer", "Its time", "Its steps", "Speedup")
    for likelihood in likelihoods:
        for fit in fit_bayesreg, fit_peer:  # fills the compile caches
            fit(likelihood, simulate_times(likelihood, 500), 0)
        for size in 500, 20_000:
            table, peer = simulate_times(likelihood, size), "Bambi" if likelihood in FAMILIES else "PyMC"
            ours, theirs = (measure_fit(fit, likelihood, table, 1) for fit in (fit_bayesreg, fit_peer))
            print_row(likelihood, f"{size:,}", *ours, peer, *theirs, format_ratio(theirs[0] / ours[0]))


if __name__ == "__main__":
    main(sys.argv[1:] or LIKELIHOODS)
