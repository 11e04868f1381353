"""The index.html of a run. Its charts are inline SVG, so that a run does not import Matplotlib."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.batch.config import Config
from bayesreg.batch.tables import BatchResult
from bayesreg.plots.description import format_estimate, format_percent
from bayesreg.plots.pages import write_page

_MAX_PROBLEMS = 200
_MAX_CHARTS = 40  # per model
_MAX_LABELLED_ROWS = 24  # a longer chart labels only its first and last `_EDGE_ROW_COUNT` rows
_EDGE_ROW_COUNT = 4
_MAX_UNLABELLED_ROWS = 400  # the rows in between are thinned to this count

type Context = dict[str, Any]  # variables for the template


def write_index_page(config: Config, result: BatchResult, files: Sequence[str], path: Path) -> None:
    assert result.summary is not None
    keys = list(result.status.columns[: 1 + len(config.batch.by)])
    summary = result.summary.merge(result.status[[*keys, "status"]], on=keys)
    summary = summary[np.isfinite(summary[["mean", "hdi_low", "hdi_high"]].astype(float)).all(axis="columns")]
    grouped = bool(config.batch.by)
    frames = summary.groupby("model", sort=False) if grouped else [("", summary)]
    sections = [(name, _build_charts(rows, keys[1:] or keys, grouped)) for name, rows in frames]
    problems = result.problems()
    write_page(
        path,
        __package__,
        "index.html",
        name=config.document.path.name if config.document.path else result.output.name,
        result=result,
        level=problems["status"].iloc[0] if len(problems) else "ok",
        files=files,
        keys=keys,
        problems=problems.head(_MAX_PROBLEMS).to_dict("records"),
        n_problems=len(problems),
        models=list(_summarize_models(config, result.status)),
        ranking=_summarize_ranking(result.comparison, grouped),
        agreement=_summarize_agreement(result.exact, keys),
        verification=_count_verifications(result.verification),
        sections=sections,
        prob=format_percent(config.batch.prob),
    )


def _summarize_models(config: Config, status: pd.DataFrame) -> Iterator[Context]:
    for named in config.models:
        rows = status[status["model"] == named.name]
        messages = rows.loc[(rows["status"] == "ok") & (rows["message"] != ""), "message"].value_counts()
        yield {
            "name": named.name,
            "fields": str(named.model).partition("\n")[2],
            "counts": rows["status"].value_counts().to_dict(),
            "messages": list(messages.head(3).items()),
        }


def _summarize_ranking(comparison: pd.DataFrame | None, grouped: bool) -> pd.DataFrame | None:
    if comparison is None or comparison.empty:
        return None
    if not grouped:
        return comparison.set_index("model")
    totals = {
        "groups": ("elpd", "size"),
        "best in": ("is_best", "sum"),
        "mean elpd gap to the best": ("elpd_diff", "mean"),
        "mean weight": ("weight", "mean"),
        "unreliable rows": ("n_bad_k", "sum"),
    }
    table = (
        comparison.assign(is_best=comparison["model"] == comparison["best"]).groupby("model").agg(**totals)
    )
    return table.sort_values("mean elpd gap to the best", ascending=False).round(3)


def _summarize_agreement(exact: pd.DataFrame | None, keys: list[str]) -> pd.DataFrame | None:
    if exact is None or exact.empty:
        return None
    gaps = exact.assign(gap=exact["gap"].abs()).groupby(keys, sort=False)["gap"].max()
    by_model = gaps.groupby("model", sort=False)
    return pd.DataFrame({"fits compared": by_model.size(), "largest gap": by_model.max().round(2)})


def _count_verifications(verification: pd.DataFrame | None) -> pd.DataFrame | None:
    if verification is None or verification.empty:
        return None
    counts = pd.crosstab(verification["model"], verification["result"].rename(None))
    return counts.reindex(columns=["ok", "inconclusive", "failed"], fill_value=0).rename_axis(columns=None)


def _build_charts(summary: pd.DataFrame, label_columns: list[str], sort: bool) -> tuple[list[Context], int]:
    """Return a chart for each of the first `_MAX_CHARTS` parameters, and the number of omitted ones."""
    parameters = summary["parameter"].unique()
    shown = summary[summary["parameter"].isin(parameters[:_MAX_CHARTS])]
    charts = [
        _build_chart(str(name), rows.sort_values("mean", ascending=False) if sort else rows, label_columns)
        for name, rows in shown.groupby("parameter", sort=False)
    ]
    return charts, len(parameters) - len(charts)


def _build_chart(parameter: str, rows: pd.DataFrame, label_columns: list[str]) -> Context:
    """Return a forest plot of `rows`. Horizontal coordinates are percentages of the chart's width."""
    low, high = _compute_limits(rows[["hdi_low", "mean", "hdi_high"]].to_numpy(float))

    def scale_to_axis(value: Any) -> Any:
        return np.round(100 * np.clip((value - low) / (high - low), 0, 1), 2).tolist()

    def build_line(row: dict[str, Any]) -> Context:
        gap = [row["gap_low"], row["gap_high"]] if row.get("hdi_pieces", 1) > 1 else []
        segments = np.reshape([row["hdi_low"], *gap, row["hdi_high"]], (-1, 2))
        return {
            "label": ", ".join(row[name] for name in label_columns),
            "status": row["status"],
            "value": format_estimate(row["mean"], row["sd"]),
            "interval": ", ".join(
                " to ".join(format_estimate(end, row["sd"]) for end in ends) for ends in segments
            ),
            "mean": scale_to_axis(row["mean"]),
            "segments": scale_to_axis(segments),
        }

    n_middle = len(rows) - 2 * _EDGE_ROW_COUNT if len(rows) > _MAX_LABELLED_ROWS else 0
    start = _EDGE_ROW_COUNT if n_middle else len(rows)
    middle = np.linspace(start, start + n_middle - 1, min(n_middle, _MAX_UNLABELLED_ROWS)).round().astype(int)
    parts = {"first": rows.iloc[:start], "middle": rows.iloc[middle], "last": rows.iloc[start + n_middle :]}
    return {name: list(map(build_line, part.to_dict("records"))) for name, part in parts.items()} | {
        "parameter": parameter,
        "n_middle": n_middle,
        "ticks": [(scale_to_axis(tick), f"{tick:z.12g}") for tick in _compute_ticks(low, high)],
        "zero": scale_to_axis(0.0) if low < 0 < high else None,
    }


def _compute_limits(estimates: np.ndarray) -> tuple[float, float]:
    """Return axis limits for `estimates` (rows, 3) of low, mean and high, excluding outlying fits."""
    low, high = estimates.min(), estimates.max()
    if len(estimates) >= 10:
        lower, upper = np.quantile(estimates[:, 0], 0.2), np.quantile(estimates[:, 2], 0.8)
        low, high = max(low, lower - 2 * (upper - lower)), min(high, upper + 2 * (upper - lower))
    margin = 0.04 * (high - low) or abs(high) or 1.0
    return low - margin, high + margin


def _compute_ticks(low: float, high: float) -> np.ndarray:
    """Return two to five ticks from `low` to `high`, with a step of 1, 2 or 5 times a power of ten."""
    steps = 10 ** np.floor(np.log10((high - low) / 4)) * np.array([1, 2, 5, 10])
    step = steps[np.argmax((high - low) / steps < 5)]
    return np.arange(np.ceil(low / step), np.floor(high / step) + 1) * step
