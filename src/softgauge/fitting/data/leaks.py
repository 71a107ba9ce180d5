"""Finds target leakage: tags that are copies of the target, controllers' outputs, or products with a flow.

A strong tag follows the process. Only a leak also repeats each result's own noise, so the test is whether the
target explains a tag's moves all but exactly, and not how well the two correlate.

A target that is computed from its tags is tied to them as exactly, but the other way round. Noise tells which
is the source: it passes from a source to what is made from it, and a lag smooths it.

Here a series has one value for each result, and a lag counts results.
"""

import math
from collections.abc import Sequence

import numpy as np

from softgauge.clean.wiring import Filled
from softgauge.core.arrays import Floats, Ints
from softgauge.core.samples import LabResults
from softgauge.fitting import CHECKED_ROWS, FEWEST_TO_SPLIT, SAMPLE_SIZE

_FEWEST_LEVELS = 6
"""A tag with fewer values is not tried: a running flag also matches a target that is zero in stops."""
_SUSPECTS = 24
_PARTNERS = 3
_LONGEST_LAG = 48
"""Only so many tags, partners of each and lags are tried in full, so the work stays linear in the tags."""
_KEPT = 0.8
"""The share of results that must fit. Others may hold a gross error, a new set point or a saturation."""
_CLIPPED_Z = 4.0
"""Z-scores are clipped here, so that one jump cannot make a correlation."""

# The most that the target may leave unexplained in each kind of leak, as a share of the tag's scatter.
_COPY = 0.01
_FOLLOWER = 0.02
_LATE_FOLLOWER = 0.15
"""This one is looser, since the target's past cannot be the effect of a tag's present."""
_PRODUCT = 0.06

_FORESEEABLE = 0.05
"""A target whose own past leaves less than this of its moves, such as a sum of sines, has no noise."""
_NOISY = 1.1
_SMOOTHER = 0.8
"""A target is a lag of a tag if its `_roughness` is under `_NOISY`, and under this share of the tag's."""
_UNRELATED = 0.15
"""Two tags are independent if their moves correlate under this share as well as each does with the ratio."""


def find_leaks(rows: Filled, tags: Sequence[str], results: LabResults, period: int) -> dict[str, str]:
    """The tags that are made from the target, each with how. `results` are at the times of their rows."""
    # A copy holds through a stop, so a composite is looked for in its last row, running or not.
    result_rows, has_row = results.last_rows(rows.times, np.ones(len(rows.times), bool), period)
    result_rows = result_rows[has_row][-SAMPLE_SIZE:]
    target = results.values[has_row][-SAMPLE_SIZE:]
    if len(target) < FEWEST_TO_SPLIT:
        return {}
    leaks: dict[str, str] = {}
    latest = np.flatnonzero(rows.running == 1)[-CHECKED_ROWS:, None]
    # A back-dated result may enter the historian a row before or after the one that it is placed on.
    for offset in (0, 1, -1) if np.median(np.diff(result_rows)) > 2 else (0,):
        values = rows.values[np.clip(result_rows + offset, 0, len(rows.times) - 1)]
        strength = _strength(values, target)
        strongest = np.argsort(-strength, kind="stable")[:_SUSPECTS].tolist()
        suspects = [column for column in strongest if len(np.unique(values[:, column])) >= _FEWEST_LEVELS]
        for column in suspects:
            if tags[column] not in leaks and (how := _made_from_target_alone(values[:, column], target)):
                leaks[tags[column]] = how
        pairs = _products(values, target, suspects, strength)
        pairs = [pair for pair in pairs if not _are_independent(rows.values[latest, list(pair)])]
        products = {product for product, _ in pairs}
        # Each product is named with a partner that is no product itself, if it has one.
        for product, partner in sorted(pairs, key=lambda pair: pair[1] in products):
            if tags[partner] not in leaks:
                leaks.setdefault(tags[product], f"made from the target and {tags[partner]}")
    return leaks


def _strength(values: Floats, target: Floats) -> Floats:
    """How well each tag's moves correlate [tags] with the target's moves or level, at the best lag."""
    moves = _z_scores(np.diff(values, axis=0))
    lags = range(min(_LONGEST_LAG, len(target) // 8) + 1)
    causes = np.hstack([_lagged(np.diff(target), lags), _lagged(target[1:], lags)])
    return np.abs(moves.T @ _z_scores(causes)).max(axis=1) / len(moves)


def _made_from_target_alone(tag: Floats, target: Floats) -> str | None:
    """How a tag is made from the target and no other tag, if it is."""
    for lag, how in (0, "a copy of the target"), (1, "a late copy of the target"):
        if _unexplained(tag, _powers(_delayed(target, lag))) < _COPY:
            return how
    # A filter's or a controller's next move follows from its own past and from the target's (an ARX model).
    moves, own_past = _moves_and_past(tag)
    lags = np.clip(np.isfinite(moves).sum() // 12, 2, _LONGEST_LAG)
    target_past = _lagged(target, range(1, lags + 1))
    unexplained = _unexplained(moves, target_past, own_past)
    if unexplained < _LATE_FOLLOWER:
        target_moves, recent_target = _moves_and_past(target)
        target_noise = _unexplained(target_moves, target_past, recent_target)
        has_noise = target_noise > max(_FORESEEABLE, 2 * unexplained)
        return "made from the target's past values" if has_noise else None
    target_lags_tag = _roughness(target) < min(_NOISY, _SMOOTHER * _roughness(tag))
    if not target_lags_tag and _unexplained(moves, np.c_[target, target_past], own_past) < _FOLLOWER:
        return "made from the target, as a filter's or a controller's output is"
    return None


def _moves_and_past(series: Floats) -> tuple[Floats, Floats]:
    """A series' changes, NaN where it was held, and its last value or, if it is long, three [n, lags]."""
    past = _lagged(series, range(1, 2 if len(series) < 100 else 4))
    return np.where(series == past[:, 0], np.nan, series - past[:, 0]), past


def _roughness(series: Floats) -> float:
    """1 less the autocorrelation of the moves: 1.5 for white noise, 1 for a random walk, 0 for a curve."""
    return float(np.mean(np.diff(_z_scores(np.diff(series))) ** 2) / 2)


def _products(values: Floats, target: Floats, suspects: list[int], strength: Floats) -> list[tuple[int, int]]:
    """Pairs of columns (product, partner) with product = partner * f(target), such as tonnage and flow.

    For such a pair, the moves of log(product) - log(partner) follow from the target's alone.
    """
    log_moves = np.diff(np.log(np.where(values > 0, values, np.nan)), axis=0)
    pairs = []
    for lag in 0, 1:
        level = _delayed(target, lag)
        curve_moves = np.diff(_powers(level), axis=0)
        # What the target does not explain of a tag's moves is the same for both of a pair.
        basis = np.linalg.qr(np.nan_to_num(curve_moves))[0]
        residuals = np.nan_to_num(log_moves)
        residuals = _z_scores(residuals - basis @ (basis.T @ residuals))
        for suspect, match in zip(suspects, residuals[:, suspects].T @ residuals, strict=True):
            for partner in np.argsort(-match, kind="stable")[: 1 + _PARTNERS].tolist():
                ratio_moves = log_moves[:, suspect] - log_moves[:, partner]
                unless_held = np.where(np.abs(ratio_moves) < 1e-9, np.nan, ratio_moves)
                if residuals[:, partner].any() and _unexplained(unless_held, curve_moves) < _PRODUCT:
                    # Either could be the product. That one is nearer the target, and f mostly rises.
                    slope_sign = np.sign(np.nansum(ratio_moves * np.diff(level)))
                    is_product = strength[suspect] + 0.3 * slope_sign > strength[partner]
                    pairs.append((suspect, partner) if is_product else (partner, suspect))
    return pairs


def _are_independent(pair: Floats) -> bool:
    """Whether two tags [rows, 2] are separate instruments, so that the target is made from their ratio."""
    moves = np.diff(np.log(pair[(pair > 0).all(axis=1)]), axis=0)
    if moves.all(axis=1).sum() <= moves.any(axis=1).sum() / 2:
        return False  # A product that is worked out only when a result comes has none of its partner's noise.
    one, other, ratio = _z_scores(np.c_[moves, moves[:, 0] - moves[:, 1]]).T
    return bool(abs(one @ other) < _UNRELATED * min(abs(ratio @ one), abs(ratio @ other)))


def _unexplained(series: Floats, causes: Floats, *given: Floats) -> float:
    """The scatter of a series [n] about a fit on `causes` [n, columns] and `given`, over that on `given`."""
    base = np.column_stack([np.ones(len(series)), *given])
    table = np.c_[base, causes]
    known = np.isfinite(series) & np.isfinite(table).all(axis=1)
    freedom = _KEPT * known.sum() - table.shape[1]
    if freedom < table.shape[1] / 2:
        return 1.0
    series = series[known]
    after, kept = _trimmed_scatter(series, table[known])
    # A trimmed fit can miss its best rows, which would make the causes seem to explain a jump.
    before = min(_trimmed_scatter(series, base[known], start)[0] for start in (None, kept))
    if before <= 1e-7 * np.abs(series).mean():  # Single precision's rounding is all there is to explain.
        return 1.0
    # No cause explains the series' own rounding, so that is taken out, but a third of the scatter stays.
    rounding_variance = np.diff(np.unique(series.round(9)), append=np.inf).min() ** 2 / 12
    after = np.sqrt(max(after**2 - rounding_variance, after**2 / 9))
    return float(after / before * (1 + 25 / freedom**2))  # A fit to a handful of rows can be close by chance.


def _trimmed_scatter(series: Floats, table: Floats, kept: Ints | None = None) -> tuple[float, Ints]:
    """The residual deviation of least trimmed squares (Rousseeuw), and the rows that it kept.

    The first column of `table` is the constant. The concentration steps start from the rows `kept`.
    """
    table = np.c_[table[:, 0], _z_scores(table[:, 1:], np.inf)]
    count = math.ceil(_KEPT * len(series))
    if kept is None:  # Starting clear of the extreme rows keeps a mistyped result from bending the fit.
        kept = np.argsort(np.abs(table).max(axis=1), kind="stable")[:count]
    for _ in range(3):
        rows = table[kept]
        weights = np.linalg.solve(rows.T @ rows + 1e-9 * np.eye(table.shape[1]), rows.T @ series[kept])
        errors = np.abs(series - table @ weights)
        kept = np.argsort(errors, kind="stable")[:count]
    return math.sqrt(np.sum(errors[kept] ** 2) / (count - table.shape[1])), kept


def _powers(series: Floats) -> Floats:
    """A cubic basis [n, powers], or a quadratic if n is small, for a curve such as SG from percent solids."""
    return (series - np.nanmedian(series))[:, None] ** np.arange(1, 3 if len(series) < 30 else 4)


def _delayed(series: Floats, lag: int) -> Floats:
    """The series `lag` results ago, with NaN before its start."""
    return np.r_[np.full(lag, np.nan), series[: len(series) - lag]]


def _lagged(series: Floats, lags: range) -> Floats:
    return np.column_stack([_delayed(series, lag) for lag in lags])


def _z_scores(table: Floats, clip: float = _CLIPPED_Z) -> Floats:
    """Each column's z-scores, with zero for an unknown value."""
    known = np.isfinite(table)
    table = np.where(known, table, 0)
    centred = (table - table.sum(axis=0) / np.maximum(known.sum(axis=0), 1)) * known
    return np.clip(centred / (centred.std(axis=0) + 1e-300), -clip, clip)
