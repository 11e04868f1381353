# Heteroscedastic noise: the noise sd depends on x. The second formula is the linear predictor of log(sigma).
formula: y ~ x
likelihood: {kind: normal, sigma: "~ x"}
