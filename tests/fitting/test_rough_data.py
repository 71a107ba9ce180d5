"""Data as it really comes: logs of changes, off-grid and mistyped results, stray stamps and zones."""

import numpy as np
import pandas as pd
import pytest

from softgauge.assessment.assessment import evaluate_sensor
from softgauge.clean.cleaner import Cleaning, Flag
from softgauge.core.errors import UserError
from softgauge.core.times import NEVER
from softgauge.fitting.data.dataset import make_dataset
from softgauge.fitting.data.results import gross_errors
from softgauge.fitting.learning import Past
from softgauge.fitting.settings import Settings
from softgauge.historian.options import ReadOptions
from softgauge.jobs.read import read_sources
from tests import plants


def dataset(frame, lab=None, period=None, **settings):
    sources = read_sources([frame], () if lab is None else [lab], "density", ReadOptions(period=period))
    return make_dataset(sources, Settings(target="density", **settings), 0.15)


def change_log(frame):
    """Long rows, in which a tag has an entry only when its value changes."""
    long = frame.melt("time", var_name="tag")
    return long[long["value"] != long.groupby("tag")["value"].shift()].sort_values("time", kind="stable")


def test_a_skipped_span_still_sets_the_tags_that_changed_in_it():
    frame = plants.plant(400).assign(pump=np.where((np.arange(400) // 50) == 2, 0, 1))
    chosen = dataset(change_log(frame), running="pump", skip="2024-03-14 01:30/2024-03-14 02:39")
    assert len(chosen.measured.values) == 400 - 70


def test_a_log_of_changes_may_lack_a_tag_that_never_changed(plant_fit):
    rows = plant_fit.sensor.predict(change_log(plants.plant(100).drop(columns="level")))
    assert rows["reason"].iloc[-1] == "missing: level"


def test_a_result_is_paired_with_the_row_before_it():
    frame = plants.plant(240)
    lab = frame[["time", "density"]].assign(time=frame["time"] + pd.Timedelta(seconds=5))
    sensor = plants.fit(frame.drop(columns="density"), lab, test_only=True).sensor
    assert (sensor.predict(frame)["estimate"] - frame["density"])[20:].std() < 0.4


def test_a_longer_period_takes_one_value_of_the_target_per_row():
    frame = plants.plant(1001)
    assert dataset(frame, period="5min").measured.values.tolist() == frame["density"][::5].tolist()


def test_the_period_follows_the_fastest_tag():
    frame = plants.plant(900)
    slow = {f"assay {n}": frame["level"][::30] + n for n in range(8)}
    assert dataset(frame.assign(**slow)).grid.period == plants.MINUTE


@pytest.mark.parametrize(
    ("rows", "value", "are_slips"),
    [
        *[([7, 8], 310, True), ([5, 20, 40], 3.1, True), (range(10, 15), 9999, True)],
        *[(range(20, 29), 1.28, True), (range(20, 29), 1280, True)],
        *[(range(45, 60), 60, False), ([30], 65, True), (range(20, 45), 1.28, False)],
    ],
)
def test_slips_are_told_from_a_new_level(rows, value, are_slips):
    values = 31 + np.random.default_rng(0).uniform(-3, 3, 60)
    values[rows] = value
    for unit in values, 1000 + 8 * values:
        assert np.flatnonzero(gross_errors(unit)).tolist() == list(rows) * are_slips


def test_a_long_tail_is_kept():
    assert gross_errors(np.random.default_rng(0).lognormal(0, 0.6, 2000)).mean() < 0.015


@pytest.mark.parametrize("stamp", ["1970-01-01", "2099-03-01"])
def test_a_stray_stamp_is_left_out(stamp):
    frame = plants.plant(200)
    frame.loc[50, "time"] = pd.Timestamp(stamp)
    chosen = dataset(frame)
    assert len(chosen.measured.values) == 199
    assert stamp in " ".join(chosen.notes)


@pytest.mark.parametrize("written", [lambda times: times, lambda times: times.astype(str)])
def test_a_typed_time_is_on_the_clock_that_the_data_was_written_in(written):
    frame = plants.plant(200)
    frame["time"] = written(frame["time"].dt.tz_localize("Australia/Perth"))
    assert len(dataset(frame, start="2024-03-14 01:00").measured.values) == 140


def test_a_typed_time_is_refused_where_the_offset_changes():
    times = pd.date_range("2025-10-26", periods=300, freq="1min", tz="Europe/Berlin")
    with pytest.raises(UserError, match="`timezone="):
        dataset(plants.plant(300).assign(time=times), start="2025-10-26 01:00")


def test_results_after_the_tags_end_are_not_the_test():
    frame = plants.plant(300)
    frame.loc[200:, ["current", "flow", "level"]] = np.nan
    assert dataset(frame).test_from == frame["time"][170].value


def test_evaluating_on_another_months_lab_sheet_says_so(plant_fit):
    frame = plants.plant(100)
    sources = read_sources([frame], [plants.later(frame)[["time", "density"]]], "density", ReadOptions())
    with pytest.raises(UserError, match="no value of 'density'"):
        evaluate_sensor(plant_fit.sensor, sources, plant_fit.assessment.settings)


def test_a_setting_typed_under_the_derived_table_is_refused():
    with pytest.raises(UserError, match="Move it above"):
        dataset(plants.plant(100), derived={"running": "flow > 1"})


def test_a_model_learns_from_the_rows_that_it_gets_in_service():
    frame = plants.plant(900).assign(pump=1)
    frame.loc[100:140, "flow"], frame.loc[200:260, "level"] = np.nan, frame["level"][200]
    frame.loc[[300, 340, 380], "current"], frame.loc[130:135, "pump"] = 900, 0
    past = Past(own := dataset(frame.drop(range(500, 530)), running="pump"), NEVER)
    cleaner = past.training_set(own.wiring, Cleaning("learned", "z-score"), 0.2)[0]
    filled = past.filled(own.wiring)
    learned = cleaner.training_rows(filled, [filled[:120], filled[120:341], filled[341:]])
    served = cleaner.check(cleaner.start_checks(), filled)[1]
    assert all(served.flagged(flag).any() for flag in (Flag.LOST, Flag.FROZEN, Flag.SPIKE))
    np.testing.assert_array_equal(learned.inputs, served.inputs)
    np.testing.assert_array_equal(learned.blind, served.blind.mean(axis=1))
