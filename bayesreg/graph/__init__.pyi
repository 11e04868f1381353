from .factory import build_pymc_model as build_pymc_model
from .pointwise import compute_log_likelihood as compute_log_likelihood
from .pointwise import draw_response as draw_response
from .pointwise import simulate_response as simulate_response
from .prior import compute_log_prior as compute_log_prior
from .prior import draw_from_prior as draw_from_prior
