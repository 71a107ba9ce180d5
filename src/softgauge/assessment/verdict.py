"""The verdict in plain words: does the sensor beat the best simple rival, in one period after another?"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Literal

import numpy as np

from softgauge.assessment.scores import (
    FILTERED_LAB,
    LAST_LAB,
    MEAN,
    SENSOR,
    WITH_LAB,
    Gain,
    Scoreboard,
    follows,
    gain,
    lab_rivals,
    rms,
)
from softgauge.core.labs import LabResults
from softgauge.core.signals import Floats
from softgauge.core.text import counted

Grade = Literal["skill", "not proven", "no skill"]

FEWEST_TO_JUDGE = 8
MOST_PERIODS = 4
RIVALS = {
    LAST_LAB: "holding the last lab result",
    FILTERED_LAB: "filtering the lab results",
    MEAN: "guessing the mean",
}
"""What a plant with lab results can do without a sensor."""
_FEWEST_IN_A_PART = 20
_FEWEST_MORE = 5
_NEGLIGIBLE = 0.02
_SAME = 0.005
_HARM = 0.05
_LOSS = 0.1
"""A period is lost where the squared error exceeds the rival's by this share of the rival's usual one."""


@dataclass(frozen=True)
class PeriodScore:
    first: int
    last: int
    """The times of its first and last result."""
    count: int
    rmse: Mapping[str, float]
    """Of the sensor, with and without lab correction, and of the rivals."""

    def gain(self, name: str, over: str) -> float:
        return 1 - self.rmse[name] / (self.rmse[over] + 1e-300)


@dataclass(frozen=True)
class Verdict:
    """Its gains are over all the periods together."""

    grade: Grade
    text: str
    over_mean: Gain | None = None
    """From the inputs alone."""
    over_last_lab: Gain | None = None
    over_rival: Gain | None = None
    """With lab correction, from the same results."""
    rival: str | None = None
    """The one of `RIVALS` with the least error."""
    periods: tuple[PeriodScore, ...] = ()

    def adding(self, sentence: str) -> "Verdict":
        return replace(self, text=f"{self.text} {sentence}")

    def doubted(self, reason: str) -> "Verdict":
        """For a reason, in whole sentences, that could make the figures false. Skill is then not proven."""
        if self.grade != "skill":
            return self.adding(reason)
        text = f"Not proven: {_uncapitalised(reason)} At face value, {_uncapitalised(self.text)}"
        return replace(self, grade="not proven", text=text)


def give_verdict(tests: Sequence[Scoreboard], has_off_state: bool) -> Verdict:
    """On successive periods, each estimated without its own results. A lone long one is cut into several."""
    rows = " on running rows" if has_off_state else ""
    boards = [each.judged for each in tests if each.running or not has_off_state]
    if (count := sum(len(board.measured) for board in boards)) < FEWEST_TO_JUDGE:
        return Verdict(
            "not proven",
            f"Not proven: the data is not enough. The test has {counted(count, 'result')}{rows}, "
            f"and a verdict needs at least {FEWEST_TO_JUDGE - count} more.",
        )
    measured = np.concatenate([board.measured.values for board in boards])
    errors = {
        name: np.concatenate([board.estimates[name] for board in boards]) - measured
        for name in (SENSOR, WITH_LAB, *RIVALS)
    }
    periods = _period_scores(boards, errors)
    # Periods at different levels would make any estimate that starts from its past's mean seem to follow.
    following = follows(
        np.concatenate([board.measured.values - board.measured.values.mean() for board in boards]),
        np.concatenate([board.estimates[SENSOR] - board.estimates[SENSOR].mean() for board in boards]),
    )
    rival = min(RIVALS, key=lambda name: rms(errors[name]))
    over_mean, over_rival = gain(errors[SENSOR], errors[MEAN]), gain(errors[WITH_LAB], errors[rival])
    grade, finding = _from_the_inputs(over_mean, periods, following)
    opening = f"{rows.strip()}, the" if rows else "the"
    opening = opening.capitalize() if grade == "skill" else f"{grade.capitalize()}: {opening}"
    text = f"{opening} sensor {finding}. With lab correction, {_with_lab(over_rival, rival, periods)}."
    if (corrected := gain(errors[WITH_LAB], errors[SENSOR])).high < 0 and corrected.point < -_HARM:
        text += f" The correction did harm here: {_amount(corrected.point)} than without it."
    if grade == "not proven" and count < 5 * FEWEST_TO_JUDGE:
        text += f" The data is not enough to tell: only {count} results were tested."
    if grade == "not proven" and over_mean.low <= 0:
        text += _to_settle(over_mean, count)
    over_last_lab = gain(errors[WITH_LAB], errors[LAST_LAB])
    return Verdict(grade, text, over_mean, over_last_lab, over_rival, rival, periods)


def verdict_in_service(results: LabResults, estimates: Floats, mean: float) -> Verdict:
    """On lab results in order of sampling, each beside the estimate that stood before it was known."""
    if (count := len(results)) < FEWEST_TO_JUDGE:
        needs = f"a verdict needs at least {FEWEST_TO_JUDGE - count} more"
        return Verdict(
            "not proven", f"Not proven in service: {counted(count, 'result')} so far, and {needs}."
        )
    results = replace(results, available=np.maximum(results.available, results.sampled + 1))
    rivals = lab_rivals(results, results.middles, mean) | {MEAN: np.full(count, mean)}
    rival = min(rivals, key=lambda name: rms(rivals[name] - results.values))
    won = gain(estimates - results.values, rivals[rival] - results.values)
    finding = (
        f"on the last {count} lab results the RMSE is {rms(estimates - results.values):.3g}, "
        f"{_amount(won.point)} than {RIVALS[rival]}"
    ).replace("same error than", "same error as")
    if won.low > 0:
        return Verdict("skill", f"Proven in service: {finding}.", over_rival=won, rival=rival)
    if won.point > _NEGLIGIBLE or count < 3 * FEWEST_TO_JUDGE:
        text = f"Not proven in service: {finding}, which could be luck.{_to_settle(won, count)}"
        return Verdict("not proven", text, over_rival=won, rival=rival)
    return Verdict("no skill", f"No skill in service: {finding}.", over_rival=won, rival=rival)


def _to_settle(gain: Gain, count: int) -> str:
    """The doubt about a gain shrinks with the root of the number of results."""
    if gain.point <= _NEGLIGIBLE:
        return ""
    more = max(_FEWEST_MORE, count * (((gain.point - gain.low) / gain.point) ** 2 - 1))
    return f" If the gain holds, about {float(f'{more:.1g}'):,.0f} more results would settle it."


def _period_scores(boards: Sequence[Scoreboard], errors: Mapping[str, Floats]) -> tuple[PeriodScore, ...]:
    times = np.concatenate([board.measured.sampled for board in boards])
    edges = np.cumsum([0, *(len(board.measured) for board in boards)])
    if len(boards) == 1:
        parts = int(np.clip(len(times) // _FEWEST_IN_A_PART, 1, MOST_PERIODS))
        edges = np.linspace(0, len(times), parts + 1).astype(int)
    return tuple(
        PeriodScore(
            int(times[start]),
            int(times[stop - 1]),
            int(stop - start),
            {name: rms(column[start:stop]) for name, column in errors.items()},
        )
        for start, stop in pairwise(edges)
    )


def _from_the_inputs(over_mean: Gain, periods: Sequence[PeriodScore], following: bool) -> tuple[Grade, str]:
    amount, spread = _amount(over_mean.point), _by_period(periods, SENSOR, MEAN)
    if over_mean.point <= _NEGLIGIBLE:
        beats = "gains next to nothing over" if over_mean.point > 0 else "does not beat"
        return "no skill", f"{beats} guessing the mean ({amount}){spread}"
    if not following and sum(each.count for each in periods) >= 2 * FEWEST_TO_JUDGE:
        return "no skill", (
            f"does not rise and fall with the target. It has {amount} than guessing the mean only because "
            "its average level was nearer"
        )
    if not _steady(periods, SENSOR, MEAN):
        return "not proven", f"has {amount} than guessing the mean, but the gain is not steady{spread}"
    if over_mean.low <= 0 or not following:
        return "not proven", f"has {amount} than guessing the mean, which could be luck{spread}"
    return "skill", f"beats guessing the mean, with {amount}{spread}"


def _with_lab(over_rival: Gain, rival: str, periods: Sequence[PeriodScore]) -> str:
    amount, best = _amount(over_rival.point), f"the best simple rival, {RIVALS[rival]}"
    if over_rival.point <= 0:
        return f"it does not beat {best} ({amount})"
    if not _steady(periods, WITH_LAB, rival):
        return f"its gain over {best}, is not steady ({amount} in all)"
    if over_rival.low <= 0:
        return f"its gain over {best}, is not proven ({amount})"
    return f"it beats {best}, with {amount}"


def _steady(periods: Sequence[PeriodScore], name: str, over: str) -> bool:
    """No period is lost, and the latest gains. In a calm one any rival does well, so a small loss passes."""
    usual = np.mean([each.rmse[over] ** 2 for each in periods])
    telling = [each for each in periods if each.count >= FEWEST_TO_JUDGE]
    lost = any(each.rmse[name] ** 2 - each.rmse[over] ** 2 > _LOSS * usual for each in telling)
    latest = periods[-1]
    return not lost and (latest.count < FEWEST_TO_JUDGE or latest.gain(name, over) > _NEGLIGIBLE)


def _by_period(periods: Sequence[PeriodScore], name: str, over: str) -> str:
    if len(periods) < 2:
        return ""
    gains = [each.gain(name, over) for each in periods]
    won = sum(each >= _SAME for each in gains)
    count = f"all {won}" if won == len(gains) else f"{won or 'none'} of {len(gains)}"
    worst, best = (_amount(each).removesuffix(" error") for each in (min(gains), max(gains)))
    spread = f"{worst} in each" if worst == best else f"from {worst} to {best}"
    return f". It did better in {count} successive periods ({spread})"


def _amount(share: float) -> str:
    if abs(share) < _SAME:
        return "about the same error"
    if share < -9:
        return "over 900% more error"
    return f"{min(share, 0.99):.0%} less error" if share > 0 else f"{-share:.0%} more error"


def _uncapitalised(sentence: str) -> str:
    return sentence[0].lower() + sentence[1:]
