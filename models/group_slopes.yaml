# Each group has its own intercept and slope, which can be correlated. Write (x || group) to make them independent.
formula: y ~ x + (x | group)
group_priors:
  cor(group): {kind: lkj, eta: 2}  # a larger eta favours weaker correlations
