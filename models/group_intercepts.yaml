# Each group has its own intercept, which is partially pooled toward the population mean.
formula: y ~ x + (1 | group)
# The default prior on the group sd is scaled to the data. To specify another:
# group_priors:
#   group: {kind: half_normal, sigma: 1}
