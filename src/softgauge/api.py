"""The main jobs, from files or frames to a sensor and its report. The command line calls these."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from softgauge.fitting.dataset import Sources, make_dataset
from softgauge.fitting.fit import fit_dataset, fit_sensor
from softgauge.fitting.folder import claim, describe_job
from softgauge.fitting.method import Progress, silent
from softgauge.fitting.recipes import recipe_for
from softgauge.fitting.settings import Settings, make_settings
from softgauge.historian.lab import read_lab
from softgauge.historian.options import ReadOptions
from softgauge.historian.read import read_samples, read_settled
from softgauge.historian.write import to_frame
from softgauge.report.files import write_report
from softgauge.report.summary import Summary, summarise
from softgauge.sensor.sensor import Data, Sensor, load
from softgauge.sensor.storage import DESCRIPTION
from softgauge.validation import validated


@dataclass(frozen=True)
class Written:
    sensor: Sensor
    summary: Summary | None
    """None when the folder already held this fit, finished."""
    resumed: bool


def read(data: Data, **options: Any) -> pd.DataFrame:
    """Historian exports as one frame: `time`, then a column per tag, with bad readings empty.

    The options are the reading flags of the command line: `sheet`, `encoding`, `day_first`, `decimal`,
    `timezone`, `period`, `time_column` and `query`. What was inferred is in the frame's `attrs["notes"]`.
    """
    samples = read_samples(data, validated(ReadOptions, options))
    frame = to_frame(samples)
    frame.attrs["notes"] = list(samples.notes)
    return frame


def fit(
    data: Data,
    target: str | None = None,
    *,
    out: str | PathLike[str] | None = None,
    lab: Data | None = None,
    config: str | PathLike[str] | None = None,
    overwrite: bool = False,
    **options: Any,
) -> Sensor:
    """Fit and test a sensor. With `out`, save it there with its report, resuming an unfinished fit.

    `data` and `lab` are frames or paths. The options are the keys of the TOML file, such as `exclude`,
    `running`, `recipe` and `budget` (`start` and `end` stand for `from` and `to`), and those of `read`.
    """
    reading = validated(
        ReadOptions, {key: options.pop(key) for key in ReadOptions.model_fields if key in options}
    )
    settings = make_settings(Path(config) if config else None, options | {"target": target})
    sources = read_sources(data, lab, settings.target, reading)
    if out is None:
        return fit_sensor(sources, settings).sensor
    return fit_into(Path(out), sources, settings, overwrite).sensor


def read_sources(
    data: Data, lab: Data | None, target: str, reading: ReadOptions, saved: ReadOptions | None = None
) -> Sources:
    samples, settled = read_settled(data, reading, saved)
    if lab is None:
        return Sources(samples, settled)
    return Sources(
        samples, settled, read_lab(lab, target, reading, utc=samples.utc, fallback=settled.over(saved))
    )


def fit_into(
    out: Path, sources: Sources, settings: Settings, overwrite: bool, progress: Progress = silent
) -> Written:
    recipe = recipe_for(settings)
    # Made first, so that a mistake is found before the folder is touched.
    dataset = make_dataset(sources, settings, recipe.split.test)
    with claim(out, describe_job(sources, settings), overwrite, DESCRIPTION, "report.html") as folder:
        if folder.finished:
            return Written(load(out), None, resumed=False)
        fitted = fit_dataset(sources, dataset, settings, recipe, folder.journal, progress)
        fitted.sensor.save(out)
        summary = summarise(fitted)
        write_report(summary, out)
        folder.record(finished=True)
        return Written(fitted.sensor, summary, folder.resumed)
