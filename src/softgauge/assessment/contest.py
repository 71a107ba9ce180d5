"""The one way in which two sensors or recipes are compared: on the same results, which neither had seen."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from softgauge.assessment.evaluation import evaluate_sensor
from softgauge.assessment.scores import SENSOR, WITH_LAB, NothingToScore, Scoreboard, improvement, pooled
from softgauge.assessment.verdict import FEWEST_TO_JUDGE, less_or_more, way_in_words
from softgauge.core.arrays import Bools, Floats
from softgauge.core.errors import UserError
from softgauge.core.text import counted
from softgauge.core.times import LONG_AGO
from softgauge.core.verdict import Improvement
from softgauge.core.words import Clock, number
from softgauge.fitting.settings import make_settings
from softgauge.historian.read import Sources
from softgauge.sensor.sensor import Sensor


@dataclass(frozen=True)
class Difference:
    best: str
    """The one with less error."""
    other: str
    rmse: tuple[float, float]
    improvement: Improvement | None
    """None where the results are too few."""
    doubt: str
    """Why the difference is not proven, or empty if it is."""

    def sentence(self, unit: str = "") -> str:
        best, other = map(number, self.rmse)
        lead = f" ({less_or_more(self.improvement.point)} error)" if self.improvement else ""
        figures = f"an error (RMSE) of {f'{best} {unit}'.strip()}, against {other} for {self.other}{lead}"
        if self.doubt:
            return f"Not proven: {self.best} has {figures}, {self.doubt}."
        return f"Proven: {self.best} is better, with {figures}."


def compare_errors(errors: Mapping[str, Floats], suspected: Bools) -> Difference:
    """For two names, each with its errors [results] or [seeds, results]."""
    rmse = {name: float(np.sqrt(np.mean(own**2, axis=-1)).mean()) for name, own in errors.items()}
    best, other = sorted(rmse, key=rmse.__getitem__)
    few = Difference(best, other, (rmse[best], rmse[other]), None, "on too few results to tell them apart")
    if (~suspected).sum() < FEWEST_TO_JUDGE:
        return few
    lead = improvement(errors[best], errors[other])
    sound = improvement(errors[best][..., ~suspected], errors[other][..., ~suspected])
    doubt = "" if min(lead.low, sound.low) > 0 else "which could be luck"
    if suspected.any() and doubt:
        slips = counted(int(suspected.sum()), "suspected slip")
        doubt += f". Without {slips}, it has {less_or_more(sound.point)} error"
    return replace(few, improvement=lead, doubt=doubt)


@dataclass(frozen=True)
class Contest:
    test: Scoreboard
    """Each sensor's estimates from the tags alone under its name, and corrected under "NAME, with lab"."""
    difference: Difference
    text: str


def compare_sensors(
    tests: Mapping[str, Scoreboard | None],
    with_lab: bool,
    clock: Clock,
    since: int = LONG_AGO,
    titles: Mapping[str, str] | None = None,
) -> Contest:
    """On the results that two tests share. Where enough of those come after `since`, on those alone.

    `since` is when the older sensor stopped learning: what followed says which to run now. `titles` has
    what a sentence calls each sensor, where that is not its name.
    """
    one, other = tests.values()
    apart = UserError("The two cannot be compared, since no result is new to both.")
    if one is None or other is None:
        raise apart
    _, ours, theirs = np.intersect1d(one.measured.sampled, other.measured.sampled, return_indices=True)
    shared = np.isclose(one.measured.values[ours], other.measured.values[theirs], atol=0)
    if not shared.any():
        raise apart
    later = shared & (one.measured.sampled[ours] > since)
    kept = later if later.sum() >= FEWEST_TO_JUDGE else shared
    boards = dict(zip(tests, (one.only(ours[kept]), other.only(theirs[kept])), strict=True))
    estimates: dict[str, Floats] = {}
    for name, board in boards.items():
        estimates |= {name: board.estimates[SENSOR], f"{name}, with lab": board.estimates[WITH_LAB]}
    suspected = np.any([board.suspected for board in boards.values()], axis=0)
    test = replace(one.only(ours[kept]), estimates=estimates, suspected=suspected)
    errors = {
        (titles or {}).get(name, name): test.errors(f"{name}, with lab" if with_lab else name)
        for name in tests
    }
    difference, times = compare_errors(errors, suspected), test.measured.sampled
    rows = f"{counted(len(times), 'result')} from {clock.span(times[0], times[-1])}"
    text = (
        f"{difference.sentence(test.measured.unit)} That is {way_in_words(with_lab)}, on {rows} that neither "
        "had learned from."
    )
    return Contest(test, difference, text)


def learned_until(sensor: Sensor) -> int:
    """Data without times has no place on any other data's clock."""
    return sensor.learner.trained[1] if sensor.learner.trained else LONG_AGO


def unseen_results(sensor: Sensor, tested: Scoreboard | None, sources: Sources) -> Scoreboard | None:
    """Those of its fit's test that it went on to learn from, and then those in `sources` that came later."""
    end = learned_until(sensor)
    boards = [tested.only(tested.measured.sampled <= end)] if tested else []
    last = sources.samples.block.times if sources.lab is None else sources.lab.sampled
    if len(last) and sensor.cleaner.grid.result_time(last[-1:])[0] > end:
        with suppress(NothingToScore):  # The plant may have been stopped since.
            later = evaluate_sensor(sensor, sources, make_settings(None, dict(sensor.settings))).judged
            boards.append(later.only(later.measured.sampled > end))
    return pooled(boards) if boards else None
