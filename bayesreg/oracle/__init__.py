"""Closed-form posteriors in NumPy and SciPy.

They start from the same encoded rows and resolved priors as the sampler, but share none of its algebra, so
they can check it. `solution.solve_posterior` is the entry point.
"""
