"""The plots of how a sensor was learned: its curve, its search and its dropout sweep."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from softgauge.report.page import BLUE, COLOURS, GREY, INK, ORANGE, Figure, axis, plain
from softgauge.report.words import setting_text, with_unit

if TYPE_CHECKING:
    from softgauge.fitting.method import Curve
    from softgauge.search.runner import SearchResult, Trial

STAGE_NAMES = {"ga": "GA", "sqp": "SQP", "pso": "PSO", "random": "Random", "tpe": "TPE"}
_LOG_RATIO = 5
"""Scores this far apart go on a logarithmic axis, or the poor ones would flatten the good."""


def curve_figure(curve: "Curve", unit: str) -> Figure:
    data = [
        {"x": np.arange(1, len(rmse) + 1), "y": rmse, "name": name, "line": {"color": colour}}
        for name, rmse, colour in (("Training", curve.training, GREY), ("Validation", curve.validation, BLUE))
        if rmse
    ]
    if 0 < curve.kept_epoch <= len(curve.validation):
        data.append(_ring(curve.kept_epoch, curve.validation[curve.kept_epoch - 1], "Kept"))
    return {
        "data": data,
        "layout": {"xaxis": _counting("Epoch", len(curve.training)), "yaxis": axis(with_unit("RMSE", unit))},
    }


def search_figure(search: "SearchResult", unit: str) -> Figure:
    finished = [each for each in search.trials if each.state == "complete"]
    stages = dict.fromkeys(each.stage for each in finished)
    data = [
        _trial_dots([each for each in finished if each.stage == stage], STAGE_NAMES.get(stage, stage), colour)
        for stage, colour in zip(stages, COLOURS, strict=False)
    ]
    if pruned := [each for each in search.trials if each.state == "pruned"]:
        data.insert(0, _trial_dots(pruned, "Stopped early", GREY))
    numbers, best = best_so_far(search)
    line = {"color": INK, "shape": "hv", "width": 1.5}
    data.append(
        {"x": numbers, "y": best, "name": "Best so far", "mode": "lines", "line": line, "hoverinfo": "skip"}
    )
    scores = [each.score or 0.0 for each in (*finished, *pruned)]
    scale = "log" if 0 < _LOG_RATIO * min(scores) < max(scores) else "linear"
    y = axis(with_unit("Validation RMSE", unit), type=scale)
    return {"data": data, "layout": {"xaxis": _counting("Trial", len(search.trials)), "yaxis": y}}


def best_so_far(search: "SearchResult") -> tuple[list[int], list[float]]:
    """The numbers of the finished trials and of the last, and the best score up to each."""
    finished = [each for each in search.trials if each.state == "complete"]
    best = np.minimum.accumulate(np.array([each.score for each in (*finished, search.best)], float))
    return [each.number for each in (*finished, search.trials[-1])], best.tolist()


def sweep_figure(sweep: Mapping[float, float], unit: str) -> Figure:
    rates = sorted(rate for rate, rmse in sweep.items() if np.isfinite(rmse))
    line = {"x": rates, "y": [sweep[rate] for rate in rates], "line": {"color": BLUE}, "showlegend": False}
    lowest = [_ring(rate, sweep[rate], "Lowest") for rate in sorted(rates, key=sweep.__getitem__)[:1]]
    layout = {"xaxis": axis("Dropout rate"), "yaxis": axis(with_unit("Validation RMSE", unit))}
    return {"data": [line, *lowest], "layout": layout}


def _trial_dots(trials: list["Trial"], name: str, colour: str) -> dict[str, Any]:
    return {
        "x": [each.number for each in trials],
        "y": [each.score for each in trials],
        "text": [plain(setting_text(each.setting)).replace(", ", "<br>") for each in trials],
        "hovertemplate": "Trial %{x}: %{y:.4g}<br>%{text}<extra></extra>",
        "name": name,
        "mode": "markers",
        "marker": {"color": colour, "size": 7 if len(trials) < 50 else 5, "opacity": 0.7},
    }


def _ring(x: float, y: float, name: str) -> dict[str, Any]:
    marker = {"symbol": "circle-open", "size": 13, "color": ORANGE, "line": {"width": 2}}
    return {"x": [x], "y": [y], "name": name, "mode": "markers", "marker": marker}


def _counting(title: str, count: int) -> dict[str, Any]:
    """An axis that has no tick at epoch 1.5."""
    return axis(title, dtick=1) if count < 10 else axis(title)
