"""What is written to the plant, and in which order."""

import sqlite3
from collections.abc import Sequence
from contextlib import suppress

from softgauge.core.times import parse_duration
from softgauge.history.schema import EstimateRow
from softgauge.limits import RISK_COLUMNS
from softgauge.live.config import Publish
from softgauge.live.links import Link, Value
from softgauge.live.stream import Stream

_NUMBERS = ("estimate", "lower", "upper", "dry_tph")
_RANK = {None: 0, "bad": 0, "uncertain": 1, "good": 2}
_LAST_HEARTBEAT = 32767
"""The heartbeat counts from 1 to this, which any 16-bit tag holds."""


class Ramp:
    """Bumpless transfer: a jump from a new bias or sensor is spread over `duration`.

    The jump becomes an offset that falls linearly to zero, so the plant's own movements pass at once.
    """

    def __init__(self, duration: int) -> None:
        self.duration = duration
        self._jumps = 0
        self._jumped_at = 0
        self._offsets: dict[str, float] = {}
        self._last: dict[str, float] = {}

    def apply(self, row: EstimateRow, jumps: int, now: int) -> dict[str, float]:
        """The row's known numbers by field, as they are to be written. `jumps` is `Stream.jumps`."""
        numbers = {
            name: value for name, value in row._asdict().items() if name in _NUMBERS and value is not None
        }
        if jumps != self._jumps:
            self._jumps = jumps
            self._jumped_at = now
            self._offsets = {name: self._last[name] - numbers[name] for name in numbers if name in self._last}
        elapsed = now - self._jumped_at
        if not 0 <= elapsed < self.duration:
            self._offsets = {}
        for name in numbers.keys() & self._offsets.keys():
            ramped = numbers[name] + (1 - elapsed / self.duration) * self._offsets[name]
            # A flow may stop while an offset remains, and a rate must not then turn negative.
            numbers[name] = max(0.0, ramped) if numbers[name] >= 0 else ramped
        self._last = numbers
        return numbers


class Output:
    """One sensor's or calculated output's tags in the plant, and what is to be written to them."""

    def __init__(self, served: Stream, addresses: Publish) -> None:
        self.served = served
        self.addresses = addresses
        self.quality = "bad"
        self.numbers: dict[str, Value] = {}
        """By address. There are none while the quality is bad, so the plant's values hold."""
        self.written: str | None = None
        """The quality that the plant is known to have."""
        self._ramp = Ramp(parse_duration(served.settings.ramp))
        self._totals: dict[str, float] = {}

    def count_totals(self) -> None:
        """Add up this shift and this day, if they are published. It reads the history, so it may wait."""
        if self.addresses.shift_total or self.addresses.day_total:
            with suppress(sqlite3.Error):
                self._totals = {
                    f"{total.kind}_total": total.amount or 0.0 for total, _ in self.served.totals(1)
                }

    def update(self, now: int) -> None:
        """Take the quality and the numbers from the sensor's present row."""
        row = self.served.present
        numbers = self._ramp.apply(row, self.served.jumps, now)
        if row.estimate is not None:  # A ramp would hold a warning back.
            numbers |= {name: getattr(row, name) for name in RISK_COLUMNS if getattr(row, name) is not None}
            numbers |= self._totals
        self.numbers = {
            address: numbers[name] for name, address in self.addresses if address and name in numbers
        }
        # With the flow lost, the tonnage holds while the density goes on.
        tonnage_holds = self.addresses.dry_tph and row.dry_tph is None
        self.quality = "uncertain" if tonnage_holds and row.quality == "good" else row.quality


async def publish(link: Link, outputs: Sequence[Output], scans: int, now: int) -> None:
    """Write each sensor's present row, so that no value ever stands under a better quality than its own.

    The order is: qualities that fall, the values, the other qualities, the heartbeats.
    """
    time = outputs[0].served.clock.text(now)

    async def write_qualities(chosen: Sequence[Output]) -> None:
        taken = await link.write([(output.addresses.quality, output.quality) for output in chosen], time)
        for output in chosen:
            output.written = output.quality if output.addresses.quality in taken else None

    for output in outputs:
        output.update(now)
    falling = [output for output in outputs if _RANK[output.quality] < _RANK[output.written]]
    await write_qualities(falling)

    safe = [output for output in outputs if output.written or output not in falling]
    taken = await link.write([pair for output in safe for pair in output.numbers.items()], time)
    for output in outputs:
        if output.numbers.keys() - taken:
            output.quality = "bad"
    await write_qualities(
        [output for output in outputs if output not in falling or output.written != output.quality]
    )

    # The heartbeat vouches for the quality tag, so it stops when that cannot be written.
    beating = [output.addresses.heartbeat for output in outputs if output.written]
    await link.write([(address, scans % _LAST_HEARTBEAT + 1) for address in beating if address], time)
    for output in outputs:
        refused = [address for _, address in output.addresses if address in link.faults]
        output.served.output_faults = [f"{address}: {link.faults[address]}" for address in refused]
