"""Finds `running=` and `valid=`: when the plant is stopped, and when the target's meter is off."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from softgauge.clean.expression import Expression, parse_expression
from softgauge.clean.flatline import NEAR_ZERO, meter_off, off_limit, typical_size
from softgauge.clean.grid import Grid
from softgauge.clean.wiring import Filled, Wiring
from softgauge.core.arrays import Bools, Floats
from softgauge.core.samples import LabResults, Samples
from softgauge.fitting import NEARLY_ALL, thin

_FEWEST_OFF_RESULTS = 5
"""Fewer results at zero could coincide with some tags being off by chance."""
_STRAY_SHARE = 0.1
"""The stops may hold one true result, and this share of those that they would have had while running."""
_FEW_STRAYS = 3
"""This many true results in the stops are excused in any case, where most of the inputs are off."""
_DENSE = 0.2
"""With more results per row than this, their absence from some rows is evidence of a stop."""
_MOST = 0.75
"""The share of the tags that stands for the whole plant, and not for one machine in it."""
_COMMONEST_PATTERNS = 8
_MOST_ROWS = 100_000
"""These two bound the time that the search takes."""
_MOST_WITNESSES = 4
"""The most tags that a condition names, so that a user can read and check it."""


class _Stop(NamedTuple):
    """One explanation of when the plant is stopped."""

    witnesses: list[int]
    """The tags that its condition names."""
    rows: Bools
    """The rows in which they are all off."""
    off_readings: int
    """How many readings it explains, over all the tags that are off with them."""
    target_off: bool
    """The target was seen to be off in it."""

    def is_part_of(self, other: "_Stop") -> bool:
        return bool(other.rows[self.rows].mean() > NEARLY_ALL > self.rows[other.rows].mean())


def is_always(condition: str | None) -> bool:
    """Whether `running=` or `valid=` excludes nothing. The word "always" also turns its detection off."""
    return not condition or condition.strip().lower() == "always"


def find_running(rows: Filled, tags: tuple[str, ...], results: LabResults, period: int) -> str | None:
    """A condition that is false in the stops, if there are any. `results` are at the times of their rows.

    A stop is when some tags are off together, and the target is then off too or has no results.
    The plant runs while any of them is on, so that one failed instrument, or a standby pump that takes the
    duty, is no stop.
    """
    if not len(results):
        return None
    # Before the first result and after the last, the absence of results says nothing.
    span = [results.sampled[0] - results.spans[0], results.sampled[-1] + 1]
    rows = rows[slice(*rows.times.searchsorted(span))]
    limits = {column: limit for column, values in enumerate(rows.values.T) if (limit := off_limit(values))}
    if not limits:
        return None
    off = np.column_stack([rows.values[:, column] <= limit for column, limit in limits.items()])
    sample = thin(off, _MOST_ROWS)
    has_row = results.last_rows(rows.times, np.ones(len(off), bool), period)[1]
    off_results = has_row & meter_off(results.values)
    true_results = has_row & ~off_results
    # So many tags off are most of those that ever are, and a fair part of all.
    plant_wide = max(2, _MOST * len(limits), (1 - _MOST) * len(tags))

    stops = []
    for together in _off_together(sample):
        tags_off = together.sum()
        witnesses = _witnesses(sample, together)
        stopped = np.logical_and.reduce(off[:, witnesses], axis=1)
        in_stop = ~results.last_rows(rows.times, ~stopped, period)[1]  # For a composite, all of its span.
        results_per_row = (true_results & ~in_stop).sum() / (~stopped).sum()
        strays = (true_results & in_stop).sum()
        results_missed = min(results_per_row * stopped.sum(), true_results.sum() / 2)
        results_pause = strays <= 1 + _STRAY_SHARE * results_missed
        results_pause |= strays <= _FEW_STRAYS and tags_off > len(tags) / 2
        target_off = (off_results & in_stop).sum() >= _FEWEST_OFF_RESULTS
        # Sparse results prove nothing by their absence: a crusher may stand at night, when nobody samples.
        is_telling = results_per_row > _DENSE or tags_off >= plant_wide
        sampled_stop = thin(stopped, _MOST_ROWS)
        is_stop = results_pause and (target_off or (is_telling and not _has_standby(sample, sampled_stop)))
        # Results need not pause if nearly all is off, since a gauge may go on reading in a standing pipe.
        if is_stop or tags_off > max(1, _MOST * len(tags)):
            stops.append(_Stop(witnesses, sampled_stop, sampled_stop.sum() * tags_off, target_off))
    is_on = [f"{quoted(tags[column])} > {limit:g}" for column, limit in limits.items()]
    kinds = [[is_on[witness] for witness in stop.witnesses] for stop in _distinct_kinds(stops)]
    return _all_of(kinds) or None


def _distinct_kinds(stops: list[_Stop]) -> list[_Stop]:
    """The stop that explains most off readings, and each other in which the target is off at other times."""
    whole = [stop for stop in stops if not any(stop.is_part_of(other) for other in stops)]
    whole.sort(key=lambda stop: -stop.off_readings)
    kinds = whole[:1]
    for stop in whole[1:]:
        explained = np.logical_or.reduce([kind.rows for kind in kinds])
        if stop.target_off and explained[stop.rows].mean() < NEARLY_ALL:
            kinds.append(stop)
    return kinds


def _all_of(groups: list[list[str]]) -> str:
    """The condition that in every group, one of its conditions holds."""
    if len(groups) == 1:
        return " or ".join(groups[0])
    return " and ".join(f"({' or '.join(group)})" if len(group) > 1 else group[0] for group in groups)


def _off_together(off: Bools) -> list[Bools]:
    """Sets of tags [tags] that may mark a stop: the commonest rows of `off`, and those off with each tag."""
    _, first_rows, counts = np.unique(np.packbits(off, axis=1), axis=0, return_index=True, return_counts=True)
    commonest = off[first_rows[np.argsort(-counts, kind="stable")[:_COMMONEST_PATTERNS]]]
    companions = [off[column].mean(axis=0) > NEARLY_ALL for column in off.T if column.any()]
    sets = np.unique(np.vstack([commonest, *companions]), axis=0)
    return [together for together in sets if 0 < off[:, together].all(axis=1).mean() < 1]


def _witnesses(off: Bools, together: Bools) -> list[int]:
    """A few of the tags that are off together, of which one is on whenever any is: a greedy set cover."""
    on = ~off & together
    candidates = np.flatnonzero(together).tolist()
    chosen: list[int] = []
    while candidates and len(chosen) < _MOST_WITNESSES:
        newly_covered = on[~on[:, chosen].any(axis=1)].sum(axis=0)
        chosen.append(max(candidates, key=lambda tag: (newly_covered[tag], on[:, tag].sum())))
        candidates.remove(chosen[-1])
    return sorted(chosen)


def _has_standby(off: Bools, stopped: Bools) -> bool:
    """Whether some tag is on in just the `stopped` rows, as a standby pump's is."""
    on_in_stop = (~off[stopped]).mean(axis=0) > NEARLY_ALL
    off_otherwise = off[~stopped].mean(axis=0) > NEARLY_ALL
    return bool((on_in_stop & off_otherwise).any())


def find_valid(target: str, values: Floats) -> str | None:
    """A condition that is false where the target's meter is off, if it ever is."""
    if not meter_off(values).any():
        return None
    limit = NEAR_ZERO * typical_size(values)
    name = quoted(target) if values.min() > -limit else f"abs({quoted(target)})"
    return f"{name} > {float(f'{limit:.1g}'):g}"


def valid_results(
    text: str | None,
    target: str,
    results: LabResults,
    samples: Samples,
    grid: Grid,
    derived: Mapping[str, Expression],
) -> Bools:
    """The results for which the condition `text` holds, by the latest readings, in half of a span or more."""
    if is_always(text):
        return np.ones(len(results), bool)
    condition = parse_expression(str(text), dict.fromkeys([*samples.tags, *derived, target]), samples.states)
    target_last = (*(tag for tag in samples.tags if tag != target), target)
    wiring = Wiring(target_last, derived, (target,), condition).keeping([target])
    times = grid.on_rows(results).times_within(grid.period)
    columns = []
    for tag in wiring.tags[:-1]:
        column = samples.select([tag]).values[:, 0]
        entered = ~np.isnan(column)
        readings = np.r_[np.nan, np.where(np.isinf(column), np.nan, column)[entered]]
        columns.append(readings[samples.block.times[entered].searchsorted(times.ravel(), "right")])
    holds = wiring.apply(np.column_stack([*columns, results.values.repeat(times.shape[1])]))[1] == 1
    return holds.reshape(times.shape).mean(axis=1) >= 0.5


def quoted(tag: str) -> str:
    """A tag's name as an expression must spell it."""
    if tag.isidentifier():
        return tag
    return repr(tag) if "`" in tag else f"`{tag}`"
