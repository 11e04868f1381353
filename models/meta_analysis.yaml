# Random-effects meta-analysis. Each row is a study, with its estimate y and standard error se.
# The intercept is the pooled effect, and sd(Intercept | study) is the between-study sd of the true effects.
formula: y ~ 1 + (1 | study)
noise: {kind: known_se, column: se}
