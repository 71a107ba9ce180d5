"""All that is said about a fit or an evaluation, as data. The terminal, JSON and HTML are views of it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from softgauge.clean.cleaner import Flag
from softgauge.fitting.assessment import Assessment, Table
from softgauge.fitting.evaluation import Evaluation
from softgauge.fitting.fit import Fit
from softgauge.fitting.method import Curve
from softgauge.fitting.relevance import Relevance
from softgauge.fitting.verdict import Verdict
from softgauge.historian.time_columns import ORIGIN
from softgauge.report.trends import Trends, make_trends
from softgauge.report.words import Clock
from softgauge.search.result import SearchResult
from softgauge.sensor.sensor import Sensor
from softgauge.signals import Quality


@dataclass(frozen=True)
class Input:
    tag: str
    unit: str
    importance: float
    gain: float
    """The change of the estimate per unit of a lasting rise in the tag."""
    relevance: Relevance | None
    """Known to a fit only."""
    cleaning: Mapping[str, int]
    """Rows with each `Flag`, by its name in lower case."""


@dataclass(frozen=True)
class Part:
    """A member of the blend."""

    name: str
    weight: float
    saved_weight: float
    """Differs from `weight`, the tested one, after a refit."""
    setting: Mapping[str, Any]


@dataclass(frozen=True)
class Period:
    name: str
    first: int
    last: int
    results: int


@dataclass(frozen=True)
class Coverage:
    level: float
    without_lab: float
    with_lab: float


@dataclass(frozen=True)
class Training:
    """What only a fit knows."""

    refitted: bool
    """The saved sensor was fitted again after the test, with the test period included."""
    dropped: tuple[Relevance, ...]
    curve: Curve | None
    search: SearchResult | None
    dropout_sweep: Mapping[float, float]
    learning_s: float


@dataclass(frozen=True)
class Summary:
    target: str
    unit: str
    verdict: Verdict
    warnings: tuple[str, ...]
    notes: tuple[str, ...]
    test: Table
    running: Table | None
    tolerance: float | None
    coverage: Coverage
    clock: Clock
    periods: tuple[Period, ...]
    """In time order. The last is the test period."""
    rows: int
    test_quality: Mapping[str, int]
    """The test period's rows, by the quality of their estimates."""
    inputs: tuple[Input, ...]
    """The most important first."""
    members: tuple[Part, ...]
    settings: Mapping[str, Any]
    """Of the sensor's fit."""
    trends: Trends
    training: Training | None


def summarise(result: Fit | Evaluation) -> Summary:
    fit, assessment = result if isinstance(result, Fit) else None, result.assessment
    sensor = fit.tested if fit else result.sensor
    quality = assessment.corrected.quality
    return Summary(
        target=sensor.target,
        unit=sensor.unit,
        verdict=assessment.verdict,
        warnings=result.warnings,
        notes=tuple(dict.fromkeys(result.notes)),
        test=assessment.test,
        running=assessment.running,
        tolerance=result.settings.tolerance,
        coverage=Coverage(
            sensor.correction.intervals.level, assessment.coverage, assessment.coverage_with_lab
        ),
        clock=_clock(sensor, int(assessment.estimates.times[0])),
        periods=_periods(assessment, sensor, fit),
        rows=len(assessment.estimates),
        test_quality={each.value: int((quality == each.value).sum()) for each in Quality},
        inputs=_inputs(sensor, assessment.estimates.flags, fit.survey.relevance if fit else ()),
        members=_members(sensor, result.sensor, fit.learned.chosen if fit else {}),
        settings=sensor.settings,
        trends=make_trends(assessment, sensor),
        training=_training(fit) if fit else None,
    )


def _clock(sensor: Sensor, first_row: int) -> Clock:
    """A sensor that was fitted on data without times can be evaluated on data that has them."""
    numbered = sensor.correction.trained is None and 0 <= first_row - ORIGIN < sensor.period
    return Clock(sensor.origin.utc, sensor.period, sensor.origin.sample_interval if numbered else None)


def _periods(assessment: Assessment, sensor: Sensor, fit: Fit | None) -> tuple[Period, ...]:
    times = assessment.estimates.times
    starts = {"training" if fit else "not scored": times[0]}
    if fit and fit.valid_from is not None:
        starts["validation"] = fit.valid_from
    starts["test"] = assessment.corrected.times[0]
    edges = np.r_[times.searchsorted(list(starts.values())), len(times)]
    sampled = sensor.cleaner.grid.result_time(assessment.measured.sampled)
    return tuple(
        Period(name, int(times[start]), int(times[stop - 1]), int(np.isin(sampled, times[start:stop]).sum()))
        for name, start, stop in zip(starts, edges[:-1], edges[1:], strict=True)
        if stop > start
    )


def _inputs(sensor: Sensor, flags: np.ndarray, relevance: tuple[Relevance, ...]) -> tuple[Input, ...]:
    by_tag, influence = {each.tag: each for each in relevance}, sensor.influence
    # Flags are rare, so counting only the cells that have one spares six passes over all of them.
    rows, columns = np.nonzero(flags)
    counts = {
        str(flag.name).lower(): np.bincount(
            columns[flags[rows, columns] & int(flag) > 0], minlength=flags.shape[1]
        )
        for flag in Flag
    }
    inputs = (
        Input(
            tag,
            sensor.origin.units.get(tag, ""),
            float(influence.importance[i]),
            float(influence.gain[i]),
            by_tag.get(tag),
            {name: int(count[i]) for name, count in counts.items()},
        )
        for i, tag in enumerate(sensor.inputs)
    )
    return tuple(sorted(inputs, key=lambda each: -each.importance))


def _members(tested: Sensor, saved: Sensor, chosen: Mapping[str, Mapping[str, Any]]) -> tuple[Part, ...]:
    before, after = ({each.name: each.weight for each in sensor.blend.members} for sensor in (tested, saved))
    return tuple(
        Part(name, before.get(name, 0.0), after.get(name, 0.0), chosen.get(name, {}))
        for name in before | after
    )


def _training(fit: Fit) -> Training:
    learned = fit.learned
    dropped = tuple(each for each in fit.survey.relevance if each.dropped)
    return Training(
        learned.refit is not None,
        dropped,
        learned.curve,
        learned.search,
        learned.dropout_sweep,
        fit.learning_s,
    )
