# A Normal response that is recorded as 0 wherever it is 0 or less, as at a detection limit.
formula: y ~ x
censored: {lower: 0}
