# Prints the CPU seconds of mgcv::gam(y ~ s(x), method = "REML"), the least of three fits.
# Usage: Rscript smooths.R CSV_PATH FAMILY
arguments <- commandArgs(trailingOnly = TRUE)
rows <- read.csv(arguments[1])
suppressMessages(library(mgcv))
time_fit <- function() {
  sum(system.time(gam(y ~ s(x), family = arguments[2], data = rows, method = "REML"))[1:2])
}
cat(min(replicate(3, time_fit())))
