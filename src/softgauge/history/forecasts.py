"""Stored forecasts, paired with what came true. A history keeps each at the time when it was made."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from softgauge.core.arrays import Floats
from softgauge.core.times import NEVER
from softgauge.history.reading import History
from softgauge.history.schema import LabRecord
from softgauge.sensor.estimates import Estimates
from softgauge.sensor.sensor import Sensor

_NUMBERS = ("estimate", "lower", "upper", "uncorrected", "present")
"""What is given of a forecast: the same as by `History.mean_row`, and the value that it started from."""
_SCORED_HORIZONS = 200
_MOST_ROWS = 20_000
"""How far back a meter's readings are scored. The operator page waits for it."""


def mean_forecast(sensor: Sensor, history: History, last: int, span: int) -> tuple[float, ...] | None:
    """The mean `_NUMBERS` of the forecasts for the span that ends with the row at `last`, if it has any."""
    rows = _stored(history, last - max(span, 1) - sensor.horizon, last)
    numbers = _numbers(rows.when_due(sensor.horizon, sensor.period))
    numbers = numbers[np.isfinite(numbers).all(axis=1)]
    return tuple(numbers.mean(axis=0)) if len(numbers) else None


def meter_readings(
    sensor: Sensor, history: History, after: int
) -> Iterator[tuple[LabRecord, int, tuple[float, ...]]]:
    """The latest readings as results, each with its time and the `_NUMBERS` of its forecast.

    They are a horizon apart, since closer ones share their errors.
    """
    reach = min(_SCORED_HORIZONS * sensor.horizon, _MOST_ROWS * sensor.period)
    rows = _stored(history, max(after, history.sample_time() - reach), NEVER)
    numbers = _numbers(rows.when_due(sensor.horizon, sensor.period))
    scored = np.isfinite(numbers.sum(axis=1) + rows.present) & (rows.times % sensor.horizon < sensor.period)
    for row in np.flatnonzero(scored):
        time = rows.times.item(row)
        yield LabRecord(0, time, rows.present.item(row), time, "applied"), time, tuple(numbers[row])


def present_trend(history: History, after: int, step: int) -> list[tuple[int, float | None]]:
    """As `History.trend`: the last time and the mean present value in each `step` that has rows."""
    query = "SELECT max(time), avg(present) FROM estimates WHERE time > ? GROUP BY time / ? ORDER BY 1"
    return history.database.execute(query, (after, step)).fetchall()


def _stored(history: History, after: int, until: int) -> Estimates:
    rows = history.rows(after, until)
    kinds = dict.fromkeys([*_NUMBERS, "lower_90", "upper_90"], float) | {"quality": object, "reason": object}
    arrays: dict[str, Any] = {
        name: np.array([getattr(row, name) for row in rows], kind) for name, kind in kinds.items()
    }
    return replace(Estimates.none(0), times=np.array([row.time for row in rows], np.int64), **arrays)


def _numbers(rows: Estimates) -> Floats:
    return np.column_stack([getattr(rows, name) for name in _NUMBERS])
