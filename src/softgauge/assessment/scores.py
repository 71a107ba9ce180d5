"""Results beside several estimates of each: their errors, and whether a difference is more than luck."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from softgauge.assessment.lab_rivals import correction_without_tags, last_result
from softgauge.core.arrays import Bools, Floats, Ints
from softgauge.core.errors import UserError
from softgauge.core.resampling import TINY, bootstrap_margins, student_t
from softgauge.core.samples import NO_RESULTS, LabResults
from softgauge.core.verdict import Improvement
from softgauge.fitting.data.gross_errors import gross_errors
from softgauge.sensor.origin import TargetProfile
from softgauge.sensor.sensor import Sensor

SENSOR, WITH_LAB = "sensor", "with_lab"
MEAN, LAST_LAB, FILTERED_LAB = "mean", "last_lab", "filtered_lab"
WARM_UP_RESULTS = 200
"""How many results from before a test the sensor and its rivals are given."""


class NothingToScore(UserError):
    """No result falls on a row that has an estimate."""


@dataclass(frozen=True)
class Scores:
    count: int
    rmse: float
    mae: float
    mre: float | None
    """The mean of |error / measured|, as a fraction. The papers also call it ARGE."""
    mre_left_out: int
    """Values too near zero to divide by."""
    r2: float | None
    within_tolerance: float | None


def rms(errors: Floats) -> float:
    return float(np.sqrt(np.mean(errors**2)))


def score(measured: Floats, estimates: Floats, profile: TargetProfile, tolerance: float | None) -> Scores:
    errors = np.abs(estimates - measured)
    counted = ~profile.near_zero(measured) & (measured != 0)
    return Scores(
        count=len(errors),
        rmse=rms(errors),
        mae=float(errors.mean()),
        mre=float(np.mean(errors[counted] / np.abs(measured[counted]))) if counted.any() else None,
        mre_left_out=int((~counted).sum()),
        r2=float(1 - np.mean(errors**2) / measured.var()) if np.ptp(measured) > 0 else None,
        within_tolerance=None if tolerance is None else float(np.mean(errors <= tolerance)),
    )


def improvement(ours: Floats, theirs: Floats) -> Improvement:
    """From errors [results] or [seeds, results], on two results or more.

    The luck of the results and that of the seeds add as squares, on the logarithm of the RMSEs' ratio.
    """
    squares = [np.atleast_2d(errors**2).clip(TINY) for errors in (ours, theirs)]
    by_result = np.column_stack([own.mean(axis=0) for own in squares])
    reach = bootstrap_margins(by_result, lambda sums: np.log(sums[..., 0] / sums[..., 1]) / 2)
    rmse = [np.sqrt(own.mean(axis=1)) for own in squares]
    if freedom := sum(map(len, rmse)) - 2:
        variance = sum(np.log(own).var() / max(1, len(own) - 1) for own in rmse)
        reach = np.hypot(reach, student_t(freedom) * np.sqrt(variance))
    ratio, (below, above) = rmse[0].mean() / rmse[1].mean(), reach
    return Improvement(*(float(1 - ratio * np.exp(shift)) for shift in (0, above, -below)))


@dataclass(frozen=True)
class Scoreboard:
    measured: LabResults
    """At the times of their rows."""
    estimates: Mapping[str, Floats]
    """By estimator [results]."""
    suspected: Bools
    """The results that look like slips. They are scored like any other."""
    profile: TargetProfile
    tolerance: float | None = None
    running: "Scoreboard | None" = None
    """Where the target has an off state, the same for the results above it."""

    @cached_property
    def scores(self) -> dict[str, Scores]:
        values = self.measured.values
        return {
            name: score(values, own, self.profile, self.tolerance) for name, own in self.estimates.items()
        }

    def __getitem__(self, name: str) -> Scores:
        return self.scores[name]

    @property
    def judged(self) -> "Scoreboard":
        """What a verdict is about, since telling stopped from running is no skill."""
        return self.running or self

    def errors(self, name: str) -> Floats:
        return self.estimates[name] - self.measured.values

    def only(self, rows: Bools | Ints) -> "Scoreboard":
        estimates = {name: column[rows] for name, column in self.estimates.items()}
        return Scoreboard(self.measured[rows], estimates, self.suspected[rows], self.profile, self.tolerance)


def pooled(boards: Sequence[Scoreboard]) -> Scoreboard:
    """The judged results of successive boards as one, with the estimators that all have."""
    parts = [board.judged for board in boards]
    names = [name for name in parts[-1].estimates if all(name in part.estimates for part in parts)]
    return replace(
        parts[-1],
        measured=sum((part.measured for part in parts), NO_RESULTS),
        estimates={name: np.concatenate([part.estimates[name] for part in parts]) for name in names},
        suspected=np.concatenate([part.suspected for part in parts]),
    )


def beside_rivals(board: Scoreboard, lab: LabResults | None = None) -> Scoreboard:
    """The results that all have estimated, beside guessing the mean, and holding or filtering `lab`."""
    profile = board.profile

    def with_rivals(rows: Bools, mean: float, lab: LabResults | None) -> Scoreboard:
        part = board.only(rows)
        rivals = {MEAN: np.full(len(part.measured), mean)}
        if lab is not None:
            rivals[LAST_LAB] = last_result(lab, part.measured.middles, mean)
            rivals[FILTERED_LAB] = correction_without_tags(lab, part.measured.middles, mean)
        return replace(part, estimates={**part.estimates, **rivals})

    common = np.isfinite(np.sum(list(board.estimates.values()), axis=0))
    if not common.any():
        raise NothingToScore(
            "No result in the test period has an estimate to compare it with. If a tag died, leave it out "
            "with `exclude=`, or end the data before that with `end=`."
        )
    whole, on = with_rivals(common, profile.mean, lab), common & ~profile.near_zero(board.measured.values)
    if not (profile.has_off_state and on.any()):
        return whole
    running = with_rivals(on, profile.running_mean, lab and lab[~profile.near_zero(lab.values)])
    return replace(whole, running=running)


def score_sensor(
    sensor: Sensor,
    tested: LabResults,
    estimates: Mapping[str, Floats],
    lab: LabResults,
    tolerance: float | None = None,
) -> Scoreboard:
    """The one way in which a sensor is scored, in a fit, an evaluation and in service.

    `tested` is at the times of its rows. `lab` has the results that the sensor was given, earlier ones too.
    """
    rows = sensor.cleaner.grid.on_rows(lab).sampled
    first = int(rows.searchsorted(tested.sampled[0])) if len(tested) else 0
    earlier = slice(max(0, first - WARM_UP_RESULTS), first)
    values = np.r_[lab.values[earlier], tested.values]
    suspected = suspected_slips(sensor, values, np.r_[np.nan * lab.values[earlier], estimates[SENSOR]])
    board = Scoreboard(tested, estimates, suspected[len(values) - len(tested) :], sensor.profile, tolerance)
    # Nobody would hold 310 for 31.0, nor know a result in the row that it is scored on.
    held = replace(lab, available=np.maximum(lab.available, rows + 1))[earlier.start :]
    slipped = np.isin(rows[earlier.start :], np.r_[rows[earlier], tested.sampled][suspected])
    return beside_rivals(board, held[~slipped])


def suspected_slips(sensor: Sensor, values: Floats, estimates: Floats) -> Bools:
    """The results that stand apart from the rest, unless their `estimates` from the tags bear them out."""
    if not len(values):
        return np.zeros(0, bool)
    borne_out = np.abs(values - estimates) <= np.abs(values - np.median(values)) / 2
    off = sensor.profile.near_zero(values) & sensor.profile.has_off_state
    return gross_errors(values) & ~borne_out & ~off
