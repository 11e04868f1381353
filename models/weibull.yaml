# Times to an event, right-censored where `event` is 0. A slope is a log ratio of times.
formula: y ~ x
likelihood: weibull
censored: {event: event}
