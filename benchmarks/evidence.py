"""The error of `estimate_evidence` over seeds of the sampler, against its reported Monte Carlo error."""

import time
import warnings

import numpy as np
import pandas as pd
from scipy import special, stats

import bayesreg as br
from benchmarks.harness import print_header, print_row

SEED_COUNT = 50
NORMAL, HALF_NORMAL = br.priors.Normal(mu=0, sigma=2), br.priors.HalfNormal(sigma=2)
GIVEN = {"prior": NORMAL, "intercept_prior": NORMAL, "likelihood": br.likelihoods.Normal(sigma=HALF_NORMAL)}


def simulate_table(row_count=40):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(row_count, 5)), columns=list("abcde"))
    table = table.assign(b=table.b + 2 * table.a, g=np.arange(row_count) % 8)
    y = 1 + 0.5 * table.a + rng.normal(size=row_count)
    return table.assign(y=y, grouped=y + rng.normal(0, 0.5, 8)[table.g], event=(y > 1).astype(int))


def integrate_grid(compute_log_density, *axes):
    """Return the log of the integral over evenly spaced `axes`, by the midpoint rule."""
    log_density = compute_log_density(*np.meshgrid(*axes, indexing="ij", sparse=True))
    return special.logsumexp(log_density) + sum(np.log(axis[1] - axis[0]) for axis in axes)


def integrate_logistic(table):
    def compute_log_density(intercept, slope):
        rows = zip(table.a, 2 * table.event - 1, strict=True)
        log_likelihood = sum(special.log_expit(sign * (intercept + slope * a)) for a, sign in rows)
        return log_likelihood + stats.norm.logpdf(intercept, 0, 2) + stats.norm.logpdf(slope, 0, 2)

    return integrate_grid(compute_log_density, *[np.linspace(-6, 6, 400)] * 2)


def integrate_group_intercepts(table):
    dense, same_group = np.c_[np.ones(len(table)), table.a], np.equal.outer(*[table.g.to_numpy()] * 2)

    @np.vectorize
    def compute_log_density(sigma, sd):
        covariance = 4 * dense @ dense.T + sd**2 * same_group + sigma**2 * np.eye(len(table))
        log_prior = stats.halfnorm.logpdf([sigma, sd], scale=2).sum()
        return stats.multivariate_normal.logpdf(table.grouped, cov=covariance) + log_prior

    return integrate_grid(compute_log_density, np.arange(0.3, 2.5, 0.05), np.arange(0.025, 5, 0.05))


def list_cases(table):
    """Return each case's model, and its log evidence where a closed form or quadrature gives it."""
    five = br.Model("y ~ a + b + c + d + e", **GIVEN)
    grouped = br.Model("grouped ~ a + (1 | g)", **GIVEN, group_priors={"g": HALF_NORMAL})
    logistic = br.Model("event ~ a", **GIVEN | {"likelihood": "bernoulli"})
    spike_slab = five.replace(prior=br.priors.SpikeSlab(slab=1))
    return {
        "Normal priors, 5 slopes": (five, br.exact(five, table).log_evidence),
        "spike and slab, 5 slopes": (spike_slab, br.exact(spike_slab, table).log_evidence),
        "logistic, 1 slope": (logistic, integrate_logistic(table)),
        "8 group intercepts": (grouped, integrate_group_intercepts(table)),
        "horseshoe, 5 slopes": (
            five.replace(prior=br.priors.Horseshoe(global_scale=0.2, slab_scale=2)),
            None,
        ),
    }


def measure_errors(model, table, expected):
    """Return a row of the table. Without an `expected` value, errors are measured from the mean estimate."""
    results = []
    for seed in range(SEED_COUNT):
        with warnings.catch_warnings(action="ignore", category=br.ConvergenceWarning):
            fit, started = br.fit(model, table, seed=seed, progress=False), time.process_time()
            evidence = fit.estimate_evidence()
        results.append((evidence.log_evidence, evidence.mcse, time.process_time() - started))
    estimates, mcse, seconds = np.transpose(results)
    errors = estimates - (estimates.mean() if expected is None else expected)
    statistics = np.sqrt(np.mean(errors**2)), mcse.mean(), abs(errors).max()
    covered = f"{np.sum(abs(errors) < 1.96 * mcse)} of {SEED_COUNT}"
    return *(f"{value:.4f}" for value in statistics), covered, f"{np.median(seconds):.1f}"


def main():
    table = simulate_table()
    print_header("Model", "RMS error", "Mean `mcse`", "Largest error", "Within 1.96 `mcse`", "CPU seconds")
    for name, (model, expected) in list_cases(table).items():
        print_row(name, *measure_errors(model, table, expected))
