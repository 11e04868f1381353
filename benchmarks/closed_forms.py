"""The closed forms on 100,000 x 50 arrays, against scikit-learn's `BayesianRidge`."""

from benchmarks.harness import format_ratio, print_header, print_row, time_best
from benchmarks.workloads import simulate_workload


def main():
    from sklearn.linear_model import BayesianRidge

    import bayesreg as br

    workload = simulate_workload(0, 100_000, 50)
    X = workload.table[workload.predictors].to_numpy().copy(order="C")
    data = {"X": X, "y": workload.table["y"].to_numpy()}
    known = {"kind": "normal", "sigma": 1}
    baseline = time_best(lambda: BayesianRidge().fit(data["X"], data["y"]), 5)
    print_header("Job", "Seconds", "Over `BayesianRidge.fit`")
    print_row("`BayesianRidge.fit`", baseline, "")
    for name, job in {
        "`exact`, known noise, default priors": lambda: br.exact("y ~ X", data, likelihood=known).mean,
        "`exact`, default model": lambda: br.exact("y ~ X", data).mean,
        "`empirical_bayes`": lambda: br.empirical_bayes("y ~ X", data).mean,
    }.items():
        seconds = time_best(job, 5)
        print_row(name, seconds, format_ratio(baseline / seconds))
