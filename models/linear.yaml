# Linear regression with Normal noise and the default priors, whose scales are computed from the data.
formula: y ~ x
likelihood: {kind: normal}
# To specify a prior, give its arguments in the data's units:
# term_priors:
#   x: {kind: normal, mu: 2, sigma: 0.5}
