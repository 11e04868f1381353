# Bayesian ridge, for many small effects. The standardised slopes share a Normal prior with one learned scale.
formula: y ~ .  # every other column
prior: ridge
