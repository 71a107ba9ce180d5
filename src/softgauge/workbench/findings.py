"""What the jobs find in the folder's data. Each result is kept until its files or settings change."""

import threading
from collections import defaultdict
from collections.abc import Callable
from copy import copy
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from softgauge.assessment.first_fit import first_fit
from softgauge.core.errors import Place, Question, UserError
from softgauge.core.runs import true_runs
from softgauge.core.signals import Ints
from softgauge.core.times import NEVER
from softgauge.fitting.data.dataset import make_dataset
from softgauge.fitting.data.inspection import Inspection, TargetInspection, inspect_samples, inspect_target
from softgauge.fitting.recipes import recipe_for
from softgauge.fitting.settings import Effort, Settings
from softgauge.historian.options import LAB_OPTIONS, ReadOptions, TableOptions
from softgauge.historian.read import Sources, read_settled
from softgauge.historian.sources.opening import open_table
from softgauge.historian.tables.assays import bare_numbers
from softgauge.historian.tables.numerals import holds_numbers
from softgauge.historian.tables.table import Reading, has_digits
from softgauge.historian.times.columns import find_times
from softgauge.jobs.read import with_lab
from softgauge.report.inspection import clock_of
from softgauge.report.words import Clock
from softgauge.workbench.controls import CHOICES
from softgauge.workbench.messages import blamed
from softgauge.workbench.workspace import Workspace

Result = TypeVar("Result")
_DECIDE_STOPS = {"target", "running", "derived", "inputs", "exclude", "formula", "constants", "pump"}


class Findings:
    def __init__(self, workspace: Workspace) -> None:
        self.workspace, self.files = workspace, workspace.training
        self._kept: dict[str, tuple[object, Any]] = {}
        self._locks: dict[str, threading.Lock] = defaultdict(threading.Lock)

    def exports(self) -> Sources:
        if not (paths := self.files.of("exports")):
            raise UserError("There is no data yet. Add a file under `data=`.")
        reading = self.files.reading().only(TableOptions.model_fields)
        return self._once("exports", self._exports_key(), lambda: Sources(*read_settled(paths, reading)))

    def inspection(self) -> Inspection:
        found = self.exports()
        return self._once(
            "inspection", self._exports_key(), lambda: inspect_samples(found.samples, found.reading.period)
        )

    def clock(self) -> Clock:
        return clock_of(self.inspection())

    def sources(self) -> Sources:
        """With the lab's results, which are read for a target."""
        found, lab, reading = self.exports(), self.files.of("lab"), self.files.reading()
        if not lab:
            return found
        if not (target := str(self.workspace.choices().get("target", ""))):
            raise self._which_results(reading)
        found = replace(found, reading=reading.over(found.reading))
        return self._once("sources", (self._key(), target), lambda: with_lab(found, lab, target, reading))

    def of_target(self) -> TargetInspection:
        sources, settings = self.sources(), self.workspace.settings()
        key = self._key(), settings.model_dump(exclude={*Effort.model_fields})

        def inspect() -> TargetInspection:
            found, recipe = inspect_target(sources, settings), recipe_for(settings)
            if found.test_from == NEVER:  # It has nothing to search, so trying it is the quickest check.
                first_fit(make_dataset(sources, settings, recipe.split.test), settings, recipe)
            return found

        try:
            return self._once("target", key, inspect)
        except UserError as error:
            raise blamed(error, CHOICES, self.workspace.choices()) from None

    def stops(self) -> Ints:
        """Starts and ends [stops, 2], over all the rows: leaving a span out then costs no new search."""
        sources, settings = self.sources(), self.workspace.settings()
        whole = Settings(**settings.model_dump(include=_DECIDE_STOPS))

        def find() -> Ints:
            rows = make_dataset(sources, whole, recipe_for(whole).split.test).rows
            starts, stops = true_runs(rows.stopped).T
            return np.column_stack([rows.times[starts], rows.times[stops - 1] + self.inspection().period])

        return self._once("stops", (self._key(), whole), find)

    def _which_results(self, reading: ReadOptions) -> Question:
        """The sheet's first lines, with its columns of numbers as the answers."""
        hints = Reading(reading.only(LAB_OPTIONS), reading)
        try:
            table = open_table(self.files.of("lab")[0], hints, "")
            about_time = find_times(table, hints)[1]
        except Question as question:
            return question
        names = [
            table.name(index)
            for index, column in enumerate(table.columns)
            if index not in about_time and has_digits(column).any() and holds_numbers(bare_numbers(column))
        ]
        spot = table.spot(0)
        return Question(
            f"{table.place}: which results should the sensor estimate? Type their name under `target=`.",
            Place(spot.source, names=spot.names, excerpt=spot.excerpt),
            {name: {"target": name} for name in names},
        )

    def _exports_key(self) -> object:
        return self.files.stamps("exports"), self.files.reading().only(TableOptions.model_fields).given()

    def _key(self) -> object:
        return self.files.stamps("exports", "lab"), self.files.reading().given()

    def _once(self, name: str, key: object, work: Callable[[], Result]) -> Result:
        """Requests that want the same thing at once wait for the first."""
        with self._locks[name]:
            if name not in self._kept or self._kept[name][0] != key:
                self._kept.pop(name, None)  # Two large tables may not fit in memory.
                try:
                    self._kept[name] = key, work()
                except UserError as error:  # It took as long to find, and each zoom would ask again.
                    self._kept[name] = key, error.with_traceback(None)
            if isinstance(found := self._kept[name][1], UserError):
                raise copy(found)
            return found
