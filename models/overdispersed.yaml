# Counts with a larger variance than the Poisson distribution allows: the variance is mean + mean**2 / alpha.
formula: y ~ x
likelihood: negative_binomial
