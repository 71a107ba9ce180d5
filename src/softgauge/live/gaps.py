"""Filling the gap that an outage or a stop has left, from a server's history.

A sensor takes samples only in time order, so no row and no tonne can be counted twice. While a gap may yet be
filled, the scans therefore wait. Then come the rows from the history, and last the scans that waited. The
sensor has an outage until it is back at the present, so none of the old estimates is published.
"""

import asyncio
from collections.abc import Mapping, Sequence
from functools import cache
from time import monotonic

import numpy as np

from softgauge.connections import LoginRefused, as_reading
from softgauge.connections.archive import Archive, ArchiveSettings, Entries, Refused
from softgauge.core.arrays import Bools, Floats, Ints
from softgauge.core.errors import UserError
from softgauge.core.samples import BAD, Block
from softgauge.core.settings import with_flags
from softgauge.core.text import listed
from softgauge.core.times import DAY, LONG_AGO
from softgauge.core.words import about
from softgauge.live.config import Setup
from softgauge.live.links import LOGIN_WAITS_S, Link, LinkSettings
from softgauge.live.served import NEAR_PRESENT, ServedSensor
from softgauge.sensor.sensor import Sensor

LONGEST_GAP = 31 * DAY
"""Only this much of a gap's end is filled, since the plant has no estimate meanwhile."""
_TIMEOUT_S = 10.0
_TRIES = 3
"""A server that has just started may answer scans before it serves its history."""
_WINDOW_ROWS = 2000
"""Rows that are read and estimated at a time. Other sensors' scans wait for the estimating."""
_CONTEXT_ROWS = 100
"""The history is read from this far before a window, to learn how often the server records."""
_FEWEST_INTERVALS = 5
"""Among fewer, the median may be an outage."""
_SILENT_INTERVALS = 4
"""As in a fit's grid, a silence of so many usual intervals is an outage."""

Values = Mapping[str, object]
"""A scan's values by address."""


def history_source(setup: Setup, sensor: Sensor, link: Link) -> ArchiveSettings | None:
    """The historian if it has all the sensor's tags, or else the link's own server if that records."""
    historian = setup.config.pi
    if historian and all(map(historian.address, setup.tags_of(sensor))):
        return historian
    return setup.link if isinstance(setup.link, ArchiveSettings) and link.keeps_history else None


async def check_history(setup: Setup, sensor: Sensor, source: ArchiveSettings) -> None:
    """Raise a `UserError` if the sensor's gaps could not be filled from that source."""
    tags = setup.tags_of(sensor)
    if lacking := [tag for tag in tags if not source.address(tag)]:
        raise UserError(f"`pi.tags=` lacks {listed(lacking)}.")
    now = setup.pace.now()
    async with source.reading(_TIMEOUT_S) as archive:
        await _check_clock(archive, now)
        for tag in tags:
            try:
                if not len(await archive.page(source.address(tag), 0, now, 1)):
                    lacking.append(tag)
            except Refused as error:
                raise UserError(f"{tag} was not read: {error}.") from None
    if lacking:
        raise UserError(f"It has no history of {listed(lacking)}.")


async def _check_clock(archive: Archive, now: int) -> None:
    skew = abs(await archive.now() - now)
    if skew > NEAR_PRESENT:
        raise UserError(f"The clocks of the server and of this computer are {about(skew)} apart.")


class Backlog:
    """One sensor's scans on their way in, and the gap that they may have to wait for."""

    def __init__(self, served: ServedSensor, settings: LinkSettings, link: Link) -> None:
        self.served = served
        self.gap_end: int | None = None
        """The time of the row that follows the gap, until the gap has been filled or given up."""
        self._link = link
        self._address = cache(settings.address)
        self._waiting: dict[int, Values] = {}
        """By the time of its row, the first scan that was not dead."""
        self._alive_at = LONG_AGO
        self._failures = 0

    @property
    def source(self) -> ArchiveSettings | None:
        """Where a gap would be filled from at present."""
        barred = monotonic() < self._link.history_barred_until
        return None if barred else history_source(self.served.setup, self.served.sensor, self._link)

    def readings(self, values: Values) -> list[float]:
        """A scan's reading of each of the estimator's tags."""
        states_of = self.served.sensor.origin.states_of
        return [
            as_reading(values.get(self._address(tag)), states_of(tag)) for tag in self.served.estimator.tags
        ]

    def add(self, values: Values, dead: bool, now: int, bridged: float) -> None:
        """Take a scan, and feed what need not wait.

        A `dead` scan has no good value for any input. Those that last for up to `bridged` make no gap.
        """
        served = self.served
        grid = served.sensor.cleaner.grid
        row_time = now - (now - grid.origin) % grid.period
        if row_time < served.scanned_row:  # A wrong clock, or a swap, dated these.
            self._waiting = {time: scan for time, scan in self._waiting.items() if time < row_time}
            self.gap_end = self.gap_end and min(self.gap_end, row_time)
        served.scanned_row = row_time
        if dead:  # It may wait for weeks, and a whole plant's values would fill the memory.
            values = {address: values.get(address) for address in map(self._address, served.estimator.tags)}
        if row_time not in self._waiting or self._alive_at < row_time:
            self._waiting[row_time] = values
        can_fill = served.last_sample > LONG_AGO and not served.lead and self.source
        if not dead:
            if can_fill and now - self._alive_at > bridged and row_time > served.last_sample + grid.period:
                self.gap_end = row_time
            self._alive_at = now
        if self.gap_end or (can_fill and dead):
            return
        scans = {time: scan for time, scan in self._waiting.items() if time > served.last_sample}
        self._waiting = {}
        if scans:
            readings = np.array(list(map(self.readings, scans.values())))
            served.feed(Block(np.array(list(scans)), readings), durable=False)

    async def fill(self) -> None:
        """Try once to fill the gap. A later try goes on from where this one ends."""
        served = self.served
        end = self.gap_end
        source = self.source
        try:
            if source and end:
                async with source.reading(_TIMEOUT_S) as archive:
                    await self._fill_from(archive, source, end)
        except UserError as error:
            self._failures += not self._link.problem  # Another outage is waited out.
            if isinstance(error, LoginRefused):
                self._link.history_barred_until = monotonic() + LOGIN_WAITS_S[-1]
            elif self._failures < _TRIES:
                return
            served.log.warning(
                f"The gap after {served.clock.text(served.last_sample)} stays. {with_flags(str(error))}"
            )
        self._failures = 0
        with served.lock:
            if self.gap_end == end:
                self.gap_end = None

    async def _fill_from(self, archive: Archive, source: ArchiveSettings, end: int) -> None:
        served = self.served
        await _check_clock(archive, served.pace.now())
        period = served.sensor.period
        gap = end - served.last_sample - period
        rows = np.arange(end - min(gap, LONGEST_GAP) // period * period, end, period)
        filled = 0
        for first in range(0, len(rows), _WINDOW_ROWS):
            times = rows[first : first + _WINDOW_ROWS]
            start = int(times[0]) - _CONTEXT_ROWS * period
            series = {
                tag: await _series(archive, source.address(tag), start, int(times[-1]) + 1)
                for tag in filter(source.address, served.estimator.tags)
            }
            filled += await asyncio.to_thread(self._feed, times, series)
        served.log.info(
            f"The history of {source.url} filled {about(filled * period)} of a gap of {about(gap)}."
        )

    def _feed(self, times: Ints, series: Mapping[str, Entries]) -> int:
        """Feed the rows at which the server was recording, as scans would have read them, and count them."""
        served = self.served
        with served.lock:
            sensor = served.sensor
            recording = _was_recording(
                list(series.values()), times, sensor.period, sensor.cleaner.grid.max_gap
            )
            times = times[recording & (times > served.last_sample)]
            if len(times):
                readings = np.full((len(times), len(served.estimator.tags)), BAD)
                for tag, entries in series.items():
                    column = served.estimator.tags.index(tag)
                    readings[:, column] = _held(entries, times, sensor.origin.states_of(tag))
                served.feed(Block(times, readings), durable=False)
        return len(times)


async def _series(archive: Archive, address: str, start: int, end: int) -> Entries:
    """A tag's entries in a span, after the one that was in force at its start."""
    before = await archive.entry_before(address, start)
    return Entries.joined(before, *[part async for part in archive.entries(address, start, end)])


def _held(entries: Entries, times: Ints, states: Sequence[str]) -> Floats:
    """The reading that was in force at each time."""
    values = np.append([None], entries.values)[entries.times.searchsorted(times, "right")]
    return np.array([as_reading(value, states) for value in values])


def _was_recording(series: Sequence[Entries], times: Ints, period: int, bridged_rows: int) -> Bools:
    """Whether some tag had an entry shortly before each time.

    A tag that is recorded on change holds its value. But if all are silent, the server was probably down too.
    """
    intervals = [np.diff(entries.times) for entries in series]
    usual = min((np.median(steps) for steps in intervals if len(steps) >= _FEWEST_INTERVALS), default=0)
    longest_silence = max(_SILENT_INTERVALS * usual, bridged_rows * period)
    stamps = np.sort(np.concatenate([[LONG_AGO], *(entries.times for entries in series)]))
    return times - stamps[stamps.searchsorted(times, "right") - 1] <= longest_silence
