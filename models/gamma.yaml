# A positive response whose sd is proportional to its mean, such as a cost. The linear predictor is the log of the mean.
formula: y ~ x
likelihood: {kind: gamma, link: log}
