"""What to do when the present is earlier than the history: either that clock is wrong now, or it was before.

Nothing says which for certain, so a clock that has gone back must earn belief. It does so at once if it has
undone a leap that the history shows, and otherwise by running for as long as the history that it contradicts,
or for a day. What the wrong clock recorded is then moved back to where it belongs.
"""

import logging
from contextlib import suppress

from softgauge.core.signals import Ints
from softgauge.core.times import DAY, HOUR, LONG_AGO, MINUTE, NEVER
from softgauge.history.reader import NotStored
from softgauge.history.redating import Stretch, least_leap, stretch_to_move
from softgauge.live.serving.sender import computer_time
from softgauge.live.serving.served import ServedSensor

_SLEWED = HOUR
"""A lead up to this is worked off, as NTP does, by running a tenth slow."""
_NEAR_PRESENT = 5 * MINUTE
_STRAYS = 5
"""So few samples are no evidence against one that contradicts them."""

log = logging.getLogger(__name__)


def _patience(served: ServedSensor, stretch: Stretch) -> int:
    """For how long a clock must contradict the stretch."""
    rows = served.history.rows(stretch.before, NEVER, DAY // stretch.period + 1)
    return min(max(len(rows) * stretch.period, MINUTE), DAY)


def _possible(served: ServedSensor, time: int) -> bool:
    """No true clock is behind the sensor's training data. One with a flat battery usually is."""
    trained = served.estimator.sensor.learner.trained
    return not trained or time >= trained[1]


class ScanClock:
    """Dates a scanned sensor's samples. It follows the computer's clock, but never goes back with it."""

    def __init__(self, served: ServedSensor) -> None:
        self.served = served
        self._time = served.position.last_sample
        self._believed_at: int | None = None
        """When the computer's clock will have earned belief. None until its latest step has been judged."""

    def tick(self, now: int, scan: int) -> int:
        """The time of the scan that the computer's clock puts at `now`."""
        served = self.served
        least = least_leap(served.estimator.sensor.period)
        lead = max(0, self._time + scan - now)
        if abs(lead - served.lead) > least:
            self._believed_at = None
        if lead > least and _possible(served, now) and not served.recorder.samples:
            lead -= self._move_history(lead, now)
        if lead <= max(_SLEWED, least):
            lead = max(0, lead - scan // 10)
        known = served.clock_problem
        served.lead = lead
        if served.clock_problem and not known:
            log.warning(served.clock_problem, extra={"sensor": served.name})
        self._time = now + lead
        return self._time

    def _move_history(self, lead: int, now: int) -> int:
        """If the computer's clock has earned belief. Returns by how much."""
        if self._believed_at is None:
            self._believed_at = self._when_believed(lead, now)
        if now >= self._believed_at:
            with suppress(NotStored):
                stretch = self._stretch(lead, now)
                self.served.redate(stretch)
                self._believed_at = None
                return stretch.shift
        return 0

    def _stretch(self, lead: int, now: int) -> Stretch:
        grid = self.served.estimator.sensor.cleaner.grid
        rows_ahead = (now + lead - grid.origin) // grid.period - (now - grid.origin) // grid.period
        return stretch_to_move(self.served.history, rows_ahead * grid.period, grid.period)

    def _when_believed(self, lead: int, now: int) -> int:
        stretch = self._stretch(lead, now)
        in_one_leap = abs(stretch.shift - lead) <= stretch.period
        if in_one_leap and (stretch.closes_gap or LONG_AGO < stretch.before < now < stretch.first):
            return now
        return now + _patience(self.served, stretch) if lead > _SLEWED else NEVER


class LateSamples:
    """Judges whether a posted sample is late, or the ones before it were dated ahead."""

    def __init__(self) -> None:
        self._lead, self._since = LONG_AGO, NEVER
        """How far the late samples are ahead of the computer's clock, and since when that has been steady."""
        self._backfilled: int | None = None
        """The sample before a gap for which a backlog has come."""

    def make_room(self, served: ServedSensor, times: Ints) -> None:
        """If these show the history's end to be misdated, it is moved to just before them."""
        time, last, period = int(times[0]), served.position.last_sample, served.estimator.sensor.period
        now = served.setup.pace.now()
        present = now if served.clock.utc else computer_time(now)
        if (
            last - time <= least_leap(period)
            or abs(last - present) <= _NEAR_PRESENT
            or served.recorder.samples
        ):
            return
        if abs(time - now - self._lead) > served.quiet:
            self._lead, self._since = time - now, now
        steady_for = now - self._since if _possible(served, time) else 0
        resumed = served.history.sample_after(time)
        in_gap = resumed - time > least_leap(period) and not (times[1:2] >= resumed).any()
        if not in_gap and steady_for < DAY:
            return
        stretch = stretch_to_move(served.history, ((last - time) // period + 1) * period, period)
        in_one_leap = in_gap and last - stretch.shift < time
        few = served.history.sample_time(_STRAYS) < stretch.first
        undoes_leap = stretch.closes_gap and stretch.before != self._backfilled
        patience = _patience(served, stretch)
        # The sender may share this computer's clock, so their agreement alone moves no long, whole history.
        agreed = abs(time - present) <= _NEAR_PRESENT and _possible(served, time)
        vouched = agreed and (stretch.before > LONG_AGO or patience < DAY)
        steady = steady_for >= max(patience, 2 * served.quiet)
        if steady or (in_one_leap and (few or undoes_leap or vouched)):
            served.redate(stretch)
        else:
            self._backfilled = served.history.sample_before(resumed)
