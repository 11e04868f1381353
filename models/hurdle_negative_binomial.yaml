# Overdispersed counts in two parts: whether y is zero, and how large it is otherwise.
formula: y ~ x
likelihood: {kind: hurdle_negative_binomial, zero_prob: "~ x"}
