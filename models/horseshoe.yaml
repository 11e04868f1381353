# A sparse prior for many predictors: it shrinks small slopes toward zero, and leaves large slopes almost unchanged.
formula: y ~ .  # every other column
prior:
  kind: horseshoe
  # The expected number of non-zero slopes. The default is 5, or half of the slopes if that is smaller.
  # expected_nonzero: 3
