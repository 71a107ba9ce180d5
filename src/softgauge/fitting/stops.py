"""Proposes a `--running` condition when the data looks as if it has stops."""

import numpy as np

from softgauge.sensor.habits import off_rows, typical_size
from softgauge.signals import Block, Floats, Ints


def propose_running(rows: Block, tags: tuple[str, ...], times: Ints, values: Floats) -> str | None:
    """From filled inputs, and the target's values at row times.

    A tag marks stops if it rests at zero, and the target is then off, or is not sampled. A standby pump's
    current also rests at zero, but the target goes on.
    """
    index = np.minimum(rows.times.searchsorted(times), len(rows) - 1)
    target_off = off_rows(values)
    best, proposal = 0.0, None
    for tag, column in zip(tags, rows.values.T, strict=True):
        known = column[np.isfinite(column)]
        if not len(known) or not (off := off_rows(known)).any() or known[~off].min() < 0:
            continue
        limit = float(f"{0.1 * typical_size(known):.1g}")
        stopped = column[index] <= limit
        if (stopped & ~target_off).mean() < 0.3 * off.mean() and (
            merit := stopped.mean() + off.mean()
        ) > best:
            name = tag if tag.isidentifier() else f"`{tag}`"
            best, proposal = merit, f"{name} > {limit:g}"
    return proposal
