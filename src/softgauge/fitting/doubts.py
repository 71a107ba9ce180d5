"""Reasons to doubt a verdict, each with what to do about it."""

from dataclasses import replace

from softgauge.fitting.assessment import Assessment
from softgauge.fitting.baselines import NAMES
from softgauge.fitting.settings import Pump, Settings
from softgauge.fitting.survey import Survey
from softgauge.sensor.sensor import Sensor
from softgauge.signals import match_tag

_CLEARLY_BETTER = 0.9
_COVERAGE_SLACK = 0.15


def qualified(assessment: Assessment, survey: Survey) -> Assessment:
    """A verdict travels alone, so it carries the doubts that could make its figures false."""
    text = assessment.verdict.text
    if survey.interpolated:
        text += " Interpolated inputs contain the future, so live results may be worse."
    if _copies(survey):
        text += " An input looks like a copy of the target."
    return replace(assessment, verdict=replace(assessment.verdict, text=text))


def doubts(sensor: Sensor, assessment: Assessment, survey: Survey, settings: Settings) -> tuple[str, ...]:
    found = [
        f"{tag} looks like a copy of the target. If it is computed from the target, or will be missing in "
        "service, these figures are too good: use --exclude."
        for tag in _copies(survey)
    ]
    if survey.interpolated:
        found.append(
            f"These inputs look interpolated: {', '.join(survey.interpolated)}. Export recorded values."
        )
    if settings.pump and _density_falls_with_current(sensor, settings.pump):
        found.append(
            f"The estimate falls as {settings.pump.current} rises at the same speed and flow, against "
            "the physics of a pump. Check the tags, and look for a pump or impeller change in the data."
        )
    if survey.proposed_running:
        found.append(
            "The data looks as if it has stops. To keep them out of training and mark them in service, "
            f'fit again with --running "{survey.proposed_running}".'
        )
    table = assessment.running or assessment.test
    best = min(NAMES, key=lambda name: table.baselines[name].rmse)
    if (rmse := table.baselines[best].rmse) < _CLEARLY_BETTER * table.sensor.rmse:
        found.append(
            f"The baseline {best} did better on this test: RMSE {rmse:.4g} against {table.sensor.rmse:.4g}."
        )
    return (*found, *coverage_doubts(sensor, assessment))


def coverage_doubts(sensor: Sensor, assessment: Assessment) -> list[str]:
    level = sensor.correction.intervals.level
    if assessment.coverage >= level - _COVERAGE_SLACK:
        return []
    return [
        f"Without lab results, only {assessment.coverage:.0%} of the results fell inside the {level:.0%} "
        "interval: the plant has moved from where it was in training. Give the sensor lab results in service."
    ]


def _copies(survey: Survey) -> list[str]:
    return [each.tag for each in survey.relevance if each.copies_target and each.dropped is None]


def _density_falls_with_current(sensor: Sensor, pump: Pump) -> bool:
    """Denser slurry takes more current at the same speed and flow, directly or through the affinity input."""
    gains = dict(zip(sensor.inputs, sensor.influence.gain, strict=True))
    usual = dict(zip(sensor.inputs, sensor.cleaner.envelope.scale.offset, strict=True))
    current, speed = (match_tag(name, sensor.inputs) or "" for name in (pump.current, pump.speed))
    through_ratio = gains.get("current / speed^2", 0.0) / (usual.get(speed) or 1.0) ** 2
    return bool(gains.get(current, 0.0) + through_ratio < 0)
