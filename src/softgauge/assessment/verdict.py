"""Verdicts: whether a sensor beats the best simple rival, and whether one sensor beats another.

docs/verdict.md states the rules for users.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from softgauge.assessment.scores import (
    FILTERED_LAB,
    LAST_LAB,
    MEAN,
    NO_CHANGE,
    SENSOR,
    WITH_LAB,
    Scoreboard,
    improvement,
    pooled,
    rms,
)
from softgauge.core.arrays import Bools, Floats
from softgauge.core.errors import UserError
from softgauge.core.resampling import jackknife_margin, jackknife_slopes
from softgauge.core.text import counted
from softgauge.core.times import LONG_AGO, format_duration
from softgauge.core.verdict import Grade, Improvement, PeriodScore, Verdict
from softgauge.core.words import Clock, number, share

FEWEST_TO_JUDGE = 8
"""With fewer results, a bootstrap's interval means little."""
MOST_PERIODS = 4
"""The test and three periods before it. Each of those costs a fit."""
RIVALS = {
    NO_CHANGE: "no change",
    LAST_LAB: "holding the last lab result",
    FILTERED_LAB: "filtering the lab results",
    MEAN: "guessing the mean",
}
"""What a plant with lab results can do without a sensor. One with none has only the last.

A forecast's rival is the first: the meter's reading, or the sensor's own estimate, when it was made.
"""
_ENOUGH_RESULTS = 24
"""Fewer seldom show that a sensor has no skill, or that it lost a period by more than luck."""
_NEGLIGIBLE_LEAD = 0.02
"""Nobody would keep a sensor for a smaller lead over the rival."""
_LOSS = 0.1
"""A period is lost where the squared error exceeds the rival's by this share of the rival's usual one."""
_TRACKING_CONFIDENCE = 0.99
"""It is high because slow series often match by chance, and two tests are made."""
_WORTH_WAITING = 5
"""The most further results that are advised, as a multiple of those so far."""
_BETTER_TAGS = "Add tags that the physics points to, and check the running rule and the lab's times."
_EARLIER_TAGS = "Add tags from further upstream, or look less far ahead."


class Judgement(NamedTuple):
    """The sentence that gives a grade's reason, what to do about it, and the grade."""

    reason: str
    next_step: str
    grade: Grade = "not proven"


def give_verdict(
    tests: Sequence[Scoreboard],
    with_lab: bool,
    unit: str,
    clock: Clock,
    objections: Sequence[Judgement] = (),
    caveats: Sequence[str] = (),
) -> Verdict:
    """The verdict on successive tests, each of which was estimated without its own results.

    An objection could make the figures false, so with any, skill is not proven. Caveats are only stated.
    """
    has_off_state = bool(tests) and tests[-1].profile.has_off_state
    boards = [test.judged for test in tests if test.running or not has_off_state]
    judgement = _judge(boards, with_lab)
    verdict = Verdict(judgement.grade, "", with_lab=with_lab, unit=unit)
    figures = []
    if boards:
        verdict = _with_figures(verdict, boards)
        figures.append(_figures_sentence(verdict, clock, has_off_state, boards[-1].horizon))
    if verdict.suspected:
        slips = counted(verdict.suspected, "suspected slip")
        figures.append(f"Without {slips}, it is {number(verdict.rmse_without_suspected)}.")
        without_slips = [board.only(~board.suspected) for board in boards if not board.suspected.all()]
        if _judge(without_slips, with_lab).grade != judgement.grade:
            remedy = "Check the suspected slips on the lab sheet, and correct or remove them."
            judgement = Judgement(f"The grade rests on {slips}.", remedy)
    judgements = objections if objections and judgement.grade == "skill" else [judgement, *objections]
    grade = judgements[0].grade
    text = " ".join([*(stated.reason for stated in judgements), *figures, *caveats])
    return replace(
        verdict,
        grade=grade,
        text=f"{grade.capitalize()}: {text[0].lower()}{text[1:]}",
        next_step=(objections or judgements)[0].next_step,
    )


def _judge(boards: Sequence[Scoreboard], with_lab: bool) -> Judgement:
    """The first rule that applies gives the grade. The lead is the `improvement` on the best rival."""
    count = sum(len(board.measured) for board in boards)
    if count < FEWEST_TO_JUDGE:
        more = counted(FEWEST_TO_JUDGE - count, "more result")
        return Judgement("There are too few results.", f"A verdict needs at least {more}.")
    board = pooled(boards)
    ours = estimator_of(with_lab)
    rival = _best_rival(board, with_lab)
    lead = improvement(board.errors(ours), board.errors(rival))
    subject = "The forecast" if board.horizon else "The sensor"
    opponent = RIVALS[rival] if board.horizon else "the best simple rival"
    if lead.point <= _NEGLIGIBLE_LEAD:
        reason = f"{subject} {'hardly beats' if lead.point > 0 else 'does not beat'} {opponent}."
        if count >= _ENOUGH_RESULTS or lead.high < 0:
            return Judgement(reason, _EARLIER_TAGS if board.horizon else _BETTER_TAGS, "no skill")
        return Judgement(reason, f"Gather {counted(_ENOUGH_RESULTS - count, 'more result')}, at least.")
    simplest = _best_of_results(board, with_lab)
    if board[simplest].rmse <= board[ours].rmse:
        return Judgement(f"{subject} beats {opponent}, but not {RIVALS[simplest]}.", _EARLIER_TAGS)
    tracks = board.is_metered or _tracks_target(boards)  # Beside a meter, no lead is a lucky offset.
    if not tracks and count >= _ENOUGH_RESULTS:
        reason = "The estimate from the tags does not rise and fall with the target."
        # With lab results, the correction may have found a use for tags that the fit did not.
        return Judgement(reason, _BETTER_TAGS, "not proven" if with_lab else "no skill")
    if not _is_steady(_periods(boards), ours, rival):
        remedy = "Find what changed in the period that it lost: the report has the error by period."
        return Judgement("The sensor's lead is not steady.", remedy)
    if lead.low <= 0 or not tracks:
        return Judgement("The sensor's lead could be luck.", _how_to_settle(lead, count))
    remedy = "Check that this error is small enough for your use."
    return Judgement(f"{subject} beats {opponent}.", remedy, "skill")


def _best_rival(board: Scoreboard, with_lab: bool) -> str:
    return NO_CHANGE if NO_CHANGE in board.estimates else _best_of_results(board, with_lab)


def _best_of_results(board: Scoreboard, with_lab: bool) -> str:
    """The best rival that is made from the results alone."""
    return min((LAST_LAB, FILTERED_LAB, MEAN), key=lambda name: board[name].rmse) if with_lab else MEAN


def adds_nothing(verdict: Verdict) -> bool:
    """Whether a forecast's test showed no lead over no change."""
    return verdict.over_rival is not None and verdict.over_rival.point <= _NEGLIGIBLE_LEAD


def _tracks_target(boards: Sequence[Scoreboard]) -> bool:
    """Whether the target's slope on the estimate from the tags is surely positive, in levels or in changes.

    A lucky offset must not count, so each test is taken about its own mean.
    """
    pairs = [np.column_stack([board.estimates[SENSOR], board.measured.values]) for board in boards]
    levels = np.vstack([pair - pair.mean(axis=0) for pair in pairs])
    for series in levels, np.diff(levels, axis=0):
        slopes = jackknife_slopes(series[:, :1], series[:, 1])
        if slopes.mean() > jackknife_margin(slopes, _TRACKING_CONFIDENCE):
            return True
    return False


def _periods(boards: Sequence[Scoreboard]) -> tuple[PeriodScore, ...]:
    """A period for each test. A lone long test is cut into several."""
    if len(boards) == 1:
        count = len(boards[0].measured)
        parts = np.array_split(np.arange(count), np.clip(count // _ENOUGH_RESULTS, 1, MOST_PERIODS))
        boards = [boards[0].only(part) for part in parts]
    return tuple(
        PeriodScore(
            first=int(board.measured.sampled[0]),
            last=int(board.measured.sampled[-1]),
            count=len(board.measured),
            rmse={name: board[name].rmse for name in (SENSOR, WITH_LAB, *RIVALS) if name in board.estimates},
        )
        for board in boards
    )


def _is_steady(periods: Sequence[PeriodScore], ours: str, rival: str) -> bool:
    """Whether the latest period is won and no other is lost.

    In a calm period any rival does well, so there a small loss passes. A period with too few results to
    tell a loss from luck is not checked, even the latest.
    """
    small_loss = _LOSS * np.mean([period.rmse[rival] ** 2 for period in periods])
    return not any(
        period.rmse[ours] ** 2 - period.rmse[rival] ** 2 > (0 if period is periods[-1] else small_loss)
        for period in periods
        if period.count >= _ENOUGH_RESULTS
    )


def _how_to_settle(lead: Improvement, count: int) -> str:
    """The margin shrinks as 1 / sqrt(n), so it falls to the lead at n = count (margin / lead)^2."""
    margin = lead.point - lead.low
    more = max(FEWEST_TO_JUDGE, count * ((margin / lead.point) ** 2 - 1))
    if more > _WORTH_WAITING * count:
        return f"More results are unlikely to settle it. {_BETTER_TAGS}"
    return f"If the lead holds, about {float(f'{more:.1g}'):,.0f} more results would settle it."


def _with_figures(verdict: Verdict, boards: Sequence[Scoreboard]) -> Verdict:
    board = pooled(boards)
    periods = _periods(boards)
    rival = _best_rival(board, verdict.with_lab)
    errors = board.errors(estimator_of(verdict.with_lab))
    suspected = int(board.suspected.sum())
    return replace(
        verdict,
        count=len(errors),
        first=periods[0].first,
        last=periods[-1].last,
        rmse=rms(errors),
        rival=rival,
        rival_rmse=board[rival].rmse,
        over_rival=improvement(errors, board.errors(rival)) if len(errors) >= FEWEST_TO_JUDGE else None,
        suspected=suspected,
        rmse_without_suspected=rms(errors[~board.suspected]) if 0 < suspected < len(errors) else None,
        periods=periods,
    )


def _figures_sentence(verdict: Verdict, clock: Clock, while_running: bool, horizon: int) -> str:
    rival = RIVALS[str(verdict.rival)]
    errors = _against(verdict.rmse, verdict.unit, verdict.rival_rmse, rival, verdict.over_rival)
    results = counted(verdict.count, "result") + (" while running" if while_running else "")
    span = clock.span(verdict.periods[0].first, verdict.periods[-1].last)
    way = way_in_words(verdict.with_lab, horizon).capitalize()
    return f"{way}, its error (RMSE) is {errors}, on {results} from {span}."


def _against(
    ours: float | None, unit: str, theirs: float | None, other: str, lead: Improvement | None
) -> str:
    """Such as "1.54 %, against 2.20 for guessing the mean (30% less error)"."""
    text = f"{number(ours)} {unit}".strip() + f", against {number(theirs)} for {other}"
    return f"{text} ({less_or_more(lead.point)} error)" if lead else text


def estimator_of(with_lab: bool) -> str:
    """The name of the estimator that a verdict is about."""
    return WITH_LAB if with_lab else SENSOR


def way_in_words(with_lab: bool, horizon: int = 0) -> str:
    """The way that a sensor runs, for a sentence."""
    if horizon:
        return f"at {format_duration(horizon)} ahead" + (", with lab results" if with_lab else "")
    return "with lab results" if with_lab else "from the tags alone"


def less_or_more(lead: float) -> str:
    """A lead in words that stand before "error": "30% less", "5% more" or "3.0 times the"."""
    if lead < -1:
        return f"{number(1 - lead, 2)} times the"
    return f"{share(abs(lead))} {'less' if lead >= 0 else 'more'}"


@dataclass(frozen=True)
class Difference:
    """How two sensors or recipes differ on the same results. Its fields are keys of `comparison.json`."""

    best: str
    """The name of the one with less error."""
    other: str
    rmse: tuple[float, float]
    """Of `best` and of `other`."""
    improvement: Improvement | None
    """None where the results are too few."""
    doubt: str
    """Why the difference is not proven, or empty if it is."""

    def sentence(self, unit: str = "") -> str:
        """The difference in words."""
        errors = _against(self.rmse[0], unit, self.rmse[1], self.other, self.improvement)
        if self.doubt:
            return f"Not proven: {self.best} has an error (RMSE) of {errors}, {self.doubt}."
        return f"Proven: {self.best} is better, with an error (RMSE) of {errors}."


def compare_errors(errors: Mapping[str, Floats], suspected: Bools) -> Difference:
    """Compares two estimators by their errors, each [results] or [seeds, results].

    A lead is proven if it is not negligible, and its interval is above zero with and without suspected slips.
    """
    rmse = {name: float(np.sqrt(np.mean(error**2, axis=-1)).mean()) for name, error in errors.items()}
    best, other = sorted(rmse, key=rmse.__getitem__)
    lead = None
    why_unproven = "on too few results to tell them apart"
    if (~suspected).sum() >= FEWEST_TO_JUDGE:
        lead = improvement(errors[best], errors[other])
        without_slips = improvement(errors[best][..., ~suspected], errors[other][..., ~suspected])
        why_unproven = "" if min(lead.low, without_slips.low) > 0 else "which could be luck"
        if not why_unproven and lead.point <= _NEGLIGIBLE_LEAD:
            why_unproven = "which is too little to matter"
        elif why_unproven and suspected.any():
            slips = counted(suspected.sum(), "suspected slip")
            why_unproven += f". Without {slips}, it has {less_or_more(without_slips.point)} error"
    return Difference(best, other, (rmse[best], rmse[other]), lead, why_unproven)


@dataclass(frozen=True)
class Contest:
    """Two sensors on the same results, which neither had learned from."""

    test: Scoreboard
    """Each sensor's estimates from the tags alone under its name, and corrected under "NAME, with lab"."""
    text: str
    """Says which is better, and whether that is proven."""


def compare_sensors(
    tests: Mapping[str, Scoreboard | None],
    with_lab: bool,
    clock: Clock,
    since: int = LONG_AGO,
    titles: Mapping[str, str] | None = None,
) -> Contest:
    """Compares two sensors, given by name, on the results that their tests share.

    `since` is when the older sensor stopped learning. Where enough results are later, those alone count: they
    say which to run now. `titles` has what a sentence calls each sensor, where that is not its name.
    """
    first, second = tests.values()
    nothing_shared = UserError("The two cannot be compared, since no result is new to both.")
    if first is None or second is None:
        raise nothing_shared
    times, in_first, in_second = np.intersect1d(
        first.measured.sampled, second.measured.sampled, return_indices=True
    )
    shared = np.isclose(first.measured.values[in_first], second.measured.values[in_second], atol=0)
    if not shared.any():
        raise nothing_shared
    later = shared & (times > since)
    kept = later if later.sum() >= FEWEST_TO_JUDGE else shared
    first = first.only(in_first[kept])
    second = second.only(in_second[kept])

    estimates = {}
    errors = {}
    for name, board in zip(tests, (first, second), strict=True):
        estimates[name] = board.estimates[SENSOR]
        if with_lab or not board.horizon:  # A meter's forecast takes no lab results.
            estimates[f"{name}, with lab"] = board.estimates[WITH_LAB]
        errors[(titles or {}).get(name, name)] = (
            board.estimates[estimator_of(with_lab)] - first.measured.values
        )
    test = replace(first, estimates=estimates, suspected=first.suspected | second.suspected)
    difference = compare_errors(errors, test.suspected).sentence(test.measured.unit)
    results = f"{counted(kept.sum(), 'result')} from {clock.span(*times[kept][[0, -1]])}"
    way = way_in_words(with_lab, first.horizon)
    return Contest(test, f"{difference} That is {way}, on {results} that neither had learned from.")
