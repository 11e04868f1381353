# Prints the wall seconds of a mixed model's fit, or "missing" if the package is not installed.
# Usage: Rscript mixed.R PACKAGE CSV_PATH FORMULA FAMILY
arguments <- commandArgs(trailingOnly = TRUE)
package <- arguments[1]
if (!suppressMessages(require(package, character.only = TRUE, quietly = TRUE))) {
  cat("missing\n")
  quit()
}
data <- read.csv(arguments[2], stringsAsFactors = TRUE)
formula <- as.formula(arguments[3])
family <- arguments[4]

fit_model <- switch(package,
  lme4 = function() if (family == "gaussian") lmer(formula, data) else glmer(formula, data, family = family),
  glmmTMB = function() glmmTMB(formula, data, family = family),
  rstanarm = function() {
    stan_glmer(formula, data, family = family, cores = parallel::detectCores(), refresh = 0, seed = 1)
  }
)
time_fit <- function() system.time(fit_model())[["elapsed"]]

seconds <- time_fit()
# A first call also loads code, which is negligible only in a long fit.
if (seconds < 10) seconds <- min(seconds, time_fit())
cat("\n", seconds, "\n")
