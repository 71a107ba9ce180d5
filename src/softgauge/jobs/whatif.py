"""The settled estimate after a lasting change in some plant tags, with the others held."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from softgauge.assessment.gains import following_sentence, in_service
from softgauge.clean.cleaner import Flag
from softgauge.core.arrays import Floats
from softgauge.core.codes import state_number
from softgauge.core.errors import UserError, nearest_names
from softgauge.core.progress import Progress, silent
from softgauge.core.samples import Block, Samples, match_tag
from softgauge.core.text import listed
from softgauge.core.times import ORIGIN
from softgauge.core.verdict import Verdict
from softgauge.core.words import signed
from softgauge.jobs.read import read_sources
from softgauge.jobs.requests import WhatIfRequest
from softgauge.sensor.estimates import Estimates
from softgauge.sensor.sensor import Sensor

_OUTSIDE = {Flag.OUT_OF_RANGE: "out of range", Flag.UNUSUAL: "out of step with the other tags"}
_NOTABLE_SHARE = 0.25
"""Of the operating points. Any change takes a few of them past the edge of the training data."""


@dataclass(frozen=True)
class WhatIf:
    """The estimate before and after a change, as means over the operating points, with no lab correction."""

    target: str
    units: Mapping[str, str]
    before: float
    estimate: float
    margin: float | None
    """Half the width of the 95% interval of `change`. None where the fit's results do not give one."""
    tags: Mapping[str, tuple[float, float] | tuple[str, str]]
    """Each tag that was set, before and after. A text tag has the names of states."""
    points: int
    """The number of operating points."""
    outside: tuple[str, ...]
    """A sentence for each way in which the new point is unlike the training data."""
    following: tuple[str, ...]
    """The changed tags that follow the target, as a controller's output does. Their gains mislead."""
    verdict: Verdict

    @property
    def change(self) -> float:
        return self.estimate - self.before

    @property
    def warnings(self) -> list[str]:
        warnings = list(self.outside)
        if self.following:
            warnings.append(following_sentence(self.following))
        if self.verdict.grade != "skill":
            warnings.append(f"The sensor's grade is {self.verdict.grade}, so do not act on this.")
        return warnings

    @property
    def sentences(self) -> list[str]:
        """How far to trust the change."""
        where = f", as a mean over {self.points} usual operating points" if self.points > 1 else ""
        held = f"This is how the estimate moves with the other tags held{where}. The plant may differ."
        if self.following:
            return [held]
        if self.margin is None:
            return ["The fit gives no interval for this change.", held]
        interval = f"from {signed(self.change - self.margin)} to {signed(self.change + self.margin)} (95%)"
        unsure = ", so even its sign is unsure" if self.margin >= abs(self.change) else ""
        return [f"The results allow a change {interval}{unsure}.", held]


def run(request: WhatIfRequest, _progress: Progress = silent) -> WhatIf:
    """Make the change at each of the sensor's usual operating points, or at an export's last running row."""
    sensor = request.load_sensor()
    if sensor.is_metered:
        raise UserError(
            "A forecast of a measured target starts from its meter, so it has no settled estimate.",
            "For what-ifs, fit without `ahead=`.",
        )
    changes: dict[str, tuple[float, float]] = {}
    for assignment in request.set:
        tag, factor, offset = _parse_assignment(assignment, sensor)
        if tag in changes:
            raise UserError(f"`set=` names {tag!r} twice.", "Keep one.")
        changes[tag] = factor, offset
    points = _last_running_row(request, sensor) if request.at else sensor.origin.points  # [points, tags]
    unknown = [tag for tag, column in zip(sensor.tags, points.T, strict=True) if np.isnan(column).all()]
    if unknown:
        raise UserError(
            f"No usual value of {listed(unknown)} is known.", "Give an export that has one as `at=`."
        )

    # Each tag changes only where it is in service: a pump's speed matters where that pump has duty.
    moved = points.copy()
    is_used = np.zeros(len(points), bool)
    ends = {}
    for tag, (factor, offset) in changes.items():
        column = sensor.tags.index(tag)
        values = points[:, column]
        states = sensor.origin.states_of(tag)
        rows = np.isfinite(values) if states else in_service(values)
        moved[rows, column] = factor * values[rows] + offset
        ends[tag] = _before_and_after(values[rows], moved[rows, column], states)
        is_used |= rows
    before = _settled(sensor, points[is_used])
    after = _settled(sensor, moved[is_used])
    has_estimate = np.isfinite(before.uncorrected + after.uncorrected)
    if not has_estimate.any():
        raise UserError(
            f"The sensor gives no estimate at that point: {after.reason[0]}.", "Try other values."
        )

    # margin = sum over the changed tags of (the margin of the tag's gain) * |its mean change|
    mean_changes = np.nan_to_num(moved - points)[is_used][has_estimate].mean(axis=0)
    gains = {gain.tag: gain for gain in sensor.gains if gain.tag in changes}
    gain_margins = np.array([gains[tag].margin if tag in gains else None for tag in changes], float)
    margin = float(gain_margins @ abs(mean_changes[list(map(sensor.tags.index, changes))]))
    return WhatIf(
        target=sensor.target,
        units=sensor.origin.units,
        before=float(before.uncorrected[has_estimate].mean()),
        estimate=float(after.uncorrected[has_estimate].mean()),
        margin=margin if math.isfinite(margin) else None,
        tags=ends,
        points=int(has_estimate.sum()),
        outside=tuple(_outside_training(sensor, after)),
        following=tuple(tag for tag, gain in gains.items() if gain.follows_target),
        verdict=sensor.verdict,
    )


def _parse_assignment(assignment: str, sensor: Sensor) -> tuple[str, float, float]:
    """TAG=TEXT as the plant tag, a factor and an offset: new value = factor * old value + offset."""
    unclear = UserError(
        f"`set=` {assignment!r} is unclear.",
        "Write TAG=45 for a value, TAG=+2 or TAG=-5% for a change, and TAG=(-3) for a value below zero.",
    )
    name, _, text = map(str.strip, assignment.rpartition("="))
    if not name:
        raise unclear
    tag = _plant_tag(name, sensor)
    if states := sensor.origin.states_of(tag):
        state = match_tag(text, states) or match_tag(text.strip("()"), states)
        if not state:
            raise UserError(f"`set=` {tag!r} has no state {text!r}.", nearest_names(text, states))
        return tag, 0, state_number(state)
    try:
        number = float(text.removesuffix("%").strip("()"))
    except ValueError:
        raise unclear from None
    is_change = text.startswith(("+", "-"))
    is_percent = text.endswith("%")
    if not math.isfinite(number) or (is_percent and not is_change):
        raise unclear
    if is_percent:
        return tag, 1 + number / 100, 0
    return tag, 1 if is_change else 0, number


def _plant_tag(name: str, sensor: Sensor) -> str:
    """The sensor's spelling of a tag that can be set."""
    if tag := match_tag(name, sensor.tags):
        return tag
    wiring = replace(sensor.cleaner.wiring, running=None)
    if derived := match_tag(name, wiring.derived):
        sources = listed(wiring.keeping([derived]).tags)
        raise UserError(
            f"`set=` {derived!r} is derived, and follows its plant tags.", f"Set those: {sources}."
        )
    raise UserError(f"`set=` {name!r} is not a tag that this sensor reads.", nearest_names(name, sensor.tags))


def _last_running_row(request: WhatIfRequest, sensor: Sensor) -> Floats:
    """The tags' values [1, tags] at the last row of `at` that has an estimate."""
    samples = read_sources(request.at, (), sensor.target, request.reading, sensor.reading).samples
    rows = sensor.replay(samples)
    times = rows.times[np.isfinite(rows.estimate)]
    if not len(times):
        raise UserError(
            "The sensor has no estimate for any row of `at=`.", "Give rows in which the plant runs."
        )
    return samples.at(sensor.tags, times[-1:])


def _before_and_after(
    before: Floats, after: Floats, states: tuple[str, ...]
) -> tuple[float, float] | tuple[str, str]:
    """A tag's means over the operating points or, for a text tag, its states."""
    if not states:
        return float(before.mean()), float(after.mean())
    old, new = ([name for name in states if state_number(name) in values] for values in (before, after))
    return " or ".join(old) or "another state", new[0]


def _settled(sensor: Sensor, points: Floats) -> Estimates:
    """A row for each point. Each follows a gap, which fills the window with it as if it had stayed there."""
    cleaner = sensor.cleaner
    gap_rows = 2 + max(cleaner.grid.max_gap, cleaner.fill.max_age.max() // sensor.period)
    times = ORIGIN + gap_rows * sensor.period * np.arange(len(points))
    return sensor.replay(Samples(Block(times, points), sensor.tags))


def _outside_training(sensor: Sensor, rows: Estimates) -> Iterator[str]:
    """A sentence for each way in which the rows are unlike the training data."""
    for flag, words in _OUTSIDE.items():
        is_flagged = rows.flags & int(flag) > 0  # [points, inputs]
        share = is_flagged.any(axis=1).mean()
        if share >= _NOTABLE_SHARE:
            counts = is_flagged.sum(axis=0)
            culprits = [sensor.inputs[index] for index in np.flatnonzero(counts >= counts.max() / 2)]
            where = f", at {share:.0%} of the operating points" if share < 1 else ""
            yield f"This is outside what the sensor has seen{where}: {listed(culprits, 3)} would be {words}."
    is_lost = np.isnan(rows.uncorrected)
    if is_lost.any():
        yield f"{is_lost.sum()} operating points are left out: {rows.reason[is_lost][0]}."
