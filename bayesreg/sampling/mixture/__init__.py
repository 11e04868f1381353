"""Sampling under mixture priors, where NUTS alone stays in its initial mode.

Each coefficient's component indicator is part of the state. A draw is one NUTS transition conditional on the
indicators, followed by Metropolis-Hastings jumps that change indicators and transport the coefficients to the
new mode. Both target the density of the PyMC graph; a Gaussian surrogate only builds proposals.
"""

from bayesreg.sampling.mixture.sampler import JumpSampler
