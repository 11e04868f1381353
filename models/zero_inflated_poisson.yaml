# Counts with extra zeros, whose probability depends on x. The second formula is for its logit.
formula: y ~ x
likelihood: {kind: zero_inflated_poisson, zero_prob: "~ x"}
