"""Text tags, from the file to the estimate."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import softgauge
from softgauge.clean.expression import parse_expression
from softgauge.core.codes import state_number, state_of, without_codes
from softgauge.core.errors import UserError
from softgauge.core.samples import BAD
from softgauge.historian.read import read_samples

STATES = {"State": ("FLUSHING", "RUNNING", "STOPPED"), "Ore": ("Fresh", "Oxide 2")}


def column(cells, name="Ore"):
    return f"time,flow,{name}\n" + "".join(f"2024-03-14 08:{n:02},5,{cell}\n" for n, cell in enumerate(cells))


@given(st.text(max_size=20))
def test_a_number_survives_float32_and_is_no_code(name):
    number = state_number(name)
    assert float(np.float32(number)) == number == without_codes(np.array([[number]]))[0, 0]


def test_numbers_never_change():
    assert [state_number(name) for name in ("auto", " AUTO", "Running")] == [5.529990879150503e24] * 2 + [1]


def test_a_column_of_states(read):
    samples = read(column(["RUNNING", "Flushing", "I/O Timeout", "", "Shutdown", "FLUSHING", "STOPPED"]))
    assert samples.states == {"Ore": ("FLUSHING", "RUNNING", "Shutdown", "STOPPED")}
    flushing = state_number("flushing")
    expected = [1, flushing, BAD, np.nan, state_number("shutdown"), flushing, 0]
    np.testing.assert_array_equal(samples.select(["Ore"]).values[:, 0], expected)


def test_labels_and_remarks_are_states_only_if_asked_for(read):
    for text, name in (column(["Fresh"] * 4), "Ore"), (column("ABAB", "Operator"), "Operator"):
        assert read(text).tags == ("flow",)
        assert name in read(text, states=name).states
    assert read(column([1, 2, 3]), states="Ore").states == {"Ore": ("1", "2", "3")}


def test_files_with_one_state_each(save):
    files = [save(column([ore] * 2).replace("-14", f"-1{n}"), f"{n}.csv") for n, ore in enumerate(["B", "A"])]
    assert read_samples(files).states == {"Ore": ("A", "B")}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('State == "RUNNING"', [0, 1, 0]),
        ("state = flushing", [1, 0, 0]),
        ("'STOPPED' <> State", [1, 1, 0]),
        ('State in ("RUNNING", "FLUSHING")', [1, 1, 0]),
        ('State not in ["RUNNING"]', [1, 0, 1]),
    ],
)
def test_conditions(text, expected):
    states = np.array([*map(state_number, STATES["State"]), np.nan])
    found = parse_expression(text, STATES, STATES).evaluate({"State": states})
    np.testing.assert_array_equal(found, [*expected, np.nan])


@pytest.mark.parametrize(
    ("text", "message"),
    [("State > 0", "not numbers"), ("2 * Ore", "not numbers"), ('Ore == "Oxid 2"', "Did you mean 'Oxide 2'")],
)
def test_a_state_is_never_calculated_with(text, message):
    with pytest.raises(UserError, match=message):
        parse_expression(text, STATES, STATES)


def test_live_values():
    words = [state_of(value, STATES["State"]) for value in ("running", False, "New", 1, "2", None, [], "Bad")]
    assert words == [1, 0, state_number("new"), *[BAD] * 5]
    assert [state_of(value, ("1", "2")) for value in (2, 2.0, "2", 2.5)] == [*[state_number("2")] * 3, BAD]


def test_a_sensor_knows_its_states_in_another_file(tmp_path):
    generator, rows = np.random.default_rng(0), np.arange(600)
    plant = pd.DataFrame({"time": pd.date_range("2025-01-01", periods=600, freq="min")})
    plant["State"] = np.where(rows % 200 < 190, "RUNNING", "STOPPED")
    plant["Pump"] = np.where(rows // 45 % 2, "Pump A", "Pump B")
    plant["amps"] = generator.normal(80, 5, 600)
    plant["density"] = plant["amps"] / 2 + 5 * (plant["Pump"] == "Pump A") + generator.normal(0, 0.1, 600)
    options = {"running": 'State == "RUNNING"', "inputs": ["amps", "Pump"], "budget": "quick", "workers": 1}
    plant["Valve"] = np.where(rows % 100 == 50, "Bypass", "Line")
    softgauge.fit(plant, "density", valid='Valve != "Bypass"', out=tmp_path / "s", **options)
    sensor = softgauge.load(tmp_path / "s")
    assert list(json.loads((tmp_path / "s/metrics.json").read_bytes())["gains"]) == ["amps"]
    softgauge.evaluate(sensor, plant.assign(Valve="Line", time=plant["time"] + pd.Timedelta(days=1)))
    softgauge.export(sensor, onnx=tmp_path / "m.onnx")
    with pytest.raises(UserError, match="has no state"):
        softgauge.whatif(sensor, set="Pump=2")
    assert sensor.origin.states["Pump"] == ("Pump A", "Pump B")
    assert not {"State", "Pump"} & {*sensor.inputs}

    later = plant[:180].assign(Pump="pump a").iloc[:, ::-1]
    later.loc[100:109, "State"] = "FLUSHING"
    found = sensor.predict(later)
    np.testing.assert_allclose(found["estimate"][60:100], later["amps"][60:100] / 2 + 5, atol=1)
    assert set(found["quality"][100:110]) == {"bad"}
    assert "FLUSHING" in " ".join(found.attrs["notes"])
    assert "good" not in set(sensor.predict(later.assign(Pump="Pump C"))["quality"])
    with pytest.raises(UserError, match="Export it as text"):
        sensor.predict(later.assign(State=3))


def test_a_text_tag_as_the_mode():
    generator, rows = np.random.default_rng(0), np.arange(900)
    plant = pd.DataFrame({"time": pd.date_range("2025-01-01", periods=900, freq="min")})
    plant["amps"] = 80 + 5 * np.sin(rows / 11) + generator.normal(0, 0.5, 900)
    plant["Ore"] = np.array(["Fresh", "Oxide", "Stock"])[rows // 30 % 3]
    truth = plant["amps"] / 2 + np.array([0, 6, 2])[rows // 30 % 3]
    lab = plant[["time"]].assign(density=truth + generator.normal(0, 0.5, 900))[::7]
    sensor = softgauge.fit(plant, "density", lab=lab, mode="ore", budget="quick", workers=1)
    assert (sensor.inputs, len(sensor.correction.modes)) == (("amps", "Ore as mode"), 3)
    assert (sensor.predict(plant)["estimate"] - truth).abs().median() < 0.5
    assert set(sensor.predict(plant[:60].assign(Ore="Slag"))["quality"]) == {"uncertain"}
