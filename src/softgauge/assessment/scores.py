"""Test results beside several estimates of each: their errors, and whether a gain is more than luck."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from softgauge.assessment.lab_rivals import filtered_result, last_result
from softgauge.core.errors import UserError
from softgauge.core.labs import LabResults
from softgauge.core.signals import Bools, Floats, Ints
from softgauge.sensor.profile import TargetProfile

_RESAMPLES = 1000
_MOST_POINTS = 2000
SENSOR, WITH_LAB, MEAN, LAST_LAB, FILTERED_LAB = "sensor", "with_lab", "mean", "last_lab", "filtered_lab"
RIVAL, RIVAL_WITH_LAB = "rival", "rival_with_lab"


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


@dataclass(frozen=True)
class Gain:
    """The share by which an RMSE is below another, with a 95% interval."""

    point: float
    low: float
    high: float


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


def gain(errors: Floats, others: Floats) -> Gain:
    """Neighbouring errors are alike, so the interval resamples whole blocks of time."""
    squares = np.column_stack([errors**2, others**2])
    ours, theirs = _resampled_means(squares, squares[:, 0] - squares[:, 1]).T
    low, high = np.quantile(1 - np.sqrt(ours / (theirs + 1e-300)), [0.025, 0.975])
    point = 1 - np.sqrt(squares[:, 0].mean() / (squares[:, 1].mean() + 1e-300))
    return Gain(float(point), float(low), float(high))


def follows(measured: Floats, estimates: Floats) -> bool:
    """Whether the estimate rises and falls with the target, beyond luck. A lucky offset does not count."""
    step = 1 + len(measured) // _MOST_POINTS
    pair = np.array([measured[::step], estimates[::step]])
    changes = [pair[:, apart:] - pair[:, :-apart] for apart in (1, 8, 64) if 10 * apart < pair.shape[1]]
    return any(_correlation_t(*each) > 3 for each in [pair, *changes])


def _correlation_t(one: Floats, other: Floats) -> float:
    """Slow series match by chance, so they count as the fewer independent points of Bartlett's formula."""
    if not (np.ptp(one) and np.ptp(other)):
        return 0.0
    shared_memory = 2 * np.maximum(_autocorrelation(one) * _autocorrelation(other), 0).sum() - 1
    correlation = min(np.corrcoef(one, other)[0, 1], 1 - 1e-9)
    return float(correlation * np.sqrt(max(len(one) / shared_memory - 2, 0) / (1 - correlation**2 + 1e-12)))


def _autocorrelation(series: Floats) -> Floats:
    centred = series - series.mean()
    return np.correlate(centred, centred, "full")[len(series) - 1 :] / (centred @ centred + 1e-300)


def _resampled_means(columns: Floats, series: Floats) -> Floats:
    """Circular block bootstrap [resamples, columns], with blocks as long as the memory of `series`."""
    step = 1 + len(series) // _MOST_POINTS
    starts = np.arange(0, len(series), step)
    columns, series = np.add.reduceat(columns, starts) / step, np.add.reduceat(series, starts)
    count, faded = len(series), _autocorrelation(series) <= 0.1
    length = int(max(1, min(max(2 * faded.argmax(), count ** (1 / 3)), count // 5)))
    sums = np.cumsum(np.vstack([np.zeros_like(columns[:1]), columns, columns[:length]]), axis=0)
    blocks = (sums[length:] - sums[:-length])[:count] / length
    return blocks[np.random.default_rng(0).integers(count, size=(_RESAMPLES, count // length))].mean(axis=1)


@dataclass(frozen=True)
class Scoreboard:
    measured: LabResults
    estimates: Mapping[str, Floats]
    """By estimator [results]."""
    scores: Mapping[str, Scores]
    running: "Scoreboard | None" = None
    """Where the target has an off state, the same for the results above it."""

    def __getitem__(self, name: str) -> Scores:
        return self.scores[name]

    @property
    def judged(self) -> "Scoreboard":
        """What a verdict is about, since telling stopped from running is no skill."""
        return self.running or self

    def gain(self, name: str, over: str) -> Gain:
        return gain(self.estimates[name] - self.measured.values, self.estimates[over] - self.measured.values)


def lab_rivals(lab: LabResults, times: Ints, mean: float) -> dict[str, Floats]:
    return {LAST_LAB: last_result(lab, times, mean), FILTERED_LAB: filtered_result(lab, times, mean)}


def scoreboard(
    measured: LabResults,
    estimates: Mapping[str, Floats],
    profile: TargetProfile,
    tolerance: float | None = None,
    lab: LabResults | None = None,
) -> Scoreboard:
    """On the results that all have estimated, beside guessing the mean, and holding or filtering `lab`.

    `measured` is at the times of its rows.
    """

    def board(rows: Bools, mean: float, lab: LabResults | None) -> Scoreboard:
        results = measured[rows]
        columns = {name: column[rows] for name, column in estimates.items()} | {
            MEAN: np.full(len(results), mean)
        }
        if lab is not None:
            columns |= lab_rivals(lab, results.middles, mean)
        scores = {name: score(results.values, column, profile, tolerance) for name, column in columns.items()}
        return Scoreboard(results, columns, scores)

    if not (common := np.logical_and.reduce(np.isfinite(list(estimates.values())))).any():
        raise UserError(
            "No result in the test period has an estimate to compare it with. If a tag died, leave it out "
            "with `exclude=`, or end the data before that with `end=`."
        )
    whole, on = board(common, profile.mean, lab), common & ~profile.near_zero(measured.values)
    if not (profile.has_off_state and on.any()):
        return whole
    return replace(
        whole, running=board(on, profile.running_mean, lab and lab[~profile.near_zero(lab.values)])
    )
