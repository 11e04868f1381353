"""An estimate of the posterior that is independent of the sampler, and the comparison of draws with it."""
