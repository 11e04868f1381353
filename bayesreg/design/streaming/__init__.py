"""A Gaussian model's design from a table that is larger than memory.

`blocks` makes one pass over the table. `inference` learns the encoder in a few such passes, and `reduction`
makes a last one that reduces the rows to a triangular factor.
"""
