"""How far each estimate can be trusted, and why, from what cleaning found in its inputs.

A trouble counts by what it could do to the estimate. So a minor tag that drifts leaves it `good`, and a major
one that failed keeps it `uncertain` for as long as the model's window holds enough of the fault.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from softgauge.clean.cleaner import BLIND, Flag, Rows
from softgauge.core.signals import Bools, Floats, Ints, Quality
from softgauge.core.text import listed

Words = NDArray[np.object_]

STOPPED = "the plant is stopped"
_TROUBLES = {
    Flag.LOST: "missing",
    Flag.FROZEN: "frozen",
    Flag.OUT_OF_RANGE: "out of range",
    Flag.UNUSUAL: "out of step with the other tags",
    Flag.JUMP: "jumped",
}
_ANY_TROUBLE = np.uint8(sum(_TROUBLES))
_GOOD, _OK, _ONE = np.array([Quality.GOOD.value], object), np.array(["ok"], object), np.ones(1)
_NAMED_TAGS = 3
_LEAST_WIDENING = 1.1
_NEAR_A_LIMIT = 0.1
"""Of the span between the limits, which is half as wide again as that of the training results."""
_SERIOUS = 1.5
"""What a doubtful reading must be able to do to the estimate, in usual errors, to make it uncertain."""
_SERIOUS_LOSS = 0.25
"""The same for a tag that is missing or frozen, where there is no doubt that something is wrong."""
_WHOLE_RANGE = 6.0
"""Standard deviations. An input is held within its range, so a window holds no error larger than that."""


@dataclass(frozen=True)
class Influence:
    """What the estimate owes to each input, measured on training rows. Arrays are [inputs]."""

    effect: Floats
    """The typical change in the scaled estimate when the input is replaced by its mean."""
    gain: Floats
    """The mean change of the estimate per unit of a lasting rise in the input, in their own units."""
    settling_rows: int
    """How many rows after a gap the padded window still matters."""
    sensitivity: Floats
    """The size of the change in the scaled estimate when the input is off by its standard deviation."""
    response: Floats
    """What the row of each age [ages] adds to that change, as a share of it. Some may be negative."""

    @cached_property
    def overshoot(self) -> float:
        """The most that a step moves the estimate on its way, over where it settles."""
        return float(np.abs(self.response.cumsum()).max(initial=1))

    @cached_property
    def importance(self) -> Floats:
        """Shares that add up to one."""
        total = self.effect.sum()
        return self.effect / total if total > 0 else np.full(len(self.effect), 1 / len(self.effect))


@dataclass(frozen=True)
class Doubts:
    """What the model's window still holds of earlier troubles."""

    coming: Floats
    """How far they may move the estimate in each of the next rows, in usual errors. It may be empty."""
    cause: str


NO_DOUBTS = Doubts(np.zeros(0), "")


@dataclass(frozen=True)
class Judgement:
    quality: Words
    reason: Words
    widening: Floats
    """The factor on the interval's width."""

    def doubted(self, rows: Bools, why: str, always: bool = False) -> "Judgement":
        """With these rows no better than uncertain. `always` adds to a reason that they have already."""
        if not np.count_nonzero(rows):
            return self
        rows = rows & (self.quality != Quality.BAD.value if always else self.quality == Quality.GOOD.value)
        quality, reason = self.quality.copy(), self.reason.copy()
        quality[rows] = Quality.UNCERTAIN.value
        _add(reason, rows, why)
        return replace(self, quality=quality, reason=reason)


def unusable(rows: Rows, influence: Influence) -> Bools:
    """The rows that get no estimate."""
    if not np.count_nonzero(rows.flags & BLIND):
        return rows.stopped
    # A standby pump's tags say nothing while they rest, so they are no comfort when the others fail.
    return rows.stopped | (rows.blind @ influence.importance > 0.5 * (~rows.resting @ influence.importance))


def judge(
    doubts: Doubts,
    rows: Rows,
    bad: Bools,
    age: Ints,
    names: tuple[str, ...],
    influence: Influence,
    error: float,
) -> tuple[Doubts, Judgement]:
    """Judge rows that are `age` rows past a gap or a stop. `error` is the scaled estimate's usual error."""
    stopped, unknown = rows.stopped, np.isnan(rows.running)
    settling = age < influence.settling_rows
    quality, reason, widening = _GOOD.repeat(len(age)), _OK.repeat(len(age)), _ONE.repeat(len(age))
    uncertain = settling | unknown
    troubles = rows.flags & _ANY_TROUBLE
    troubled, held = np.zeros(len(age), bool), np.zeros(len(age))
    if np.count_nonzero(troubles):
        weights = (influence.sensitivity / error) ** 2
        possible = np.sqrt(np.square(np.maximum(rows.error, rows.jump * influence.overshoot)).dot(weights))
        troubled = possible > _SERIOUS
        if np.count_nonzero(troubles & BLIND):
            loss = rows.blind @ influence.effect / error
            widening = np.where(rows.blind.any(axis=1), _LEAST_WIDENING * np.hypot(1, loss), 1.0)
            troubled |= bad & ~stopped | (loss > _SERIOUS_LOSS)
        if np.count_nonzero(troubled):
            held = np.sqrt(np.square(np.maximum(rows.error, rows.jump).clip(max=_WHOLE_RANGE)).dot(weights))
            order = np.argsort(-influence.importance, kind="stable")
            reason[troubled] = _worded(troubles[troubled][:, order], [names[tag] for tag in order])
    if len(doubts.coming) or np.count_nonzero(troubled):
        doubts, lingering = _linger(doubts, rows.first, troubled, reason, held, influence.response)
        uncertain = uncertain | troubled | lingering
    if np.count_nonzero(uncertain | bad):
        quality[uncertain], quality[bad] = Quality.UNCERTAIN.value, Quality.BAD.value
        _add(reason, unknown, "the running condition's tags are missing")
        _add(reason, settling, "the window is still filling after a start or a gap")
        reason[stopped] = STOPPED
    return doubts, Judgement(quality, reason, widening)


def beyond_training(
    judged: Judgement, estimate: Floats, borne_out: Bools, low: float, high: float
) -> Judgement:
    """Doubt the estimates that are near the model's limits, where it no longer follows its inputs."""
    margin = _NEAR_A_LIMIT * (high - low)
    pinned = ((estimate < low + margin) | (estimate > high - margin)) & ~borne_out
    return judged.doubted(pinned, "the estimate is beyond the results that the sensor learned from")


def _linger(
    doubts: Doubts,
    first: Bools,
    troubled: Bools,
    reason: Words,
    held: Floats,
    response: Floats,
) -> tuple[Doubts, Bools]:
    """The untroubled rows whose windows hold too much of earlier troubles. It fills in their `reason`."""
    count, ages = len(first), len(response)
    doubt = doubts.coming
    if len(doubt) < count or np.count_nonzero(first | troubled):
        doubt = np.zeros(count + ages)
        doubt[: len(doubts.coming)] = doubts.coming
        starts = first.nonzero()[0].tolist()
        for start, stop in zip([0, *starts], [*starts, count], strict=True):
            if start < stop and first[start]:
                doubt[start:] = 0
            if np.count_nonzero(own := troubled[start:stop]):
                doubt[start : stop + ages - 1] += np.convolve(own * held[start:stop], response)
    lingering = (np.abs(doubt[:count]) > _SERIOUS) & ~troubled
    cause = doubts.cause
    if np.count_nonzero(troubled | lingering):
        latest = np.maximum.accumulate(np.where(troubled, np.arange(count), -1))
        causes = np.concatenate([reason, np.array([cause], object)])[latest]
        reason[lingering], cause = "the window still holds a fault (" + causes[lingering] + ")", causes[-1]
    return Doubts(doubt[count:] if np.count_nonzero(doubt[count:]) else doubt[:0], cause), lingering


def _add(reason: Words, rows: Bools, words: str) -> None:
    if np.count_nonzero(rows):
        reason[rows] = np.where(reason[rows] == "ok", words, reason[rows] + f"; {words}")


def _worded(troubles: NDArray[np.uint8], names: list[str]) -> Words:
    """A reason for each row of flags [rows, inputs]."""
    known: dict[bytes, str] = {}
    for flags in troubles:
        if flags.tobytes() not in known:
            found = {words: (flags & int(flag)).nonzero()[0] for flag, words in _TROUBLES.items()}
            known[flags.tobytes()] = "; ".join(
                f"{words}: {listed([names[tag] for tag in tags], _NAMED_TAGS)}"
                for words, tags in found.items()
                if len(tags)
            )
    return np.array([known[flags.tobytes()] for flags in troubles], object)
