"""Stops and a meter's off state are found, and a standby pump is neither."""

import numpy as np
import pytest

from softgauge.core.errors import UserError
from softgauge.simulate.station import simulate_station
from tests import plants
from tests.fitting.test_rough_data import dataset

ROW = np.arange(1500)
STOPPED, SECOND_PUMP = ROW % 300 > 269, ROW // 400 % 2 == 1


def two_pumps(stopped):
    frame = plants.plant()
    current = frame.pop("current") * ~stopped
    return frame.assign(a=current * ~SECOND_PUMP, b=current * SECOND_PUMP, flow=frame["flow"] * ~stopped)


def sparse(frame, sampled):
    return frame.drop(columns="density"), frame[["time", "density"]][sampled & (ROW % 10 == 0)]


@pytest.mark.parametrize("seed", [3, 7])
def test_the_stations_stops_are_found_from_its_lab_sheet(seed):
    made = simulate_station(12, seed)
    found = dataset(made.tags, made.lab.rename(columns={"feed_density": "density"}))
    assert np.mean((found.rows.running == 0) == made.truth["running"]) < 0.001
    assert "looks stopped" in " ".join(found.notes)


def test_without_a_flowmeter_either_pump_shows_that_the_plant_runs():
    found = dataset(*sparse(two_pumps(STOPPED).drop(columns="flow"), ~STOPPED))
    assert found.detected == {"running": "a > 8 or b > 8"}


def test_a_pump_that_has_not_yet_taken_the_duty_will_be_no_stop():
    frame = two_pumps(STOPPED)
    frame = frame.assign(a=frame["a"] + frame["b"], b=0.0)[["time", "a", "b", "flow", "level", "density"]]
    assert dataset(*sparse(frame, ~STOPPED)).detected == {"running": "a > 8 or flow > 100"}


@pytest.mark.parametrize("excluded", [(), ("b",), ("b", "level")])
def test_a_standby_pump_is_no_stop(excluded):
    frame = two_pumps(ROW < 0)
    assert not dataset(frame, exclude=excluded).detected
    assert not dataset(*sparse(frame, ROW >= 0), exclude=excluded).detected


def test_a_crusher_that_stands_while_nobody_samples_is_no_stop():
    frame = plants.plant()
    assert not dataset(*sparse(frame.assign(crusher=frame["level"] * ~SECOND_PUMP), ~SECOND_PUMP)).detected


def test_each_kind_of_stop_in_which_the_target_is_off_is_in_the_rule():
    no_reagent = (ROW % 300 > 284) | (ROW % 300 < 80)
    frame = two_pumps(STOPPED).drop(columns=["a", "b"])
    frame["reagent"] = frame.pop("level") * ~no_reagent
    frame["density"] *= ~(STOPPED | no_reagent)
    assert ((dataset(frame).rows.running == 0) == (STOPPED | no_reagent)).all()


def test_a_gauge_may_go_on_reading_in_a_stop():
    found = dataset(two_pumps(STOPPED).drop(columns="level"))
    assert len(found.measured) == (~STOPPED).sum()


def test_a_meter_that_is_off_while_the_plant_runs_is_not_learned_from():
    frame = plants.plant()
    frame.loc[STOPPED, "density"] = -0.09
    assert dataset(frame).detected == {"valid": "density > 2"}
    assert dataset(frame).measured.values.min() > 20
    assert len(dataset(frame, valid="always").measured) == 1500


def test_valid_may_use_the_target_and_a_tag_that_is_no_input():
    frame = plants.plant(400)
    chosen = dataset(frame, valid="density > 30 and level < 55", exclude="level")
    assert chosen.measured.values.tolist() == frame.query("density > 30 and level < 55")["density"].tolist()
    with pytest.raises(UserError, match="check `valid=`"):
        dataset(frame, valid="density > 300")
