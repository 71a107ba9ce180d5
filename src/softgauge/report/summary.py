"""All that is said about a fit or an evaluation. The terminal, the JSON and the page are views of it."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from softgauge.assessment.assessment import Assessment
from softgauge.assessment.crossings import LimitScore, score_limits
from softgauge.assessment.gains import measure_gains
from softgauge.assessment.scores import Scoreboard
from softgauge.clean.cleaner import Flag
from softgauge.core.samples import Quality
from softgauge.core.times import SECOND
from softgauge.core.verdict import Verdict
from softgauge.sensor.sensor import Sensor

if TYPE_CHECKING:
    from softgauge.assessment.tested_fit import Fit


@dataclass(frozen=True)
class Period:
    """The training, validation or test part of the data."""

    name: str
    first: int
    last: int
    """The times of its first and last row."""
    results: int


@dataclass(frozen=True)
class Summary:
    """A sensor with its test, and the figures that more than one view shows.

    Those that are dictionaries have the keys of `metrics.json`.
    """

    sensor: Sensor
    """The saved one, with its gains. After a refit it is not the one that was tested."""
    assessment: Assessment
    fit: "Fit | None"
    """None for an evaluation."""

    @property
    def verdict(self) -> Verdict:
        """The verdict of this test, which in an evaluation is not the one that the sensor was saved with."""
        return self.assessment.verdict

    @property
    def test(self) -> Scoreboard:
        """The latest period's results and scores."""
        return self.assessment.test

    @property
    def warnings(self) -> tuple[str, ...]:
        """What to read beside the verdict."""
        return self.assessment.warnings

    @cached_property
    def periods(self) -> list[Period]:
        """The parts of the data, in time order. The last is the test."""
        assessment = self.assessment
        times = assessment.estimates.times
        starts = {"training" if self.fit else "not scored": times[0]}
        if self.fit and self.fit.valid_from is not None:
            starts["validation"] = self.fit.valid_from
        starts["test"] = assessment.corrected.times[0]
        edges = np.r_[times.searchsorted(list(starts.values())), len(times)]
        last_row, has_row = assessment.measured.last_rows(
            times, np.ones(len(times), bool), self.sensor.period
        )
        counts = np.diff(last_row[has_row].searchsorted(edges)).tolist()
        return [
            Period(name, int(times[start]), int(times[stop - 1]), count)
            for name, (start, stop), count in zip(starts, pairwise(edges), counts, strict=True)
            if stop > start
        ]

    @cached_property
    def test_quality(self) -> dict[str, int]:
        """How many of the test period's rows had each quality."""
        qualities = self.assessment.corrected.quality
        return {quality.value: int((qualities == quality.value).sum()) for quality in Quality}

    @cached_property
    def limits(self) -> list[LimitScore]:
        """How each limit's warnings did in the test period."""
        return score_limits(self.assessment)

    @cached_property
    def scored_rows(self) -> pd.DataFrame:
        """For each test result, the `lower`, `upper`, `quality` and `reason` of the estimate from the tags.

        A composite has the mean bounds of its span, and the quality of its last estimate.
        """
        rows = self.assessment.estimates
        results = self.test.measured
        last_row, _ = results.last_rows(rows.times, np.isfinite(rows.estimate), self.sensor.period)
        return pd.DataFrame(
            {
                "lower": results.means_of(rows.times, rows.lower),
                "upper": results.means_of(rows.times, rows.upper),
                "quality": rows.quality[last_row],
                "reason": rows.reason[last_row],
            }
        )

    @cached_property
    def gains(self) -> dict[str, dict[str, Any]]:
        """The figures of each plant tag's `TagGain`."""
        return {
            gain.tag: {
                "gain": gain.gain,
                "margin": gain.margin,
                "step": gain.step,
                "follows_target": gain.follows_target,
                "dead_time_s": None if gain.dead_time is None else gain.dead_time / SECOND,
            }
            for gain in self.sensor.gains
        }

    @cached_property
    def inputs(self) -> dict[str, dict[str, Any]]:
        """The figures of each input, the most important first.

        A derived input has no gain, since it cannot move alone. Only a fit knows the correlation, which is
        with the target at the best lag. `cleaning` counts the rows that have each `Flag`.
        """
        relevance = self.fit.survey.relevance if self.fit else ()
        correlations = {candidate.tag: candidate.correlation for candidate in relevance}
        importance = self.sensor.influence.importance
        inputs = {}
        for column in np.argsort(-importance, kind="stable"):
            tag = self.sensor.inputs[column]
            flags = self.assessment.estimates.flags[:, column].copy()  # Read once from the wide table.
            gain = self.gains.get(tag, {})
            inputs[tag] = {
                "unit": self.sensor.origin.units.get(tag) or None,
                "importance": float(importance[column]),
                "gain": gain.get("gain"),
                "dead_time_s": gain.get("dead_time_s"),
                "correlation": correlations.get(tag),
                "cleaning": {
                    str(flag.name).lower(): int(np.count_nonzero(flags & int(flag))) for flag in Flag
                },
            }
        return inputs

    @cached_property
    def members(self) -> list[dict[str, Any]]:
        """The blend's members, with their weights as tested and as saved, and their chosen settings."""
        tested = {member.name: member.weight for member in self.assessment.sensor.blend.members}
        saved = {member.name: member.weight for member in self.sensor.blend.members}
        chosen = self.fit.learned.chosen if self.fit else {}
        return [
            {
                "name": name,
                "weight": tested.get(name, 0.0),
                "saved_weight": saved.get(name, 0.0),
                "setting": chosen.get(name, {}),
            }
            for name in tested | saved
        ]


def summarise(assessment: Assessment, fit: "Fit | None" = None) -> Summary:
    """The summary of a fit or, without one, of an evaluation. A sensor that has no gains gets them here."""
    saved = fit.sensor if fit else assessment.sensor
    return Summary(replace(saved, gains=saved.gains or measure_gains(saved, assessment)), assessment, fit)
