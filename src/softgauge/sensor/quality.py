"""How far each estimate can be trusted, and why.

A fault in an input counts by its possible error times the model's sensitivity to it. So a minor tag that
drifts leaves the estimate `good`, and a major one that failed keeps it `uncertain` while the window holds the
fault. A *reason* is a phrase for each row [rows], which is empty where there is nothing to say.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from softgauge.clean.cleaner import Flag, Rows
from softgauge.core.arrays import Bools, Floats, Floats32, Ints, Texts, run_length
from softgauge.core.samples import Quality
from softgauge.core.text import listed
from softgauge.core.times import HOUR
from softgauge.correction.outcomes import Outcome
from softgauge.correction.rows import Corrected

STOPPED = "the plant is stopped"
OK = "ok"
_FAULT_WORDS = {
    Flag.LOST.value: "missing",
    Flag.FROZEN.value: "frozen",
    Flag.OUT_OF_RANGE.value: "out of range",
    Flag.UNUSUAL.value: "out of step with the other tags",
    Flag.JUMP.value: "jumped",
}
_ANY_FAULT = sum(_FAULT_WORDS)
_NAMED_TAGS = 3
"""A reason names this many tags for each fault, the most important first, so that it fits on a line."""
SERIOUS_ERROR = 1.5
"""A suspect reading makes a row uncertain if it could move the estimate by so many usual errors.

That is about half the width of a 90% interval.
"""
_SERIOUS_LOSS = 0.25
"""The same for a tag that is missing or frozen, where something is certainly wrong."""
_MOST_LOST = 0.9
"""With more than this share of the inputs' importance lost, nothing is left to go on."""
_BRIEF_LOSS = 2 * HOUR
"""With over half of the inputs' importance lost, rows are bad for this long, and then estimates resume.

Over a short loss, a controller had better hold its last value than take a poor one.
"""
_WHOLE_RANGE = 6.0
"""Standard deviations. An input is held within its range, so a window holds no error larger than that."""


@dataclass(frozen=True)
class Influence:
    """What the estimate owes to each input, measured on training rows. Arrays are [inputs] unless stated."""

    effect: Floats
    """The typical change in the scaled estimate when the input is replaced by its mean."""
    gain: Floats
    """The mean change of the estimate per unit of a lasting rise in the input, in their own units."""
    settling_rows: int
    """How many rows after a gap the padded window still matters."""
    sensitivity: Floats
    """The size of the change in the scaled estimate when the input is off by its standard deviation."""
    response: Floats
    """The impulse response [ages]: the share of that change that comes from the row of each age."""

    @cached_property
    def importance(self) -> Floats:
        """Each input's effect, as shares that add up to one."""
        total = self.effect.sum()
        return self.effect / total if total > 0 else np.full(len(self.effect), 1 / len(self.effect))

    @cached_property
    def ranking(self) -> Ints:
        """The inputs' places, the most important first."""
        return np.argsort(-self.importance, kind="stable")

    @cached_property
    def overshoot(self) -> float:
        """The peak of the step response, over where it settles. It is at least 1."""
        return float(np.abs(self.response.cumsum()).max(initial=1))

    def movement(self, errors: Floats | Floats32) -> Floats:
        """How far the scaled estimate may move [rows]: sqrt(the sum of (error * sensitivity)^2).

        `errors` [rows, inputs] are in standard deviations.
        """
        return np.sqrt(np.square(errors, dtype=float) @ self.sensitivity**2)


@dataclass(frozen=True)
class PastFaults:
    """What the model's window still holds of earlier faults."""

    coming: Floats
    """How far they may move the scaled estimate in each of the next rows."""
    cause: str
    """The reason that the latest of them was given."""


NO_FAULTS = PastFaults(np.zeros(0), "")


def bad_rows(rows: Rows, influence: Influence, period: int, mostly_lost: int) -> tuple[Bools, int]:
    """Which rows get no estimate, and the new `State.mostly_lost`."""
    # A standby pump's tags say nothing while they rest, so they are no comfort when the others fail.
    at_work = ~rows.resting @ influence.importance
    lost = rows.blind @ influence.importance
    rows_lost = run_length((lost > at_work / 2)[:, None], np.array([mostly_lost]))[:, 0]
    brief_loss = (rows_lost > 0) & (rows_lost * period <= _BRIEF_LOSS)
    return rows.stopped | brief_loss | (lost > _MOST_LOST * at_work), rows_lost.item(-1)


def input_faults(
    past: PastFaults,
    rows: Rows,
    bad: Bools,
    corrected: Corrected,
    names: tuple[str, ...],
    influence: Influence,
) -> tuple[PastFaults, Texts]:
    """What the window holds after these rows, and the reason that faulty inputs give for each."""
    errors = np.maximum(rows.error - corrected.allowance, rows.jump)
    limit = SERIOUS_ERROR * corrected.usual_error
    serious = influence.movement(errors) > limit
    serious |= (rows.blind & (errors > 0)) @ influence.effect > _SERIOUS_LOSS * corrected.usual_error
    # On its way to a new level, the estimate may swing further than it settles.
    serious |= influence.movement(rows.jump) * influence.overshoot > limit
    serious |= bad & ~rows.stopped
    reasons = np.full(len(rows), "", object)
    reasons[serious] = _fault_reasons(rows.flags[serious], names, influence.ranking)

    impulses = serious * influence.movement(np.minimum(errors, _WHOLE_RANGE))
    moved = _convolved(past.coming, impulses, rows.first, influence.response)
    lingering = (np.abs(moved[: len(rows)]) > limit) & ~serious
    latest_fault = np.maximum.accumulate(np.where(serious, np.arange(len(rows)), -1))
    causes = np.append(reasons, past.cause)[latest_fault]  # The place -1 holds the cause from before.
    reasons[lingering] = "the window still holds a fault (" + causes[lingering] + ")"
    return PastFaults(moved[len(rows) :], causes[-1]), reasons


def _convolved(coming: Floats, impulses: Floats, first: Bools, response: Floats) -> Floats:
    """The response [rows + ages] to impulses [rows], added to what was `coming`. A gap clears the window."""
    moved = np.zeros(len(impulses) + len(response))
    moved[: len(coming)] = coming
    for start, stop in pairwise(sorted({0, *first.nonzero()[0].tolist(), len(impulses)})):
        if first[start]:
            moved[start:] = 0
        moved[start : stop + len(response) - 1] += np.convolve(impulses[start:stop], response)
    return moved


def _fault_reasons(flags: NDArray[np.uint8], names: tuple[str, ...], ranking: Ints) -> list[str]:
    """A reason, such as "missing: flow; frozen: level", for each row of flags [rows, inputs]."""
    rows = [row.tobytes() for row in flags.take(ranking, axis=1) & _ANY_FAULT]
    reasons = {}
    for row in set(rows):
        flagged = [(names[place], bits) for place, bits in zip(ranking.tolist(), row, strict=True) if bits]
        phrases = []
        for flag, words in _FAULT_WORDS.items():
            faulty = [name for name, bits in flagged if bits & flag]
            if faulty:
                phrases.append(f"{words}: {listed(faulty, _NAMED_TAGS)}")
        reasons[row] = "; ".join(phrases)
    return [reasons[row] for row in rows]


def reason_where(rows: Bools, phrase: str) -> Texts:
    """A reason that has this phrase in these rows."""
    return np.array(["", phrase], object)[rows.astype(np.intp)]


def quality_and_reason(
    rows: Rows, bad: Bools, reasons: list[Texts], outcomes: list[Outcome]
) -> tuple[Texts, Texts]:
    """Each row's quality, and its reasons as one text. A rejected result is named, but changes no quality."""
    reason = np.array(list(map(_one_text, *reasons)), object)
    quality = np.empty(len(rows), object)
    quality[:] = Quality.GOOD.value  # Unlike `np.full`, this makes no new string for each row.
    quality[reason != OK] = Quality.UNCERTAIN.value
    quality[bad] = Quality.BAD.value
    reason[rows.stopped] = STOPPED
    for outcome in outcomes:
        if outcome.rejection:
            row = rows.times.searchsorted(outcome.time)
            phrase = f"the lab result {outcome.value:g} was rejected: {outcome.rejection}"
            reason[row] = phrase if reason[row] == OK else f"{reason[row]}; {phrase}"
    return quality, reason


@lru_cache(maxsize=1024)
def _one_text(*phrases: str) -> str:
    """It is cached so that the many rows with the same phrases share one string."""
    return "; ".join(filter(None, phrases)) or OK
