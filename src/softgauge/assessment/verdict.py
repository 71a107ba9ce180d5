"""The one verdict: run as it will be run, does the sensor beat the best simple rival, period after period?"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from softgauge.assessment.scores import (
    FILTERED_LAB,
    LAST_LAB,
    MEAN,
    SENSOR,
    WITH_LAB,
    Scoreboard,
    improvement,
    pooled,
    rms,
)
from softgauge.core.resampling import jackknife_margin, jackknife_slopes
from softgauge.core.text import counted
from softgauge.core.verdict import Grade, Improvement, PeriodScore, Verdict
from softgauge.core.words import Clock, number, share

FEWEST_TO_JUDGE = 8
MOST_PERIODS = 4
RIVALS = {
    LAST_LAB: "holding the last lab result",
    FILTERED_LAB: "filtering the lab results",
    MEAN: "guessing the mean",
}
"""What a plant with lab results can do without a sensor. One with none has only the last."""
_ENOUGH = 24
"""Results. Fewer seldom show that a sensor has no skill, or that it lost a period by more than luck."""
_NEGLIGIBLE = 0.02
_LOSS = 0.1
"""A period is lost where the squared error exceeds the rival's by this share of the rival's usual one."""
_SURE_TO_FOLLOW = 0.99
"""Slow series often match by chance, and two tests are made."""
_WORTH_WAITING = 5
"""The most further results that are advised, as a multiple of those so far."""
_BETTER_TAGS = "Add tags that the physics points to, and check the running rule and the lab's times."


class Finding(NamedTuple):
    """A grade, the sentence that gives its reason, and what to do about it."""

    grade: Grade
    reason: str
    next_step: str


def give_verdict(
    tests: Sequence[Scoreboard],
    with_lab: bool,
    unit: str,
    clock: Clock,
    doubts: Sequence[Finding] = (),
    caveats: Sequence[str] = (),
) -> Verdict:
    """On successive tests, each estimated without its own results.

    Any of the `doubts` could make the figures false, so skill is then not proven. `caveats` are only stated.
    """
    off_state = bool(tests) and tests[-1].profile.has_off_state
    boards = [test.judged for test in tests if test.running or not off_state]
    finding = _finding(boards, with_lab)
    verdict, figures = Verdict(finding.grade, "", with_lab=with_lab, unit=unit), []
    if boards:
        verdict = _with_figures(verdict, pooled(boards), _periods(boards))
        figures = [_figures_sentence(verdict, clock, off_state)]
    if verdict.suspected:
        sound = [board.only(~board.suspected) for board in boards if not board.suspected.all()]
        slips = counted(verdict.suspected, "suspected slip")
        figures.append(f"Without {slips}, it is {number(verdict.rmse_without_suspected)}.")
        if _finding(sound, with_lab).grade != finding.grade:
            remedy = "Check the suspected slips on the lab sheet, and correct or remove them."
            finding = Finding("not proven", f"The grade rests on {slips}.", remedy)
    reasons = [finding.reason, *(doubt.reason for doubt in doubts)]
    if doubts and finding.grade == "skill":
        finding, reasons = doubts[0], reasons[1:]
    text = " ".join([*reasons, *figures, *caveats])
    return replace(
        verdict,
        grade=finding.grade,
        text=f"{finding.grade.capitalize()}: {text[0].lower()}{text[1:]}",
        next_step=(doubts[0] if doubts else finding).next_step,
    )


def way_of(with_lab: bool) -> str:
    """The estimator that a verdict is about."""
    return WITH_LAB if with_lab else SENSOR


def way_in_words(with_lab: bool) -> str:
    return "with lab results" if with_lab else "from the tags alone"


def less_or_more(improved: float) -> str:
    """An improvement, to stand before the word "error"."""
    if improved < -1:
        return f"{number(1 - improved, 2)} times the"
    return f"{share(abs(improved))} {'less' if improved >= 0 else 'more'}"


def _best_rival(board: Scoreboard, with_lab: bool) -> str:
    return min(RIVALS, key=lambda name: board[name].rmse) if with_lab else MEAN


def _finding(boards: Sequence[Scoreboard], with_lab: bool) -> Finding:
    count = sum(len(board.measured) for board in boards)
    if count < FEWEST_TO_JUDGE:
        more = counted(FEWEST_TO_JUDGE - count, "more result")
        return Finding("not proven", "There are too few results.", f"A verdict needs at least {more}.")
    board, way = pooled(boards), way_of(with_lab)
    rival = _best_rival(board, with_lab)
    lead, following = improvement(board.errors(way), board.errors(rival)), _follows(boards)
    if lead.point <= _NEGLIGIBLE:
        reason = f"The sensor {'hardly beats' if lead.point > 0 else 'does not beat'} the best simple rival."
        if count >= _ENOUGH or lead.high < 0:
            return Finding("no skill", reason, _BETTER_TAGS)
        return Finding("not proven", reason, f"Gather {counted(_ENOUGH - count, 'more result')}, at least.")
    if not following and count >= _ENOUGH:
        # With lab results, the correction may have found a use for tags that the fit did not.
        reason = "The estimate from the tags does not rise and fall with the target."
        return Finding("not proven" if with_lab else "no skill", reason, _BETTER_TAGS)
    if not _is_steady(_periods(boards), way, rival):
        remedy = "Find what changed in the period that it lost: the report has the error by period."
        return Finding("not proven", "The sensor's lead is not steady.", remedy)
    if lead.low <= 0 or not following:
        return Finding("not proven", "The sensor's lead could be luck.", _to_settle(lead, count))
    remedy = "Check that this error is small enough for your use."
    return Finding("skill", "The sensor beats the best simple rival.", remedy)


def _follows(boards: Sequence[Scoreboard]) -> bool:
    """Whether the estimate from the tags rises and falls with the target, in its level or in its changes.

    A lucky offset does not count, so each test is taken about its own mean.
    """
    pairs = [np.column_stack([board.estimates[SENSOR], board.measured.values]) for board in boards]
    levels = np.vstack([pair - pair.mean(axis=0) for pair in pairs])
    for series in levels, np.diff(levels, axis=0):
        slopes = jackknife_slopes(series[:, :1], series[:, 1])
        if slopes.mean() > jackknife_margin(slopes, _SURE_TO_FOLLOW):
            return True
    return False


def _periods(boards: Sequence[Scoreboard]) -> tuple[PeriodScore, ...]:
    """One for each test. A lone long one is cut into several."""
    if len(boards) == 1:
        count = len(boards[0].measured)
        parts = np.array_split(np.arange(count), np.clip(count // _ENOUGH, 1, MOST_PERIODS))
        boards = [boards[0].only(part) for part in parts]
    return tuple(
        PeriodScore(
            first=int(board.measured.sampled[0]),
            last=int(board.measured.sampled[-1]),
            count=len(board.measured),
            rmse={name: board[name].rmse for name in (SENSOR, WITH_LAB, *RIVALS)},
        )
        for board in boards
    )


def _is_steady(periods: Sequence[PeriodScore], way: str, rival: str) -> bool:
    """No period is lost, and the latest is won. In a calm one any rival does well, so a small loss passes."""
    usual = np.mean([period.rmse[rival] ** 2 for period in periods])
    return not any(
        period.rmse[way] ** 2 - period.rmse[rival] ** 2 > (0 if period is periods[-1] else _LOSS * usual)
        for period in periods
        if period.count >= _ENOUGH
    )


def _to_settle(lead: Improvement, count: int) -> str:
    """The doubt about a lead shrinks with the root of the number of results."""
    more = max(FEWEST_TO_JUDGE, count * (((lead.point - lead.low) / lead.point) ** 2 - 1))
    if more > _WORTH_WAITING * count:
        return f"More results are unlikely to settle it. {_BETTER_TAGS}"
    return f"If the lead holds, about {float(f'{more:.1g}'):,.0f} more results would settle it."


def _with_figures(verdict: Verdict, board: Scoreboard, periods: tuple[PeriodScore, ...]) -> Verdict:
    way, rival = way_of(verdict.with_lab), _best_rival(board, verdict.with_lab)
    errors, sound = board.errors(way), ~board.suspected
    return replace(
        verdict,
        count=len(errors),
        first=periods[0].first,
        last=periods[-1].last,
        rmse=board[way].rmse,
        rival=rival,
        rival_rmse=board[rival].rmse,
        over_rival=improvement(errors, board.errors(rival)) if len(errors) >= FEWEST_TO_JUDGE else None,
        suspected=int(board.suspected.sum()),
        rmse_without_suspected=rms(errors[sound]) if 0 < sound.sum() < len(sound) else None,
        periods=periods,
    )


def _figures_sentence(verdict: Verdict, clock: Clock, running: bool) -> str:
    lead = f" ({less_or_more(verdict.over_rival.point)} error)" if verdict.over_rival else ""
    rows = counted(verdict.count, "result") + (" while running" if running else "")
    return (
        f"{way_in_words(verdict.with_lab).capitalize()}, its error (RMSE) is "
        f"{f'{number(verdict.rmse)} {verdict.unit}'.strip()}, against {number(verdict.rival_rmse)} for "
        f"{RIVALS[str(verdict.rival)]}{lead}, on {rows} from "
        f"{clock.span(verdict.periods[0].first, verdict.periods[-1].last)}."
    )
