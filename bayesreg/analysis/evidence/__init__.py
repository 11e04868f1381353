"""The evidence (marginal likelihood) of a sampled model, and the conditions for a Bayes factor."""
