"""Predictions along one predictor, as a table and as a figure."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesreg.analysis.categories import get_categories
from bayesreg.analysis.intervals import DEFAULT_PROB
from bayesreg.analysis.posterior import resolve_seed
from bayesreg.analysis.prediction import draw_predictions, select_identified
from bayesreg.analysis.scales import Scale, build_back_transform
from bayesreg.draws import list_mixture_columns
from bayesreg.plots import band_data
from bayesreg.plots.grid import PredictionGrid, build_grid
from bayesreg.results.result import Result
from bayesreg.results.smooth_figure import find_smooth_label, plot_smooth

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_N_LINES, _MAX_CURVES_WITH_LINES = 12, 3


class BandMixin(Result):
    """The methods of `Fit` and `Exact` that show predictions along one predictor."""

    def band(
        self,
        x: str | None = None,
        by: str | None = None,
        at: Mapping[str, Any] | None = None,
        grid: Any = None,
        prob: float = DEFAULT_PROB,
        *,
        scale: Scale | None = None,
        seed: int | None = None,
    ) -> pd.DataFrame:
        """Return the table that `plot_band` draws.

        Args:
            x: The predictor on the x axis: numbers, dates or a factor. Optional if there is only one.
            by: A predictor with one band per level, or per 10%, 50% and 90% quantile of a number.
            at: Values at which to hold other predictors; by default, their means or modes. A list for the
                `by` column selects its levels. The line includes a group's effects only if `x`, `by` or `at`
                names it; otherwise it is for an average group, and a new observation is from a new group.
            grid: The values of `x`: a list, a tuple `(low, high)` or a count. By default, the data's range.
            prob: The probability in each HDI, between 0 and 1.
            scale: `"formula"` keeps a response such as `log(y)` transformed. The default is `"data"` if the
                transform is invertible.
            seed: As for `predict`.

        Returns:
            The columns of `predict`, indexed by the values of `by` and `x`. `attrs["held"]` has the values
            of the other predictors. Under a mixture prior, `hdi_gaps` and `pred_gaps` list the ranges
            (low, high) between modes that each HDI excludes.

        Raises:
            InputError: If a predictor is unknown, `x` is ambiguous or is also in `by` or `at`, a value does
                not match its column's type, or `by` has more than 12 values in `at`.

        Examples:
            >>> import bayesreg as br
            >>> fit = br.fit("foodexp ~ income", br.datasets.load("engel"), seed=1)
            >>> fit.band("income", grid=[500, 1000])["mean"].round(-1).tolist()
            [390.0, 630.0]
        """
        return self._build_band(build_grid(self, x, by, at, grid), prob, scale, seed)

    def plot_band(
        self,
        x: str | None = None,
        by: str | None = None,
        at: Mapping[str, Any] | None = None,
        grid: Any = None,
        prob: float = DEFAULT_PROB,
        ax: Axes | None = None,
        *,
        scale: Scale | None = None,
        seed: int | None = None,
    ) -> Axes:
        """Draw the data, the regression function, its HDI, that of a new observation, and a few draws.

        Args:
            x: The predictor on the x axis: numbers, dates or a factor. Optional if there is only one. A
                smooth such as `"s(x)"` or `"sigma[s(x)]"` is drawn alone; as a contour plot for two columns.
            by: A predictor with one band per level, or per 10%, 50% and 90% quantile of a number.
            at: Values at which to hold other predictors; by default, their means or modes. A list for the
                `by` column selects its levels. The line includes a group's effects only if `x`, `by` or `at`
                names it; otherwise it is for an average group, and a new observation is from a new group.
            grid: The values of `x`: a list, a tuple `(low, high)` or a count. By default, the data's range.
            prob: The probability in each HDI, between 0 and 1.
            ax: The Matplotlib Axes to draw on; by default, that of a new figure.
            scale: `"formula"` keeps a response such as `log(y)` transformed. The default is `"data"` if the
                transform is invertible.
            seed: As for `predict`.

        Returns:
            The Axes that was drawn on.

        Raises:
            InputError: If a predictor is unknown, `x` is ambiguous or is also in `by` or `at`, a value does
                not match its column's type, or `by` has more than 12 values in `at`.

        Examples:
            >>> import bayesreg as br
            >>> fit = br.fit("foodexp ~ income", br.datasets.load("engel"), seed=1)
            >>> fit.plot_band("income").get_ylabel()
            'foodexp'
        """
        from bayesreg.plots.band import draw_band
        from bayesreg.plots.categories import draw_category_band

        if label := find_smooth_label(self, x, is_default=x is None and not (by or at)):
            posterior = self._sample_posterior(None, seed)
            return plot_smooth(posterior, label, at, grid, prob, self._list_caption_warnings(), ax)
        layout = build_grid(self, x, by, at, grid)
        table, lines = self._build_band(layout, prob, scale, seed), self._sample_lines(layout, scale, seed)
        invert = self._resolve_scale(scale) == "data" and self.design.encoder.response.transformed
        band = band_data.build_band_data(self, layout, table, lines, prob, invert)
        if categories := get_categories(self):
            return draw_category_band(band, categories, self._list_caption_warnings(), ax)
        return draw_band(band, self._list_caption_warnings(), ax)

    def _list_caption_warnings(self) -> list[str]:
        """Return the warnings that every figure of this result repeats in its caption."""
        return []

    def _resolve_scale(self, scale: Scale | None) -> Scale:
        default: Scale = "data" if self.design.encoder.response.invertible else "formula"
        return default if scale is None else scale

    def _build_band(
        self, grid: PredictionGrid, prob: float, scale: Scale | None, seed: int | None
    ) -> pd.DataFrame:
        arguments = (prob, seed, self._resolve_scale(scale), grid.population_terms)
        table = band_data.build_band_table(grid, self._build_table(grid.encoded, *arguments))
        if not list_mixture_columns(self.resolved) or get_categories(self):
            return table
        identified_rows, is_identified = select_identified(self, grid.encoded)
        segments = self._compute_band_segments(identified_rows, *arguments)
        return band_data.add_gaps(table, segments, np.flatnonzero(is_identified), grid.trials_divisor or 1.0)

    def _sample_lines(self, grid: PredictionGrid, scale: Scale | None, seed: int | None) -> np.ndarray:
        """Return draws (draw, row) of the regression function; none for a discrete x or for many curves."""
        n_curves = 1 if grid.levels is None else len(grid.levels)
        if n_curves > _MAX_CURVES_WITH_LINES or grid.discrete or get_categories(self):
            return np.empty((0, len(grid.rows)))
        source, rows = self._sample_posterior(_N_LINES // n_curves, seed), grid.encoded
        transform, terms = build_back_transform(self, self._resolve_scale(scale)), grid.population_terms
        draws = draw_predictions(source, rows, "mean", resolve_seed(source, seed), transform, terms)
        return draws[0] / (grid.trials_divisor or 1.0)
