"""MCMC convergence diagnostics."""

from bayesreg.convergence.checks import Diagnostics, check_convergence
from bayesreg.convergence.statistics import compute_ess, summarise_chains
