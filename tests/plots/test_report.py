import base64
import os
import re
import shutil
import subprocess
import sys
from html.parser import HTMLParser

import numpy as np
import pytest
from matplotlib import pyplot

import bayesreg as br
from tests.factories import build_fit, draw_around
from tests.plots.helpers import build_bimodal_fit, build_example_fit, simulate_data

MARKUP = "<b>x</b>"
CHROMIUM_FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--allow-file-access-from-files",
]
# Shows the report at two widths, and records each one's overflow and number of loaded images.
FRAMES = """<iframe src="report.html" width="1200"></iframe><iframe src="report.html" width="360"></iframe>
<script>onload = () => document.body.innerHTML = [...document.querySelectorAll("iframe")].map(frame => {
  const page = frame.contentDocument, root = page.documentElement;
  const loaded = [...page.images].filter(image => image.naturalWidth > 0).length;
  const bold = page.querySelectorAll("b").length;
  return `overflow ${root.scrollWidth - root.clientWidth} images ${loaded} bold ${bold};`
}).join("")</script>"""


class ParsedPage(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def get_attributes(self, tag, attribute):
        return [attributes[attribute] for name, attributes in self.tags if name == tag]


@pytest.fixture(scope="module")
def fit():
    data = simulate_data().rename(columns={"x": MARKUP})
    data.loc[0, "y"] = np.nan
    return br.fit(f"y ~ `{MARKUP}` + g", data, missing="drop", seed=4321)


@pytest.fixture(scope="module")
def path(fit, tmp_path_factory):
    return fit.report(tmp_path_factory.mktemp("page") / "report.html")


def test_report_starts_with_verdict_and_estimates(fit, path):
    page = ParsedPage(path)
    assert page.get_attributes("section", "id") == [
        "verdict",
        "estimates",
        "figures",
        "checks",
        "priors",
        "reproducing",
    ]
    expected = [
        fit.diagnostics.verdict,
        *fit.notes,
        *fit.prior_table["prior"],
        "Seed 4321",
        f"numpy {np.__version__}",
    ]
    expected += [f"{fit.r2()['mean']:.3f}", f"elpd {fit.loo().elpd:.1f}", br.compare_exact(fit).verdict]
    assert [item for item in expected if item not in page.text] == []
    shown = float(re.search(r"\ssigma\s+(\S+)", page.text)[1])
    assert shown == pytest.approx(fit.summary().loc["sigma", "mean"], abs=1e-3)


def test_report_is_self_contained_and_escapes_names(path):
    page = ParsedPage(path)
    assert not {"script", "b"} & {tag for tag, _ in page.tags}
    assert MARKUP in page.text
    links = [
        value for _, attributes in page.tags for name, value in attributes.items() if name in ("src", "href")
    ]
    assert all(link.startswith("data:") for link in links)
    assert all(
        base64.b64decode(item.partition(",")[2])[1:4] == b"PNG" for item in page.get_attributes("img", "src")
    )


def test_report_renders_at_desktop_and_phone_widths(path, tmp_path):
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("Chromium is not on the PATH.")
    frames = path.with_name("frames.html")
    frames.write_text(FRAMES)
    as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    command = [
        chromium,
        *CHROMIUM_FLAGS,
        *as_root,
        f"--user-data-dir={tmp_path}",
        "--dump-dom",
        frames.as_uri(),
    ]
    shown = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    assert shown.count(f"overflow 0 images {len(ParsedPage(path).get_attributes('img', 'src'))} bold 0;") == 2


def test_a_loaded_fit_gives_the_same_page_without_pyplot(fit, path, tmp_path):
    fit.save(tmp_path / "fit.nc")
    script = "import sys, bayesreg; bayesreg.load_fit('fit.nc').report('again.html'); print(*sys.modules)"
    run = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    assert "matplotlib.pyplot" not in run.stdout.split()
    assert ParsedPage(tmp_path / "again.html").text == ParsedPage(path).text


@pytest.mark.parametrize(
    ("build_fit", "figure"),
    [
        (lambda: build_example_fit("bernoulli"), "answer against x"),
        (lambda: build_example_fit("binomial"), "k against x"),
        (lambda: build_example_fit("ar1"), "y against x"),
        (lambda: build_example_fit("groups"), "Group effects"),
        (lambda: build_bimodal_fit("spike_slab", (0, 1), 0.3), "Inclusion"),
        (lambda: build_fit("y ~ 1", simulate_data(1), {}), "Posterior densities"),
    ],
)
def test_report_figures_depend_on_the_model(build_fit, figure, tmp_path):
    page = ParsedPage(build_fit().report(tmp_path / "report.html"))
    assert figure in page.get_attributes("img", "alt")
    assert "Not drawn" not in page.text
    assert not pyplot.get_fignums()


def test_unconverged_report_starts_with_failure_and_warns_once(tmp_path):
    fit = build_fit(
        "y ~ x", simulate_data(), {"coef": draw_around([0, 0]) + np.repeat([0, 0, 0, 1], 1000)[:, None]}
    )
    with pytest.warns(br.ConvergenceWarning) as caught:
        text = ParsedPage(fit.report(tmp_path / "report.html")).text
    assert len(caught) == 1
    assert text.index("Do not use") < text.index(fit.diagnostics.problems[0]) < text.index("Estimates")


def test_disagreement_with_closed_form_is_in_the_verdict(tmp_path):
    text = ParsedPage(build_example_fit("normal").report(tmp_path / "report.html")).text  # synthetic draws
    assert text.index("use these results with care") < text.index("DISAGREE") < text.index("Estimates")


def test_streamed_report_lists_skipped_checks(tmp_path):
    simulate_data(300)[["x", "y"]].to_csv(tmp_path / "rows.csv", index=False)
    page = ParsedPage(
        br.fit("y ~ x", tmp_path / "rows.csv", stream=True, seed=1).report(tmp_path / "report.html")
    )
    assert "Leave-one-out needs every row" in page.text
    assert "y against x" in page.get_attributes("img", "alt")


def test_unwritable_path_raises(fit, path):
    with pytest.raises(br.BayesregError, match="Cannot write"):
        fit.report(path / "under a file.html")
