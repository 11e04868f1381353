# Counts in two parts: whether y is zero, and how large it is otherwise.
formula: y ~ x
likelihood: {kind: hurdle_poisson, zero_prob: "~ x"}
