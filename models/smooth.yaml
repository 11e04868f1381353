# A curve whose smoothness is learned. Write s(x, by=group) for one curve per level.
formula: y ~ s(x)
