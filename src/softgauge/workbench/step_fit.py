"""Steps 3 and 4. Define saves the choices as they are typed. Fit starts, watches and compares fits."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any, Literal

from fastapi.responses import Response

from softgauge.assessment.assessment import learned_until, unseen_results
from softgauge.assessment.scores import Scoreboard
from softgauge.assessment.verdict import compare_sensors
from softgauge.core.errors import Question, UserError
from softgauge.core.settings import flag_of
from softgauge.core.text import listed
from softgauge.core.times import NEVER
from softgauge.core.words import Clock, value_text
from softgauge.jobs.read import read_requested
from softgauge.report.files import EARLIER, TEST, read_scored
from softgauge.report.tables import score_table
from softgauge.workbench.controls import CHOICES, DERIVED, TAG_LISTS, Table, enter, label_of
from softgauge.workbench.files import EDITING
from softgauge.workbench.fits import STARTING, StoredFit, start_fit, stored_fits
from softgauge.workbench.pages import Bench, Posted, command_line, field, get, go_to, post, refusal, render
from softgauge.workbench.serving import Service
from softgauge.workbench.workspace import Workspace


@get("/define")
def define_page(bench: Bench) -> Response:
    """The form with all the choices."""
    samples = bench.exports().samples
    with EDITING:
        choices = bench.choices()
        revision = bench.revision
    ticked = {control.name: control.text(choices).splitlines() for control in TAG_LISTS}
    tags = [*(name for name, _ in DERIVED.cells(choices)), *samples.tags]
    return render(bench, "define.html", choices=choices, revision=revision, tags=tags, ticked=ticked)


@post("/define", response_model=None)
def save_choices(bench: Bench, form: Posted) -> Response | None:
    """Save the controls that were posted, unless the page showed older choices than the folder has."""
    with EDITING:
        if field(form, "revision") not in ("", bench.revision):
            stale = UserError(
                "The choices had been changed elsewhere.", "Here they are now; make yours again."
            )
            return refusal(bench, stale, status=409)
        if "target" in form:
            bench.set_target(field(form, "target"))
            del form["target"]
        with bench.choosing() as choices:
            enter(choices, CHOICES, form)
    return None


@post("/define/bring_back")
def bring_back(bench: Bench, form: Posted) -> None:
    """Use the choices that were set aside with another target."""
    with bench.choosing() as choices:
        bench.bring_back(field(form, "from"), choices)


@get("/define/check")
def check(bench: Bench) -> Response:
    """What a fit would do, less the notes on reading, which the page Data has."""
    inspection = bench.check_choices()
    sources = bench.sources()
    about_reading = *sources.samples.notes, *(sources.lab.notes if sources.lab else ())
    return render(
        bench,
        "define.html#check",
        inspection=inspection,
        is_tested=inspection.test_from != NEVER,
        notes=[note for note in inspection.notes if note not in about_reading],
    )


@get("/define/file")
def file_and_command(bench: Bench) -> Response:
    """The choices as their TOML file, and the command that would make the same fit."""
    try:
        command = command_line(*fit_command(bench))
    except UserError:  # The check asks what is still open.
        command = ""
    return render(bench, "define.html#file", command=command)


def fit_command(workspace: Workspace) -> Iterator[str]:
    """The words of that command, to be run in the folder. No file takes the reading options."""
    request = workspace.training.request(workspace.target)
    options = request.reading.given()
    per_file = options.pop("per_file", {})
    yield from ("softgauge", "fit", *map(workspace.short_path, request.data))
    yield from _flags({"lab": list(map(workspace.short_path, request.lab))} | options)
    for path, answers in per_file.items():
        yield from _flags({"per_file": path} | answers)
    yield from ("--config", workspace.short_path(workspace.config.path), "--out", "sensor")


def _flags(options: Table) -> Iterator[str]:
    for name, value in options.items():
        if isinstance(value, bool):
            yield flag_of(name).split("/")[0 if value else 1]
        else:
            for item in value if isinstance(value, list | tuple) else [value]:
                yield from (flag_of(name), str(item))


@get("/fit")
def fit_page(bench: Bench) -> Response:
    """The page that holds the list of fits."""
    return render(bench, "fit.html")


@get("/fit/list")
def list_fits(bench: Bench) -> Response:
    """Every fit, with its state and what changed from the one before."""
    with STARTING:
        fits = stored_fits(bench)
        states = [fit.state for fit in fits]  # Each is cached here, while none can start.
    changes = {new.number: _changes(old, new) for new, old in pairwise(fits)}
    services = list(map(Service, fits))
    return render(
        bench, "fit.html#listing", fits=fits, running="running" in states, changes=changes, services=services
    )


@post("/fit/start")
def start(bench: Bench) -> Response:
    """Start a fit. A mistake is named now, and not kept as a failed fit."""
    bench.check_choices()
    start_fit(bench)
    return go_to("/fit")


@post("/fit/{number}/equation")
def start_equation(bench: Bench, number: int) -> Response:
    """Fit an equation to an earlier fit's files and choices."""
    StoredFit(bench, number).repeat_with("equation")
    return go_to("/fit")


@post("/fit/{number}/{action}")
def cancel_or_resume(bench: Bench, number: int, action: Literal["cancel", "resume"]) -> None:
    """Cancel a running fit, or resume an unfinished one."""
    fit = StoredFit(bench, number)
    if action == "cancel" and fit.state == "running":
        fit.cancel()
    elif action == "resume" and fit.state != "done":
        fit.resume()


@get("/fit/compare")
def compare(bench: Bench, one: int, other: int) -> Response:
    """Two fits on the same results, which neither had learned from.

    A saved sensor went on to learn from its test period, so its stored test is used for that. The one that
    stopped learning first is also run on today's files, for the results that came after.
    """
    if one == other:
        raise UserError("Choose two different fits.")
    fits = StoredFit(bench, one), StoredFit(bench, other)
    tests: dict[str, Scoreboard | None] = {f"fit {fit.number}": _stored_test(fit) for fit in fits}
    older, newer = sorted(fits, key=lambda fit: learned_until(fit.sensor))
    if older.sensor.target != newer.sensor.target:
        raise UserError(f"Fits {one} and {other} have different targets.")
    if older.sensor.horizon != newer.sensor.horizon:
        raise UserError(f"Fits {one} and {other} do not look equally far ahead.")
    since = learned_until(older.sensor)
    if since < learned_until(newer.sensor):
        try:
            sources = read_requested(
                bench.training.request(older.target), older.sensor.target, older.sensor.reading
            )
        except Question as question:  # Its buttons would answer for today's target, which may be another.
            raise UserError(question.finding, *question.remedies, place=question.place) from None
        name = f"fit {older.number}"
        tests[name] = unseen_results(older.sensor, tests[name], sources)
    origin = newer.sensor.origin
    row_interval = None if newer.sensor.learner.trained else origin.sample_interval
    clock = Clock(origin.utc, newer.sensor.period, row_interval, origin.reading.timezone)
    contest = compare_sensors(tests, any(fit.sensor.verdict.with_lab for fit in fits), clock, since)
    return render(bench, "fit.html#compared", verdict=contest.text, table=score_table(contest.test))


def _stored_test(fit: StoredFit) -> Scoreboard:
    test = fit.state == "done" and read_scored(fit.sensor_folder, fit.sensor, EARLIER, TEST)
    if not test:
        raise UserError(f"Fit {fit.number} has not been tested, so it cannot be compared.")
    return test


def _changes(old: StoredFit, new: StoredFit) -> str:
    """A sentence on how a fit's files and choices differ from an earlier one's."""
    before = _files_of(old)
    after = _files_of(new)
    in_both = [name for name in after if name in before]
    files = {
        "Added": [name for name in after if name not in before],
        "Removed": [name for name in before if name not in after],
        "New data in": [name for name in in_both if before[name][0] != after[name][0]],
        "Other answers for": [name for name in in_both if before[name][1] != after[name][1]],
    }
    changes = [f"{words} {listed(names)}" for words, names in files.items() if names]
    old_choices = old.config.read()
    new_choices = new.config.read()
    for key in old_choices | new_choices:
        if old_choices.get(key) != new_choices.get(key):
            changes.append(f"{label_of(key)}: {_choice_text(new_choices.get(key, 'the default'))}")
    if not changes:
        return f"The same files and choices as fit {old.number}."
    return f"Changed from fit {old.number}: {'; '.join(changes)}."


def _files_of(fit: StoredFit) -> dict[str, tuple[str, Table]]:
    """Each file's digest and the answers that it was read with, by its name."""
    shared = dict(fit.asked["reading"])
    per_file = shared.pop("per_file", {})
    files = {}
    for path, digest in fit.asked["contents"].items():
        *_, kind, name = path.split("/")
        files[name] = digest, shared | per_file.get(f"{kind}/{name}", {})
    return files


def _choice_text(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key} {value_text(item)}" for key, item in value.items())
    return ", ".join(map(str, value)) if isinstance(value, list) else value_text(value)
