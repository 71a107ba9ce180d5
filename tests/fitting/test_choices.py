"""The rows and tags that a fit uses."""

import numpy as np
import pandas as pd
import pytest

import softgauge
from softgauge.core.errors import UserError
from softgauge.fitting.settings import make_settings
from softgauge.simulate.station import simulate_station
from tests import plants
from tests.fitting.test_rough_data import dataset


def test_from_to_and_skip_choose_the_rows():
    chosen = dataset(
        plants.plant(3000),
        start="2024-03-14 10:00",
        end="2024-03-15",
        skip="2024-03-14 12:00/2024-03-14 12:59",
    )
    times = pd.to_datetime(chosen.measured.sampled)
    assert (str(times[0]), str(times[-1]), len(times)) == (
        "2024-03-14 10:00:00",
        "2024-03-15 23:59:00",
        38 * 60 - 60,
    )


def test_stops_stay_out_of_training_and_are_marked_in_service():
    frame = plants.plant(800)
    stopped = np.arange(800) % 200 < 30
    frame.loc[stopped, ["flow", "density"]] = 0, -5
    fit = plants.fit(frame, running="flow > 100", recipe="ridge", test_only=True)
    rows = fit.sensor.predict(frame)
    assert fit.sensor.profile.mean == pytest.approx(frame["density"][~stopped].mean())
    assert (
        (rows["reason"] == "the plant is stopped").tolist()
        == stopped.tolist()
        == (rows["quality"] == "bad").tolist()
    )


def test_a_window_after_a_restart_does_not_hold_the_stop():
    frame = plants.plant(240)
    sensor = plants.fit(frame, running="flow > 100", test_only=True).sensor
    frame.loc[100:149, ["flow", "current"]] = 0
    rows = sensor.predict(frame)
    assert (rows["quality"][150], rows["quality"][239]) == ("uncertain", "good")
    assert (rows["estimate"][150:160] - frame["density"][99]).abs().max() < 6


def test_missing_inputs_and_targets_are_counted_and_harm_nothing():
    frame = plants.plant(600)
    frame.loc[::7, "flow"] = frame.loc[::5, "density"] = np.nan
    fit = plants.fit(frame, recipe="gru", network=plants.SMALL_NETWORK, test_only=True)
    assert all(np.isfinite(array).all() for array in fit.sensor.blend.members[0].model.networks[0].weights)
    assert len(fit.assessment.measured.values) == 480
    assert np.count_nonzero(fit.assessment.estimates.flags[:, fit.sensor.inputs.index("flow")] & 5) == 86
    assert fit.sensor.predict(frame)["estimate"][1:].notna().all()


def test_dead_time_and_importance(plant_fit):
    found = {each.tag: each.dead_time for each in plant_fit.survey.relevance}
    assert (found["current"], found["flow"]) == (plants.DEAD_TIME * plants.MINUTE, 0)
    influence = plant_fit.sensor.influence
    assert influence.importance.argsort().tolist() == [2, 1, 0]


def test_dead_duplicate_and_useless_tags_are_dropped_and_doubtful_ones_flagged():
    frame = plants.plant(600)
    random = np.random.default_rng(1)
    smooth = np.interp(np.arange(600), np.arange(0, 600, 10), frame["level"][::10])
    frame = frame.assign(stuck=4.0, twin=2 * frame["flow"], noise=random.standard_normal(600), level=smooth)
    meter, quick = (
        frame["density"] + 0.05 * random.standard_normal(600),
        {"recipe": "ridge", "test_only": True},
    )
    fit = plants.fit(frame.assign(meter=meter), **quick)
    dropped = {each.tag: each.dropped for each in fit.survey.relevance}
    assert (dropped["stuck"], dropped["twin"], dropped["noise"][:6]) == (
        "constant",
        "duplicates flow",
        "no use",
    )
    assert "meter looks like a copy of the target" in fit.assessment.warnings[0]
    assert len(fit.sensor.predict(frame.assign(meter=30).drop(columns=["stuck", "twin", "noise"]))) == 600
    verdict = plants.fit(frame[:240], inputs="level", **quick).sensor.verdict.text
    assert "Interpolated inputs contain the future" in verdict


@pytest.mark.parametrize(("every", "reading"), [(200, 1e6), (50, 9999.0), (5, np.nan)])
def test_wild_and_missing_readings_do_not_hide_a_tags_relevance(every, reading):
    def current_in(frame):
        relevance = softgauge.inspect(frame, "density").target.survey.relevance
        return next(each for each in relevance if each.tag == "current")

    frame = plants.plant()
    healthy = current_in(frame)
    frame.loc[::every, "current"] = reading
    faulty = current_in(frame)
    assert (faulty.dropped, faulty.dead_time) == (None, healthy.dead_time)
    assert faulty.correlation > 0.6 * healthy.correlation


@pytest.mark.parametrize("every", [60, 10])
def test_few_lab_results_give_a_sound_sensor(every):
    frame = plants.plant(3000)
    lab = frame[["time", "density"]][::every].copy()
    lab.loc[lab.index[7], "density"] *= 10
    fit = plants.fit(frame.drop(columns="density"), lab)
    new = plants.later(plants.plant(500, seed=1))
    assert (fit.sensor.predict(new)["estimate"] - new["density"]).std() < 0.5 * new["density"].std()
    assert (
        fit.assessment.verdict.grade == "skill" or "rests on 1 suspected slip" in fit.assessment.verdict.text
    )


def test_plant_knowledge_from_toml_beats_holding_the_last_marcy_reading(tmp_path):
    station = simulate_station(days=20)
    (tmp_path / "plant.toml").write_text(
        """
        target = "feed_density"
        running = "pump_a_running or pump_b_running"
        lab_delay = "30min"
        maintenance = [2025-01-15T08:00:00]
        [derived]
        amps = "pump_a_current if pump_a_running else pump_b_current"
        hertz = "pump_a_frequency if pump_a_running else pump_b_frequency"
        [pump]
        current = "amps"
        speed = "hertz"
        flow = "flow_rate"
        """
    )
    settings = make_settings(tmp_path / "plant.toml", {}).for_storage()
    fit = plants.fit(station.tags, station.lab, test_only=True, **settings)
    assert "current / speed^2" in fit.sensor.inputs
    assert fit.sensor.maintenance == (pd.Timestamp("2025-01-15 08:00").value,)
    assert fit.assessment.test["with_lab"].rmse < fit.assessment.test["last_lab"].rmse
    assert "physics" not in " ".join(fit.assessment.warnings)


def test_density_that_falls_with_current_is_warned_of():
    frame = plants.plant(240)
    fit = plants.fit(
        frame.assign(density=62 - frame["density"]),
        pump={"current": "current", "speed": "level", "flow": "flow"},
        test_only=True,
    )
    assert "falls as current rises" in " ".join(fit.assessment.warnings)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"running": "density > 1"}, "unknown in service"),
        ({"derived": {"x": "density * 2"}}, "unknown in service"),
        ({"inputs": "density"}, "unknown in service"),
        ({"derived": {"Flow": "level"}}, "name of another tag"),
        ({"running": "flow < 0"}, "never true"),
        ({"exclude": ["current", "flow", "level"]}, "No tag is left"),
        ({"start": "2030-01-01"}, "leave no rows"),
        ({"skip": "2024-03-14"}, "not a span"),
    ],
)
def test_choices_that_cannot_work_are_explained(settings, message):
    with pytest.raises(UserError, match=message):
        dataset(plants.plant(200), **settings)


def test_an_unknown_key_is_refused_with_the_nearest(tmp_path):
    (tmp_path / "plant.toml").write_text('runing = "flow > 1"')
    with pytest.raises(UserError, match=r"plant.toml.*'runing'.*Did you mean 'running'"):
        make_settings(tmp_path / "plant.toml", {"target": "density"})


@pytest.mark.parametrize(
    ("setting", "value"),
    [("inputs", "flwo"), ("exclude", "flwo"), ("mode", "flwo"), ("valid", "flwo > 1"), ("end", "soon")],
)
def test_a_mistyped_value_is_placed_at_its_setting(setting, value):
    with pytest.raises(UserError) as raised:
        dataset(plants.plant(200), **{setting: value})
    assert raised.value.place == f"`{setting}=`"
