"""The scan loop: read, estimate, publish, on a fixed period and whether or not data comes."""

import asyncio
import logging
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache

import numpy as np

from softgauge.core.codes import is_code
from softgauge.core.signals import Block
from softgauge.core.times import SECOND, format_duration, parse_duration
from softgauge.history.timebase import Pace
from softgauge.live.config import Config
from softgauge.live.lab_tag import LabWatcher
from softgauge.live.links.link import TIMEOUT_S, Link, as_reading
from softgauge.live.links.output import Output, Ramp, publish
from softgauge.live.serving.served import ServedSensor
from softgauge.live.serving.wrong_clock import ScanClock

BRIDGED_SCANS = 2
_USUAL_SCAN = 5 * SECOND
_LEAST_PATIENCE_S = 0.5

log = logging.getLogger(__name__)


def scan_period(config: Config, periods: Sequence[int]) -> int:
    return parse_duration(config.scan) if config.scan else min([_USUAL_SCAN, *periods])


def patience_s(scan_s: float) -> float:
    """How long a scan waits for its own read."""
    return max(_LEAST_PATIENCE_S, 0.6 * scan_s)


@contextmanager
def _on_its_own(served: ServedSensor) -> Iterator[None]:
    """With the sensor's lock. Its failure must not stop the others."""
    with served.lock:
        try:
            yield
        except Exception:
            served.report_outage("the estimate failed; see the service's log")
            log.exception("The estimate failed.", extra={"sensor": served.name})


class Scanner:
    def __init__(
        self, config: Config, sensors: Sequence[ServedSensor], link: Link | None, pace: Pace
    ) -> None:
        self.config, self.link, self.pace = config, link, pace
        self.scanned = [each for each in sensors if config.scans(each.name)]
        self.posted = [each for each in sensors if not config.scans(each.name)]
        self.outputs = {
            each: Output(each.settings.publish, Ramp(parse_duration(each.settings.ramp)))
            for each in self.scanned
            if each.settings.publish
        }
        self.watchers = {
            each: LabWatcher(each, each.settings.lab) for each in self.scanned if each.settings.lab
        }
        self.scans = self.overruns = 0
        self._dead_scans = dict.fromkeys(self.scanned, 0)
        self.scan_s = 0.0
        self._clocks = {served: ScanClock(served) for served in self.scanned}
        self._address = cache(config.link.address) if config.link else lambda _: ""
        self._qualities: dict[str, str] = {}
        self._reading: asyncio.Task[dict[str, object] | None] | None = None
        self._publishing: asyncio.Task[None] | None = None
        self._asked_at: int | None = None
        """When the read began whose answer no scan has used yet."""
        self._unanswered = 0
        self._remembered: dict[str, str] = {}
        if link:
            for served in self.scanned:
                link.memory |= served.history.fact("link", {})

    @property
    def problem(self) -> str | None:
        """Why no values come from the plant."""
        if self.link and self._unanswered > BRIDGED_SCANS:
            return self.link.problem or f"{self.link.place} does not answer"
        return self.link.problem if self.link else None

    @property
    def troubled(self) -> bool:
        """Whether anything is unread, unwritten or misdated, whatever the readings say."""
        return bool(self.problem) or any(
            served.storage_problem
            or served.recorder.short_reserve
            or served.clock_problem
            or self.unwritten(served)
            for served in [*self.scanned, *self.posted]
        )

    def unwritten(self, served: ServedSensor) -> list[str]:
        faults, outputs = dict(self.link.faults) if self.link else {}, served.settings.publish
        return [
            f"{each}: {faults[each]}"
            for each in (outputs.addresses.values() if outputs else ())
            if each in faults
        ]

    def fault(self, served: ServedSensor, tag: str) -> str | None:
        return self.link.faults.get(self._address(tag)) if self.link and served.scanned else None

    @property
    def period(self) -> int:
        return scan_period(self.config, [each.estimator.sensor.period for each in self.scanned])

    async def run(self) -> None:
        """Scans fall on whole periods of the clock. Each wait is at most one, however the clock is set."""
        if self.link:
            with suppress(TimeoutError):
                await asyncio.wait_for(self.link.attempted.wait(), TIMEOUT_S)
        while True:
            period = self.period
            await asyncio.sleep(self.pace.seconds(period - self.pace.now() % period + period // 100))
            started = time.monotonic()
            await self.scan(self.pace.now())
            self.scan_s = time.monotonic() - started
            self.overruns += self.scan_s > self.pace.seconds(period)

    async def scan(self, now: int) -> None:
        values = await self._read(now)
        self._unanswered = 0 if values is not None else self._unanswered + 1
        # In a thread, so that the link's keep-alives are answered meanwhile.
        await asyncio.to_thread(self.estimate, values, now)
        self.scans += 1
        if self.link and self.outputs and (self._publishing is None or self._publishing.done()):
            self._publishing = asyncio.create_task(self._publish(self.link, now))

    def estimate(self, values: Mapping[str, object] | None, now: int) -> None:
        """`values` by address, or None if the source did not answer."""
        if self.link and (memory := self.link.memory) != self._remembered:
            self._remembered = memory
            for served in self.scanned:
                served.remember(link=memory)
        period = self.period
        for served in self.scanned:
            with _on_its_own(served):
                self._sample(served, values or {}, self._clocks[served].tick(now, period))
                served.report_outage(self._outage(served, values is not None))
        for served in self.posted:
            if not served.outage and abs(now - served.fed_at) > served.quiet:
                served.report_outage(f"no sample has come for over {format_duration(served.quiet)}")
        for served in [*self.scanned, *self.posted]:
            # A scan's samples take half as long to store one after another as they would between estimates.
            if served.recorder.samples or served.recorder.problem:
                with _on_its_own(served):
                    served.save(durable=False)
            row = served.present
            if self._qualities.get(served.name, "bad") != row.quality:
                self._qualities[served.name] = row.quality
                log.info(
                    f"The quality is {row.quality}.", extra={"sensor": served.name, "reason": row.reason}
                )

    async def sign_off(self) -> None:
        """Leave every quality tag bad, since nothing will keep it true."""
        if self._publishing:
            await self._publishing
        for served in self.scanned:
            served.report_outage("the service has stopped")
        if self.link and self.outputs:
            await self._publish(self.link, self.pace.now())

    async def _read(self, now: int) -> dict[str, object] | None:
        """A server that hangs costs part of a scan, and a slow one's answer serves the next scan."""
        if self.link is None:
            return None
        late, self.link.scan_s = None, self.pace.seconds(self.period)
        if self._reading is None or self._reading.done():
            if (
                self._reading
                and self._asked_at
                and now - self._asked_at < (BRIDGED_SCANS + 1.5) * self.period
            ):
                late = self._reading.result()
            self._reading, self._asked_at = asyncio.create_task(self.link.read()), now
        with suppress(TimeoutError):
            values = await asyncio.wait_for(asyncio.shield(self._reading), patience_s(self.link.scan_s))
            self._asked_at = None
            return values
        return late

    def _sample(self, served: ServedSensor, values: Mapping[str, object], now: int) -> None:
        estimator = served.estimator
        readings = [as_reading(values.get(self._address(tag)), own) for tag, own in estimator.states.items()]
        dead = all(is_code(readings[column]) for column in estimator.columns)
        self._dead_scans[served] = self._dead_scans[served] + 1 if dead else 0
        grid = estimator.sensor.cleaner.grid
        if (due := now - (now - grid.origin) % grid.period) > served.position.last_sample:
            served.feed(Block(np.array([due]), np.array([readings])), durable=False)
        if watcher := self.watchers.get(served):
            watcher.look(values, now)

    def _outage(self, served: ServedSensor, answered: bool) -> str | None:
        """Counted in scans, because a slow sensor's own rows would take minutes to turn bad."""
        if self.link and self._dead_scans[served] > (0 if served.outage else BRIDGED_SCANS):
            silent = self.link.problem or f"{self.link.place} does not answer"
            return f"{self.link.place} has no good value for any input" if answered else silent
        return None

    async def _publish(self, link: Link, now: int) -> None:
        for served, output in self.outputs.items():
            output.update(served.present, served.revision, now)
        await publish(link, list(self.outputs.values()), self.scans, self.scanned[0].clock.text(now))
