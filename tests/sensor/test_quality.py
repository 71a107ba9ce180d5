from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from tests import plants


@pytest.fixture
def frame():
    return plants.later(plants.plant(200, seed=5))


def last_row(fit, frame, **changes):
    frame = frame.copy()
    for tag, value in changes.items():
        frame.loc[100:, tag] = value
    return fit.sensor.predict(frame).iloc[-1]


def test_a_lost_minor_tag_is_uncertain_with_a_wider_interval(plant_fit, frame):
    healthy, lost = last_row(plant_fit, frame), last_row(plant_fit, frame, level=np.nan)
    assert (healthy["quality"], lost["quality"], lost["reason"]) == ("good", "uncertain", "missing: level")
    assert lost["upper"] - lost["lower"] > 1.5 * (healthy["upper"] - healthy["lower"])
    assert lost["estimate"] == pytest.approx(healthy["estimate"], abs=1)


def test_the_others_stand_in_for_a_major_tag_that_stays_lost_and_with_none_left_it_is_bad(plant_fit):
    frame = plants.later(plants.plant(300, seed=5))
    assert last_row(plant_fit, frame[:200], current=np.nan)["quality"] == "bad"
    row = last_row(plant_fit, frame, current=np.nan)
    assert (row["quality"], row["reason"]) == ("uncertain", "missing: current")
    assert row["lower"] < frame["density"].iloc[-1] < row["upper"]
    row = last_row(plant_fit, frame, current=np.inf, flow=np.inf, level=np.inf)
    assert (row["quality"], row["reason"]) == ("bad", "missing: current, flow, level")
    assert np.isnan(row["estimate"])


def test_a_frozen_tag_is_named(plant_fit, frame):
    assert last_row(plant_fit, frame, flow=1210.0)["reason"] == "frozen: flow"


def test_an_input_out_of_range_is_named_and_does_not_run_away_with_the_estimate(plant_fit, frame):
    row = last_row(plant_fit, frame, current=1e6 + frame["current"][100:])
    assert row["reason"] == "out of range: current"
    assert 30 < row["estimate"] < 45


def test_a_jump_counts_by_how_far_the_estimate_swings_before_it_settles(plant_fit, frame):
    sensor = plant_fit.sensor
    frame.loc[100:, "flow"] += 6 * frame["flow"].diff().std()

    def quality(*response):
        influence = replace(
            sensor.influence, sensitivity=sensor.influence.sensitivity / 20, response=np.array(response)
        )
        return replace(sensor, influence=influence).predict(frame)["quality"][100]

    assert (quality(0.5, 0.5), quality(-40.0, 41.0)) == ("good", "uncertain")


def test_the_window_starts_afresh_after_a_gap(plant_fit, frame):
    frame.loc[100:, "time"] += pd.Timedelta(hours=5)
    whole, after = plant_fit.sensor.predict(frame), plant_fit.sensor.predict(frame[100:])
    assert len(whole) == 200
    assert "gap" in whole["reason"][100]
    np.testing.assert_allclose(whole["estimate"][100:], after["estimate"])


def test_the_autumn_clock_change_is_an_hour_of_its_own(plant_fit, frame, tmp_path):
    times = pd.date_range("2025-10-26 01:00", periods=200, freq="1min", tz="Europe/Berlin")
    frame.assign(time=times).to_csv(tmp_path / "autumn.csv", index=False)
    assert {"02:00:00+02:00", "02:00:00+01:00"} <= {str(time)[11:] for time in times}
    rows = plant_fit.sensor.predict(tmp_path / "autumn.csv")
    assert rows["time"].tolist() == times.tolist()
    np.testing.assert_allclose(rows["estimate"], plant_fit.sensor.predict(frame)["estimate"])


def test_a_changed_unit_or_period_is_reported():
    frame = plants.plant(200)
    frame.attrs["units"] = {"flow": "m3/h"}
    sensor = plants.fit(frame, inputs=["current", "flow"], test_only=True).sensor
    frame.attrs["units"] = {"flow": "L/s"}
    notes = " ".join(sensor.predict(frame[::2]).attrs["notes"])
    assert "flow is in L/s here, but was in m3/h" in notes
    assert "period is 2min, but was 1min" in notes
