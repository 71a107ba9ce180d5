"""Charts as data. `templates/chart.js` draws them, on every page.

A chart is lanes, one above another, that share an x axis. Each lane has its own y scale and its series.
A `TimeAxis` makes the series of a chart over time, and keeps them small however many rows there are.
"""

import json
import zlib
from base64 import b64encode
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from softgauge.core.arrays import Floats, Ints
from softgauge.core.samples import LabResults
from softgauge.core.times import ORIGIN, SECOND
from softgauge.core.words import Clock
from softgauge.fitting.data.inspection import Episode

Kind = Literal["line", "steps", "dots", "band", "shade", "marks", "levels"]

COLOURS = ("blue", "orange", "green", "purple", "red", "teal", "olive")
"""For lines that only have to be told apart. A colour is the name of a variable in `look.css`."""
NO_SPANS = np.zeros((0, 2), np.int64)

_MILLISECOND = SECOND // 1000
_SCREEN_COLUMNS = 1000
"""About one for each pixel: enough for a chart that is not zoomed in the browser."""
ZOOMABLE_COLUMNS = 260_000
"""Half a year of minutes, which makes a page of a few megabytes."""
_LONG_GAP = 0.02
"""A gap is closed up if it is longer than this share of the time that has data."""
_CLOSED_GAP = 0.004
_ALL_CLOSED_GAPS = 0.1
"""The shares of that time that one closed gap takes on the axis, and that all of them take at most."""
_MOST_CLOSED_GAPS = 200
"""Any more would each be thinner than a pixel."""
_FIGURES = 5
"""The significant figures of a series' spread that are kept. More would only make the page larger."""


@dataclass(frozen=True)
class Series:
    """One thing that is drawn in a lane. Its arrays are [points].

    A line, steps or dots pass through `x` and `y`, and a NaN breaks a line. A band lies between `y` and
    `upper`. A shade covers each span from `start` to `x`. Marks are upright rules at `x`, labelled with
    `notes`. Levels are flat rules at `y`.
    """

    kind: Kind
    name: str
    """Its entry in the legend, which series of one name share. Empty for no entry."""
    colour: str
    x: NDArray[Any] = field(default_factory=lambda: np.zeros(0))
    y: Floats | None = None
    upper: Floats | None = None
    """For a line or dots, the highest of the readings that each point stands for. `y` is then the lowest."""
    start: Ints | None = None
    """For dots, where each composite's span starts. It is drawn as a bar."""
    notes: Sequence[str] = ()
    """What the tooltip adds at each point."""
    variant: str = ""
    """Classes in `look.css`, such as `thin` or `ring`. An `unscaled` series never stretches the scale."""
    group: str = ""
    """The series of a group are shown or hidden together, by a switch on the page."""


@dataclass(frozen=True)
class Lane:
    """Series that share a y scale. Later ones are drawn over earlier ones, and dots over all."""

    title: str
    series: Sequence[Series]
    height: int = 240
    """In pixels."""
    clips_outliers: bool = False
    """Whether a few wild values run off the scale, so that they do not flatten the rest."""
    log: bool = False
    states: Sequence[str] = ()
    """For a text tag, the names that the values 0, 1, 2, ... stand for."""


@dataclass(frozen=True)
class Chart:
    """Lanes over one x axis."""

    title: str
    """Of the x axis."""
    lanes: Sequence[Lane]
    range: Sequence[float] | None = None
    """The ends of the x axis. By default it holds every point."""
    whole_numbers: bool = False
    """Whether x counts something, and so has no tick at 1.5."""
    time: Mapping[str, Any] | None = None
    """For a chart over time, how its places are read as times. `TimeAxis.chart` gives it."""

    def json(self) -> str:
        """The chart as the script reads it."""
        return json.dumps(self, default=lambda part: _packed(part) if np.ndim(part) else vars(part))


def _packed(values: NDArray[Any]) -> object:
    """Each rounded value's step from the last known one, as deflated doubles: a fifth of the size of JSON."""
    if not values.size:
        return []
    known = np.isfinite(values)
    decimals = 0
    if values.dtype.kind == "f" and known.any():
        # Both ends are taken inwards, so that among few values a wild one does not set the precision.
        low = np.quantile(values[known], 0.05, method="higher")
        high = np.quantile(values[known], 0.95, method="lower")
        is_level = np.isclose(low, high, rtol=1e-9, atol=0)  # A spread of mere rounding is none.
        spread = (abs(high) if is_level else abs(high - low)) or np.abs(values[known]).max() or 1
        decimals = int(np.clip(_FIGURES - 1 - np.floor(np.log10(spread)), -20, 20))
    steps = np.full(len(values), np.nan)
    # Doubles add whole numbers exactly only below 2^53. A wilder value would spoil all those after it.
    rounded = np.round(values[known].astype(float) * 10.0**decimals).clip(-(2**51), 2**51)
    steps[known] = np.diff(rounded, prepend=0)
    return {"decimals": decimals, "steps": b64encode(zlib.compress(steps.tobytes(), 4)).decode()}


def gaps_between(times: Ints, period: int) -> Ints:
    """The times on each side [gaps, 2] of wherever these are more than a period apart."""
    before = np.flatnonzero(np.diff(times) > period)
    return np.column_stack([times[before], times[before + 1]])


def spans_of(episodes: Iterable[Episode]) -> Ints:
    """The start and the end of each [episodes, 2]."""
    spans = [(episode.start, episode.start + episode.duration) for episode in episodes]
    return np.array(spans, np.int64).reshape(-1, 2)


@dataclass(frozen=True)
class TimeAxis:
    """The data's time laid along an axis with its long gaps closed up, and the part of it that is in view.

    A *place* is a distance along the axis. Between closed gaps, it advances by one for each millisecond.
    """

    start: int
    end: int
    """The first and the last time in view."""
    gaps: Ints = field(compare=False)
    """The spans that no line crosses [gaps, 2]."""
    spans: Ints = field(compare=False)
    """The times between which no gap is closed [spans, 2]."""
    places: Floats = field(compare=False)
    """Where those times lie [spans, 2]."""
    columns: int = _SCREEN_COLUMNS
    """A series of more points than this is cut down to the lowest and the highest in each column."""

    @classmethod
    def over(cls, first: int, last: int, gaps: Ints = NO_SPANS) -> Self:
        """The axis from `first` to `last`, all in view. `gaps` are [gaps, 2], in order."""
        gaps = gaps[(gaps[:, 0] >= first) & (gaps[:, 1] <= last)]
        lengths = gaps[:, 1] - gaps[:, 0]
        with_data = max(last - first - lengths.sum(), SECOND)
        longest = np.sort(np.argsort(-lengths)[:_MOST_CLOSED_GAPS])
        closed = gaps[longest[lengths[longest] > _LONG_GAP * with_data]]
        spans = np.r_[first, closed.ravel(), last].reshape(-1, 2)
        steps = np.diff(spans.ravel(), prepend=first).astype(float)
        # The steps are the spans' lengths, with those of the closed gaps between them.
        steps[2::2] = with_data * min(_CLOSED_GAP, _ALL_CLOSED_GAPS / len(spans))
        return cls(first, last, gaps, spans, steps.cumsum().reshape(-1, 2) / _MILLISECOND)

    @classmethod
    def of_rows(cls, times: Ints, period: int) -> Self:
        """The axis of a report's trend, which keeps enough detail to be zoomed in the browser."""
        axis = cls.over(times[0] - period, times[-1] + period, gaps_between(times, period))
        return replace(axis, columns=ZOOMABLE_COLUMNS)

    def place(self, times: ArrayLike) -> Ints:
        """Where these times lie. One beyond the data lies at its end."""
        first = self.spans[0, 0]
        since_first = np.clip(times, first, self.spans[-1, 1]) - first
        places = np.interp(since_first, self.spans.ravel() - first, self.places.ravel())
        return places.round().astype(np.int64)

    def time(self, places: Floats) -> Ints:
        """The inverse of `place`."""
        first = self.spans[0, 0]
        return first + np.interp(places, self.places.ravel(), self.spans.ravel() - first).astype(np.int64)

    @property
    def range(self) -> list[int]:
        """The places of the view's ends."""
        return self.place([self.start, self.end]).tolist()

    def moved(self, left: float, right: float, least: int) -> Self:
        """The view with new ends, which are given as shares of its width and rounded to whole seconds.

        It spans at least the duration `least`. Where it would pass an end of the data, it keeps its width.
        """
        first, last = self.range
        whole = self.places[-1, 1]
        width = np.clip((right - left) * (last - first), max(least, SECOND) / _MILLISECOND, whole)
        first = np.clip(first + left * (last - first), 0, whole - width)
        start, end = ((self.time(np.array([first, first + width])) + SECOND // 2) // SECOND * SECOND).tolist()
        return replace(self, start=start, end=end)

    def series(
        self,
        kind: Kind,
        name: str,
        colour: str,
        times: Ints,
        values: Floats,
        upper: Floats | None = None,
        **options: Any,
    ) -> Series:
        """The readings in view and one beyond each end, with every peak kept and a break at each gap."""
        first = max(0, int(times.searchsorted(self.start)) - 1)
        stop = min(len(times), int(times.searchsorted(self.end, "right")) + 1)
        # `starts` is the first reading of each column, or else every reading.
        if stop - first > self.columns:
            left, right = self.range
            edges = times.searchsorted(self.time(np.linspace(left, right, self.columns, endpoint=False)))
            starts = np.unique(np.r_[first, edges.clip(max=stop - 1), stop - 1])
        else:
            starts = np.arange(first, stop)
        low = np.fmin.reduceat(values[:stop], starts)
        high = np.fmax.reduceat((values if upper is None else upper)[:stop], starts)

        breaks = np.setdiff1d(times[starts].searchsorted(self.gaps.sum(axis=1) // 2), [0, len(starts)])
        places = self.place(times[starts])
        places = np.insert(places, breaks, places[breaks - 1])
        low, high = np.insert([low, high], breaks, np.nan, axis=1)
        is_one_line = np.array_equal(low, high, equal_nan=True)
        return Series(kind, name, colour, places, low, None if is_one_line else high, **options)

    def results(self, name: str, colour: str, results: LabResults, period: int = 0, **options: Any) -> Series:
        """Lab results as dots, and composites as bars. Results that come every `period` make a line."""
        times = results.sampled
        if results.spans.any():
            start = self.place(times - results.spans)
            return Series("dots", name, colour, self.place(times), results.values, start=start, **options)
        if period and len(times) > 1 and np.median(np.diff(times)) <= period:
            broken = replace(self, gaps=gaps_between(times, period))
            return broken.series("line", name, colour, times, results.values, variant="thin", **options)
        return self.series("dots", name, colour, times, results.values, **options)

    def shade(self, name: str, colour: str, spans: Ints, variant: str = "") -> Series:
        """Those of the spans [spans, 2] that are in view. Any that are within a column of another join it."""
        in_view = spans[(spans[:, 1] > self.start) & (spans[:, 0] < self.end)]
        # Sorting the starts apart from the ends leaves the time that they cover as it is.
        starts, ends = np.sort(self.place(in_view), axis=0).T
        joined = np.flatnonzero(starts[1:] - ends[:-1] <= np.ptp(self.range) / self.columns)
        starts = np.delete(starts, joined + 1)
        return Series("shade", name, colour, np.delete(ends, joined), start=starts, variant=variant)

    def lane(
        self,
        title: str,
        times: Ints,
        values: Floats,
        shades: Mapping[str, Ints],
        kind: Kind = "line",
        states: Mapping[float, str] | None = None,
        height: int = 88,
    ) -> Lane:
        """A tag's trend. It passes over rows with no reading, and breaks where the tag was lost.

        `shades` has spans [spans, 2] by their name in the legend. `look.css` has a colour of each name.
        `states` has the names of a text tag's values.
        """
        known = np.isfinite(values)
        if not known.all():
            times = times[known]
            values = values[known]
        outages = np.concatenate([shades.get(name, NO_SPANS) for name in ("gap", "missing", "bad")])
        colour = "ink" if kind == "dots" else "blue"
        numbers = sorted(states or ())
        if states:
            values = np.searchsorted(numbers, values).astype(float)
        trend = replace(self, gaps=outages).series(kind, "", colour, times, values, variant="thin")
        shaded = [self.shade(name, name.replace(" ", "-"), spans) for name, spans in shades.items()]
        names = [states[number] for number in numbers] if states else []
        return Lane(title, [*shaded, trend], height, clips_outliers=not states, states=names)

    def chart(self, lanes: Sequence[Lane], clock: Clock) -> Chart:
        """The lanes over this axis, labelled by the data's clock."""
        starts = self.spans[:, 0] - (ORIGIN if clock.row_interval else 0)
        time = {
            # Each span's first place, last place and first time, in milliseconds.
            "spans": np.column_stack([self.places.round(), starts // _MILLISECOND]).tolist(),
            "row_ms": clock.row_interval and clock.row_interval / _MILLISECOND,
            "zone": clock.zone if clock.utc else None,
        }
        title = "Row" if clock.row_interval else f"Time ({clock.zone_name})" if clock.utc else ""
        return Chart(title, lanes, self.range, time=time)
