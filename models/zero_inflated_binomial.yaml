# Successes out of the column `trials`, with extra zeros.
formula: y ~ x
likelihood: {kind: zero_inflated_binomial, trials: trials}
