"""Refit time of every kind of model against its peer, sorted by speedup."""

import math

from benchmarks import tools
from benchmarks.catalogue import MODELS, SIZES
from benchmarks.harness import format_ratio, print_header, print_row, run_isolated, time_call

UNREPORTED = "_(raw|local|gamma|uniform|partial|excess)"  # variables of the graph that a fit leaves out


def list_slopes(table):
    return list(table.filter(like="x"))


def fit_bayesreg(spec, size, seed):
    import bayesreg as br

    fields, table = spec.build_case(size, seed)
    fit = br.fit(br.Model(**fields), table, seed=seed, progress=False)
    return tools.extract_fit_metrics(fit, list_slopes(table))


def fit_bambi(spec, size, seed):
    import arviz as az
    import bambi as bmb

    fields, table = spec.build_case(size, seed)
    formulas = [fields["formula"].replace("||", "|"), *["sigma ~ x0"] * ("likelihood" in spec.fields)]
    model = bmb.Model(
        bmb.Formula(*formulas),
        table,
        family=tools.BAMBI_FAMILIES.get(spec.likelihood, spec.likelihood),
        link="log" if spec.likelihood == "gamma" else None,
        priors={"common": bmb.Prior("Laplace", mu=0, b=2.5)} if "prior" in fields else None,
    )
    idata = tools.sample_bambi(model, choose_variant(spec), seed)
    return tools.extract_metrics(az.summary(idata, round_to="none"), list_slopes(table))


def fit_pymc(spec, size, seed):
    import arviz as az
    import pymc as pm

    import bayesreg as br

    fields, table = spec.build_case(size, seed)
    graph = br.build(br.Model(**fields), table)
    options = tools.get_sampler_options(choose_variant(spec), seed)
    idata = pm.sample(model=graph, nuts_sampler="nutpie", **options)
    summary = az.summary(idata, f"~{UNREPORTED}", filter_vars="regex", round_to="none")
    return tools.extract_metrics(summary, [f"coef[{name}]" for name in list_slopes(table)])


def choose_variant(spec):
    """Choose low-rank adaptation, which is faster unless each group or coefficient has its own scale."""
    return "nutpie" if spec.terms or spec.fields.get("prior") in ("ard", "horseshoe", "r2d2") else "low rank"


def time_refits(tool, name):
    fit = {"bayesreg": fit_bayesreg, "Bambi": fit_bambi, "PyMC": fit_pymc}[tool]
    for size in SIZES if fit is fit_bayesreg else ["small"]:  # a new size can need a recompilation
        fit(MODELS[name], size, 0)
    return {size: time_call(fit, MODELS[name], size, 1) for size in SIZES}


def compare_with_peer(name):
    """Return the minimum speedup over the peer across sizes, and the table's row."""
    peer, results = MODELS[name].peer, run_isolated(time_refits, "bayesreg", name)
    peer_results, speedups, cells = peer and run_isolated(time_refits, peer, name), [math.inf], []
    is_correct = all(results[size][1]["passed"] for size in SIZES)
    for size in SIZES:
        seconds, result = results[size]
        if peer_results:
            peer_seconds, peer_result = peer_results[size]
            speedups.append(peer_seconds / peer_result["ess"] / (seconds / result["ess"]))
            is_correct = is_correct and tools.is_consistent(result, peer_result)
        cells += [seconds, format_ratio(speedups[-1]) if peer_results else ""]
    return min(speedups), [name, peer or "", *cells, "yes" if is_correct else "NO"]


def main():
    titles = (f"{size}: {metric}" for size in SIZES for metric in ("seconds", "lead"))
    print_header("Model", "Peer", *titles, "Checks")
    for _, cells in sorted(map(compare_with_peer, MODELS), key=lambda pair: pair[0]):
        print_row(*cells)
