"""How well warnings foretold the times at which the measured target crossed a limit.

A *crossing* is a result beyond the limit, after one that was a deadband or more inside it. A meter's two must
lie in the same run. An alarm *caught* it if it stood then, or within the horizon before. An alarm was *false*
if results were taken while it stood or within the horizon after, and all of them were inside.
"""

from dataclasses import dataclass

import numpy as np

from softgauge.assessment.assessment import Assessment
from softgauge.core.arrays import Bools, Floats, Ints, true_runs
from softgauge.core.text import counted
from softgauge.core.times import LONG_AGO, MINUTE, NEVER
from softgauge.core.words import NOTHING
from softgauge.limits import OUTWARD, Side, latched, limit_text, limits_in, risks_of


@dataclass(frozen=True)
class AlarmScore:
    """How one alarm did. The fields are those of `metrics.json`, as are a `LimitScore`'s."""

    caught: int
    missed: int
    late: int
    """Those of the missed crossings at which it came before they were over."""
    false: int
    minutes_of_warning: float | None
    """The median time from the alarm to the crossings that it caught."""
    share_of_time: float
    """For which it stood. One that always stands catches everything."""

    @property
    def minutes(self) -> str:
        """`minutes_of_warning` as text."""
        return NOTHING if self.minutes_of_warning is None else f"{round(self.minutes_of_warning, 1):,g}"

    def __str__(self) -> str:
        ahead = f", {self.minutes} min ahead," if self.caught else ""
        return f"caught {self.caught:,}{ahead} and had {self.false:,} false"


@dataclass(frozen=True)
class LimitScore:
    """The test of one limit's warnings."""

    side: Side
    limit: float
    warn_at: float
    deadband: float
    """The median one, which the crossings and the plain alarm have."""
    results_beyond: int
    results_expected: float
    """The sum of the results' probabilities of being beyond, which should be near their count."""
    warning: AlarmScore
    plain_alarm: AlarmScore
    """It stands while the present value is beyond the limit."""

    def __str__(self) -> str:
        count = self.warning.caught + self.warning.missed
        beyond = limit_text(self.side, self.limit)
        if not count:
            return f"The test had no crossing {beyond}, and {counted(self.warning.false, 'false warning')}."
        crossings = counted(count, "crossing")
        return f"Of {crossings} {beyond}, the warning {self.warning}; a plain alarm {self.plain_alarm}."


def score_limits(assessment: Assessment) -> list[LimitScore]:
    """The score of each limit in the test period, with lab results if the sensor will have them."""
    limits = limits_in(assessment.settings)
    if not limits.by_side:
        return []
    horizon = assessment.sensor.horizon
    rows = assessment.corrected
    if not assessment.with_lab:
        rows = assessment.estimates.since(rows.times[0])
    made = rows.times - horizon
    judged = assessment.test.judged
    # In a run's last horizon, the alarms are unknown: their forecasts have no row to be moved to.
    results = judged.measured[~judged.suspected & np.isfinite(judged.measured.means_of(made, rows.present))]
    first = np.arange(len(results)) == 0
    if assessment.sensor.is_metered and len(results) > 1:
        steps = np.diff(results.sampled)
        first[1:] = steps > horizon + np.median(steps)
    reach = horizon + results.spans.max(initial=0)
    deadband = float(np.nanmedian(rows.distribution.deadband(limits)))

    scores = []
    for side, risk in risks_of(rows.distribution, limits).items():
        limit = limits.by_side[side]
        excess = OUTWARD[side] * (results.values - limit)
        beyond = _plain_alarm(excess, deadband)
        plain = _plain_alarm(OUTWARD[side] * (rows.present - limit), deadband)
        scores.append(
            LimitScore(
                side=side,
                limit=limit,
                warn_at=limits.warning_probability,
                deadband=deadband,
                results_beyond=int((excess > 0).sum()),
                results_expected=float(np.nansum(results.means_of(rows.times, risk.probability))),
                warning=score_alarm(made, risk.warning, results.sampled, first, beyond, reach),
                plain_alarm=score_alarm(made, plain, results.sampled, first, beyond, reach),
            )
        )
    return scores


def _plain_alarm(excess: Floats, deadband: float) -> Bools:
    """Whether a value, which is so far beyond its limit [rows], has crossed it and not yet come back."""
    return latched(excess > 0, excess <= -deadband)


def score_alarm(
    times: Ints, stands: Bools, sampled: Ints, first: Bools, beyond: Bools, reach: int
) -> AlarmScore:
    """An alarm [rows] against the results [results], of which some are the `first` of a run.

    It speaks for `reach` after it has cleared.
    """
    raised, cleared = np.append(times, NEVER)[true_runs(stands)].T
    lapsed = cleared + reach
    began, ended = np.append(sampled, NEVER)[true_runs(beyond)].T
    # An alarm that is left over from one crossing gives warning of the next only from the end of the first.
    earliest = np.append(LONG_AGO, ended)[:-1]
    run_began = sampled[first][sampled[first].searchsorted(began, "right") - 1]
    earliest = np.maximum(earliest, run_began - reach)
    is_crossing = began > run_began
    leads = []
    late = 0
    for time, end, since in np.column_stack([began, ended, earliest])[is_crossing]:
        latest = raised.searchsorted(time, "right") - 1
        if latest >= 0 and lapsed[latest] > time:
            leads.append(time - max(raised[latest], since))
        elif raised.searchsorted(end) > latest + 1:
            late += 1
    checks = [beyond[start:stop] for start, stop in sampled.searchsorted([raised, lapsed]).T]
    return AlarmScore(
        caught=len(leads),
        missed=int(is_crossing.sum()) - len(leads),
        late=late,
        false=sum(len(check) > 0 and not check.any() for check in checks),
        minutes_of_warning=float(np.median(leads)) / MINUTE if leads else None,
        share_of_time=float(stands.mean()),
    )
