# Beta regression for proportions strictly between 0 and 1. If the number of trials is known, see binomial.yaml.
formula: y ~ x
likelihood: beta
