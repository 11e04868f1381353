# Multinomial logistic regression, for a choice among unordered categories. The first is the reference.
formula: y ~ x
likelihood:
  kind: categorical
  # levels: [car, bus, train]  # by default, the categories that occur, sorted
