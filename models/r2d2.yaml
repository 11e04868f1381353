# A prior on R^2, the fraction of variance that the predictors explain. That variance is divided among the slopes.
formula: y ~ .  # every other column
prior:
  kind: r2d2
  mean_r2: 0.5
  precision_r2: 2  # with mean_r2 = 0.5, the prior on R^2 is uniform
