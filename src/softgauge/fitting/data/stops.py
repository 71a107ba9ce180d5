"""Finds when the plant is stopped and when the target's meter is off, and which results count."""

from collections.abc import Mapping

import numpy as np

from softgauge.clean.expression import Expression, parse_expression
from softgauge.clean.grid import Grid
from softgauge.clean.wiring import Filled, Wiring
from softgauge.core.labs import LabResults
from softgauge.core.signals import Bools, Floats, Samples
from softgauge.sensor.profile import NEAR_ZERO, off_rows, typical_size

ALWAYS = "always"
"""As `running=` or `valid=`, it turns the search for that condition off."""

_FEWEST_OFF_ROWS = 10
_FEWEST_OFF_RESULTS = 5
_STRAY_RESULTS = 0.05
"""The pace of live results in a stop, over their pace outside it: a meter lags, and times are rounded."""
_DENSE = 0.2
_ALIKE = 0.95
_MOST_TAGS = 4
_MOST_ROWS = 100_000


def find_running(rows: Filled, tags: tuple[str, ...], results: LabResults, period: int) -> str | None:
    """A condition that is false in the stops, if there are any. `results` are at the times of their rows.

    A stop is when some tags are at zero, and the target is then off or has no results. A standby pump's
    current is at zero too, but the results go on.
    """
    limits = {place: limit for place, column in enumerate(rows.values.T) if (limit := _off_limit(column))}
    if not limits or not len(results):
        return None
    places = list(limits)
    off = np.column_stack([rows.values[:, place] <= limits[place] for place in places])
    on_a_row = results.last_rows(rows.times, np.ones(len(off), bool), period)[1]
    is_off = _meter_off(results.values)
    live, dead = on_a_row & ~is_off, on_a_row & is_off
    spread = slice(None, None, 1 + len(off) // _MOST_ROWS)
    some = off[spread]
    best, chosen = 0.0, list[int]()
    for witnesses in [*([each] for each in range(len(places))), _witnesses_of_all_off(some)]:
        stopped = np.logical_and.reduce(off[:, witnesses], axis=1)
        in_stop = ~results.last_rows(rows.times, ~stopped, period)[1]  # For a composite, all of its span.
        # Several tags must find clearly more than one does, to be worth the longer condition.
        merit = _merit(stopped, in_stop[live]) * 0.9 ** (len(witnesses) - 1)
        if merit > best and _is_a_stop(stopped, witnesses, some, len(tags), live.sum(), in_stop[dead].sum()):
            best, chosen = merit, witnesses
    if not chosen and _all_idle(some, len(tags)):
        chosen = _witnesses_of_all_off(some)
    if chosen and not np.nan_to_num(rows.values[spread]).any(axis=0).all():
        # A tag that has never left zero may be a standby pump's, so the duty pump's alone prove no stop.
        stopped = np.logical_and.reduce(some[:, chosen], axis=1)
        alike = np.minimum(some[stopped].mean(axis=0), (some == stopped[:, None]).mean(axis=0)) > _ALIKE
        chosen = sorted({*chosen, *np.flatnonzero(alike)[: 2 * _MOST_TAGS].tolist()})
    return " or ".join(f"{quoted(tags[places[each]])} > {limits[places[each]]:g}" for each in chosen) or None


def _off_limit(column: Floats) -> float | None:
    """A round number that parts a tag's readings at zero from the rest, if those stand clear of them."""
    known = column[np.isfinite(column)]
    if not len(known) or not (typical := typical_size(known)):
        return None
    off, low = (int((np.abs(known) < share * typical).sum()) for share in (NEAR_ZERO, 6 * NEAR_ZERO))
    if off < max(_FEWEST_OFF_ROWS, 2 * (low - off)) or np.quantile(known, 0.001) < -NEAR_ZERO * typical:
        return None
    return float(f"{0.1 * typical:.1g}")


def _witnesses_of_all_off(off: Bools) -> list[int]:
    """A few of the tags [rows, tags], of which one is on whenever any tag is."""
    chosen: list[int] = []
    left = ~off.all(axis=1)
    few = 0.05 * (~left).sum()
    while not chosen or (len(chosen) < _MOST_TAGS and left.sum() > few):
        chosen.append(int((~off[left]).sum(axis=0).argmax()))
        left &= off[:, chosen[-1]]
    return sorted(set(chosen))


def _merit(stopped: Bools, in_stop: Bools) -> float:
    """The stopped rows, less a heavy charge for each live result that is `in_stop`."""
    pace = (~in_stop).sum() / max(1, (~stopped).sum())
    return float(stopped.sum() - in_stop.sum() / (_STRAY_RESULTS * pace)) if pace else 0.0


def _is_a_stop(stopped: Bools, witnesses: list[int], off: Bools, tags: int, live: int, dead: int) -> bool:
    """`live` counts the results with the meter on, and `dead` those in the stops with it off.

    Sparse results prove nothing by their absence: a crusher may stand at night, when nobody samples.
    """
    mine = off[:, witnesses].all(axis=1)
    if stopped.sum() < _FEWEST_OFF_ROWS or not mine.any() or mine.all():
        return False
    if dead >= _FEWEST_OFF_RESULTS:
        return True
    during, outside = off[mine].mean(axis=0), off[~mine].mean(axis=0)
    if ((during < 0.1) & (outside > 0.9)).any():  # Another pump takes the duty.
        return False
    together = (during > 0.9).sum()
    return bool(live > _DENSE * (~stopped).sum() or together >= max(2, 0.75 * off.shape[1], tags / 4))


def _all_idle(off: Bools, tags: int) -> bool:
    """Whether nearly all tags are at times at zero at once. A gauge may go on reading in a standing pipe."""
    return off.shape[1] > max(1, 0.8 * tags) and bool(off.all(axis=1).sum() >= _FEWEST_OFF_ROWS)


def _meter_off(values: Floats) -> Bools:
    """Not a low grade beside a high one, and not every true value beside a few huge slips."""
    off = off_rows(values)
    at_zero = off.any() and np.median(np.abs(values[off])) < 0.01 * typical_size(values)
    return off & bool(at_zero and (off.mean() < 0.85 or np.ptp(values[off]) == 0))


def find_valid(target: str, values: Floats) -> str | None:
    """A condition that is false where the target's meter is off, if it ever is."""
    if not len(values) or not _meter_off(values).any():
        return None
    name = quoted(target) if values.min() > -NEAR_ZERO * typical_size(values) else f"abs({quoted(target)})"
    return f"{name} > {float(f'{NEAR_ZERO * typical_size(values):.1g}'):g}"


def valid_results(
    text: str | None,
    target: str,
    results: LabResults,
    samples: Samples,
    grid: Grid,
    derived: Mapping[str, Expression],
) -> Bools:
    """The results for which the condition holds, by the latest readings, in half of a span or more."""
    if text is None or text.strip().lower() == ALWAYS:
        return np.ones(len(results), bool)
    condition = parse_expression(text, dict.fromkeys([*samples.tags, *derived, target]), samples.states)
    known = (*(tag for tag in samples.tags if tag != target), target)
    wiring = Wiring(known, derived, (target,), condition).keeping([target])
    times, columns = grid.on_rows(results).times_within(grid.period), []
    for tag in wiring.tags[:-1]:
        column = samples.select([tag]).values[:, 0]
        entered = ~np.isnan(column)
        readings = np.r_[np.nan, np.where(np.isinf(column), np.nan, column)[entered]]
        columns.append(readings[samples.block.times[entered].searchsorted(times.ravel(), "right")])
    holds = wiring.apply(np.column_stack([*columns, results.values.repeat(times.shape[1])]))[1] == 1
    return holds.reshape(times.shape).mean(axis=1) >= 0.5


def quoted(tag: str) -> str:
    return tag if tag.isidentifier() else repr(tag) if "`" in tag else f"`{tag}`"
