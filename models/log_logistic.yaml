# Times to an event whose hazard may rise and then fall, right-censored where `event` is 0.
formula: y ~ x
likelihood: log_logistic
censored: {event: event}
