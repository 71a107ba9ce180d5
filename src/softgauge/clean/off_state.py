"""Is it off? One test for tags and target: a cluster of readings at zero that stands clear of the rest."""

import numpy as np

from softgauge.core.arrays import Bools, Floats

NEAR_ZERO = 0.05
"""Of the typical running value."""
_LOW = 0.3
"""Likewise. Off readings stand clear if they are twice as many as those between the two."""
_FEWEST_OFF = 10
"""Readings, or one in a hundred if that is fewer."""
_MOST_LOW_RESULTS = 0.08
_METERS_ZERO = 0.01
_USUALLY = 0.85


def typical_size(values: Floats) -> float:
    """The median of the readings that are not low beside the largest."""
    size = np.abs(values)
    return float(np.median(size[size >= _LOW * np.quantile(size, 1 - NEAR_ZERO)]))


def off_rows(values: Floats) -> Bools:
    """The finite readings that are off. None is, where they form no such cluster."""
    size = np.abs(values)
    typical = typical_size(values)
    off = size < NEAR_ZERO * typical
    between = ~off & (size < _LOW * typical)
    return off & (off.sum() >= min(_FEWEST_OFF, len(values) / 100) and off.sum() > 2 * between.sum())


def off_limit(values: Floats) -> float | None:
    """A round number that parts a tag's off readings from the others, if it has any."""
    known = values[np.isfinite(values)]
    if not len(known) or not off_rows(known).any() or np.median(known[~off_rows(known)]) < 0:
        return None
    return float(f"{2 * NEAR_ZERO * typical_size(known):.1g}")


def meter_off(results: Floats) -> Bools:
    """The results that are off. Low ones are true if others lead down to them, or if they are not zero."""
    off = off_rows(results) if len(results) else np.zeros(0, bool)
    if not off.any():
        return off
    shares = np.abs(results) / typical_size(results)
    led_down_to = (shares[~off] < _LOW).mean() > _MOST_LOW_RESULTS
    at_zero = np.median(shares[off]) < _METERS_ZERO
    return off & bool(at_zero and not led_down_to and (off.mean() < _USUALLY or np.ptp(results[off]) == 0))
