"""Automatic margins that fit a figure's labels and legends at every draw and figure size."""

from matplotlib.artist import Artist
from matplotlib.backend_bases import RendererBase
from matplotlib.figure import Figure, SubFigure
from matplotlib.layout_engine import ConstrainedLayoutEngine, TightLayoutEngine


class AutoMargins(Artist):
    """Applies tight layout just before the panels are drawn, unless the user has set the layout.

    It is an artist because `savefig` draws a figure that has a layout engine twice.
    """

    zorder = -1

    def __init__(self, figure: Figure) -> None:
        super().__init__()
        self.set_in_layout(False)
        self._figure, self._applied_margins = figure, vars(figure.subplotpars).copy()

    def draw(self, renderer: RendererBase) -> None:
        figure = self._figure
        if not figure.axes or self._has_external_layout():
            return
        if any(ax.get_subplotspec() is None for ax in figure.axes):  # tight layout warns on such Axes
            ConstrainedLayoutEngine().execute(figure)
            return
        heights = [legend.get_window_extent(renderer).height for legend in figure.legends]
        rect = (0, 0, 1, 1 - max(heights, default=0) / figure.bbox.height)
        TightLayoutEngine(pad=0.8, h_pad=1.2, w_pad=1.6, rect=rect).execute(figure)
        self._applied_margins = vars(figure.subplotpars).copy()

    def _has_external_layout(self) -> bool:
        """Return whether the user or Matplotlib controls the layout, so that it must not be changed."""
        figure, engine = self._figure, self._figure.get_layout_engine()
        if any(ax.get_axes_locator() for ax in figure.axes):  # as while `bbox_inches="tight"` crops
            return True
        if engine:  # tight layout alone would put the panels under the figure's legend
            return not (engine.adjust_compatible and figure.legends)
        return vars(figure.subplotpars) != self._applied_margins


def has_auto_margins(figure: Figure | SubFigure) -> bool:
    """Return whether `figure` was created by `style.create_figure`."""
    return any(isinstance(artist, AutoMargins) for artist in figure.artists)


def has_auto_layout(figure: Figure | SubFigure) -> bool:
    """Return whether `figure` reserves space for artists that lie outside an Axes."""
    engine = figure.get_figure(root=True).get_layout_engine()
    return has_auto_margins(figure) or isinstance(engine, ConstrainedLayoutEngine | TightLayoutEngine)
