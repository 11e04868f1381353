# An effect that only rises or only falls over the levels of `level`, and a slope that cannot be negative.
formula: y ~ x + mo(level, levels=['low', 'medium', 'high'])
term_priors:
  x: {kind: normal, lower: 0}
