# Proportional hazards over a smooth baseline, right-censored where `event` is 0. A slope is a log hazard ratio.
formula: y ~ x
likelihood: cox
censored: {event: event}
