"""Analyses of posterior draws: summaries, predictions, average effects and model checks."""
