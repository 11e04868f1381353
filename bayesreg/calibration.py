"""Simulation-based calibration (Talts et al. 2018): a check of the sampler that needs no closed form.

Parameters are drawn from the priors, responses from those, and the model is fitted to each set of responses.
If the sampler is right, the rank of each true value among its posterior draws is uniform.
"""

import secrets
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from bayesreg.analysis.joint_likelihood import compute_joint_loglik
from bayesreg.analysis.posterior import Posterior, check_integer, create_rng
from bayesreg.design.encoder import Design
from bayesreg.draws import Draws
from bayesreg.errors import InputError, make_name_error
from bayesreg.keywords import UNSET, check_keywords, select_fields
from bayesreg.lazy_imports import stats
from bayesreg.likelihoods.bounds import EVENT, INTERVAL_END
from bayesreg.model import Model, Spec, coerce_model
from bayesreg.plots.description import Description, DisplayMixin
from bayesreg.resolve import Resolved, prepare_priors
from bayesreg.sampling import sample_regression
from bayesreg.settings import Settings
from bayesreg.sites import INDICATORS, Values

FALSE_ALARM_RATE = 0.01
_MAX_RANKED_DRAWS = 500
_MAX_ROWS = 100_000
_MAX_ATTEMPTS_PER_SIMULATION = 20
_MAX_PANELS = 12


@dataclass(frozen=True, eq=False, repr=False)
class Calibration(DisplayMixin):
    """The result of `calibrate`.

    Attributes:
        model: The model as it was specified.
        ranks: The rank of each true value among its posterior draws, from 0 to 1, with one row per
            simulation. The columns are the rows of the summary, a mixture's component indicators, and the
            log likelihood, which detects a sampler that ignores the data.
        n_unconverged: The number of fits that missed a convergence check. Their ranks are included.
        n_skipped: The number of prior draws that were skipped because their responses were invalid.
        seed: The seed that reproduces the run.

    Examples:
        >>> import bayesreg as br
        >>> food = br.datasets.load("engel")
        >>> result = br.calibrate("foodexp ~ income", food, n_simulations=10, seed=1)
        >>> result.ranks.shape
        (10, 4)
    """

    model: Model
    ranks: pd.DataFrame
    n_unconverged: int
    n_skipped: int
    seed: int

    @cached_property
    def table(self) -> pd.DataFrame:
        """`bias spread p_value ok` for each quantity.

        `bias` and `spread` are the mean and the root mean square of the ranks' Normal scores, which should be
        0 and 1. A bias above 0 is a posterior that lies too low, and a spread above 1 one that is too narrow.
        `p_value` tests those two and the ranks' whole distribution, and is corrected for all the tests made.
        """
        scores, (count, n_quantities) = special.ndtri(self.ranks.to_numpy()), self.ranks.shape
        bias, squares = scores.mean(axis=0), (scores**2).sum(axis=0)
        tests = [
            2 * special.ndtr(-np.abs(bias) * np.sqrt(count)),
            2 * np.minimum(special.chdtr(count, squares), special.chdtrc(count, squares)),
            stats.ks_1samp(scores, special.ndtr).pvalue,
        ]
        corrected = (np.min(tests, axis=0) * len(tests) * n_quantities).clip(max=1)
        columns = {"bias": bias, "spread": np.sqrt(squares / count), "p_value": corrected}
        return pd.DataFrame(columns | {"ok": corrected > FALSE_ALARM_RATE}, self.ranks.columns)

    @property
    def ok(self) -> bool:
        """Whether all the ranks look uniform. A correct sampler fails at most once in 100 runs."""
        return bool(self.table["ok"].all())

    @property
    def verdict(self) -> str:
        """The outcome as a sentence."""
        p_values = self.table["p_value"]
        if self.ok:
            return f"The ranks are uniform, as far as {len(self.ranks):,} simulations can tell."
        return f"The ranks are NOT uniform, least of all for {p_values.idxmin()} (p = {p_values.min():.2g})."

    def plot(self, names: str | list[str] | None = None) -> np.ndarray:
        """Plot a histogram of the ranks of each quantity.

        Args:
            names: Rows of `table`; by default, the 12 whose ranks are least uniform.

        Returns:
            A flat array of Matplotlib Axes.

        Raises:
            InputError: A name is not a row of `table`.

        Examples:
            >>> import bayesreg as br
            >>> food = br.datasets.load("engel")
            >>> result = br.calibrate("foodexp ~ income", food, n_simulations=10, seed=1)
            >>> len(result.plot(["income", "sigma"]))
            2
        """
        from bayesreg.plots.calibration_ranks import draw_rank_histograms

        table, notes = self.table, [self.verdict]
        selected = [names] if isinstance(names, str) else names
        if not selected:
            discrepancy = table["bias"] ** 2 + 2 * (table["spread"] - 1) ** 2
            selected = list(table.index[table.index.isin(discrepancy.nlargest(_MAX_PANELS).index)])
            if len(selected) < len(table):
                notes.append(f"Of {len(table):,} quantities, the least uniform are shown.")
        for name in selected:
            if name not in table.index:
                raise make_name_error("quantity", name, table.index)
        return draw_rank_histograms(self.ranks[selected], table["ok"][selected], notes)

    def build_description(self) -> Description:
        lines, warnings = ([self.verdict], []) if self.ok else ([], [self.verdict])
        lines.append(f"{len(self.ranks):,} simulations, seed {self.seed}")
        if self.n_skipped:
            lines.append(f"Draws from the priors that gave no usable responses: {self.n_skipped:,}.")
        if self.n_unconverged:
            warnings.append(f"Fits that missed a convergence check: {self.n_unconverged:,}.")
        title = f"Simulation-based calibration of {self.model.formula}"
        return Description(title, lines, {"Normal scores of the ranks": self.table}, warnings)


@check_keywords
def calibrate(
    model: Model | str,
    data: Any,
    n_simulations: int = 200,
    *,
    formula: str = UNSET,
    likelihood: Spec = UNSET,
    prior: Spec | None = UNSET,
    term_priors: dict[str, Any] | None = UNSET,
    intercept_prior: Spec | None = UNSET,
    group_priors: dict[str, Any] | None = UNSET,
    weights: Spec | None = UNSET,
    noise: Spec | None = UNSET,
    censored: Spec | None = UNSET,
    truncated: Spec | None = UNSET,
    missing: str = UNSET,
    draws: int | None = None,
    tune: int | None = None,
    chains: int = 4,
    cores: int | None = None,
    seed: int | None = None,
    max_seconds: float | None = None,
    progress: bool | None = None,
    target_accept: float | None = None,
    read: Any = None,
) -> Calibration:
    """Check the sampler on a model by simulation-based calibration (Talts et al. 2018).

    The model is fitted to responses that are simulated from its own priors. The priors are resolved once,
    from `data`, and then held fixed. They must all be proper.

    Args:
        model: A `Model` or a formula.
        data: The predictors. The response is needed only for the scales of default priors. A row of weight
            3 is simulated as three rows, so weights must be whole numbers.
        n_simulations: The number of fits, at least 10. 200 detect a bias of about 0.3 posterior sds.
        formula, likelihood, prior, term_priors, intercept_prior, group_priors, weights, noise, missing:
            Fields of `Model`. Each one that is given, even as None, overrides the field of `model`.
        censored, truncated: Fields of `Model`, likewise.
        draws, tune, chains, cores, max_seconds, target_accept: As for `fit`. They apply to each fit.
        seed: The random seed of the whole run. If None, one is generated and stored in the result.
        progress: Accepted as for `fit`, but the individual fits show no progress bar.
        read: Options for reading a file, as for `read_table`.

    Returns:
        A `Calibration`, with `ok`, `verdict`, `table`, `ranks` and `plot`.

    Raises:
        InputError: A prior is improper, the weights are survey or fractional weights, or few prior draws
            give valid responses.

    Examples:
        >>> import bayesreg as br
        >>> food = br.datasets.load("engel")
        >>> result = br.calibrate("foodexp ~ income", food, n_simulations=10, seed=1)
        >>> list(result.table.columns)
        ['bias', 'spread', 'p_value', 'ok']
    """
    settings = Settings(**select_fields(Settings, locals()))
    count = check_integer("n_simulations", n_simulations, minimum=10)
    resolved, design = prepare_priors(coerce_model(model, **select_fields(Model, locals())), data, read)
    if resolved.model.weight_kind == "survey":
        raise InputError("`calibrate` cannot simulate survey weights: the model has no sampling design.")
    if design.y is None and resolved.model.get_bounds():
        raise InputError("`calibrate` needs the response and its bounds to simulate censoring or truncation.")
    return run_calibration(resolved, resolved, _repeat_weighted_rows(design), count, settings)


def run_calibration(
    source: Resolved, fitted: Resolved, design: Design, count: int, settings: Settings
) -> Calibration:
    """Simulate from `source` and fit `fitted`, which has the same parameters."""
    seed = secrets.randbits(32) if settings.seed is None else settings.seed
    rng = create_rng(seed, "ranks")
    ranks, unconverged, attempts = [], 0, 0
    for attempts, true_values, rows in islice(_iter_simulations(source, design, count, seed), count):  # noqa: B007
        sampled = sample_regression(
            fitted, rows, settings.replace(seed=int(rng.integers(2**32)), progress=False)
        )
        unconverged += not sampled.diagnostics.ok
        ranks.append(
            _compute_ranks(
                true_values, Posterior(fitted, rows, sampled.draws, sampled.diagnostics, settings), rng
            )
        )
    table = pd.DataFrame(ranks).rename_axis(index="simulation", columns="quantity")
    return Calibration(fitted.model, table, unconverged, attempts - count, seed)


def _compute_ranks(true_values: Values, posterior: Posterior, rng: np.random.Generator) -> dict[str, float]:
    """Return each true quantity's rank among its draws, from 0 to 1, with ties broken at random."""
    # Ranks are uniform only among independent draws, so the draws are thinned to half their ESS.
    size = int(np.clip(np.nan_to_num(posterior.diagnostics.min_ess) / 2, 1, _MAX_RANKED_DRAWS))
    kept = np.arange(size) * posterior.n_draws // size
    pooled = posterior.pooled
    values = {name: np.concatenate([true_values[name], pooled[name][kept]])[None] for name in pooled}
    quantities = _collect_quantities(replace(posterior, draws=Draws(values, {})))
    true, *drawn = np.column_stack(list(quantities.values()))
    below, tied = np.less(drawn, true).sum(axis=0), np.equal(drawn, true).sum(axis=0)
    return dict(zip(quantities, (below + rng.random(len(true)) * (tied + 1)) / (size + 1), strict=True))


def _repeat_weighted_rows(design: Design) -> Design:
    weights = design.weights
    if weights is None:
        return design
    if (weights % 1).any() or weights.sum() > _MAX_ROWS:
        raise InputError(
            "A weight is simulated as that many rows, so `calibrate` needs weights that are whole numbers, "
            f"with a total of at most {_MAX_ROWS:,}."
        )
    return replace(design.take_rows(np.repeat(np.arange(len(design)), weights.astype(int))), weights=None)


def _iter_simulations(
    resolved: Resolved, design: Design, count: int, seed: int
) -> Iterator[tuple[int, Values, Design]]:
    """Yield the number of attempts so far, a prior draw of the parameters, and the design simulated from it.

    Responses that overflow or round to the boundary of the support are skipped. That selects on the data
    alone, so the posterior of each remaining data set is unchanged.
    """
    from bayesreg.graph import draw_from_prior, simulate_response

    rng, support = create_rng(seed, "simulations"), resolved.likelihood.support
    for batch in range(_MAX_ATTEMPTS_PER_SIMULATION):
        prior_draws = draw_from_prior(resolved, design, count, rng)
        for k in range(count):
            true_values = {name: array[k : k + 1] for name, array in prior_draws.items()}
            try:
                with np.errstate(all="ignore"):
                    (y,) = simulate_response(resolved, true_values, design, rng)
            except InputError:
                continue
            if support.contains(y).all():
                yield batch * count + k + 1, true_values, _censor_simulation(design, y)
    raise InputError(
        f"Few draws from the priors give responses that are {support.description}. Narrow the priors."
    )


def _censor_simulation(design: Design, y: np.ndarray) -> Design:
    """Return `design` with the simulated responses `y`, censored where `design` has an event or an interval.

    The rule is fixed before `y` is drawn, so it is not informative. A row's follow-up ends where it was
    censored, or else at the largest response. A value in a row's interval is known only to be in it.
    """
    columns, observed = dict(design.columns), np.asarray(design.y)
    if INTERVAL_END in columns:
        is_inside = (y >= observed) & (y <= columns[INTERVAL_END]) & (columns.get(EVENT, 1) == 1)
        columns[INTERVAL_END], y = (
            np.where(is_inside, columns[INTERVAL_END], y),
            np.where(is_inside, observed, y),
        )
        columns |= {EVENT: np.ones(len(y))} if EVENT in columns else {}
    elif EVENT in columns:
        follow_up = np.where(columns[EVENT] == 0, observed, observed.max())
        columns[EVENT], y = 1.0 * (y <= follow_up), np.minimum(y, follow_up)
    return replace(design, y=y, columns=columns)


def _collect_quantities(posterior: Posterior) -> dict[str, np.ndarray]:
    """Return the pooled draws of each ranked quantity, by name."""
    quantities: dict[str, np.ndarray] = {}
    for variable in posterior.variables:
        labels = variable.rows
        if variable.name == INDICATORS:
            labels = tuple(f"component({name})" for name in variable.coords["mixture_coefficient"])
        columns = posterior.pooled[variable.name].reshape(posterior.n_draws, -1).T
        quantities.update(zip(labels, columns, strict=False))
    for name in posterior.resolved.likelihood.internal_coefficients:
        del quantities[name]
    return quantities | {"log likelihood": compute_joint_loglik(posterior)}
