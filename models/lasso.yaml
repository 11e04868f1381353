# Bayesian lasso: like ridge.yaml, but the Laplace prior's heavier tails allow a few large slopes.
# No slope is estimated as exactly zero. For variable selection, see spike_slab.yaml.
formula: y ~ .  # every other column
prior: lasso
