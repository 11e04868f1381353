"""The runner: NUTS on a compiled PyMC graph, in coordinates where that is easy, until the checks pass."""

from bayesreg.sampling.runner import Run, sample_regression
