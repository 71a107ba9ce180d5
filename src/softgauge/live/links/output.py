"""What is written to the plant, and in which order."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from softgauge.history.reader import Row
from softgauge.live.links.link import Link, Section, Value

_NUMBERS = ("estimate", "lower", "upper", "dry_tph")
_RANK = {"bad": 0, "uncertain": 1, "good": 2}
_HEARTBEATS = 32767
"""The counter runs from 1 to this, which any 16-bit tag holds."""


class Publish(Section):
    quality: str
    """Required: a value that holds when it is bad would otherwise pass for a good one."""
    estimate: str | None = None
    lower: str | None = None
    upper: str | None = None
    dry_tph: str | None = None
    heartbeat: str | None = None

    @cached_property
    def addresses(self) -> dict[str, str]:
        return self.model_dump(exclude_none=True)


@dataclass
class Ramp:
    """Spreads a jump from a new bias or sensor over time. The plant's own movements pass at once."""

    duration: int
    revision: int = 0
    since: int = 0
    offsets: dict[str, float] = field(default_factory=dict)
    last: dict[str, float] = field(default_factory=dict)

    def apply(self, row: Row, revision: int, now: int) -> dict[str, float]:
        numbers = {name: value for name in _NUMBERS if (value := getattr(row, name)) is not None}
        if revision != self.revision:
            self.revision, self.since = revision, now
            self.offsets = {name: self.last[name] - numbers[name] for name in numbers if name in self.last}
        if not 0 <= now - self.since < self.duration:
            self.offsets = {}
        left = 1 - (now - self.since) / max(self.duration, 1)
        self.last = {name: value + left * self.offsets.get(name, 0) for name, value in numbers.items()}
        if "dry_tph" in self.last:  # The flow may stop while an offset remains.
            self.last["dry_tph"] = max(0.0, self.last["dry_tph"])
        return self.last


@dataclass
class Output:
    addresses: Publish
    ramp: Ramp
    quality: str = "bad"
    numbers: dict[str, Value] = field(default_factory=dict)
    """By address. There are none while the quality is bad, so the plant's values hold."""
    written: str | None = None
    """The quality that the plant is known to have."""

    def update(self, row: Row, revision: int, now: int) -> None:
        numbers, wanted = self.ramp.apply(row, revision, now), self.addresses.addresses
        self.numbers = {address: numbers[name] for name, address in wanted.items() if name in numbers}
        # With the flow lost, the tonnage holds while the density goes on.
        held = "dry_tph" in wanted and "dry_tph" not in numbers
        self.quality = "uncertain" if held and row.quality == "good" else row.quality


async def publish(link: Link, outputs: Sequence[Output], scans: int, time: str) -> None:
    """A quality that falls is written before the values, and one that rises after them."""
    falling = [each for each in outputs if _RANK[each.quality] < _RANK[each.written or "bad"]]
    warned = await link.write([(each.addresses.quality, each.quality) for each in falling], time)
    unwarned = {each.addresses.quality for each in falling} - warned
    ready = [each for each in outputs if each.addresses.quality not in unwarned]
    taken = await link.write([pair for each in ready for pair in each.numbers.items()], time)
    qualities = {
        each.addresses.quality: each.quality if taken >= each.numbers.keys() else "bad" for each in outputs
    }
    told = {each.addresses.quality for each in falling if qualities[each.addresses.quality] == each.quality}
    told = (told & warned) | await link.write(
        [pair for pair in qualities.items() if pair[0] not in told], time
    )
    for each in outputs:
        each.written = qualities[each.addresses.quality] if each.addresses.quality in told else None
    # The heartbeat vouches for the quality tag, so it stops when that cannot be written.
    beating = [each.addresses.heartbeat for each in outputs if each.written]
    await link.write([(address, scans % _HEARTBEATS + 1) for address in beating if address], time)
