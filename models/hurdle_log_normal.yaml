# Amounts that are zero or log-normal. The prior on the share of zeros has the mean 0.25.
formula: y ~ x
likelihood: {kind: hurdle_log_normal, zero_prob: {kind: beta, alpha: 2, beta: 6}}
