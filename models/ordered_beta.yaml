# Proportions that can be exactly 0 or 1.
formula: y ~ x
likelihood: ordered_beta
