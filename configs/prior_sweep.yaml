# Fits one regression under several priors, and tests each fit against its closed form.
# Run it with: bayesreg run configs/prior_sweep.yaml
# exact.csv lists the differences from the closed form, and index.html shows the slope under each prior.
data: data/line.csv
output: runs/prior_sweep
compare_exact: true
sampler: {seed: 1}
models:
  default:
    formula: y ~ x
  wide: &wide
    formula: y ~ x
    likelihood: {kind: normal, sigma: {kind: half_normal, sigma: 5}}
    intercept_prior: {kind: normal, mu: 0, sigma: 10}
    prior: {kind: normal, mu: 0, sigma: 10}
  sceptical:
    <<: *wide
    prior: {kind: normal, mu: 0, sigma: 0.2}
  informed:
    <<: *wide
    prior: {kind: normal, mu: 2, sigma: 0.1}
  flat:
    <<: *wide
    prior: flat
  two_modes:
    use: ../models/mixture.yaml
