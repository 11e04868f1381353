"""Every kind of model, with a small and a large table for each."""

from dataclasses import dataclass, field

import numpy as np

from benchmarks.workloads import simulate_workload

SIZES = {"small": (150, 4, 12), "large": (6000, 8, 120)}  # rows, columns, groups
MAX_COVARIANCE_ROWS = 1000


@dataclass(frozen=True)
class ModelSpec:
    """`peer` is Bambi where it has the model, and otherwise `pm.sample` on the graph from `br.build`.

    Mixtures have none, since NUTS alone does not find their posterior.
    """

    likelihood: str = "normal"
    terms: str = ""
    fields: dict = field(default_factory=dict)
    peer: str | None = "PyMC"

    def build_case(self, size, seed):
        """Return the model's fields and a simulated table."""
        n_rows, n_columns, n_groups = SIZES[size]
        fields = {"likelihood": self.likelihood} | self.fields
        if fields.get("noise") == "covariance":
            n_rows = min(n_rows, MAX_COVARIANCE_ROWS)
            lags = np.abs(np.subtract.outer(range(n_rows), range(n_rows)))
            fields["noise"] = {"kind": "covariance", "matrix": 0.3**lags}
        workload = simulate_workload(seed, n_rows, n_columns, self.likelihood, n_groups)
        order = np.arange(n_rows)
        table = workload.table.assign(t=order, w=1 + order % 3, h=[f"h{k}" for k in order % 7])
        return fields | {"formula": "y ~ " + " + ".join(workload.predictors) + self.terms}, table


_IN_BAMBI = ("normal", "student_t", "laplace", "bernoulli", "poisson", "negative_binomial", "gamma", "beta")
_SHRINKAGE_PRIORS = ("cauchy", "ridge", "lasso", "ard", "horseshoe", "r2d2")
_COMPONENTS = [{"kind": "normal", "mu": mu, "sigma": 0.5} for mu in (-0.5, 0.5)]
MODELS = {f"{name} likelihood": ModelSpec(name, peer="Bambi") for name in _IN_BAMBI} | {
    "log_normal likelihood": ModelSpec("log_normal"),
    "binomial likelihood": ModelSpec("bernoulli", fields={"likelihood": {"kind": "binomial", "trials": "w"}}),
    "0.9 quantile": ModelSpec(fields={"likelihood": {"kind": "asymmetric_laplace", "q": 0.9}}),
    "`sigma ~ x`": ModelSpec(fields={"likelihood": {"kind": "normal", "sigma": "~ x0"}}, peer="Bambi"),
    "weights": ModelSpec("student_t", fields={"weights": "w"}),
    "known standard errors": ModelSpec(fields={"noise": {"kind": "known_se", "column": "w"}}),
    "known covariance": ModelSpec(fields={"noise": "covariance"}),
    "AR(1) noise": ModelSpec(fields={"noise": {"kind": "ar1", "time": "t"}}),
    "group intercepts": ModelSpec(terms=" + (1 | g)", peer="Bambi"),
    "group slopes": ModelSpec(terms=" + (x0 || g)", peer="Bambi"),
    "correlated group slopes": ModelSpec(terms=" + (x0 | g)"),
    "crossed groups": ModelSpec(terms=" + (1 | g) + (1 | h)", peer="Bambi"),
    "logistic, group intercepts": ModelSpec("bernoulli", " + (1 | g)", peer="Bambi"),
    "Poisson, group slopes": ModelSpec("poisson", " + (x0 || g)", peer="Bambi"),
    "laplace prior": ModelSpec(fields={"prior": "laplace"}, peer="Bambi"),
    **{f"{name} prior": ModelSpec(fields={"prior": name}) for name in _SHRINKAGE_PRIORS},
    "mixture prior": ModelSpec(fields={"prior": {"kind": "mixture", "components": _COMPONENTS}}, peer=None),
    "spike_slab prior": ModelSpec(fields={"prior": "spike_slab"}, peer=None),
    "spike_slab prior, logistic": ModelSpec("bernoulli", fields={"prior": "spike_slab"}, peer=None),
}
