from . import datasets as datasets
from . import likelihoods as likelihoods
from . import noise as noise
from . import priors as priors
from .design import read_table as read_table
from .errors import BayesregError as BayesregError
from .errors import ConvergenceError as ConvergenceError
from .errors import ConvergenceWarning as ConvergenceWarning
from .errors import InputError as InputError
from .errors import NoClosedFormError as NoClosedFormError
from .errors import SamplingError as SamplingError
from .model import Model as Model

__version__: str
