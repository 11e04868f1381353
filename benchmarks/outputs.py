"""Time of every output of a fit against Bambi's or ArviZ's equivalent, sorted by speedup."""

import math
import tempfile
from itertools import product
from pathlib import Path

import numpy as np

from benchmarks.catalogue import SIZES, ModelSpec
from benchmarks.harness import format_ratio, print_header, print_row, run_isolated, time_best
from benchmarks.tools import BAMBI_FAMILIES, sample_bambi

LIKELIHOODS = ("normal", "poisson")


def time_jobs(jobs):
    import matplotlib.pyplot as plt

    seconds = {}
    for name, job in jobs.items():
        seconds[name] = time_best(job)
        plt.close("all")
    return {"seconds": seconds}


def time_bayesreg(likelihood, size, directory):
    import bayesreg as br

    fields, table = ModelSpec(likelihood).build_case(size, 1)
    model, saved = br.Model(**fields), Path(directory, "bayesreg.nc")
    fit = br.fit(model, table, seed=1)

    def make_plot_job(plot, *arguments):
        return lambda: np.ravel(plot(*arguments))[0].figure.savefig(Path(directory, "figure.png"), dpi=100)

    return time_jobs(
        {
            "save": lambda: fit.save(saved),
            "load": lambda: br.load_fit(saved),
            "build": lambda: br.build(model, table),
            "prior_predictive": lambda: br.prior_predictive(model, table, draws=1000),
            "summary": fit.summary,
            "predict": lambda: fit.predict(table),
            "predict_draws": lambda: fit.predict_draws(table, "predictive"),
            "log likelihood": lambda: fit.to_idata(log_likelihood=True),
            "loo": lambda: br.load_fit(saved).loo(),  # a fit keeps its LOO, so each call needs a new one
            "r2": fit.r2,
            "slopes": lambda: fit.slopes("x0"),
            "contrasts": lambda: fit.contrasts("x0", [0, 1]),
            "plot_band, beside the mean's band alone": make_plot_job(fit.plot_band, "x0"),
            "plot_band, beside the same content": make_plot_job(fit.plot_band, "x0"),
            "plot_coefficients": make_plot_job(fit.plot_coefficients),
            "plot_posterior": make_plot_job(fit.plot_posterior),
            "plot_trace": make_plot_job(fit.plot_trace),
            "plot_predictive": make_plot_job(fit.plot_predictive),
            "report": lambda: br.load_fit(saved).report(Path(directory, "report.html")),
        }
    )


def time_bambi(likelihood, size, directory):
    import arviz as az
    import bambi as bmb
    import seaborn.objects as so

    fields, table = ModelSpec(likelihood).build_case(size, 1)
    saved, figure, interpret = Path(directory, "bambi.nc"), Path(directory, "figure.png"), bmb.interpret

    def build_model():
        model = bmb.Model(fields["formula"], table, family=BAMBI_FAMILIES.get(likelihood, likelihood))
        model.build()
        return model

    model = build_model()
    idata = sample_bambi(model, "low rank", 1)

    def draw_responses():
        return model.predict(idata, kind="response", inplace=False)

    def predict():
        draws = draw_responses()
        return az.hdi(draws.posterior["mu"], prob=0.94), az.hdi(draws.posterior_predictive["y"], prob=0.94)

    def plot_mean_band(along):
        return interpret.plot_predictions(model, idata, along)

    def plot_bands_and_data():
        grid = {"x0": np.linspace(table["x0"].min(), table["x0"].max(), 101)}
        new = interpret.predictions(model, idata, grid, target="y").summary
        low, high = new.filter(regex="^(lower|upper)")
        plot = plot_mean_band(grid).add(so.Band(), data=new, x="x0", ymin=low, ymax=high)
        plot.add(so.Dots(), data=table.head(5000), x="x0", y="y").save(figure, dpi=100)

    return time_jobs(
        {
            "save": lambda: idata.to_netcdf(saved, engine="h5netcdf"),
            "load": lambda: az.from_netcdf(saved).load().close(),
            "build": build_model,
            "prior_predictive": lambda: model.prior_predictive(draws=1000),
            "summary": lambda: az.summary(idata),
            "predict": predict,
            "predict_draws": draw_responses,
            "log likelihood": lambda: model.compute_log_likelihood(idata, inplace=False),
            "loo": lambda: az.loo(model.compute_log_likelihood(idata, inplace=False)),
            "r2": lambda: model.r2_score(idata.copy()),
            "slopes": lambda: interpret.slopes(model, idata, "x0", average_by="all"),
            "contrasts": lambda: interpret.comparisons(model, idata, {"x0": [0, 1]}, average_by="all"),
            "plot_band, beside the mean's band alone": lambda: plot_mean_band("x0").save(figure, dpi=100),
            "plot_band, beside the same content": plot_bands_and_data,
            "plot_coefficients": lambda: az.plot_forest(idata, combined=True).savefig(figure, dpi=100),
            "plot_posterior": lambda: az.plot_dist(idata).savefig(figure, dpi=100),
            "plot_trace": lambda: az.plot_trace(idata).savefig(figure, dpi=100),
            "plot_predictive": lambda: az.plot_ppc_dist(draw_responses()).savefig(figure, dpi=100),
        }
    )


def main():
    cases = list(product(LIKELIHOODS, SIZES))
    with tempfile.TemporaryDirectory() as directory:
        tools = time_bayesreg, time_bambi
        timings = [
            [run_isolated(tool, *case, directory, MPLBACKEND="Agg")["seconds"] for tool in tools]
            for case in cases
        ]

    def list_speedups(job):
        return [peer.get(job, math.inf) / own[job] for own, peer in timings]

    print_header("Seconds (lead)", *(", ".join(case) for case in cases))
    for job in sorted(timings[0][0], key=lambda job: min(list_speedups(job))):
        suffixes = [f" ({format_ratio(ratio)})" if ratio < math.inf else "" for ratio in list_speedups(job)]
        cells = (f"{own[job]:.2g}{suffix}" for (own, _), suffix in zip(timings, suffixes, strict=True))
        print_row(job, *cells)
