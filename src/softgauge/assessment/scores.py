"""Results beside several estimates of each: their errors, and whether a difference is more than luck."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from softgauge.assessment.lab_rivals import filter_results, hold_last_result
from softgauge.core.arrays import Bools, Floats, Ints
from softgauge.core.errors import UserError
from softgauge.core.resampling import TINY, bootstrap_margins, student_t
from softgauge.core.samples import NO_RESULTS, LabResults
from softgauge.core.verdict import Improvement
from softgauge.fitting.data.results import gross_errors
from softgauge.sensor.origin import TargetProfile
from softgauge.sensor.sensor import Sensor

# The names of the estimators: the sensor from its tags alone and with lab results, and its simple rivals.
SENSOR = "sensor"
WITH_LAB = "with_lab"
MEAN = "mean"
LAST_LAB = "last_lab"
FILTERED_LAB = "filtered_lab"
NO_CHANGE = "no_change"
WARM_UP_RESULTS = 200
"""How many results from before a test the sensor and its rivals are given. Both have settled by then."""


class NothingToScore(UserError):
    """No result falls on a row that has an estimate."""


@dataclass(frozen=True)
class Scores:
    """One estimator's errors on some results. RMSE and MAE are in the target's unit."""

    count: int
    rmse: float
    mae: float
    mre: float | None
    """The mean of |error / measured|, as a fraction. The papers also call it ARGE."""
    mre_left_out: int
    """How many results were too near zero to divide by."""
    r2: float | None
    """None if the results are all equal."""
    within_tolerance: float | None
    """The share of the errors that are within the tolerance, if one was given."""


def rms(errors: Floats) -> float:
    """The root of the mean square."""
    return float(np.sqrt(np.mean(errors**2)))


def score(measured: Floats, estimates: Floats, profile: TargetProfile, tolerance: float | None) -> Scores:
    """The scores of the estimates [results] of these results."""
    errors = np.abs(estimates - measured)
    divisible = ~profile.near_zero(measured) & (measured != 0)
    return Scores(
        count=len(errors),
        rmse=rms(errors),
        mae=float(errors.mean()),
        mre=float(np.mean(errors[divisible] / np.abs(measured[divisible]))) if divisible.any() else None,
        mre_left_out=int((~divisible).sum()),
        r2=float(1 - np.mean(errors**2) / measured.var()) if np.ptp(measured) > 0 else None,
        within_tolerance=None if tolerance is None else float(np.mean(errors <= tolerance)),
    )


def improvement(ours: Floats, theirs: Floats) -> Improvement:
    """1 - RMSE(ours) / RMSE(theirs), from errors [results] or [seeds, results] on two results or more.

    The interval is worked out for the logarithm of the ratio. Its margin from the luck of the results is a
    block bootstrap's, that from the luck of the seeds is Student's, and the two add as squares.
    """
    squares = [np.atleast_2d(errors**2).clip(TINY) for errors in (ours, theirs)]
    by_result = np.column_stack([square.mean(axis=0) for square in squares])
    margins = bootstrap_margins(by_result, lambda sums: np.log(sums[..., 0] / sums[..., 1]) / 2)
    by_seed = [np.sqrt(square.mean(axis=1)) for square in squares]
    freedom = sum(map(len, by_seed)) - 2
    if freedom:
        variance = sum(np.log(rmse).var() / max(1, len(rmse) - 1) for rmse in by_seed)
        margins = np.hypot(margins, student_t(freedom) * np.sqrt(variance))
    ratio = by_seed[0].mean() / by_seed[1].mean()
    below, above = margins
    return Improvement(*(float(1 - ratio * np.exp(shift)) for shift in (0, above, -below)))


@dataclass(frozen=True)
class Scoreboard:
    """Some results, with each estimator's estimates of them. `board[name]` gives that estimator's scores."""

    measured: LabResults
    """The results, at the times of their rows."""
    estimates: Mapping[str, Floats]
    """By the estimator's name [results]."""
    suspected: Bools
    """The suspected slips: results that look like gross errors. They are scored like any other."""
    profile: TargetProfile
    tolerance: float | None = None
    running: "Scoreboard | None" = None
    """Where the target has an off state, the board of the results above it."""
    horizon: int = 0
    """How long before each result its estimates were made."""

    @cached_property
    def scores(self) -> dict[str, Scores]:
        """Every estimator's scores, by its name."""
        return {
            name: score(self.measured.values, estimates, self.profile, self.tolerance)
            for name, estimates in self.estimates.items()
        }

    def __getitem__(self, name: str) -> Scores:
        return self.scores[name]

    @property
    def judged(self) -> "Scoreboard":
        """The results that a verdict counts: those taken while running, since telling a stop is no skill."""
        return self.running or self

    @property
    def is_metered(self) -> bool:
        """Whether it scores a forecast of a measured target, which has no lab."""
        return NO_CHANGE in self.estimates and LAST_LAB not in self.estimates

    def errors(self, name: str) -> Floats:
        """An estimator's estimates less the results [results]."""
        return self.estimates[name] - self.measured.values

    def only(self, chosen: Bools | Ints) -> "Scoreboard":
        """The board of the chosen results."""
        estimates = {name: column[chosen] for name, column in self.estimates.items()}
        suspected = self.suspected[chosen]
        return replace(
            self, measured=self.measured[chosen], estimates=estimates, suspected=suspected, running=None
        )


def pooled(boards: Sequence[Scoreboard]) -> Scoreboard:
    """The judged results of successive boards as one, with the estimators that all of them have."""
    parts = [board.judged for board in boards]
    names = [name for name in parts[-1].estimates if all(name in part.estimates for part in parts)]
    return replace(
        parts[-1],
        measured=sum((part.measured for part in parts), NO_RESULTS),
        estimates={name: np.concatenate([part.estimates[name] for part in parts]) for name in names},
        suspected=np.concatenate([part.suspected for part in parts]),
    )


def beside_rivals(board: Scoreboard, lab: LabResults | None = None) -> Scoreboard:
    """The results that every estimator has estimated, with the simple rivals' estimates added.

    The rivals guess the training mean and, given `lab`, hold or filter those results.
    """
    profile = board.profile
    estimated = np.isfinite(np.sum([*board.estimates.values()], axis=0))
    if not estimated.any():
        raise NothingToScore(
            "No result in the test period has an estimate to compare it with.",
            "If a tag died, leave it out with `exclude=`.",
            "Or end the data before that with `end=`.",
        )
    whole = _with_rivals(board.only(estimated), profile.mean, lab)
    running = estimated & ~profile.near_zero(board.measured.values)
    if not (profile.has_off_state and running.any()):
        return whole
    running_lab = lab and lab[~profile.near_zero(lab.values)]
    return replace(whole, running=_with_rivals(board.only(running), profile.running_mean, running_lab))


def _with_rivals(board: Scoreboard, mean: float, lab: LabResults | None) -> Scoreboard:
    times = board.measured.middles
    estimates = {**board.estimates, MEAN: np.full(len(times), mean)}
    if lab is not None:
        estimates[LAST_LAB] = hold_last_result(lab, times, mean)
        estimates[FILTERED_LAB] = filter_results(lab, times, mean)
    return replace(board, estimates=estimates)


def score_sensor(
    sensor: Sensor,
    tested: LabResults,
    estimates: Mapping[str, Floats],
    lab: LabResults,
    tolerance: float | None = None,
) -> Scoreboard:
    """A sensor's estimates beside its rivals'. A fit, an evaluation and the service all score it this way.

    `tested` is at the times of its rows. `lab` has the results that the sensor was given, earlier ones too.
    """
    row_times = sensor.cleaner.grid.on_rows(lab).sampled
    first_tested = int(row_times.searchsorted(tested.sampled[0])) if len(tested) else 0
    warm_up = slice(max(0, first_tested - WARM_UP_RESULTS), first_tested)
    earlier = lab.values[warm_up]
    suspected = suspected_slips(
        sensor, np.r_[earlier, tested.values], np.r_[np.nan * earlier, estimates[SENSOR]]
    )
    board = Scoreboard(
        tested, estimates, suspected[len(earlier) :], sensor.profile, tolerance, horizon=sensor.horizon
    )
    if sensor.is_metered:  # A meter's reading is never mistyped.
        return beside_rivals(replace(board, suspected=np.zeros(len(tested), bool)))

    # The rivals get no result in the row that it is scored on, and no slip: nobody would hold 310 for 31.0.
    lab = replace(lab, available=np.maximum(lab.available, row_times + 1) + sensor.horizon)
    is_slip = np.isin(row_times, np.r_[row_times[warm_up], tested.sampled][suspected])
    return beside_rivals(board, lab[~is_slip & (np.arange(len(lab)) >= warm_up.start)])


def suspected_slips(sensor: Sensor, values: Floats, estimates: Floats) -> Bools:
    """The results that stand apart from the rest, unless they are off-state zeros or the tags bear them out.

    A result is borne out if its estimate from the tags is nearer to it than half its distance to the median.
    """
    if not len(values):
        return np.zeros(0, bool)
    borne_out = np.abs(values - estimates) <= np.abs(values - np.median(values)) / 2
    off = sensor.profile.near_zero(values) & sensor.profile.has_off_state
    return gross_errors(values) & ~borne_out & ~off
