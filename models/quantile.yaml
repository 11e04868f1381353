# Quantile regression: estimates the 0.9 quantile of y as a function of x.
# The intervals have a sandwich adjustment, so the noise can have any distribution.
formula: y ~ x
likelihood: {kind: asymmetric_laplace, q: 0.9}
