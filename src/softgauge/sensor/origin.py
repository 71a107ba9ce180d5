"""What a sensor remembers of the data it was fitted on, so that later data is read and judged alike."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from softgauge.clean.flatline import NEAR_ZERO, meter_off, typical_size
from softgauge.core.arrays import Bools, Floats, Ints
from softgauge.core.codes import is_named_state, state_number, state_of
from softgauge.core.errors import UserError
from softgauge.core.samples import BAD, Block, LabResults, Samples, match_tag, same_unit, sample_interval
from softgauge.core.text import listed
from softgauge.core.times import format_duration
from softgauge.historian.options import ReadOptions

_TRIED_POINTS = 39
"""Four fifths of them, 32, become the operating points."""
_SAME_PERIOD = (0.8, 1.25)
"""Within these ratios to the fit's, a period differs only by jitter."""


@dataclass(frozen=True)
class TargetProfile:
    """How the target behaved in training, in its own unit."""

    mean: float
    typical: float
    """The usual size of a running value."""
    has_off_state: bool
    """Some of its values stood apart at zero, as those of a meter that is off do."""
    running_mean: float
    """The mean without those."""
    floor: float | None
    ceiling: float | None = None
    """The bounds of estimates and intervals, which the user stated or the fit guessed."""

    def near_zero(self, values: Floats) -> Bools:
        """Whether each value is as small as the reading of a meter that is off."""
        return np.abs(values) < NEAR_ZERO * self.typical

    def bounded(self, values: Floats) -> Floats:
        """The values within the floor and the ceiling."""
        return np.clip(values, -np.inf if self.floor is None else self.floor, self.ceiling)

    def bounded_unless_passed(self, values: Floats, lowest: Floats, highest: Floats) -> Floats:
        """The values within those guessed bounds that the `lowest` and `highest` results have not passed."""
        if self.floor is not None:
            values = np.where(lowest < self.floor, values, np.maximum(values, self.floor))
        if self.ceiling is not None:
            values = np.where(highest > self.ceiling, values, np.minimum(values, self.ceiling))
        return values


def learn_profile(values: Floats) -> TargetProfile:
    """The profile of these training values. A target that has not been clearly negative gets a floor."""
    off = meter_off(values)
    typical = typical_size(values)
    lowest = float(values.min())
    floor = min(lowest, 0.0) if lowest > -NEAR_ZERO * typical else None
    return TargetProfile(float(values.mean()), typical, bool(off.any()), float(values[~off].mean()), floor)


@dataclass(frozen=True)
class Origin:
    """How the training data was read, and what its tags were like."""

    reading: ReadOptions
    utc: bool
    on_change: bool
    units: Mapping[str, str]
    """`utc`, `on_change` and `units` are as in `Samples`."""
    sample_interval: int
    """The usual time between the data's rows."""
    points: Floats
    """Operating points [points, the sensor's tags]: a few running rows from across the training data."""
    states: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """The text tags that the sensor reads, and the states that they had."""
    lab_span: int = 0
    """The span of a live result that states none: the fit's `composite`, or else its results' median span."""

    def has_rows_of_the_fit(self, block: Block) -> bool:
        """Whether data without times, with the sensor's tags, may be the fit's: it has one of the `points`.

        The lone point of a format 1 sensor is an average, and no guide.
        """
        return len(self.points) < 2 or any(
            np.isclose(block.values, point, rtol=1e-6, atol=0, equal_nan=True).all(axis=1).any()
            for point in self.points
        )

    def states_of(self, tag: str) -> tuple[str, ...]:
        """The states that a tag had for the fit. There are none for a tag that held numbers."""
        return self.states.get(match_tag(tag, self.states) or "", ())

    def prepared(self, samples: Samples, tags: tuple[str, ...]) -> Samples:
        """Later samples, made ready for a sensor that reads these tags.

        A log of changes leaves out a tag that never changed, so that gets an empty column, and a note.
        """
        samples = self._with_states_of_the_fit(samples)
        absent = tuple(tag for tag in tags if match_tag(tag, samples.tags) is None)
        if not samples.on_change or not 0 < len(absent) <= len(tags) / 2:
            return samples
        values = np.pad(samples.block.values, [(0, 0), (0, len(absent))], constant_values=np.nan)
        block = Block(samples.block.times, values)
        note = f"These tags have no entry, and count as missing: {', '.join(absent)}."
        return replace(samples, block=block, tags=samples.tags + absent, notes=(*samples.notes, note))

    def _with_states_of_the_fit(self, samples: Samples) -> Samples:
        """The samples with states only in the fit's text tags. In another tag, a state is a bad reading."""
        text_tags = {}
        for tag, states in samples.states.items():
            if match_tag(tag, self.states):
                known = self.states_of(tag)
                for state in states:
                    if state not in ("0", "1") and state_of(state, known) == BAD:
                        raise UserError(
                            f"{tag} has numbers such as {state} here, but had states such as {known[0]!r} "
                            "for the fit.",
                            "Export it as text.",
                        )
                text_tags[tag] = tuple(dict.fromkeys([*known, *states]))  # `valid=` may name an absent one.
        numeric_tags = samples.states.keys() - text_tags.keys()
        values = samples.block.values.copy(order="F") if numeric_tags else samples.block.values
        for tag in numeric_tags:
            column = values[:, samples.tags.index(tag)]
            column[is_named_state(column)] = BAD
        return replace(samples, block=Block(samples.block.times, values), states=text_tags)

    def differences(self, samples: Samples, lab: LabResults | None, target: str) -> list[str]:
        """A sentence for each unit, state or period that is not what it was for the fit."""
        units = dict(samples.units)
        if lab and lab.unit:
            units[target] = lab.unit
        notes = []
        for tag, unit in self.units.items():
            now = units.get(match_tag(tag, units) or "", unit)
            if not same_unit(now, unit):
                notes.append(f"{tag} is in {now} here, but was in {unit} for the fit. Nothing is converted.")
        for tag, known in self.states.items():
            seen = {0, 1, *map(state_number, known)}
            states = samples.states.get(match_tag(tag, samples.states) or "", ())
            new = [state for state in states if state_number(state) not in seen]
            if new:
                notes.append(f"{tag} has states that it did not have for the fit: {listed(new)}.")
        interval = sample_interval(samples)
        least, most = _SAME_PERIOD
        if interval and not samples.on_change and not least < interval / self.sample_interval < most:
            notes.append(
                f"The data's period is {format_duration(interval)}, but was "
                f"{format_duration(self.sample_interval)} for the fit. Estimates keep the sensor's period."
            )
        return notes


def operating_points(samples: Samples, tags: tuple[str, ...], times: Ints) -> Floats:
    """The tags [points, tags] at some of these times, evenly spread, less the oddest: those may be faults."""
    rows = samples.at(tags, times[np.unique(np.linspace(0, len(times) - 1, _TRIED_POINTS).astype(int))])
    table = np.ma.masked_invalid(rows)
    largest_z_score = (np.abs(table - table.mean(axis=0)) / table.std(axis=0)).max(axis=1).filled(0)
    order = np.lexsort((largest_z_score, np.isnan(rows).any(axis=1)))  # Incomplete rows come last.
    return rows[np.sort(order[: 1 + 4 * len(rows) // 5])]
