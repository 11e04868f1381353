"""Bayesian regression on PyMC. Start with `fit`. The names are listed in `__init__.pyi`."""

import lazy_loader

from bayesreg.cache import configure_pytensor_directory

configure_pytensor_directory()  # before anything imports PyTensor

# Loaded on first use, so that the command line and a config check start at once.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__version__ = "0.1.0"
