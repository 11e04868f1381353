# Logistic regression. The response is 0/1, boolean, or two labels, of which the second in sort order is the success.
formula: y ~ x
likelihood:
  kind: bernoulli
  link: logit  # or probit, or cloglog
