"""What the jobs find in the workspace's data, and what is wrong in its choices."""

import re
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import copy
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from softgauge.assessment.tested_fit import first_fit
from softgauge.clean.expression import Expression, parse_expression
from softgauge.core.arrays import Ints, true_runs
from softgauge.core.errors import UserError
from softgauge.core.samples import Samples, find_tag, match_tag
from softgauge.core.times import NEVER, parse_duration
from softgauge.core.words import Clock
from softgauge.fitting.data.dataset import make_dataset
from softgauge.fitting.data.inspection import Inspection, TargetInspection, inspect_samples, inspect_target
from softgauge.fitting.recipes import recipe_for
from softgauge.fitting.settings import Effort, Settings
from softgauge.historian.read import Sources, read_settled
from softgauge.jobs import predict
from softgauge.jobs.prediction import Prediction
from softgauge.jobs.read import with_lab
from softgauge.jobs.requests import PredictRequest
from softgauge.report.inspection import clock_of
from softgauge.workbench.controls import CHOICES, DERIVED, Control, read_number
from softgauge.workbench.data_files import DataFiles
from softgauge.workbench.fetching import Fetching
from softgauge.workbench.files import UserFile
from softgauge.workbench.fits import StoredFit
from softgauge.workbench.workspace import Workspace

Result = TypeVar("Result")
_DECIDE_STOPS = {"target", "running", "derived", "inputs", "exclude", "formula", "constants", "pump"}
"""The settings that bear on when the plant counts as stopped."""


class Workbench(Workspace):
    """The workspace of a running workbench. Each finding is cached until its files or settings change."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self.fetching = Fetching()
        self._cache: dict[str, tuple[object, Any]] = {}
        self._locks: dict[str, threading.Lock] = defaultdict(threading.Lock)

    def exports(self) -> Sources:
        """The training exports, without lab results."""

        def read() -> Sources:
            files = self.training.of("exports")
            if not files:
                raise UserError("There is no data yet.", "Add a file under `data=`.")
            return Sources(*read_settled([file.path for file in files], self.training.reading(files)))

        return self._cached("exports", self._exports_key(), read)

    def inspection(self) -> Inspection:
        """The exports' period, gaps and tag health."""

        def inspect() -> Inspection:
            exports = self.exports()
            return inspect_samples(exports.samples, exports.reading.period)

        return self._cached("inspection", self._exports_key(), inspect)

    def clock(self) -> Clock:
        return clock_of(self.inspection())

    def sources(self) -> Sources:
        """The exports, with the lab's results for the target."""

        def read() -> Sources:
            exports = self.exports()
            target = self.target
            request = self.training.request(target)
            return with_lab(exports, request.lab, target, request.reading)

        return self._cached("sources", self._sources_key(), read)

    def check_choices(self) -> TargetInspection:
        """What a fit would make of the target. Raises the first mistake that a fit would meet."""
        key = self._sources_key()
        sources = self.sources()
        for (name, row), text in self.mistakes().items():
            raise UserError(text, place=f"`{name}=`" if row is None else f"`{name}=`, row {row + 1}")
        settings = self.settings()

        def inspect() -> TargetInspection:
            inspection = inspect_target(sources, settings)
            recipe = recipe_for(settings)
            if (
                inspection.test_from == NEVER
            ):  # Such a fit searches nothing, so trying it is the quickest check.
                first_fit(make_dataset(sources, settings, recipe.split.test), settings, recipe)
            return inspection

        # How hard a fit searches makes no difference here.
        return self._cached(
            "target", (key, settings.model_dump_json(exclude={*Effort.model_fields})), inspect
        )

    def stops(self) -> Ints:
        """Starts and ends [stops, 2], found over all rows so that leaving a span out costs no new search."""
        key = self._sources_key()
        sources = self.sources()
        settings = Settings(**self.settings().model_dump(include=_DECIDE_STOPS))

        def find() -> Ints:
            rows = make_dataset(sources, settings, recipe_for(settings).split.test).rows
            starts, ends = true_runs(rows.stopped).T
            return np.column_stack([rows.times[starts], rows.times[ends - 1] + self.inspection().period])

        return self._cached("stops", (key, settings), find)

    def estimates(self, fit: StoredFit) -> Prediction:
        """A fit's estimates for the new export."""
        if not self.new.of("exports"):
            raise UserError("Add a file under `data=` first.")

        def estimate() -> Prediction:
            files = self.new.request(fit.target, fit.sensor.reading)
            return predict.run(
                PredictRequest.of(sensor=fit.sensor, data=files.data, lab=files.lab, **files.reading.given())
            )

        return self._cached("estimates", (fit.sensor_id, _key(self.new, self.new.all, fit.target)), estimate)

    def mistakes(self) -> dict[tuple[str, int | None], str]:
        """What is wrong in Define's numbers and rows, by the control's name and the row."""
        choices = self.choices()
        samples = self.exports().samples
        tags = [*samples.tags, *(name for name, _ in DERIVED.cells(choices))]
        mistakes = {}
        for control in CHOICES:
            rows: dict[int | None, list[str]] = {}
            if control.columns:
                rows.update(enumerate(control.cells(choices)))
            elif control.kind == "number" and control.text(choices):
                rows[None] = [control.text(choices)]
            for row, cells in rows.items():
                try:
                    for field, text in zip(control.columns or [control], cells, strict=True):
                        _check_field(field, text, tags)
                    # A derived tag may use only those above it.
                    usable = tags[: len(samples.tags) + (row or 0)] if control is DERIVED else tags
                    _check_row(control.name, cells, usable, samples, self.target)
                except UserError as error:
                    mistakes[control.name, row] = str(error)
        return mistakes

    def derived_tags(self) -> dict[str, Expression]:
        """The derived tags that have no mistake, in order."""
        samples = self.exports().samples
        derived: dict[str, Expression] = {}
        for name, text in DERIVED.cells(self.choices()):
            tags = [*samples.tags, *derived]
            with suppress(UserError):
                _check_name(name, tags)
                derived[name] = parse_expression(text, tags, samples.states)
        return derived

    def _exports_key(self) -> object:
        return _key(self.training, self.training.of("exports"))

    def _sources_key(self) -> object:
        return _key(self.training, self.training.all, self.target)

    def _cached(self, name: str, key: object, work: Callable[[], Result]) -> Result:
        """The work's result or its `UserError`, done anew if the key differs from the last one of that name.

        Requests that want the same thing at once wait for the first. The key must be taken before anything
        that the work uses, so that a change in between makes the work be done again.
        """
        with self._locks[name]:
            if name not in self._cache or self._cache[name][0] != key:
                self._cache.pop(name, None)  # Two large tables may not fit in memory.
                try:
                    self._cache[name] = key, work()
                except UserError as error:  # It took as long to find, and each zoom would ask again.
                    self._cache[name] = key, error.with_traceback(None)
            outcome = self._cache[name][1]
        if isinstance(outcome, UserError):
            raise copy(outcome)
        return outcome


def _key(area: DataFiles, files: list[UserFile], target: str = "") -> object:
    """All that reading these files depends on."""
    return target, area.reading(files, target), area.file_answers(files, target)


def _check_field(field: Control, text: str, tags: Sequence[str]) -> None:
    if field.choices and text not in field.choices:
        raise UserError(f"Choose {' or '.join(field.choices)}.")
    if not text:
        if not field.default:
            raise UserError(f"Fill in the {field.label.lower()}.")
    elif field.kind == "number":
        read_number(text)
    elif field.kind == "duration":
        parse_duration(text)
    elif field.kind == "tag":
        find_tag(text, tags)


def _check_row(
    setting: str, cells: Sequence[str], tags: Sequence[str], samples: Samples, target: str
) -> None:
    """Check what a row's fields mean together, once each is sound by itself."""
    match setting, *cells:
        case "derived", name, calculation:
            _check_name(name, tags)
            try:
                parse_expression(calculation, tags, samples.states, slurry=bool(match_tag(name, [target])))
            except UserError:
                # This raises again, unless decimal commas were all that was wrong.
                parse_expression(re.sub(r"(?<=\d),(?=\d)", ".", calculation), tags, samples.states)
                raise UserError("In a calculation, write decimals with a point, like 2.7.") from None
        case "constants", name, _, spread:
            _check_name(name, tags)
            if spread and read_number(spread) < 0:
                raise UserError("Give or take cannot be below zero.")
        case "dead_times", _, shortest, longest:
            if longest and parse_duration(longest) < parse_duration(shortest):
                raise UserError("Put the shorter time first.")


def _check_name(name: str, tags: Sequence[str]) -> None:
    """Check the name of a new derived tag or constant."""
    if not name:
        raise UserError("Fill in the name.")
    if match_tag(name, tags):
        raise UserError(f"There is a tag {name!r} already.", "Choose another name.")
    if name in Settings.model_fields:
        raise UserError(f"{name!r} is the name of a setting.", "Choose another.")
