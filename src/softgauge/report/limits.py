"""What reports say of limits: how the warnings did in a test, and those that were raised in service."""

from collections.abc import Iterable, Sequence

import numpy as np

from softgauge.assessment.crossings import LimitScore
from softgauge.core.words import Clock, number, share
from softgauge.history.schema import WarningRecord
from softgauge.limits import limit_text
from softgauge.report.charts import Series
from softgauge.report.terminal import TextTable


def limit_lines(limits: Iterable[float]) -> list[Series]:
    """A dashed line for each limit."""
    return [Series("levels", "Limit", "red", y=np.array([limit]), variant="dashed") for limit in limits]


def crossing_table(score: LimitScore) -> TextTable:
    """A limit's warnings beside a plain alarm."""
    alarms = {
        f"Warning at {100 * score.warn_at:g}%": score.warning,
        "Plain alarm on the present value": score.plain_alarm,
    }
    rows = [
        [
            name,
            f"{alarm.caught:,}",
            f"{alarm.missed:,}" + (f" ({alarm.late:,} late)" if alarm.late else ""),
            f"{alarm.false:,}",
            alarm.minutes,
            share(alarm.share_of_time),
        ]
        for name, alarm in alarms.items()
    ]
    beyond = limit_text(score.side, score.limit)
    footnote = (
        f"The probabilities expected {score.results_expected:,.1f} results {beyond}, and "
        f"{score.results_beyond:,} came. The deadband is {number(score.deadband)}."
    )
    header = ["", "Caught", "Missed", "False", "Minutes of warning", "Time raised"]
    return TextTable(f"Crossings {beyond}", header, rows, bold=[0], footnote=footnote)


def warning_table(warnings: Sequence[WarningRecord], clock: Clock) -> TextTable:
    """Warnings in service, the newest first."""
    computer = Clock(True, clock.period, zone=clock.zone)
    rows = [
        [
            limit_text(warning.side, warning.limit),
            clock.minute(warning.raised),
            "not yet" if warning.cleared is None else clock.minute(warning.cleared),
            "not yet" if warning.acknowledged is None else computer.minute(warning.acknowledged),
            warning.who,
            warning.note,
        ]
        for warning in reversed(warnings)
    ]
    header = ["May go", "Raised", "Cleared", "Acknowledged", "By", "Note"]
    return TextTable("", header, rows, words=range(len(header)))
