# Ordinal regression, as for a rating or a Likert scale: P(y <= k) = F(threshold k - the linear predictor).
formula: y ~ x
likelihood:
  kind: ordinal
  link: logit  # or probit, or cloglog
  # levels: [low, medium, high]  # from the lowest; required if y is text
