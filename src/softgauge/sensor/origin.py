"""What a sensor remembers of the data it was fitted on, so that later data is read and checked alike."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from softgauge.core.errors import UserError
from softgauge.core.labs import LabResults
from softgauge.core.signals import (
    BAD,
    Block,
    Floats,
    Ints,
    Samples,
    match_tag,
    same_unit,
    sample_interval,
)
from softgauge.core.states import is_named_state, state_number, state_of
from softgauge.core.text import listed
from softgauge.core.times import format_duration
from softgauge.historian.options import ReadOptions

_TRIED_POINTS = 39


@dataclass(frozen=True)
class Origin:
    reading: ReadOptions
    utc: bool
    on_change: bool
    units: Mapping[str, str]
    sample_interval: int
    """The usual time between the data's rows."""
    points: Floats
    """Operating points [points, the sensor's tags]: a few running rows from across the training data."""
    states: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """The text tags that the sensor reads, and the states that they had."""
    lab_span: int = 0
    """That of a live result which states none: the fit's `composite`, or else its results' median span."""

    def has_rows_of_the_fit(self, block: Block) -> bool:
        """For data without times. `block` has the sensor's tags. A lone point is an average, and no guide."""
        return len(self.points) < 2 or any(
            np.isclose(block.values, point, rtol=1e-6, atol=0, equal_nan=True).all(axis=1).any()
            for point in self.points
        )

    def completed(self, samples: Samples, tags: tuple[str, ...]) -> Samples:
        """A log of changes leaves out a tag that never changed. It gets an empty column, and a note.

        In a tag that held numbers for the fit, a state is a bad reading.
        """
        samples = self._with_own_states(samples)
        absent = tuple(tag for tag in tags if match_tag(tag, samples.tags) is None)
        if not samples.on_change or not 0 < len(absent) <= len(tags) / 2:
            return samples
        values = np.pad(samples.block.values, [(0, 0), (0, len(absent))], constant_values=np.nan)
        notes = (*samples.notes, f"These tags have no entry, and count as missing: {', '.join(absent)}.")
        return replace(
            samples, block=Block(samples.block.times, values), tags=samples.tags + absent, notes=notes
        )

    def states_of(self, tag: str) -> tuple[str, ...]:
        """There are none for a tag that holds numbers."""
        return self.states.get(match_tag(tag, self.states) or "", ())

    def _with_own_states(self, samples: Samples) -> Samples:
        own = {tag: states for tag, states in samples.states.items() if match_tag(tag, self.states)}
        for tag, states in own.items():
            known = self.states_of(tag)
            if codes := [
                state for state in states if state not in ("0", "1") and state_of(state, known) == BAD
            ]:
                raise UserError(
                    f"{tag} has numbers such as {codes[0]} here, but had states such as {known[0]!r} "
                    "for the fit. Export it as text."
                )
            own[tag] = tuple(dict.fromkeys([*known, *states]))  # `valid=` may name an absent one.
        if len(own) == len(samples.states):
            return replace(samples, states=own)
        values = samples.block.values.copy(order="F")
        for column in (values[:, samples.tags.index(tag)] for tag in samples.states if tag not in own):
            column[is_named_state(column)] = BAD
        return replace(samples, block=Block(samples.block.times, values), states=own)

    def differences(self, samples: Samples, lab: LabResults | None, target: str) -> list[str]:
        """A sentence for each unit, state or period that is not what it was."""
        units = {**samples.units, **({target: lab.unit} if lab and lab.unit else {})}
        notes = []
        for tag, unit in self.units.items():
            if not same_unit(now := units.get(match_tag(tag, units) or "", unit), unit):
                notes.append(f"{tag} is in {now} here, but was in {unit} for the fit. Nothing is converted.")
        for tag, known in self.states.items():
            seen = {0, 1, *map(state_number, known)}
            now_states = samples.states.get(match_tag(tag, samples.states) or "", ())
            if new := [state for state in now_states if state_number(state) not in seen]:
                notes.append(f"{tag} has states that it did not have for the fit: {listed(new)}.")
        interval = sample_interval(samples)
        if interval and not samples.on_change and not 0.8 < interval / self.sample_interval < 1.25:
            notes.append(
                f"The data's period is {format_duration(interval)}, but was "
                f"{format_duration(self.sample_interval)} for the fit. Estimates keep the sensor's period."
            )
        return notes


def operating_points(samples: Samples, tags: tuple[str, ...], times: Ints) -> Floats:
    """The tags [points, tags] at some of these times, evenly spread, less the oddest: those may be faults."""
    rows = samples.at(tags, times[np.unique(np.linspace(0, len(times) - 1, _TRIED_POINTS).astype(int))])
    table = np.ma.masked_invalid(rows)
    oddness = (np.abs(table - table.mean(axis=0)) / table.std(axis=0)).max(axis=1).filled(0)
    oddness[np.isnan(rows).any(axis=1)] += 100
    return rows[np.sort(np.argsort(oddness, kind="stable")[: 1 + 4 * len(rows) // 5])]
