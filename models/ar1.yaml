# A time series with autocorrelated AR(1) noise. Forecasts start from the last residual.
formula: y ~ x
noise:
  kind: ar1
  time: t
  # For several series in one table:
  # series: site
