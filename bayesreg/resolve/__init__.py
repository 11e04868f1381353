"""Model + Design -> every prior with its numbers filled in. Done once, and saved with the fit."""

from bayesreg.resolve.assign import resolve_priors
from bayesreg.resolve.prepare import build_request, encode_table, prepare_model, prepare_priors
from bayesreg.resolve.resolved import BlockPrior, GroupPrior, PredictorPrior, Resolved
from bayesreg.resolve.support import check_support
from bayesreg.resolve.table import prior_table
