# Times to an event under a constant hazard, right-censored where `event` is 0.
formula: y ~ x
likelihood: exponential
censored: {event: event}
