# Robust regression: Student-t noise reduces the influence of outliers.
formula: y ~ x
likelihood:
  kind: student_t
  # The degrees of freedom nu are estimated by default. To fix them:
  # nu: 4
