# Forecasts revenue for each store. Run it with: bayesreg run configs/forecast.yaml
# Paths are relative to this file. The data are simulated: see data/README.md.
data: data/sales.csv
output: runs/forecast
by: store
predict: data/next_weeks.csv
sampler: {seed: 1}
models:
  # Both models use the same rows and response, so comparison.csv ranks them for each store.
  plain:
    formula: revenue ~ price + promotion + week
  robust:
    use: ../models/robust.yaml
    formula: revenue ~ price + promotion + week
