# Automatic relevance determination: each slope has its own learned prior scale, which shrinks if the slope is near zero.
formula: y ~ .  # every other column
prior: ard
