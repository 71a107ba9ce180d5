"""Finds tags that are made from the target: copies, controllers' outputs, and products with a flow.

A strong tag follows the process. Only a made one also repeats each result's own noise, so the test is whether
the target explains a tag's moves all but exactly, and not how well the two correlate.

A target that is computed from its tags is tied to them as exactly, but the other way round. Noise tells:
it passes from a source to what is made from it, and a lag smooths it.
"""

from collections.abc import Sequence

import numpy as np

from softgauge.clean.wiring import Filled
from softgauge.core.labs import LabResults
from softgauge.core.signals import Floats, Ints

_MOST_RESULTS = 2000
_MOST_ROWS = 20_000
_FEWEST_RESULTS = 8
_FEWEST_LEVELS = 6
"""A running flag also matches a target that is zero in stops."""
_SUSPECTS = 24
"""Only the tags that best match the target are tried in full, which keeps the work linear in the tags."""
_PARTNERS = 3
_LONGEST_LAG = 48
"""Results."""
_KEPT = 0.8
"""The share of rows that must fit. Others may hold a slip, a set point's change or a saturated output."""

# The most that may be left unexplained, as a share of a tag's spread or of its moves.
_COPY = 0.01
_FOLLOWER = 0.02
_LATE_FOLLOWER = 0.15
"""Looser, since the target's past cannot be the effect of a tag's present."""
_PRODUCT = 0.06

_FORESEEABLE = 0.05
"""A target whose own past leaves less than this of its moves, such as a sum of sines, has no noise."""
_SMOOTHER, _NOISY = 0.8, 1.1
_UNRELATED = 0.15


def made_from_target(filled: Filled, tags: Sequence[str], results: LabResults, period: int) -> dict[str, str]:
    """By tag, how it is made. `results` are at the times of their rows."""
    # A copy holds through a stop, so a composite is looked for in its last row, running or not.
    rows, usable = results.last_rows(filled.times, np.ones(len(filled.times), bool), period)
    rows, target = rows[usable][-_MOST_RESULTS:], results.values[usable][-_MOST_RESULTS:]
    if len(rows) < _FEWEST_RESULTS:
        return {}
    made: dict[str, str] = {}
    latest = np.flatnonzero(filled.running == 1)[-_MOST_ROWS:, None]
    # A back-dated result may enter the historian a row before or after the one that it is placed on.
    for offset in (0, 1, -1) if np.median(np.diff(rows)) > 2 else (0,):
        values = filled.values[np.clip(rows + offset, 0, len(filled.times) - 1)]
        suspects, strength = _suspects(values, target)
        for tag in suspects:
            if tags[tag] not in made and (how := _made_alone(values[:, tag], target)):
                made[tags[tag]] = how
        pairs = _products(values, target, suspects, strength)
        pairs = [pair for pair in pairs if not _two_instruments(filled.values[latest, list(pair)])]
        products = {tag for tag, _ in pairs}
        for tag, partner in sorted(pairs, key=lambda pair: pair[1] in products):
            if tags[partner] not in made:
                made.setdefault(tags[tag], f"made from the target and {tags[partner]}")
    return made


def _suspects(values: Floats, target: Floats) -> tuple[list[int], Floats]:
    """The tags whose moves best match the target's, at any lag, and that correlation [tags]."""
    moves = _standard(np.diff(values, axis=0))
    lags = min(_LONGEST_LAG, len(target) // 8)
    causes = np.hstack([_lagged(series, range(lags + 1)) for series in (np.diff(target), target[1:])])
    strength = np.abs(moves.T @ _standard(causes)).max(axis=1) / len(moves)
    best = np.argsort(-strength, kind="stable")[:_SUSPECTS]
    return [int(tag) for tag in best if len(np.unique(values[:, tag])) >= _FEWEST_LEVELS], strength


def _made_alone(tag: Floats, target: Floats) -> str | None:
    """How the tag is made from the target and no other tag, if it is."""
    for lag, how in (0, "a copy of the target"), (1, "a late copy of the target"):
        if _unexplained(tag, _powers(_lagged(target, [lag])[:, 0])) < _COPY:
            return how
    # A filter's or a controller's next value follows from its own last ones and from the target's.
    moves, own = _moves(tag)
    lags = int(np.clip(np.isfinite(moves).sum() // 12, 2, _LONGEST_LAG))
    past = _lagged(target, range(1, lags + 1))
    if (left := _unexplained(moves, past, own)) < _LATE_FOLLOWER:
        target_moves, target_own = _moves(target)
        news = _unexplained(target_moves, past, target_own)
        return "made from the target's past values" if news > max(_FORESEEABLE, 2 * left) else None
    lags_the_tag = _roughness(target) < min(_NOISY, _SMOOTHER * _roughness(tag))
    if not lags_the_tag and _unexplained(moves, np.column_stack([target, past]), own) < _FOLLOWER:
        return "made from the target, as a filter's or a controller's output is"
    return None


def _moves(series: Floats) -> tuple[Floats, Floats]:
    """Its changes, NaN where it was held, and its last few values [rows, lags]."""
    own = _lagged(series, range(1, 2 if len(series) < 100 else 4))
    return np.where(series == own[:, 0], np.nan, series - own[:, 0]), own


def _roughness(series: Floats) -> float:
    """1.5 for white noise, 1 for a random walk, and near 0 for a smooth curve."""
    moves = _standard(np.diff(series)[:, None])[:, 0]
    return float(np.mean(np.diff(moves) ** 2) / 2)


def _two_instruments(pair: Floats) -> bool:
    """Whether two tags [rows, 2] move on their own, so that it is their ratio that is made from them."""
    moves = np.diff(np.log(pair[(pair > 0).all(axis=1)]), axis=0)
    if (moves != 0).all(axis=1).sum() <= 0.5 * (moves != 0).any(axis=1).sum():
        return False  # A product that is worked out only when a result comes has none of its partner's noise.
    one, other, ratio = _standard(np.column_stack([moves, moves[:, 0] - moves[:, 1]])).T
    return bool(abs(one @ other) < _UNRELATED * min(abs(ratio @ one), abs(ratio @ other)))


def _products(values: Floats, target: Floats, suspects: list[int], strength: Floats) -> list[tuple[int, int]]:
    """Pairs of a tag and the partner that it is a multiple of, by a factor that the target alone decides."""
    with np.errstate(divide="ignore", invalid="ignore"):
        logs = np.where(values > 0, np.log(values), np.nan)
    pairs = []
    for lag in 0, 1:
        level = _lagged(target, [lag])[:, 0]
        curve = np.diff(_powers(level), axis=0)
        # What the target leaves of each tag's moves is the same for both of a pair.
        basis = np.linalg.qr(np.nan_to_num(curve))[0]
        left = np.nan_to_num(np.diff(logs, axis=0))
        left = _standard(left - basis @ (basis.T @ left))
        for tag, match in zip(suspects, left[:, suspects].T @ left, strict=True):
            for partner in np.argsort(-match, kind="stable")[: 1 + _PARTNERS]:
                if not left[:, partner].any():
                    continue
                factor = np.diff(logs[:, tag] - logs[:, partner])
                if _unexplained(np.where(np.abs(factor) < 1e-9, np.nan, factor), curve) >= _PRODUCT:
                    continue
                # Either could be the product. That one is nearer the target, and most factors rise with it.
                rises = np.sign(np.nansum(factor * np.diff(level)))
                ours = strength[tag] + 0.3 * rises > strength[partner]
                pairs.append((tag, int(partner)) if ours else (int(partner), tag))
    return pairs


def _unexplained(series: Floats, causes: Floats, given: Floats | None = None) -> float:
    """The share of the series' scatter, beyond what is `given`, that the causes [rows, columns] leave."""
    base = np.column_stack([np.ones(len(series)), *([] if given is None else [given])])
    table = np.column_stack([base, causes])
    known = np.isfinite(series) & np.isfinite(table).all(axis=1)
    if _KEPT * known.sum() < 1.5 * table.shape[1]:
        return 1.0
    series, base, table = series[known], base[known], table[known]
    after, kept = _scatter(series, table)
    # A trimmed fit can miss its best rows, which would make the causes seem to explain a jump.
    before = min(_scatter(series, base)[0], _scatter(series, base, kept)[0])
    if before <= 1e-7 * np.abs(series).mean():
        return 1.0
    # A fit to a handful of rows can be close by chance.
    spare = _KEPT * known.sum() - table.shape[1]
    rounding = np.diff(np.unique(series.round(9)), append=np.inf).min() / np.sqrt(12)
    return float(np.sqrt(max(after**2 - rounding**2, after**2 / 9)) / before * (1 + 25 / spare**2))


def _scatter(series: Floats, table: Floats, kept: Ints | None = None) -> tuple[float, Ints]:
    """The residual of least trimmed squares, and the rows that it kept. The first column is constant."""
    table = np.column_stack([table[:, 0], _standard(table[:, 1:], clip=np.inf)])
    count = int(np.ceil(_KEPT * len(series)))
    if kept is None:  # Starting clear of the extreme rows keeps a mistyped result from bending the fit.
        kept = np.argsort(np.abs(table).max(axis=1), kind="stable")[:count]
    for _ in range(3):
        rows = table[kept]
        weights = np.linalg.solve(rows.T @ rows + 1e-9 * np.eye(table.shape[1]), rows.T @ series[kept])
        errors = np.abs(series - table @ weights)
        kept = np.argsort(errors, kind="stable")[:count]
    return float(np.sqrt(np.sum(errors[kept] ** 2) / (count - table.shape[1]))), kept


def _powers(series: Floats) -> Floats:
    """For a smooth function of it, such as pulp density from percent solids."""
    centred = series - np.nanmedian(series)
    return np.column_stack([centred**power for power in range(1, 3 if len(series) < 30 else 4)])


def _lagged(series: Floats, lags: Sequence[int]) -> Floats:
    """[rows, lags], with NaN before the start."""
    return np.column_stack([np.r_[np.full(lag, np.nan), series[: len(series) - lag]] for lag in lags])


def _standard(table: Floats, clip: float = 4.0) -> Floats:
    """Each column's z-scores, with zero for an unknown value."""
    known = np.isfinite(table)
    table = np.where(known, table, 0)
    centred = (table - table.sum(axis=0) / np.maximum(known.sum(axis=0), 1)) * known
    return np.clip(centred / (centred.std(axis=0) + 1e-300), -clip, clip)
