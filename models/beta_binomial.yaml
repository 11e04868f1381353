# Successes out of the column `trials`, with a larger variance than the binomial distribution allows.
formula: y ~ x
likelihood: {kind: beta_binomial, trials: trials}
