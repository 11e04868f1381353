# The response y is a count of successes, and the column `trials` holds the number of trials.
formula: y ~ x
likelihood: {kind: binomial, trials: trials}
