"""The scan loop: read, estimate and publish, on a fixed period and whether or not data comes."""

import asyncio
import logging
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache

from softgauge.connections import TIMEOUT_S
from softgauge.core.codes import is_code
from softgauge.core.times import HOUR, LONG_AGO, MINUTE, NEVER, SECOND, format_duration, parse_duration
from softgauge.core.words import about
from softgauge.history.redating import Misdated, smallest_leap
from softgauge.history.schema import NotStored
from softgauge.history.timebase import Pace
from softgauge.live.calculated import ServedOutput
from softgauge.live.config import Config
from softgauge.live.entries import LabWatcher
from softgauge.live.gaps import Backlog
from softgauge.live.links import Link, LinkSettings
from softgauge.live.outputs import Output, publish
from softgauge.live.served import ServedSensor
from softgauge.live.stream import Stream
from softgauge.sensor.sensor import Sensor

BRIDGED_SCANS = 2
"""So many scans without values are bridged, as for a lost packet. The next one makes the sensor bad."""
_USUAL_SCAN = 5 * SECOND
_LONGEST_SLEW = HOUR
"""A clock that has gone back by up to this is met, as NTP does, by running the scans' time a tenth slow."""

log = logging.getLogger(__name__)


def scan_period(config: Config, scanned: Iterable[Sensor]) -> int:
    """The configured period, or else the usual one, shortened to that of the fastest sensor."""
    if config.scan:
        return parse_duration(config.scan)
    return min([_USUAL_SCAN, *(sensor.period for sensor in scanned)])


def read_timeout_s(scan_s: float) -> float:
    """How long a scan waits for its own read. The rest of the period is for estimating and publishing."""
    return max(0.5, 0.6 * scan_s)


class Scanner:
    """The loop that scans a service's sensors. It also watches over those whose samples are posted."""

    def __init__(
        self,
        config: Config,
        sensors: Sequence[ServedSensor],
        link: Link | None,
        pace: Pace,
        calculated: Sequence[ServedOutput] = (),
    ) -> None:
        self.config = config
        self.sensors = sensors
        self.calculated = calculated
        self.streams: list[Stream] = [*sensors, *calculated]
        self.link = link
        self.output_link = link and config.make_output_link(link)
        self.pace = pace
        self.poller = link and Poller(link)
        self.scanned = {
            served: ScannedSensor(served, served.setup.link, self.poller)
            for served in sensors
            if served.setup.link and self.poller
        }
        self.outputs = [
            Output(served, served.settings.publish) for served in self.streams if served.settings.publish
        ]
        self.scans = 0
        self.overruns = 0
        """The number of scans that outlasted the period."""
        self.last_scan_s = 0.0
        self._logged_quality = dict.fromkeys(self.streams, "bad")
        self._publishing: asyncio.Task[None] | None = None
        self._filling: asyncio.Task[None] | None = None

    @property
    def links(self) -> list[Link]:
        """The link that is read, and then any other that is written to."""
        return [link for link in dict.fromkeys([self.link, self.output_link]) if link]

    @property
    def period(self) -> int:
        """The scan period, which a swap may change."""
        return scan_period(self.config, (served.sensor for served in self.scanned))

    @property
    def degraded(self) -> bool:
        """Whether anything is unread, unwritten, misdated or out of date, whatever the readings say."""
        if any(output.storage_problem or output.output_faults for output in self.calculated):
            return True
        return bool(self.poller and self.poller.problem) or any(
            served.storage_problem
            or served.recorder.reserve_problem
            or served.clock_problem
            or served.version_problem
            or served.output_faults
            for served in self.sensors
        )

    async def run(self) -> None:
        """Scan until cancelled, just after each whole period of the clock.

        Each wait is at most one period, however the clock is set.
        """
        if self.link:
            with suppress(TimeoutError):
                await asyncio.wait_for(self.link.attempted.wait(), TIMEOUT_S)
        while True:
            period = self.period
            await asyncio.sleep(self.pace.seconds(period - self.pace.now() % period + period // 100))
            started = time.monotonic()
            await self.scan(self.pace.now())
            self.last_scan_s = time.monotonic() - started
            self.overruns += self.last_scan_s > self.pace.seconds(period)

    async def scan(self, now: int) -> None:
        """One scan. It does not wait for its writes, and skips them while the last scan's are under way."""
        period = self.period
        values = await self.poller.read(now, period, self.pace.seconds(period)) if self.poller else None
        # In a thread, so that the link's keep-alives are answered meanwhile.
        await asyncio.to_thread(self.estimate, values, now)
        self.scans += 1
        if self._publishing is None or self._publishing.done():
            self._publishing = asyncio.create_task(self._publish(now))
        if values is not None and (self._filling is None or self._filling.done()):
            self._filling = asyncio.create_task(self._fill_gaps())

    async def _fill_gaps(self) -> None:
        """One sensor after another, so that the server is asked for only one more session."""
        for scanned in self.scanned.values():
            if scanned.backlog.gap_end:
                await scanned.backlog.fill()

    def estimate(self, values: Mapping[str, object] | None, now: int) -> None:
        """Bring everything up to `now`. `values` are by address, or None if the source did not answer."""
        period = self.period
        for served, scanned in self.scanned.items():
            with _isolated(served):
                scanned.take(values, now, period)
        for served in self.sensors:
            if not served.setup.link and not served.outage and abs(now - served.fed_at) > served.max_silence:
                served.outage = f"no sample has come for over {format_duration(served.max_silence)}"
            if served.recorder.problems["written"] and served.fed_at < now:  # Or else it has just tried.
                with _isolated(served):
                    served.save(durable=False)
        self.calculate()
        for output in self.outputs:
            output.count_totals()
        for stream in self.streams:
            row = stream.present
            if self._logged_quality[stream] != row.quality:
                self._logged_quality[stream] = row.quality
                log.info(
                    f"The quality is {row.quality}.", extra={"sensor": stream.name, "reason": row.reason}
                )

    def calculate(self) -> None:
        """Bring the calculated outputs up to their sensors."""
        for output in self.calculated:
            output.catch_up()

    async def sign_off(self) -> None:
        """Leave every quality tag bad, since nothing will keep it true."""
        if self._filling:
            self._filling.cancel()
        if self._publishing:
            await self._publishing
        for stream in *self.scanned, *self.calculated:
            stream.outage = "the service has stopped"
        await self._publish(self.pace.now())

    async def _publish(self, now: int) -> None:
        link = self.output_link
        if not (link and self.outputs):
            return
        if link is not self.link:
            await link.read()  # It has no inputs, but this is when it looks for outputs that were missing.
        await publish(link, self.outputs, self.scans, now)
        if link is not self.link and link.problem:
            for output in self.outputs:
                output.served.output_faults = [link.problem]


@contextmanager
def _isolated(served: ServedSensor) -> Iterator[None]:
    """Hold the sensor's lock, and keep a failure of that sensor from stopping the others."""
    with served.lock:
        try:
            yield
        except Exception:
            served.outage = "the estimate failed; see the service's log"
            served.log.exception("The estimate failed.")


class Poller:
    """Reads a link once a scan. A hung server costs part of a scan, and a slow one's answer is used late."""

    def __init__(self, link: Link) -> None:
        self.link = link
        self._reading: asyncio.Task[dict[str, object] | None] | None = None
        self._asked_at = LONG_AGO
        """When the read began whose answer no scan has used yet."""
        self._unanswered_scans = 0

    @property
    def silence(self) -> str:
        """Why a read gave nothing."""
        return self.link.problem or f"{self.link.place} does not answer"

    @property
    def problem(self) -> str | None:
        """Why no values come from the plant, if none do."""
        return self.silence if self._unanswered_scans > BRIDGED_SCANS else self.link.problem

    async def read(self, now: int, period: int, scan_s: float) -> dict[str, object] | None:
        """The values by address, or None without an answer. `scan_s` is the period in real seconds."""
        self.link.scan_s = scan_s
        values = None
        if self._reading is None or self._reading.done():
            # A late answer is used while the scans since are few enough to be bridged, with room for jitter.
            if self._reading and now - self._asked_at < (BRIDGED_SCANS + 1.5) * period:
                values = self._reading.result()
            self._reading = asyncio.create_task(self.link.read())
            self._asked_at = now
        with suppress(TimeoutError):
            values = await asyncio.wait_for(asyncio.shield(self._reading), read_timeout_s(scan_s))
            self._asked_at = LONG_AGO
        self._unanswered_scans = self._unanswered_scans + 1 if values is None else 0
        return values


class ScannedSensor:
    """Turns each scan's values into one sensor's sample, lab result and outage."""

    def __init__(self, served: ServedSensor, settings: LinkSettings, poller: Poller) -> None:
        self.served = served
        self._poller = poller
        self._address = cache(settings.address)
        self._clock = ScanClock(served)
        self.backlog = Backlog(served, settings, poller.link)
        self._lab_watcher = served.settings.lab and LabWatcher(served, served.settings.lab)
        self._dead_scans = 0
        """The number of scans in a row in which none of the sensor's tags was good."""
        self._stored_memory = served.history.fact("link", {})
        poller.link.memory |= self._stored_memory

    def take(self, values: Mapping[str, object] | None, now: int, period: int) -> None:
        """Take one scan's values. The sensor gets a sample only once in each of its own periods."""
        served = self.served
        link = self._poller.link
        if link.memory != self._stored_memory:
            self._stored_memory = dict(link.memory)
            served.recorder.add_facts(link=self._stored_memory)

        now = self._clock.tick(now, period)
        answered = values is not None
        values = values or {}
        readings = self.backlog.readings(values)
        own_columns = served.estimator.columns[: len(served.sensor.tags)]
        dead = all(is_code(readings[column]) for column in own_columns)
        self.backlog.add(values, dead, now, (BRIDGED_SCANS + 1.5) * period)
        if self._lab_watcher:
            self._lab_watcher.look(values, now)

        faults = {} if self._poller.problem else link.faults
        served.input_faults = {tag: faults.get(self._address(tag)) for tag in served.sensor.inputs}
        # An outage is counted in scans, because a slow sensor's own rows would take minutes to turn bad.
        self._dead_scans = self._dead_scans + 1 if dead else 0
        if self._dead_scans > (0 if served.outage else BRIDGED_SCANS):
            served.outage = (
                f"{link.place} has no good value for any input" if answered else self._poller.silence
            )
        elif self.backlog.gap_end:
            served.outage = "a gap is being filled from the server's history"
        else:
            served.outage = None


class ScanClock:
    """Dates a scanned sensor's samples. It follows the computer's clock, but never goes back with it.

    Meanwhile it runs `ServedSensor.lead` ahead. The module `redating` says when the computer's is believed.
    """

    def __init__(self, served: ServedSensor) -> None:
        self.served = served
        self._time = served.last_sample
        self._believed_at: int | None = None
        """When the computer's clock will have earned belief. None until its latest step has been judged."""

    def tick(self, now: int, scan_period: int) -> int:
        """The time of the scan that the computer's clock puts at `now`."""
        served = self.served
        leap = smallest_leap(served.sensor.period)
        lead = max(0, self._time + scan_period - now)
        if abs(lead - served.lead) > leap:
            self._believed_at = None
        if lead > leap and served.could_be_now(now) and not served.recorder.samples:
            lead -= self._redate_if_believed(lead, now)
        if lead <= max(_LONGEST_SLEW, leap):
            lead = max(0, lead - scan_period // 10)
        served.lead = lead

        problem = None
        if lead > MINUTE:
            problem = (
                f"This computer's clock is {about(lead)} behind the history. Estimates go on, dated on from "
                "its last sample. Check the clock."
            )
            if not served.clock_problem:
                served.log.warning(problem)
        served.clock_problem = problem
        self._time = now + lead
        return self._time

    def _redate_if_believed(self, lead: int, now: int) -> int:
        """Move the history's end back if the computer's clock has earned belief, and return by how much."""
        if self._believed_at is not None and now < self._believed_at:
            return 0
        history = self.served.history
        grid = self.served.sensor.cleaner.grid
        rows_ahead = (now + lead - grid.origin) // grid.period - (now - grid.origin) // grid.period
        misdated = Misdated.find(history, rows_ahead * grid.period, grid.period)
        if self._believed_at is None:
            in_one_leap = abs(misdated.shift - lead) <= grid.period
            back_in_gap = misdated.closes_gap or LONG_AGO < misdated.before < now < misdated.first
            if not (in_one_leap and back_in_gap):
                self._believed_at = now + misdated.patience(history) if lead > _LONGEST_SLEW else NEVER
                return 0
        try:
            self.served.redate(misdated)
        except NotStored:
            return 0
        self._believed_at = None
        return misdated.shift
