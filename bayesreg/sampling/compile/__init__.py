"""Compilation of a symbolic log density and its gradient to a C function, with a disk cache."""
