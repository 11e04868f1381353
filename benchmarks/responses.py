"""Simulated ordinal, categorical, zero-heavy, skewed and censored responses."""

import numpy as np
from scipy import special, stats

TRIAL_COUNT = 12
CENSORED_KINDS = ("weibull", "exponential", "log_logistic", "cox", "normal")
KINDS = (
    *("ordinal", "categorical", "beta_binomial", "ordered_beta", "skew_normal"),
    *(f"zero_inflated_{base}" for base in ("poisson", "negative_binomial", "binomial")),
    *(f"hurdle_{base}" for base in ("poisson", "negative_binomial", "gamma", "log_normal")),
    *CENSORED_KINDS,
)


def has_trials(kind):
    return kind in ("zero_inflated_binomial", "beta_binomial")


def get_model_fields(kind):
    """Return the fields of a `Model` for the columns of `simulate_response`."""
    fields = {"likelihood": {"kind": kind, "trials": "trials"} if has_trials(kind) else kind}
    return fields | ({"censored": {"event": "died"}} if kind in CENSORED_KINDS else {})


def simulate_response(rng, kind, eta):
    """Return the column `y`, and any `trials` or `died`, for a linear predictor with no intercept."""
    if kind in CENSORED_KINDS:
        return simulate_censored(rng, kind, eta)
    latent, share = eta + rng.logistic(size=len(eta)), special.expit(eta)
    proportion = rng.beta(8 * share, 8 * (1 - share)).clip(1e-12, 1 - 1e-12)
    match kind:
        case "ordinal":
            y = np.digitize(latent, [-1.5, -0.5, 0.5, 1.5])
        case "categorical":
            y = (np.outer(eta, [0, 1, -1]) + rng.gumbel(size=(len(eta), 3))).argmax(axis=1)
        case "beta_binomial":
            y = rng.binomial(TRIAL_COUNT, proportion)
        case "ordered_beta":
            y = np.select([latent < -1.5, latent > 2], [0, 1], proportion)
        case "skew_normal":
            y = eta + stats.skewnorm(4).rvs(len(eta), rng)
        case _:
            y = simulate_zero_heavy(rng, kind, eta)
    return {"y": y, "trials": TRIAL_COUNT}


def simulate_zero_heavy(rng, kind, eta):
    """Return a response whose `zero_prob` is 0.3."""
    mu, level = np.exp(1 + eta), rng.uniform(size=len(eta))
    base = {
        "poisson": stats.poisson(mu),
        "negative_binomial": stats.nbinom(2, 2 / (2 + mu)),
        "binomial": stats.binom(TRIAL_COUNT, special.expit(eta)),
        "gamma": stats.gamma(3, scale=mu / 3),
        "log_normal": stats.lognorm(0.6, scale=mu),
    }[kind.removeprefix("zero_inflated_").removeprefix("hurdle_")]
    level = 1 - base.sf(0) * level if kind.startswith("hurdle") else level
    return base.ppf(level) * (rng.uniform(size=len(eta)) > 0.3)


def simulate_censored(rng, kind, eta):
    """Return times of which about a third are right-censored; under `normal`, their logarithms."""
    extreme = -rng.gumbel(size=len(eta))
    log_time = {
        "weibull": eta + extreme / 1.5,
        "exponential": eta + extreme,
        "log_logistic": eta + rng.logistic(size=len(eta)) / 2,
        "cox": np.log(np.log1p(np.exp(extreme - eta))),  # a Gompertz baseline
        "normal": eta + rng.standard_normal(len(eta)),
    }[kind]
    time, follow_up = np.exp(1 + log_time), rng.uniform(1, 8, len(eta))
    y = np.minimum(time, follow_up)
    return {"y": np.log(y) if kind == "normal" else y, "died": time <= follow_up}
