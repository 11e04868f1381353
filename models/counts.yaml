# Poisson regression for counts. Increasing x by 1 multiplies the expected count by exp(coefficient).
# If the variance of the counts exceeds their mean, see overdispersed.yaml.
formula: y ~ x
likelihood: poisson
