"""Fit a challenger on a served sensor's history, and compare it with the sensor in service, the champion."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from softgauge.assessment.assessment import learned_until, unseen_results
from softgauge.assessment.scores import Scoreboard
from softgauge.assessment.tested_fit import fit_sensor
from softgauge.assessment.verdict import compare_sensors
from softgauge.clean.expression import parse_expression
from softgauge.core.errors import UserError
from softgauge.core.progress import Progress
from softgauge.core.samples import Block, LabResults, Samples, match_tag, require_times
from softgauge.core.times import LONG_AGO, format_duration
from softgauge.fitting import FEWEST_TO_SPLIT
from softgauge.fitting.data.inputs import make_wiring
from softgauge.fitting.rules import without_idle_rules
from softgauge.fitting.settings import Settings, make_settings
from softgauge.historian.options import ReadOptions
from softgauge.historian.read import Sources
from softgauge.history.reading import History, StateFolder
from softgauge.history.scoring import clock_of, latest_track_record, results_of
from softgauge.history.timebase import TimeBase
from softgauge.jobs.fit import save_fit
from softgauge.jobs.folder import claim, fingerprint_of
from softgauge.jobs.read import read_requested
from softgauge.jobs.requests import RetrainRequest
from softgauge.report.files import TEST, read_scored
from softgauge.report.tables import score_table
from softgauge.sensor.sensor import Sensor
from softgauge.sensor.storage import StoredSensor, read_stored

_COMPARED_SAMPLES = 50_000
"""A comparison replays only so many of the latest samples, since the operator page waits for it."""


@dataclass(frozen=True)
class Retrained:
    """A challenger, and how it compares with the sensor in service."""

    verdict: str
    test: Scoreboard | None
    """Both sensors' estimates of the lab results that neither learned from, if there are any."""
    since: str | None
    """The time of the first of those results."""
    folder: Path
    """Where the challenger and its report are."""
    challenger: Sensor


def run(request: RetrainRequest, progress: Progress) -> Retrained:
    """Fit the challenger in the state folder, in place of any earlier one. Nothing is swapped."""
    state = StateFolder.of(Path(request.sensor), request.state)
    with state.reading_with_sensor() as (history, clock, champion):
        sources = _stored_sources(history, champion, clock)
        maintenance = list(map(clock.text, history.maintenance(champion)))
        results = results_of(history.labs(), champion.unit)
    given = request.training.model_dump(exclude_unset=True)
    if request.data or request.lab or request.reading.given():
        sources = _given_sources(request, champion, sources, results, progress)
    else:
        given |= {"start": request.start, "end": request.end}
    count = len(sources.lab or ())
    if sources.lab is not None and count < FEWEST_TO_SPLIT:
        raise UserError(
            f"The history has {count} lab results among its samples, and a fit needs {FEWEST_TO_SPLIT}.",
            "Enter more, or fit on a historian export.",
        )
    settings = _settings_for_history(champion, sources, maintenance=maintenance, **given)
    with claim(state.challenger, fingerprint_of(sources, settings), overwrite=True) as folder:
        fit = folder.resume(lambda: fit_sensor(sources, settings, folder.journal, progress))
        save_fit(fit, folder)
        outcome = _compare_with_champion(state, read_stored(folder.path), "challenger")
    return Retrained(*outcome, folder.path, fit.sensor)


def comparison(state: StateFolder, candidate: StoredSensor, name: str) -> dict[str, Any]:
    """A candidate against the champion, for the operator page.

    It is worked out afresh each time, since results come and are withdrawn.
    """
    verdict, test, since = _compare_with_champion(state, candidate, name)
    return {"verdict": verdict, "since": since, "table": test and asdict(score_table(test))}


def _compare_with_champion(
    state: StateFolder, stored: StoredSensor, name: str
) -> tuple[str, Scoreboard | None, str | None]:
    """The `verdict`, `test` and `since` of `Retrained`.

    The candidate is replayed over the history. The champion is scored on what it estimated at the time.
    """
    with state.reading_with_sensor() as (history, clock, champion):
        record = latest_track_record(champion, history)
        display_clock = clock_of(history, champion)
        sources = _stored_sources(history, champion, clock, history.sample_time(_COMPARED_SAMPLES))
        candidate = clock.adopt(stored.unpack(Sensor))
        candidate = replace(candidate, maintenance=history.maintenance(candidate))
    for tag in candidate.tags:
        if not match_tag(tag, sources.samples.tags):
            return f"The two cannot be compared, since the history does not hold {tag}.", None, None
    try:
        settings = _settings_for_history(candidate, sources, maintenance=[])
        candidate = replace(candidate, settings=settings.for_storage())
        # Its fit's earlier test periods are left out: their sensors had only a part of a short history.
        candidate_test = unseen_results(candidate, read_scored(stored.path.parent, candidate, TEST), sources)
        served = record.test and record.test.judged
        champion_test = served and served.only(served.measured.sampled > learned_until(champion))
        contest = compare_sensors(
            {"in service": champion_test, name: candidate_test},
            record.verdict.with_lab,
            display_clock,
            titles={"in service": "the sensor in service", name: f"the {name}"},
        )
    except UserError as error:
        return str(error), None, None
    return contest.text, contest.test, clock.text(int(contest.test.measured.sampled[0]))


def _stored_sources(history: History, champion: Sensor, clock: TimeBase, after: int = LONG_AGO) -> Sources:
    """The history's samples after a time, and the lab results among them, as if read from an export."""
    tags = tuple(history.fact("tags"))
    no_rows = Block(np.zeros(0, np.int64), np.zeros((0, len(tags))))
    block = Block.joined(no_rows, *history.samples(after))
    origin = champion.origin
    samples = Samples(
        block,
        tags,
        bool(clock.utc),
        zone=clock.zone,
        on_change=origin.on_change,
        units=origin.units,
        states={tag: names for tag, names in origin.states.items() if tag in tags},
    )
    reading = ReadOptions(
        timezone=clock.zone,
        period=format_duration(champion.period),
        composite=format_duration(origin.lab_span),
    )
    # Rejected results are among these: one that was far from a drifted estimate may be true, and a fit
    # screens for gross errors itself.
    labs = history.labs(*block.times[[0, -1]].tolist()) if len(block) else []
    return Sources(samples, reading, None if champion.is_metered else results_of(labs, champion.unit))


def _given_sources(
    request: RetrainRequest, champion: Sensor, stored: Sources, results: LabResults, progress: Progress
) -> Sources:
    """The request's data in place of the `stored` samples. Unless it brings results, the history's count.

    Only the stored tags are kept, since the comparison replays the challenger on those.
    """
    saved = stored.reading.only(["timezone"]).over(champion.reading)
    given = read_requested(request, champion.target, saved, progress)
    samples = given.samples
    require_times(samples)
    if samples.utc != stored.samples.utc:
        raise UserError(
            "Of the data and the history, only one has a time zone, so their times cannot be matched."
        )
    tags = tuple(tag for tag in samples.tags if match_tag(tag, [*stored.samples.tags, champion.target]))
    states = {tag: names for tag, names in samples.states.items() if tag in tags}
    lab = given.lab
    if lab is None and not (match_tag(champion.target, tags) or champion.is_metered):
        first, last = samples.block.times[[0, -1]]
        lab = results[(first <= results.sampled) & (results.sampled <= last)]
    samples = replace(samples, block=samples.select(tags), tags=tags, states=states)
    return Sources(samples, given.reading.over(stored.reading), lab)


def _settings_for_history(sensor: Sensor, sources: Sources, **changes: Any) -> Settings:
    """A sensor's settings, less those that refer to its training data or to tags that are not stored."""
    values = {key: value for key, value in sensor.settings.items() if key not in ("start", "end", "skip")}
    values["derived"] = {
        name: text
        for name, text in values.get("derived", {}).items()
        if name in sensor.cleaner.wiring.derived
    }
    tags = [*sources.samples.tags, *values["derived"]]
    for key in "inputs", "exclude":
        values[key] = [name for name in values.get(key, ()) if match_tag(name, tags)]
    pump = values.get("pump")
    if pump and not all(match_tag(pump[key], tags) for key in ("current", "speed", "flow")):
        del values["pump"]
    try:
        parse_expression(values.get("valid", ""), [*tags, sensor.target], sources.samples.states)
    except UserError:
        values.pop("valid", None)
    settings = make_settings(None, values | changes)
    wiring = make_wiring(sources.samples, sensor.target, settings, metered=sensor.is_metered)
    return without_idle_rules(settings, wiring)
