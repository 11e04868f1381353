# Overdispersed counts with extra zeros, whose probability is the same in every row.
formula: y ~ x
likelihood: zero_inflated_negative_binomial
