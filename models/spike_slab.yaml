# Variable selection: each slope is either almost zero or has a wide prior. The summary gives its inclusion probability.
formula: y ~ .  # every other column
prior:
  kind: spike_slab
  # The prior inclusion probability is estimated by default. To fix it:
  # inclusion: 0.1
