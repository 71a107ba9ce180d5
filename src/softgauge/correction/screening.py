"""Tells a mistyped result from a plant that has really moved, as far as results can.

A result that is far from the estimate and from experience is set aside. One of them says little, and a
shift's worth may be one person's habit, such as SG for percent solids. So a run of them is followed once
it looks like no slip, and is believed once it has outlasted the shift or an operator has confirmed it.
"""

from dataclasses import dataclass, replace

import numpy as np

from softgauge.clean.cleaner import UPSET
from softgauge.core.signals import Floats
from softgauge.core.times import HOUR
from softgauge.correction.clues import Clues

SURPRISING = 4.5
"""Expected errors."""
_FAR = 0.4
"""The share of the estimate by which a result must miss it to be set aside."""
SLIP_FACTOR = 8.0
"""A lost or added digit, another unit and a zero all miss by at least this factor."""
_SHIFT = 12 * HOUR
IN_A_SHIFT = 12
"""The most results that one person types in a row."""
_TO_BELIEVE = 4
_SLIP_PATIENCE = 6
"""What looks like a slip must last this many times as long."""
_LONGEST_RUN = 64


@dataclass(frozen=True)
class Lesson:
    """A lab result, with all that it takes to learn from it again."""

    sampled: int
    delay: int
    value: float
    estimate: float
    """What stood at the sampling time. Both are in the target's units."""
    clues: Clues
    """One row."""
    confirmed: bool = False
    span: int = 0


@dataclass(frozen=True)
class Suspect:
    lesson: Lesson
    error: float
    """Scaled, against an estimate that owes nothing to the suspects."""
    like_a_slip: bool


@dataclass(frozen=True)
class Run:
    """The suspects since the last ordinary result, which all err the same way."""

    suspects: tuple[Suspect, ...] = ()
    began: int = 0

    def suspect(
        self, lesson: Lesson, estimate: float, error: float, score: float, familiar: bool, been: Floats
    ) -> Suspect | None:
        """`score` is the error's size over that expected.

        `been` has the uncorrected estimate, and the furthest that the plant has really gone since training.
        A result near those is no slip.
        """
        value = lesson.value
        slip = not any(
            value * each > 0 and 1 / SLIP_FACTOR < value / each < SLIP_FACTOR for each in (estimate, *been)
        )
        # Where the target ranges widely, a tenth of the truth is familiar too.
        odd = not familiar or (slip and 0 < value * estimate < estimate**2)
        far = score > (SURPRISING / 2 if slip else SURPRISING) and abs(value - estimate) > _FAR * abs(
            estimate
        )
        # Only a result that sides with the estimate clears the suspects.
        sides_with_them = bool(self.suspects) and abs(error - self.suspects[-1].error) < abs(error)
        return Suspect(lesson, error, slip) if (odd and far) or sides_with_them else None

    def joined_by(self, new: Suspect) -> "Run":
        if not self.suspects or new.error * self.suspects[-1].error < 0:
            return Run((new,), new.lesson.sampled)
        return replace(self, suspects=(*self.suspects, new)[-_LONGEST_RUN:])

    @property
    def followed(self) -> bool:
        count = len(self.suspects)
        return self._unlike_slips or count > IN_A_SHIFT or (count >= _TO_BELIEVE and self._lasted > _SHIFT)

    @property
    def believed(self) -> bool:
        if any(each.lesson.confirmed for each in self.suspects):
            return True
        if self._unlike_slips and len(self.suspects) > IN_A_SHIFT:
            return True
        patience = 1 if self._unlike_slips else _SLIP_PATIENCE
        return len(self.suspects) >= _TO_BELIEVE and self._lasted >= patience * _SHIFT

    @property
    def true_values(self) -> list[float]:
        """Those that the plant seems really to have had."""
        if not self.suspects or not (self._unlike_slips or self.believed):
            return []
        return [each.lesson.value for each in self.suspects if self.believed or not each.like_a_slip]

    def bias(self, clues: Clues) -> Floats:
        """What it adds to these rows' estimates, until it is believed and learned from.

        A flush reads far off too, so it must have lasted longer than one to be carried over a stop.
        """
        if not self.suspects or not self.followed:
            return np.zeros(len(clues))
        holds = (clues.run == self.suspects[-1].lesson.clues.run) | (self._lasted > UPSET)
        return np.mean([each.error for each in self.suspects[-2:]]) * holds

    @property
    def doubt(self) -> str:
        count, latest = len(self.suspects), f"{self.suspects[-1].lesson.value:g}"
        if self.followed:
            return (
                f"the last {count} lab results, such as {latest}, are followed but unlike any before: "
                "confirm or withdraw them"
            )
        if count == 1:
            return f"the lab result {latest} is mistyped, or the plant has moved: confirm or withdraw it"
        return (
            f"the last {count} lab results, such as {latest}, are mistyped, or the plant has moved: "
            "confirm or withdraw them"
        )

    @property
    def _unlike_slips(self) -> bool:
        return sum(not each.like_a_slip for each in self.suspects) >= 2

    @property
    def _lasted(self) -> int:
        return self.suspects[-1].lesson.sampled - self.began


NO_RUN = Run()
