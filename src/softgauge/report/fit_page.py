"""A sensor as HTML: the report of a fit or an evaluation, that of a first fit, and a notebook's summary."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from softgauge.assessment.gains import following_sentence, step_responses
from softgauge.assessment.verdict import RIVALS, estimator_of, less_or_more, way_in_words
from softgauge.core.text import counted
from softgauge.core.times import format_duration
from softgauge.exporting.equation import (
    definitions,
    equation_lines,
    equation_of,
    formula_steps,
    whole_equation,
)
from softgauge.fitting.settings import Settings
from softgauge.report import figures, tables
from softgauge.report.charts import Chart, TimeAxis
from softgauge.report.limits import crossing_table
from softgauge.report.page import render_page
from softgauge.report.summary import Summary
from softgauge.sensor.sensor import Sensor

if TYPE_CHECKING:
    from softgauge.search.runner import SearchResult

_SHOWN_RESPONSES = 5
_SHOWN_ERRORS = 8
_NOTEBOOK_INPUTS = 10
_TRIAL_STATES = {
    "complete": "trained in full",
    "pruned": "stopped early",
    "repeat": "repeated an earlier setting",
    "failed": "failed",
}


def report_html(summary: Summary) -> str:
    """The page `report.html` of a fit or an evaluation."""
    sensor = summary.sensor
    assessment = summary.assessment
    learned = summary.fit and summary.fit.learned
    axis = TimeAxis.of_rows(assessment.estimates.times, sensor.period)
    equation = _equation_section(sensor)
    accuracy = tables.accuracy_tables(assessment)
    if summary.fit and not equation:
        accuracy += tables.constant_tables(sensor)
    return render_page(
        "report.html",
        summary=summary,
        sensor=sensor,
        assessment=assessment,
        learned=learned,
        way=estimator_of(assessment.with_lab),
        way_in_words=way_in_words(assessment.with_lab, sensor.horizon),
        ahead=sensor.horizon and format_duration(sensor.horizon),
        equation=equation,
        axis=axis,
        charts=_charts(summary, axis),
        tables=accuracy,
        crossings=list(map(crossing_table, summary.limits)),
        worst=_worst_errors(summary, axis),
        asked=_settings_sentence(sensor.settings),
        search=learned and learned.search and _search_sentence(learned.search),
        rivals=RIVALS,
        less_or_more=less_or_more,
        following_sentence=following_sentence,
    )


def _charts(summary: Summary, axis: TimeAxis) -> dict[str, Chart]:
    assessment = summary.assessment
    judged = assessment.judged
    unit = summary.sensor.unit
    charts = {
        "trend": figures.trend_chart(assessment, summary.periods, axis),
        "parity": figures.parity_chart(
            judged.measured.values, judged.estimates[estimator_of(assessment.with_lab)], unit
        ),
    }
    responses = step_responses(summary.sensor, _SHOWN_RESPONSES)
    if responses:
        charts["steps"] = figures.step_chart(responses, assessment.clock, unit)
    if summary.fit:
        learned = summary.fit.learned
        if learned.curve:
            charts["curve"] = figures.curve_chart(learned.curve, unit)
        if learned.search:
            charts["search"] = figures.search_chart(learned.search, unit)
        if learned.dropout_sweep:
            charts["sweep"] = figures.sweep_chart(learned.dropout_sweep, unit)
    return charts


def _equation_section(sensor: Sensor) -> dict[str, Any] | None:
    """The sensor's equation, which is all of its model or else the part that keeps the plant's rules."""
    equation = equation_of(sensor)
    if not equation:
        return None
    title = "The equation"
    lines = equation_lines(sensor, equation, sensor.target)
    if sensor.is_metered:
        lines = equation_lines(sensor, equation, f"the blend's change of {sensor.target}")
    if not whole_equation(sensor):
        title += " that keeps the plant's rules"
        lines = [*lines, "    + the other members, which never see a tag that has a rule"]
    return {
        "title": title,
        "lines": [*lines, *definitions(sensor, equation)],
        "tables": tables.equation_tables(sensor, equation),
        "block": equation.block,
    }


def _worst_errors(summary: Summary, axis: TimeAxis) -> list[dict[str, Any]]:
    """The test's worst errors, the worst first, each with the range of the trend that shows it."""
    judged = summary.test.judged
    times = judged.measured.sampled
    estimates = judged.estimates[estimator_of(summary.verdict.with_lab)]
    sizes = np.abs(estimates - judged.measured.values)
    # Errors within a hundredth of the test of each other are one episode, which is listed once.
    episode = len(times) // 100
    # The trend shows 90 rows or 8 results on each side, whichever is longer.
    reach = max(90 * summary.sensor.period, 8 * np.ptp(times) // len(times))
    worst: list[dict[str, Any]] = []
    while len(worst) < _SHOWN_ERRORS and sizes.max() > 0:
        index = sizes.argmax()
        sizes[max(0, index - episode) : index + episode + 1] = 0
        time = times[index]
        worst.append(
            {
                "time": time,
                "range": axis.place([time - reach, time + reach]),
                "measured": judged.measured.values[index],
                "estimate": estimates[index],
                **summary.scored_rows.iloc[summary.test.measured.sampled.searchsorted(time)],
            }
        )
    return worst


def _search_sentence(search: "SearchResult") -> str:
    counts: Counter[str] = Counter(trial.state for trial in search.trials)
    outcomes = ", ".join(
        f"{counts[state]:,} {text}" for state, text in _TRIAL_STATES.items() if counts[state]
    )
    if counts["complete"] == len(search.trials):
        outcomes = "all trained in full"
    limit = " The time limit ended the search." if search.timed_out else ""
    return f"{counted(len(search.trials), 'trial')} ({outcomes}).{limit}"


def _settings_sentence(settings: Mapping[str, Any]) -> str:
    """The settings that a reader needs to repeat the fit."""
    defaults = Settings(target=settings["target"]).for_storage()
    always = {key: settings[key] for key in ("recipe", "budget", "seed")}
    changed = {key: value for key, value in settings.items() if value != defaults.get(key)}
    return "; ".join(
        f"{key.replace('_', ' ')}: {_on_one_line(value)}" for key, value in (always | changed).items()
    )


def _on_one_line(value: object) -> str:
    if isinstance(value, Mapping):
        return "(" + ", ".join(f"{key} = {_on_one_line(item)}" for key, item in value.items()) + ")"
    return ", ".join(map(_on_one_line, value)) if isinstance(value, list | tuple) else str(value)


def first_fit_html(sensor: Sensor, notes: Sequence[str]) -> str:
    """The report of a sensor that has too few results for a test, and so only its formula to show."""
    equation = equation_of(sensor)
    formula = equation.formula if equation else sensor.correction.extractor.formula
    assert formula
    text = sensor.settings.get("formula", "; ".join(formula_steps(formula.expression)))
    constants = tables.constant_tables(sensor)
    return render_page("first_fit.html", sensor=sensor, formula=text, tables=constants, notes=notes)


def summary_html(sensor: Sensor) -> str:
    """The fragment that a notebook shows for a sensor."""
    shares = sorted(zip(sensor.inputs, sensor.influence.importance, strict=True), key=lambda pair: -pair[1])
    return render_page(
        "notebook.html",
        sensor=sensor,
        period=format_duration(sensor.period),
        ahead=sensor.horizon and format_duration(sensor.horizon),
        shares=shares[:_NOTEBOOK_INPUTS],
        others=len(shares[_NOTEBOOK_INPUTS:]),
    )
