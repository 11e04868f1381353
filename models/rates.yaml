# Counts with unequal exposures, such as person-years. With the offset, the coefficients describe the rate.
formula: y ~ x + offset(log(exposure))
likelihood: poisson
