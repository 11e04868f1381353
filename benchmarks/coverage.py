"""How often a 94% HDI holds the true value under our defaults and Bambi's, and how wide it is."""

import sys
import warnings
from dataclasses import replace

import numpy as np

import bayesreg as br
from benchmarks.coverage_designs import DEVELOPMENT_DESIGNS, FAMILY_DESIGNS, HELD_OUT_DESIGNS
from benchmarks.harness import print_header, print_row
from benchmarks.tools import BAMBI_FAMILIES

DATASET_COUNT, FLAT_DATASET_COUNT = 200, 50
FLAT_PRIORS = {"prior": "flat", "intercept_prior": "flat"}


def fit_bayesreg(study, seed, **priors):
    """Return the HDIs (parameters, 2). A refused or untrusted fit has NaN, and counts as a miss."""
    try:
        with warnings.catch_warnings(action="ignore", category=br.ConvergenceWarning):
            fit = br.fit(study.formula, study.table, seed=seed, progress=False, **study.fields, **priors)
            return fit.summary().loc[list(study.truth), ["hdi_low", "hdi_high"]].to_numpy()
    except br.BayesregError:
        return np.full((len(study.truth), 2), np.nan)


def fit_with_bambi_priors(study, seed):
    """Return the HDIs under the priors that Bambi chooses. Its own sampler would take an hour a table."""
    import bambi as bmb

    likelihood = study.fields.get("likelihood", "normal")
    likelihood = likelihood | {"sandwich": False} if isinstance(likelihood, dict) else {"kind": likelihood}
    kind = likelihood["kind"]
    family = BAMBI_FAMILIES.get(kind, kind.replace("_", ""))
    model = bmb.Model(study.formula, study.table, family=family, link="log" if kind == "gamma" else None)
    (predictor,) = model.conditional_parameters.values()
    terms = [predictor.intercept_term, *predictor.common_terms.values()]
    means, sds = (np.hstack([term.prior.args[name] for term in terms]) for name in ("mu", "sigma"))
    # Bambi's prior is on the intercept at the columns' means.
    to_zero = np.eye(len(means))
    to_zero[0, 1:] = -np.column_stack([term.data for term in terms[1:]]).mean(axis=0)
    names = br.prior_table(study.formula, study.table).index[: len(means)]
    prior = br.priors.MvNormal(mu=to_zero @ means, cov=to_zero * sds**2 @ to_zero.T, coefficients=list(names))
    for name, parameter in model.marginal_parameters.items():
        if name != "kappa":
            likelihood[name] = convert_prior(parameter.prior)
    group_priors = {
        name.removeprefix("1|"): convert_prior(term.prior.args["sigma"])
        for name, term in predictor.group_specific_terms.items()
    }
    fields = {"likelihood": likelihood, "group_priors": group_priors}
    return fit_bayesreg(replace(study, fields=fields), seed, prior=prior)


def convert_prior(prior):
    return getattr(br.priors, prior.name)(**{name: float(value) for name, value in prior.args.items()})


def measure_intervals(fit, simulate, dataset_count, **options):
    """Return, for each data set, the share of intervals that hold the truth, and their median width."""
    results = []
    for seed in range(dataset_count):
        study = simulate(np.random.default_rng(seed))
        (low, high), truth = fit(study, seed, **options).T, np.array(list(study.truth.values()))
        results.append((np.mean((low <= truth) & (truth <= high)), np.median(high - low)))
    return np.transpose(results)


def measure_bambi(simulate):
    if simulate(np.random.default_rng(0)).fields.keys() - {"likelihood"}:
        return "no such model"
    return f"{measure_intervals(fit_with_bambi_priors, simulate, DATASET_COUNT)[0].mean():.3f}"


def measure_bayesreg(simulate):
    """Return the coverage, and the median ratio of widths over the data sets that flat priors can fit."""
    covered, widths = measure_intervals(fit_bayesreg, simulate, DATASET_COUNT)
    flat_widths = measure_intervals(fit_bayesreg, simulate, FLAT_DATASET_COUNT, **FLAT_PRIORS)[1]
    return f"{covered.mean():.3f}", f"{np.nanmedian(widths[:FLAT_DATASET_COUNT] / flat_widths):.2f}"


def print_family_coverage(dataset_count=DATASET_COUNT, *kinds):
    print_header("Likelihood", "bayesreg", "Rejected fits")
    for kind in kinds or FAMILY_DESIGNS:
        covered, widths = measure_intervals(fit_bayesreg, FAMILY_DESIGNS[kind], int(dataset_count))
        print_row(kind, f"{covered.mean():.3f}", np.isnan(widths).sum())


def main():
    for designs in (DEVELOPMENT_DESIGNS, HELD_OUT_DESIGNS):
        print_header("Design", "bayesreg", "Width over flat priors", "Bambi's priors")
        for name, simulate in designs.items():
            print_row(name, *measure_bayesreg(simulate), measure_bambi(simulate))
        print()
    print_family_coverage()


if __name__ == "__main__":  # python -m benchmarks.coverage [DATASET_COUNT [KIND ...]]
    print_family_coverage(*sys.argv[1:])
