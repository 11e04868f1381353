import io

import matplotlib as mpl
import numpy as np
import pytest
from matplotlib import pyplot

from tests.factories import build_fit
from tests.plots.helpers import assert_nothing_is_clipped, build_example_fit, get_figure_text, simulate_data


@pytest.fixture
def ax():
    return build_fit("y ~ x + z", simulate_data(), {}).plot_band("x")


@pytest.mark.parametrize(
    "change",
    [
        lambda ax: ax.set(title="A title\nof\nthree lines", ylabel="A label\nof\nthree lines"),
        lambda ax: ax.figure.suptitle("A title\nof two lines"),
        lambda ax: ax.figure.set_size_inches(6, 3),
        lambda ax: ax.figure.colorbar(ax.collections[-1], location="left"),
        lambda ax: ax.figure.set_layout_engine("constrained"),
        lambda ax: ax.figure.tight_layout(),
        lambda ax: ax.figure.add_axes((0.2, 0.6, 0.2, 0.2)),
    ],
)
def test_layout_adapts_to_later_changes(ax, change):
    ax.figure.draw_without_rendering()
    change(ax)
    assert_nothing_is_clipped(ax)
    assert ax.figure.texts[0].get_window_extent().y1 < ax.xaxis.label.get_window_extent().y0


def test_larger_font_is_not_clipped():
    with mpl.rc_context({"font.size": 16}):
        assert_nothing_is_clipped(build_fit("y ~ x + g", simulate_data(), {}).plot_band("x"))


def test_user_margins_are_preserved(ax):
    ax.figure.subplots_adjust(left=0.3)
    ax.figure.draw_without_rendering()
    assert ax.get_position().x0 == pytest.approx(0.3)


@pytest.mark.parametrize("file_format", ["png", "svg", "pdf"])
def test_savefig_draws_once_and_tight_bbox_keeps_positions(ax, file_format):
    draw_events = []
    ax.figure.canvas.mpl_connect("draw_event", draw_events.append)
    ax.figure.savefig(io.BytesIO(), format=file_format)
    assert len(draw_events) == 1
    before = ax.get_position().bounds
    ax.figure.savefig(io.BytesIO(), format=file_format, bbox_inches="tight")
    np.testing.assert_allclose(ax.get_position().bounds, before, atol=0.005)


@pytest.mark.parametrize("setting", [None, "figure.autolayout", "figure.constrained_layout.use"])
def test_a_figures_legend_is_above_its_panels(setting):
    with mpl.rc_context({setting: True} if setting else {}):
        ax = build_example_fit("normal").plot_posterior()[1]
        assert_nothing_is_clipped(ax)
    assert ax.figure.legends[0].get_window_extent().y0 > ax.title.get_window_extent().y1


@pytest.mark.parametrize("layout", [None, "constrained"])
def test_user_axes_get_separate_captions(layout):
    fit, axes = (
        build_fit("y ~ x + z", simulate_data(), {}),
        pyplot.subplots(1, 2, figsize=(13, 4), layout=layout)[1],
    )
    for ax, z in zip(axes, (11, 19), strict=True):
        fit.plot_band("x", at={"z": z}, ax=ax)
    assert all(f"Held at z = {z}." in get_figure_text(axes) for z in (11, 19))
    assert_nothing_is_clipped(axes)
