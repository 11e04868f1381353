# Amounts that are zero or positive, such as costs. A slope is a log ratio of the positive amounts' means.
formula: y ~ x
likelihood: {kind: hurdle_gamma, zero_prob: "~ x"}
