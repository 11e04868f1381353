# Each slope is expected to be near -2 or near 2, in the data's units. The summary gives each component's probability.
formula: y ~ x
prior:
  kind: mixture
  weights: [0.5, 0.5]  # omit the weights to estimate them
  components:
    - {kind: normal, mu: -2, sigma: 0.2}
    - {kind: normal, mu: 2, sigma: 0.2}
