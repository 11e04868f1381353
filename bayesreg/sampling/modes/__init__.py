"""The mode search: local optimisation from many starts, with each mode weighted by its mass."""

from bayesreg.sampling.modes.ascent import NO_START, Mode
from bayesreg.sampling.modes.mass import find_missed_mass
from bayesreg.sampling.modes.positions import expand_at_mode, locate_mode, whiten_modes
from bayesreg.sampling.modes.search import ModeSearch, search_modes
