"""Trends as SVG paths. A view has a fixed size however many rows it covers, and keeps every peak."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from softgauge.core.arrays import Floats, Ints, true_runs
from softgauge.core.times import DAY, HOUR, MINUTE, SECOND, time_column
from softgauge.core.words import Clock, number
from softgauge.fitting.data.inspection import Episode
from softgauge.report.trends import Timeline, close_gaps

WIDTH, HEIGHT = 1000, 100
_TICKS = 7
_STEPS = [
    *(n * unit for unit in (SECOND, MINUTE) for n in (1, 2, 5, 10, 30)),
    *(n * HOUR for n in (1, 2, 3, 6, 12)),
    *(n * DAY for n in (1, 2, 4, 7, 14, 28, 56, 91, 182, 364, 1820, 18200)),
]
_NO_SPANS = np.zeros((0, 2), np.int64)


@dataclass(frozen=True)
class Lane:
    name: str
    top: str
    bottom: str
    paths: Mapping[str, str]
    """By their classes in the style sheet."""
    points: Sequence[tuple[float, float, float]] = ()
    """Each place across the width that has readings, with the least and the greatest."""
    words: Callable[[float], str] = str

    @property
    def readings(self) -> list[tuple[int, str]]:
        """For the pointer."""
        return [
            (round(place), self.words(low) if low == high else f"{self.words(low)} to {self.words(high)}")
            for place, low, high in self.points
        ]


def spans_of(stretches: Iterable[Episode]) -> Ints:
    return np.array([(each.start, each.start + each.duration) for each in stretches], np.int64).reshape(-1, 2)


@dataclass(frozen=True)
class View:
    start: int
    end: int
    timeline: Timeline = field(compare=False)
    width: int = WIDTH
    """In pixels."""

    @classmethod
    def over(cls, first: int, last: int, gaps: Ints) -> "View":
        """Of all the data's time, with its long gaps closed up as in a report."""
        gaps = gaps[(gaps[:, 0] >= first) & (gaps[:, 1] <= last)]
        covered = max(last - first - int(np.diff(gaps).sum()), SECOND)
        return cls(first, last, close_gaps(first, last, gaps, covered))

    def moved(self, left: float, right: float, least: int) -> "View":
        """To new ends, in shares of the width, at whole seconds. At the data's end it keeps its width."""
        (since, until), length = self._ends_s, self.timeline.places_s[-1, 1]
        width = min(max((right - left) * (until - since), least / SECOND, 1), length)
        since = min(max(since + left * (until - since), 0), length - width)
        start, end = (self.timeline.time([since, since + width]) + SECOND // 2) // SECOND * SECOND
        return replace(self, start=int(start), end=int(end))

    def lane(
        self,
        name: str,
        times: Ints,
        values: Floats,
        shades: Mapping[str, Ints],
        style: str = "trend",
        states: Mapping[float, str] | None = None,
    ) -> Lane:
        """`shades` has spans [spans, 2] by class. `style` is `trend`, `steps` or `dots`."""
        at, low, high = self._points(times, values)
        paths = {kind: self._shade(spans) for kind, spans in shades.items()}
        if not (inside := (at >= self.start) & (at <= self.end)).any() and (style == "dots" or len(at) < 2):
            return Lane(name, "", "", paths)
        shown = inside if style == "dots" else slice(None)
        at, low, high = at[shown], low[shown], high[shown]
        if states:
            order = np.array(sorted(states))
            low, high = (order.searchsorted(each).astype(float) for each in (low, high))
        names = [states[each] for each in sorted(states)] if states else []

        def words(value: float) -> str:
            return names[min(int(value), len(names) - 1)] if names else number(value, 4)

        bottom, top = float(low.min()), float(high.max())
        if not names:
            bottom, top = _usual_range(low, high)
        x = self._x(at)
        y = (
            np.clip(96 - 92 * (each - bottom) / (top - bottom), 0, HEIGHT) if top > bottom else 0 * each + 50
            for each in (low, high)
        )
        outages = np.concatenate([shades.get(kind, _NO_SPANS) for kind in ("gap", "missing", "bad")])
        after = at.searchsorted(outages.sum(axis=1) // 2)
        moves = np.isin(np.arange(len(at)), [0, *after]) | (style == "dots")
        joint = "H{:.1f}V{:.1f}" if style == "steps" else "L{:.1f} {:.1f}"
        paths["dots" if style == "dots" else "trend"] = "".join(
            ("M{:.1f} {:.1f}h0" if move else joint).format(place, one) + f"V{other:.1f}" * bool(one != other)
            for move, place, one, other in zip(*(each.tolist() for each in (moves, x, *y)), strict=True)
        )
        points = [*zip(x.tolist(), low.tolist(), high.tolist(), strict=True)]
        beyond = "▲ " * bool(high.max() > top), "▼ " * bool(low.min() < bottom)
        return Lane(name, beyond[0] + words(top), beyond[1] + words(bottom), paths, points, words)

    def ticks(self, clock: Clock) -> Sequence[tuple[float, str]]:
        """At round times of the plant's clock and after closed gaps, as percentages of the width."""
        width = (self._ends_s[1] - self._ends_s[0]) * SECOND
        step = next((each for each in _STEPS if each * _TICKS >= width), _STEPS[-1])
        found: list[int] = []
        for first, last in self.timeline.spans.tolist():
            since, until = max(first, self.start), min(last, self.end)
            offset = time_column(np.array([since]), clock.utc, clock.zone)[0].utcoffset()
            phase = round(offset.total_seconds()) * SECOND if offset else 0
            rounds = range(-(-(since + phase) // step) * step - phase, until, step)
            for time in [first] * (self.start < first < self.end) + [*rounds]:
                if not found or np.ptp(self._x(np.array([found[-1], time]))) > self.width / (_TICKS + 1):
                    found.append(time)
        times = np.array(found, np.int64)
        form = "%Y-%m-%d" if step >= DAY else "%d %b %H:%M" if step >= MINUTE else "%H:%M:%S"
        texts = time_column(times, clock.utc, clock.zone).strftime(form)
        if clock.row_interval:
            texts = [clock.text(int(time)) for time in times]
        return list(zip((self._x(times) * 100 / self.width).round(2).tolist(), texts, strict=True))

    @property
    def _ends_s(self) -> tuple[float, float]:
        since, until = self.timeline.place_s([self.start, self.end])
        return since, until

    def _x(self, times: Ints) -> Floats:
        since, until = self._ends_s
        return (self.timeline.place_s(times) - since) / (until - since) * self.width

    def _points(self, times: Ints, values: Floats) -> tuple[Ints, Floats, Floats]:
        """Each pixel's first time, and its least and greatest reading; and the reading beyond each edge."""
        good = np.isfinite(values)
        if not good.all():
            times, values = times[good], values[good]
        first, last = int(times.searchsorted(self.start)), int(times.searchsorted(self.end, "right"))
        edges = times.searchsorted(self.timeline.time(np.linspace(*self._ends_s, self.width, endpoint=False)))
        starts = np.unique(np.r_[max(first - 1, 0), first, edges.clip(first, last), last])
        starts, values = starts[starts < len(times)], values[: last + 1]
        return times[starts], np.minimum.reduceat(values, starts), np.maximum.reduceat(values, starts)

    def _shade(self, spans: Ints) -> str:
        """Each span is at least a pixel wide."""
        x = self._x(spans[(spans[:, 1] > self.start) & (spans[:, 0] < self.end)]).clip(0, self.width)
        changes = np.zeros(self.width + 1, int)
        np.add.at(changes, np.floor(x[:, 0]).astype(int), 1)
        np.add.at(changes, np.ceil(x[:, 1]).astype(int), -1)
        runs = true_runs(changes.cumsum() > 0)
        return "".join(f"M{left} 0H{right}V{HEIGHT}H{left}z" for left, right in runs)


def _usual_range(low: Floats, high: Floats) -> tuple[float, float]:
    """A few wild values run off the edge, so that they do not flatten the rest."""
    bottom, top = np.quantile(low, 0.02, method="higher"), np.quantile(high, 0.98, method="lower")
    room = 3 * (top - bottom) if top > bottom else np.inf
    return float(low[low >= bottom - room].min()), float(high[high <= top + room].max())
