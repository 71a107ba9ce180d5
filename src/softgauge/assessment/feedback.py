"""Whether a tag answers the target, as a controller's output or an operator's dosing does.

This is Granger's test. A result that foretells where the tag goes next, beyond what the tag's own past and
the other tags foretell, must act on it.
"""

from collections.abc import Callable, Sequence

import numpy as np

from softgauge.core.arrays import Floats, Ints
from softgauge.core.resampling import BLOCKS, TINY, jackknife_margin, jackknife_slopes
from softgauge.core.samples import LabResults
from softgauge.core.text import listed

_HORIZONS = 4 ** np.arange(5)
"""Rows. A controller answers in a scan, and an operator in hours."""
_CONFIDENCE = 0.998
"""At each horizon, so that about one tag in a hundred is named by chance."""
_LEAST_SHARE = 0.05
"""Of the variance of the tag's next move. A result also foretells a little of any noisy instrument."""


def follows_target(
    tag_at: Callable[[Ints], Floats], results: LabResults, estimates: Floats, period: int
) -> bool:
    """`tag_at` gives the tag at any times, and `estimates` are of the results, from the tags."""
    ages = np.r_[0, _HORIZONS, 2 * _HORIZONS]
    values = tag_at(results.sampled[:, None] + period * np.r_[_HORIZONS, -ages])
    futures, past = np.split(values, [len(_HORIZONS)], axis=1)
    for future in futures.T:
        rows = np.isfinite(future + past.sum(axis=1))
        if rows.sum() < 2 * max(BLOCKS, len(ages)):
            continue
        known = np.column_stack([past, estimates, np.ones(len(results))])[rows]
        both = np.column_stack([results.values, future])[rows]
        news, move = (both - known @ np.linalg.lstsq(known, both)[0]).T
        slopes = jackknife_slopes(news[:, None], move)
        share = (news @ move) ** 2 / max((news @ news) * (move @ move), TINY)
        if share > _LEAST_SHARE and abs(slopes.mean()) > jackknife_margin(slopes, _CONFIDENCE):
            return True
    return False


def following_sentence(tags: Sequence[str]) -> str:
    return (
        f"The target acts on {listed(tags)}, as it does on a controller's output or on an instrument that it "
        "passes. Such a tag helps the estimate, but its gain is no guide to moving it: the plant may do the "
        "opposite."
    )
