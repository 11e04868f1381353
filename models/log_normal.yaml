# A positive response whose logarithm is Normal around the linear predictor.
# Unlike `log(y) ~ x`, this model predicts y itself by default.
formula: y ~ x
likelihood: log_normal
