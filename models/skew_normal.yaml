# Asymmetric noise. The formula is still for the mean of y.
formula: y ~ x
likelihood: skew_normal
