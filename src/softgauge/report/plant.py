"""A plant's sensors and outputs together: their totals in the terminal, and their trends on a page."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Self

import pandas as pd

from softgauge.core.arrays import Floats, Ints
from softgauge.core.words import Clock, share, with_unit
from softgauge.limits import Limits, limits_in
from softgauge.plant.description import Plant
from softgauge.plant.outputs import OutputSettings
from softgauge.report.charts import ZOOMABLE_COLUMNS, Chart, Lane, TimeAxis, gaps_between
from softgauge.report.limits import limit_lines
from softgauge.report.page import render_page
from softgauge.report.terminal import Printer, TextTable
from softgauge.report.totals import Totals


@dataclass(frozen=True)
class Trend:
    """A sensor's or an output's values over a time."""

    name: str
    unit: str
    about: str
    """A sensor's verdict, or an output's expressions."""
    good_share: float
    times: Ints
    values: Floats
    """The estimate and its lower and upper edge [3, times]."""
    limits: Collection[float]


@dataclass(frozen=True)
class PlantReport:
    """What a plant gave between two times, in service or for an export."""

    name: str
    clock: Clock
    axis: TimeAxis
    step: int
    """The time that each point of a trend stands for."""
    trends: Sequence[Trend]
    totals: Sequence[Totals]
    notes: Sequence[str]
    logs: Sequence[TextTable] = ()
    """The warnings and the changes in service."""

    @classmethod
    def of_rows(
        cls, plant: Plant, rows: pd.DataFrame, totals: Sequence[Totals], notes: Sequence[str]
    ) -> Self:
        """The report of what `predict` gave."""
        index = pd.DatetimeIndex(rows["time"])
        times = index.as_unit("ns").asi8
        trends = []
        for name in plant.names:
            if sensor := plant.sensors.get(name):
                unit, about = sensor.unit, sensor.verdict.text
                limits = limits_in(sensor.settings, Limits())
            else:
                limits = output = plant.settings.outputs.get(name, OutputSettings())
                unit, about = output.unit, plant.settings.calculated[name]
            values = rows[[name, f"{name}_lower", f"{name}_upper"]].to_numpy().T
            good_share = (rows[f"{name}_quality"] == "good").mean()
            trends.append(Trend(name, unit, about, good_share, times, values, limits.by_side.values()))
        period = plant.sensors[plant.fastest].period
        clock = Clock(index.tz is not None, period, zone=str(index.tz or "UTC"))
        axis = TimeAxis.over(times[0], times[-1], gaps_between(times, period))
        return cls(plant.name, clock, axis, period, trends, totals, notes)

    @property
    def summary(self) -> TextTable:
        """A row for each sensor and output."""
        rows = [[trend.name, share(trend.good_share), trend.about] for trend in self.trends]
        title = f"From {self.clock.span(self.axis.start, self.axis.end)}"
        return TextTable(title, ["", "Good", "Verdict or expression"], rows, words=(0, 2))

    @property
    def chart(self) -> Chart:
        """A lane for each sensor and output."""
        axis = replace(self.axis, columns=ZOOMABLE_COLUMNS)
        lanes = []
        for trend in filter(lambda trend: len(trend.times), self.trends):
            broken = replace(axis, gaps=gaps_between(trend.times, 2 * self.step))
            estimate, lower, upper = trend.values
            series = [
                broken.series("band", "Interval", "blue", trend.times, lower, upper),
                broken.series("line", "Estimate", "blue", trend.times, estimate),
                *limit_lines(trend.limits),
            ]
            lanes.append(Lane(with_unit(trend.name, trend.unit), series, 130, clips_outliers=True))
        return axis.chart(lanes, self.clock)


def plant_html(report: PlantReport, kind: str) -> str:
    """The report as a page, whose title says what `kind` it is."""
    return render_page("plant.html", report=report, kind=kind)


def print_plant_report(report: PlantReport) -> None:
    """Prints each one's share of good time, and the latest totals."""
    Printer().tables([report.summary])
    for totals in report.totals:
        totals.print("The report has them all.")
    Printer().notes(report.notes)
