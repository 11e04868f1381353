"""Fit and summary in each package: 4 chains of 1,000 draws, on all cores.

Each returns the smallest bulk and tail ESS of any parameter, and the slopes' means and sds.
"""

import os
from functools import partial

import numpy as np
import pandas as pd

CORES = min(4, os.cpu_count())
BAMBI_FAMILIES = {"normal": "gaussian", "student_t": "t", "negative_binomial": "negativebinomial"}


def extract_metrics(summary, slopes, others=()):
    """Return the minimum ESS over `summary` and the tables `others`, and the `slopes`' means and sds."""
    sizes = {"ess": "ess_bulk", "tail": "ess_tail"}
    metrics = {
        key: float(min(table[name].min() for table in (summary, *others))) for key, name in sizes.items()
    }
    return metrics | {name: summary.loc[slopes, name].astype(float).tolist() for name in ("mean", "sd")}


def extract_fit_metrics(fit, slopes):
    """Return the metrics of a bayesreg fit, including the group effects, which its summary omits."""
    others = [values for name, values in fit.diagnostics.statistics.items() if name != "component"]
    return extract_metrics(fit.summary(), slopes, others) | {"passed": fit.diagnostics.ok}


def is_consistent(actual, expected):
    """Compare two results, allowing 0.25 sd in each mean and 15% in each sd since the priors differ."""
    shift = np.abs(np.subtract(actual["mean"], expected["mean"]) / actual["sd"]).max()
    return shift < 0.25 and np.abs(np.log(np.divide(actual["sd"], expected["sd"]))).max() < 0.15


def fit_bayesreg(data, seed):
    import bayesreg as br

    fit = br.fit(data.formula, data.table, likelihood=data.likelihood, seed=seed, progress=False)
    return extract_fit_metrics(fit, data.predictors)


def get_sampler_options(variant, seed):
    nuts = {"nuts": {"adaptation": "low_rank"}} if variant == "low rank" else {}
    return {"chains": 4, "cores": CORES, "random_seed": seed, "progressbar": False, **nuts}


def sample_bambi(model, variant, seed):
    method = "pymc" if variant == "PyMC's NUTS" else "nutpie"
    return model.fit(inference_method=method, **get_sampler_options(variant, seed))


def fit_bambi(variant, data, seed):
    import arviz as az
    import bambi as bmb

    family = BAMBI_FAMILIES.get(data.likelihood, data.likelihood)
    model = bmb.Model(data.formula, data.table, family=family)
    return extract_metrics(az.summary(sample_bambi(model, variant, seed), round_to="none"), data.predictors)


def build_arrays(data):
    """Return the centred predictors, the response, the group indices, and the scales of weak priors."""
    X, y = data.table[data.predictors].to_numpy(float), data.table["y"].to_numpy(float)
    groups = pd.factorize(data.table["g"], sort=True)[0] if "g" in data.table else None
    y_scale = 1.0 if data.likelihood == "bernoulli" else y.std()
    return X - X.mean(axis=0), y, groups, y_scale, 2.5 * y_scale / X.std(axis=0)


def fit_pymc(variant, data, seed):
    import arviz as az
    import pymc as pm

    X, y, groups, y_scale, scales = build_arrays(data)
    with pm.Model():
        eta = pm.Normal("a", y.mean(), 2.5 * y_scale) + pm.Data("X", X) @ pm.Normal("b", 0, scales)
        if groups is not None:
            eta += pm.Normal("u", 0, pm.HalfNormal("tau", 2.5 * y_scale), shape=int(groups.max()) + 1)[groups]
        if data.likelihood == "bernoulli":
            pm.Bernoulli("y", logit_p=eta, observed=y)
        elif data.likelihood == "student_t":
            nu = pm.Gamma("nu", 2, 0.1)
            pm.StudentT("y", nu, mu=eta, sigma=pm.HalfNormal("sigma", y_scale), observed=y)
        else:
            pm.Normal("y", eta, pm.HalfNormal("sigma", y_scale), observed=y)
        idata = pm.sample(nuts_sampler="nutpie", **get_sampler_options(variant, seed))
    return extract_metrics(az.summary(idata, round_to="none"), [f"b[{k}]" for k in range(len(scales))])


def build_numpyro_sampler(likelihood, n_groups):
    import numpyro
    import numpyro.distributions as dist
    from numpyro.infer import MCMC, NUTS

    numpyro.enable_x64()
    numpyro.set_host_device_count(4)

    def model(X, y, groups, y_scale, scales):
        eta = numpyro.sample("a", dist.Normal(y.mean(), 2.5 * y_scale))
        eta += X @ numpyro.sample("b", dist.Normal(0, scales))
        if n_groups:
            tau = numpyro.sample("tau", dist.HalfNormal(2.5 * y_scale))
            eta += numpyro.sample("u", dist.Normal(0, tau).expand([n_groups]))[groups]
        if likelihood == "bernoulli":
            return numpyro.sample("y", dist.Bernoulli(logits=eta), obs=y)
        sigma = numpyro.sample("sigma", dist.HalfNormal(y_scale))
        if likelihood == "student_t":
            nu = numpyro.sample("nu", dist.Gamma(2, 0.1))
            return numpyro.sample("y", dist.StudentT(nu, eta, sigma), obs=y)
        return numpyro.sample("y", dist.Normal(eta, sigma), obs=y)

    kernel = NUTS(model, dense_mass=not n_groups)
    return MCMC(kernel, num_warmup=500, num_samples=1000, num_chains=4, progress_bar=False)


def fit_numpyro(data, seed):
    import arviz as az
    import jax

    sampler = build_numpyro_sampler(data.likelihood, data.table["g"].nunique() if "g" in data.table else 0)
    sampler.run(jax.random.PRNGKey(seed), *build_arrays(data))
    draws = {name: np.asarray(values) for name, values in sampler.get_samples(group_by_chain=True).items()}
    summary = az.summary(az.from_dict({"posterior": draws}), round_to="none")
    return extract_metrics(summary, [f"b[{k}]" for k in range(len(data.predictors))])


TOOLS = {"bayesreg": fit_bayesreg, "NumPyro": fit_numpyro}
TOOLS |= {
    f"Bambi, {variant}": partial(fit_bambi, variant) for variant in ("nutpie", "low rank", "PyMC's NUTS")
}
TOOLS |= {f"PyMC, {variant}": partial(fit_pymc, variant) for variant in ("nutpie", "low rank")}
