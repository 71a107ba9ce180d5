"""Fit a challenger on exports or a served history, and compare it with the current version, the champion."""

import time
from collections.abc import Sequence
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
from softgauge.core.words import Clock
from softgauge.fitting import FEWEST_TO_SPLIT
from softgauge.fitting.data.inputs import make_wiring
from softgauge.fitting.data.stops import is_always
from softgauge.fitting.rules import without_idle_rules
from softgauge.fitting.settings import Settings, make_settings
from softgauge.historian.options import ReadOptions
from softgauge.historian.read import Sources
from softgauge.history.reading import History, StateFolder
from softgauge.history.scoring import clock_of, latest_track_record, results_of
from softgauge.history.timebase import TimeBase
from softgauge.jobs.folder import claim, fingerprint_of
from softgauge.jobs.read import names_of, read_requested
from softgauge.jobs.requests import RetrainRequest
from softgauge.report.files import TEST, read_scored, write_report
from softgauge.report.summary import summarise
from softgauge.report.tables import score_table
from softgauge.sensor.sensor import Sensor
from softgauge.sensor.storage import StoredSensor
from softgauge.sensor.version_log import Version
from softgauge.sensor.versions import signed

Outcome = tuple[str, Scoreboard | None, str | None]
"""The `verdict`, `test` and `since` of `Retrained`."""

_OF_THE_PLANT = ("derived", "exclude", "skip", "valid")
"""Settings that a challenger passes on whole to the next, even where its own data gave them nothing to do."""
_COMPARED_SAMPLES = 50_000
"""A comparison replays only so many of the latest samples, since the operator page waits for it."""


@dataclass(frozen=True)
class Retrained:
    """A challenger, and how it compares with the current version."""

    verdict: str
    test: Scoreboard | None
    """Both sensors' estimates of the lab results that neither learned from, if there are any."""
    since: str | None
    """The time of the first of those results."""
    folder: Path
    """Where the challenger and its report are."""
    challenger: Sensor


def run(request: RetrainRequest, progress: Progress) -> Retrained:
    """Fit the challenger, and add it to the sensor's versions. Nothing is swapped."""
    state = StateFolder.of(Path(request.sensor), request.state)
    versions = state.versions
    log = versions.settle(must_write=True)
    champion = versions.read(log.promotions[-1].id)
    old = champion.unpack(Sensor)
    sources, settings = _to_learn_from(request, state, old, progress)
    sources = replace(sources, reading=_with_saved_answers(sources.reading, old.origin.reading))
    with claim(versions.store / "retraining", fingerprint_of(sources, settings), overwrite=True) as folder:
        fit = folder.resume(lambda: fit_sensor(sources, settings, folder.journal, progress))
        inherited = {key: old.settings[key] for key in _OF_THE_PLANT if old.settings.get(key)}
        new = replace(fit.sensor, settings={**fit.sensor.settings, **inherited})
        kept_in = versions.keep(StoredSensor.of(new))
        challenger = versions.read(kept_in.name)
        if challenger.id not in log.ids:
            write_report(summarise(fit.assessment, fit), kept_in)
        if request.data:
            outcome = _compare_on_exports(champion, challenger, sources)
        else:
            outcome = _compare_with_champion(state, challenger, "challenger")
        files = names_of(request) if request.data else ("the served history",)
        versions.add_challenger(
            Version(
                challenger.id, "retrain", time.time_ns(), signed(request.by), files, champion.id, outcome[0]
            )
        )
        folder.record(finished=True)
    return Retrained(*outcome, kept_in, new)


def _to_learn_from(
    request: RetrainRequest, state: StateFolder, champion: Sensor, progress: Progress
) -> tuple[Sources, Settings]:
    """The challenger's data and settings."""
    given = request.training.model_dump(exclude_unset=True)
    if not _has_samples(state):
        if not request.data:
            raise UserError(
                f"{state.path} holds no history.",
                "Name the exports to learn from, after the folder.",
                "Or use the folder and the `state=` that the service runs with.",
            )
        sources = read_requested(request, champion.target, champion.reading, progress)
        return sources, _settings_for_exports(champion, sources, **given)

    with state.reading_with_sensor() as (history, clock, _):
        champion = clock.adopt(champion)
        sources = _stored_sources(history, champion, clock)
        given["maintenance"] = list(map(clock.text, history.maintenance(champion)))
        results = results_of(history.labs(), champion.unit)
    stored_tags = sources.samples.tags
    if request.data or request.lab or request.reading.given():
        sources = _given_sources(request, champion, sources, results, progress)
        given["skip"] = champion.settings.get("skip", ())
    else:
        given |= {"start": request.start, "end": request.end}
    count = len(sources.lab or ())
    if sources.lab is not None and count < FEWEST_TO_SPLIT and not request.lab:
        raise UserError(
            f"The history has {count} lab results among its samples, and a fit needs {FEWEST_TO_SPLIT}.",
            "Enter more, or give historian exports with `lab=`.",
        )
    unstored = [tag for tag in sources.samples.tags if not match_tag(tag, [*stored_tags, champion.target])]
    return sources, _settings_for_history(champion, sources, unstored, **given)


def _with_saved_answers(reading: ReadOptions, saved: ReadOptions) -> ReadOptions:
    """So that the challenger reads every file that the champion could."""
    return reading.over(saved).model_copy(update={"per_file": saved.per_file | reading.per_file})


def _has_samples(state: StateFolder) -> bool:
    if not state.has_history:
        return False
    with state.reading() as history:
        return history.sample_time() > LONG_AGO


def _compare_on_exports(champion: StoredSensor, challenger: StoredSensor, sources: Sources) -> Outcome:
    """Each is scored on its own fit's test, and on any later results in `sources`."""
    old = champion.unpack(Sensor)
    new = challenger.unpack(Sensor)
    clock = Clock.of(sources.samples, new.period)
    try:
        tests = {
            name: unseen_results(sensor, read_scored(stored.path.parent, sensor, TEST), sources)
            for name, stored, sensor in (("current", champion, old), ("challenger", challenger, new))
        }
        titles = {"current": "the current sensor", "challenger": "the challenger"}
        with_lab = old.verdict.with_lab or new.verdict.with_lab
        contest = compare_sensors(tests, with_lab, clock, learned_until(old), titles)
    except UserError as error:
        return str(error), None, None
    since = int(contest.test.measured.sampled[0])
    return contest.text, contest.test, TimeBase(sources.samples.zone, sources.samples.utc).text(since)


def comparison(state: StateFolder, candidate: StoredSensor, name: str) -> dict[str, Any]:
    """A candidate against the champion, for the operator page.

    It is worked out afresh each time, since results come and are withdrawn.
    """
    verdict, test, since = _compare_with_champion(state, candidate, name)
    return {"verdict": verdict, "since": since, "table": test and asdict(score_table(test))}


def _compare_with_champion(state: StateFolder, stored: StoredSensor, name: str) -> Outcome:
    """The candidate is replayed over the history. The champion is scored on what it estimated at the time."""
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

    The service reads only the stored tags. Others are kept only to give the results, or say which count.
    """
    saved = stored.reading.only(["timezone"]).over(champion.reading)
    given = read_requested(request, champion.target, saved, progress)
    samples = given.samples
    require_times(samples)
    if samples.utc != stored.samples.utc:
        raise UserError(
            "Of the data and the history, only one has a time zone, so their times cannot be matched."
        )
    target_tags = _target_tags(champion, samples)
    valid_tags = _tags_in(champion.settings.get("valid"), champion, samples)
    wanted = [*stored.samples.tags, *target_tags, *valid_tags]
    tags = tuple(tag for tag in samples.tags if match_tag(tag, wanted))
    states = {tag: names for tag, names in samples.states.items() if tag in tags}
    lab = given.lab
    if lab is None and not (target_tags or champion.is_metered):
        first, last = samples.block.times[[0, -1]]
        lab = results[(first <= results.sampled) & (results.sampled <= last)]
    samples = replace(samples, block=samples.select(tags), tags=tags, states=states)
    return Sources(samples, given.reading.over(stored.reading), lab)


def _target_tags(sensor: Sensor, samples: Samples) -> Sequence[str]:
    """The target's own tag, or those that it is derived from. Empty if the samples lack one."""
    if match_tag(sensor.target, samples.tags):
        return [sensor.target]
    derived = sensor.settings.get("derived", {})
    return _tags_in(derived.get(match_tag(sensor.target, derived)), sensor, samples)


def _tags_in(text: str | None, sensor: Sensor, samples: Samples) -> Sequence[str]:
    """The tags of an expression in a sensor's settings. Empty if the samples lack one."""
    known = [*samples.tags, *sensor.cleaner.wiring.derived, sensor.target]
    try:
        return parse_expression(text or "", known, samples.states, slurry=True).tags
    except UserError:
        return ()


def _settings_for_exports(sensor: Sensor, sources: Sources, **changes: Any) -> Settings:
    """A sensor's settings, less the span of its training data. A tag that was left out need not be there."""
    values = {key: value for key, value in sensor.settings.items() if key not in ("start", "end")}
    tags = [*sources.samples.tags, *values.get("derived", ())]
    if sources.lab is None and not match_tag(sensor.target, tags):
        raise UserError(f"The data has no {sensor.target!r} to learn from.", "Give its results with `lab=`.")
    values["exclude"] = [name for name in values.get("exclude", ()) if match_tag(name, tags)]
    return make_settings(None, values | changes)


def _settings_for_history(
    sensor: Sensor, sources: Sources, unstored: Sequence[str] = (), **changes: Any
) -> Settings:
    """A sensor's settings, less those about its training data or absent tags. No input is `unstored`."""
    values = {key: value for key, value in sensor.settings.items() if key not in ("start", "end", "skip")}
    derives_target = sources.lab is None and not match_tag(sensor.target, sources.samples.tags)
    values["derived"] = {
        name: text
        for name, text in values.get("derived", {}).items()
        if name in sensor.cleaner.wiring.derived or (derives_target and match_tag(name, [sensor.target]))
    }
    tags = [*sources.samples.tags, *values["derived"]]
    for key in "inputs", "exclude":
        values[key] = [name for name in values.get(key, ()) if match_tag(name, tags)]
    values["exclude"] += [tag for tag in unstored if not match_tag(tag, values["exclude"])]
    pump = values.get("pump")
    if pump and not all(match_tag(pump[key], tags) for key in ("current", "speed", "flow")):
        del values["pump"]
    if not (is_always(values.get("valid")) or _tags_in(values.get("valid"), sensor, sources.samples)):
        values.pop("valid", None)
    settings = make_settings(None, values | changes)
    wiring = make_wiring(sources.samples, sensor.target, settings, metered=sensor.is_metered)
    return without_idle_rules(settings, wiring)
