"""A start from a handful of results, a formula or a pump; composites; and operating modes."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import softgauge
from softgauge.exporting.onnx_model import export_onnx
from softgauge.simulate.pump import CentrifugalPump, simulate_pump
from softgauge.simulate.station import simulate_station
from tests import plants

PUMP = {"current": "pump_current", "speed": "pump_frequency", "flow": "flow_rate"}


def rmse(rows, truth):
    return np.sqrt(np.mean((rows["estimate"] - truth) ** 2))


def noise(rows, seed):
    return 0.2 * np.random.default_rng(seed + 50).standard_normal(rows)


def plant(rows=1200, seed=0):
    """Density is a ratio of two tags, as a formula can say."""
    frame = plants.plant(rows, seed)
    return frame.assign(density=4 + 400 * frame["current"] / frame["flow"] + noise(rows, seed))


def fitted(frame, results, **settings):
    lab = frame[["time", "density"]][len(frame) // results // 2 :: len(frame) // results]
    return plants.fit(frame.drop(columns="density"), lab, **settings)


def test_eight_results_make_a_sensor_that_goes_on_learning():
    fit, later = fitted(plant(), 8), plants.later(plant(seed=1))
    assert fit.assessment.verdict.grade == "not proven"
    spread = later["density"].std()
    assert rmse(fit.sensor.predict(later), later["density"]) < 0.8 * spread
    rows = fit.sensor.predict(later, later[["time", "density"]][::20], "5min")
    assert rmse(rows[600:], later["density"][600:]) < 0.2 * spread


def test_seven_results_without_a_formula_are_refused():
    with pytest.raises(softgauge.UserError, match=r"7 values .* needs 8"):
        fitted(plant(1400), 7)


def test_all_but_the_first_few_results_are_scored_before_they_are_learned():
    verdict = fitted(plant(), 30).assessment.verdict
    assert sum(each.count for each in verdict.periods) == 26
    assert verdict.grade == "skill"


def test_results_refine_a_formulas_constants(tmp_path):
    constants = {"k": {"guess": 350, "spread": 100}, "zero": [0, 10]}
    sensor = fitted(plant(), 10, formula="zero + k * current / flow", constants=constants).sensor
    assert sensor.correction.extractor.formula.constants["k"].value == pytest.approx(400, abs=40)
    later = plants.later(plant(seed=1))
    assert rmse(sensor.predict(later), later["density"]) < 0.35
    assert export_onnx(sensor, tmp_path / "sensor.onnx") < 1e-4


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"formula": "k * curent", "constants": {"k": 1}}, "curent"),
        ({"formula": "2 * density"}, "uses the target"),
        ({"formula": "current", "constants": {"k": 1}}, "'k' is not in the formula"),
        ({"formula": "flow * 2", "constants": {"flow": 1}}, "name of a tag"),
        ({"formula": "k", "constants": {"k": 1}}, "names no tag"),
        ({"formula": "log(-flow)"}, "no value in most running rows"),
        ({"constants": {"k": 1}}, "needs a formula"),
        ({"formula": "current", "recipe": "gru"}, "takes no formula"),
        ({"mode": "pmup"}, "pmup"),
    ],
)
def test_a_mistake_in_plant_knowledge_is_named(settings, message):
    with pytest.raises(softgauge.UserError, match=message):
        fitted(plant(), 10, **settings)


def test_composites_teach_a_pump_its_density_by_the_minute():
    frame = simulate_pump(12_000, seed=3)
    tags, early = frame.drop(columns="feed_density"), frame[:8640]
    lab = early.groupby(early["time"].dt.ceil("2h"))["feed_density"].mean()[1:].reset_index()
    sensor = softgauge.fit(tags[:8641], "feed_density", lab=lab, composite="2h", pump=PUMP, workers=1)
    rows, truth = sensor.predict(tags)[8641:], frame["feed_density"][8641:]
    assert rmse(rows, truth) < 0.8 * truth.std()
    assert truth.between(rows["lower"], rows["upper"]).mean() > 0.75


def with_modes(rows, seed, pumps):
    frame = plants.plant(rows, seed)
    pump = np.array(pumps)[np.arange(rows) // 150 % len(pumps)]
    score = (frame["flow"] - 1200) / 50
    return frame.assign(pump=pump, density=31 + (pump == 2) * (4 + 1.5 * score) - score + noise(rows, seed))


def test_each_mode_has_its_own_offset_and_gains(tmp_path):
    fit, later = (
        fitted(with_modes(1200, 0, [1, 2]), 40, mode="pump"),
        plants.later(with_modes(600, 1, [1, 2])),
    )
    sensor = fit.sensor
    assert [(each.mode, each.count) for each in fit.assessment.by_mode] == [("1", 16), ("2", 20)]
    rows = sensor.predict(later)
    assert rmse(rows, later["density"]) < 0.4
    assert (rows["quality"][150:] == "good").mean() > 0.9
    assert export_onnx(sensor, tmp_path / "sensor.onnx") < 1e-4


def test_an_unseen_mode_is_uncertain_until_results_teach_it_and_the_seen_one_is_kept():
    sensor, later = (
        fitted(with_modes(1200, 0, [1]), 40, mode="pump").sensor,
        plants.later(with_modes(900, 1, [1, 2])),
    )
    new, plain = later["pump"] == 2, sensor.predict(later)
    assert plain["reason"][new].str.contains("this mode has had too few").all()
    assert not plain["reason"][~new].str.contains("mode").any()
    rows = sensor.predict(later, later[["time", "density"]][5::10], "1min")[600:]
    assert (rows["quality"] == "good").mean() > 0.8
    assert rmse(rows, later["density"][600:]) < 0.5


@pytest.mark.parametrize("results", [0, 1, 5])
def test_a_formula_runs_from_day_one_and_learns_in_service(softgauge_command, results):
    frame, later = plant(), plants.later(plant(seed=1))
    frame.drop(columns="density").to_csv("tags.csv", index=False)
    frame[["time", "density"]][100::200][:results].to_csv("lab.csv", index=False)
    Path("plant.toml").write_text(
        'target = "density"\nformula = "zero + k * current / flow"\n'
        "[constants]\nk = [350, 100]\nzero = [4, 2]",
        encoding="utf-8",
    )
    lab = ["--lab", "lab.csv"] * bool(results)
    printed = softgauge_command("fit", "tags.csv", *lab, "--config", "plant.toml", "--out", "sensor")
    assert f"needs at least {8 - results} more" in " ".join(printed.split())
    assert "zero + k * current / flow" in Path("sensor/report.html").read_text(encoding="utf-8")
    sensor = softgauge.load("sensor")
    plain = sensor.predict(later)
    if not results:
        np.testing.assert_allclose(plain["estimate"], 4 + 350 * later["current"] / later["flow"], atol=0.5)
    assert later["density"].between(plain["lower"], plain["upper"]).mean() > 0.85
    rows = sensor.predict(later, later[["time", "density"]][::40], "5min")
    assert rmse(rows[400:], later["density"][400:]) < 0.4


def test_a_pump_with_its_nameplate_and_curve_needs_no_result():
    frame, pump = simulate_pump(3000), CentrifugalPump()
    tags = frame.drop(columns="feed_density")
    with pytest.raises(softgauge.UserError, match="usual_density"):
        softgauge.fit(tags, "feed_density", pump=PUMP)
    plate = {"rated_current": pump.full_load_a, "rated_power": pump.motor_kw, "rated_speed": 50}
    curve = [[flow, float(pump.power_kw(1, flow, 1))] for flow in (300, 500, 700)]
    for known in plate | {"curve": curve}, {"usual_density": 33}:
        rows = softgauge.fit(tags, "feed_density", pump=PUMP | known).predict(tags)
        assert rows["estimate"].corr(frame["feed_density"]) > 0.7
        assert frame["feed_density"].between(rows["lower"], rows["upper"]).mean() > 0.9


@pytest.mark.parametrize(("speed", "flow_unit"), [(1480, 1), (50, 1 / 10)])
def test_a_nameplate_in_other_units_than_the_tags_is_refused(speed, flow_unit):
    tags, pump = simulate_pump(500).drop(columns="feed_density"), CentrifugalPump()
    plate = {"rated_current": pump.full_load_a, "rated_power": pump.motor_kw, "rated_speed": speed}
    curve = [[flow * flow_unit, float(pump.power_kw(1, flow, 1))] for flow in (300, 500, 700)]
    with pytest.raises(softgauge.UserError, match="their tags' units"):
        softgauge.fit(tags, "feed_density", pump=PUMP | plate | {"curve": curve})


def test_a_new_ore_does_not_take_over_what_another_new_one_taught():
    frame = plants.plant(1800)
    ore = np.array(["oxide", "fresh"] * 3 + ["clay", "clay", "skarn"])[frame.index // 200]
    frame = frame.assign(ore=ore, density=frame["density"] + 4 * (ore == "clay"))
    fit = fitted(frame[:1200], 40, mode="ore")
    assert {each.mode for each in fit.assessment.by_mode} == {"oxide", "fresh"}
    rows = fit.sensor.predict(frame.drop(columns="density"), frame[["time", "density"]][:1590:40], "1min")
    assert (rows["quality"][1500:1600] == "good").mean() > 0.5
    assert rows["reason"][1600:].str.contains("this mode has had too few").all()
    assert rmse(rows[1600:], frame["density"][1600:]) < 2.5


def test_the_duty_tag_is_kept_while_only_one_pump_has_run():
    frame = plants.plant(400).assign(standby=0.0)
    fit = fitted(frame, 50, derived={"duty": "current + standby"})
    assert "duty" in fit.sensor.inputs
    assert "current" not in fit.sensor.inputs
    assert not fit.survey.copies


def test_a_sensor_fitted_on_one_pump_becomes_good_on_the_other():
    station = simulate_station(5, seed=3)
    tags, lab, (swap, back) = station.tags, station.lab, station.events.changeovers[:2]
    duty = {f"duty_{each}": f"pump_a_{each} + pump_b_{each}" for each in ("current", "frequency")}
    pump = {"current": "duty_current", "speed": "duty_frequency", "flow": "flow_rate"}
    truth, early = station.truth["feed_density"], tags[tags["time"] < swap]
    known = {"derived": duty, "pump": pump, "mode": "pump_b_running", "running": "duty_frequency > 0"}
    sensor = softgauge.fit(early, "feed_density", lab=lab, workers=1, **known)
    assert not [tag for tag in sensor.inputs if tag.startswith("pump_a")]
    rows, taught = sensor.predict(tags, lab, "30min"), tags["time"].between(swap + pd.Timedelta("8h"), back)
    assert (rows["quality"][taught] == "good").mean() > 0.8
    assert abs((rows["estimate"] - truth)[taught].mean()) < 1.5
