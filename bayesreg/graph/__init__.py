"""The factory functions that turn a resolved model into a PyMC graph, and what is derived from that graph."""

import lazy_loader

# PyMC takes a second to import, and a fit whose density is already compiled does not need it.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
