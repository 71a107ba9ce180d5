"""[gains] and [dead_times] hold for the whole sensor, in a plant that breaks them."""

from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import softgauge
from softgauge.clean.cleaner import Flag
from softgauge.clean.expression import Expression
from softgauge.clean.wiring import Wiring
from softgauge.core.errors import UserError
from softgauge.core.samples import Block, LabResults
from softgauge.exporting.equation import equation_of
from softgauge.fitting.rules import without_idle_rules
from softgauge.fitting.settings import Settings
from tests import plants

SIGNS = {"current": 1, "speed": -1, "flow": 1}
DEAD_ROWS = {"current": 6, "flow": 2, "level": 3}
KNOWN = {
    "gains": {"current": "+", "speed": "-", "flow": "+"},
    "dead_times": {"current": "6min", "flow": ["2min", "10min"], "level": ["3min", "4min"]},
    "derived": {"load": "current / speed ** 2", "bend": "(current - 80) ** 2", "both": "current * speed"},
}
"""Flow's sign and level's dead time are wrong. No gain for `bend` or for `both` keeps the signs."""


def plant(rows, seed, turned=1):
    random = np.random.default_rng(seed + 50)
    frame = plants.plant(rows, seed).assign(
        speed=40 + plants.wander(random, rows), air=plants.wander(random, rows)
    )
    current = (frame["current"].shift(6).bfill() - 80) / 5
    more = 0.4 * current**2 - 0.8 * (frame["speed"] - 40) + np.tanh(2 * frame["air"]) * (1 + 0.5 * current)
    frame["density"] += more + 0.15 * (frame["level"] - 50)
    return frame.assign(density=31 + turned * (frame["density"] - 31))


@cache
def fitted(way):
    formula = {"formula": "k * load", "constants": {"k": [400, 300]}} if "formula" in way else {}
    return plants.fit(
        plant(420 if way == "auto" else 280, 0), recipe=way.split()[0], test_only=True, **KNOWN, **formula
    )


@pytest.fixture(scope="module", params=["auto", "equation", "auto with a formula"])
def fit(request):
    return fitted(request.param)


@pytest.fixture(scope="module", params=["fresh", "taught", "taught the opposite"])
def in_service(fit, request):
    """A sensor, its state after many lab results, and the rows that come next."""
    sensor, frame = fit.sensor, plants.later(plant(490, 1, -1 if "opposite" in request.param else 1))
    block, state = plants.block_of(sensor, frame), sensor.start()
    if request.param != "fresh":
        state = sensor.receive(
            state, LabResults.of(block.times[5:390:4], frame["density"][5:390:4]).with_arrival_times(0)
        )
    return sensor, sensor.run(state, block[:400])[0], block[400:]


@settings(max_examples=8)
@given(st.integers(0, 60), st.lists(st.floats(0, 2), min_size=1, max_size=20), st.sampled_from([-1, 1]))
def test_any_rise_of_a_tag_moves_the_estimate_late_enough_and_the_right_way(in_service, start, rises, way):
    sensor, state, block = in_service
    before = sensor.run(state, block)[1]
    for tag in {*SIGNS, *DEAD_ROWS} & {*sensor.tags}:
        values, column = block.values.copy(), sensor.tags.index(tag)
        values[start : start + len(rises), column] += way * np.array(rises) * block.values[:, column].std()
        after = sensor.run(state, Block(block.times, values))[1]
        # A reading that cleaning replaces is not the tag's own.
        replaced = ((before.flags | after.flags) & int(Flag.SPIKE | Flag.FROZEN)).any(axis=1).cumsum() > 0
        change = (after.estimate - before.estimate)[~replaced]
        assert len(change) >= start
        assert (way * SIGNS.get(tag, 0) * change >= -1e-9).all(), tag
        assert np.abs(change[: start + DEAD_ROWS.get(tag, 0)]).max(initial=0) < 1e-9, tag


def test_without_the_rules_this_plant_would_break_them():
    sensor = plants.fit(plant(260, 0), derived=KNOWN["derived"], test_only=True).sensor
    assert softgauge.whatif(sensor, {"flow": "+50"}).change < -0.5


def test_true_rules_cost_no_gain_and_false_ones_are_reported(fit):
    assert softgauge.whatif(fit.sensor, {"current": "+5"}).change == pytest.approx(2, abs=0.7)
    assert softgauge.whatif(fit.sensor, {"speed": "+1"}).change < -0.4
    terms = equation_of(fit.sensor).terms
    assert not {"bend", "both"} & {each.input for each in terms}
    assert {each.dead_rows for each in terms if each.input in (None, "current", "load")} == {6}
    assert {each.dead_rows for each in terms if each.input == "level"} <= {3, 4}
    against = " ".join(each for each in fit.assessment.warnings if "disagrees" in each)
    assert "`dead_times=` on current" not in against
    assert "`gains=` on speed" not in against
    if not fit.sensor.settings.get("formula"):
        assert "`gains=` on flow" in against
        assert "`dead_times=` on level" in against


def test_results_in_service_still_correct_the_sensor(fit):
    frame = plants.later(plant(400, 2))
    frame["density"] += 3
    lab, tags = frame[["time", "density"]][::10], frame.drop(columns="density")
    errors = [fit.sensor.predict(tags, each, "1min")["estimate"] - frame["density"] for each in (None, lab)]
    assert abs(errors[1][200:].mean()) < 1 < 2 < abs(errors[0][200:].mean())


def test_a_sensor_under_rules_is_saved_whole_and_exported_to_onnx(fit, tmp_path):
    fit.sensor.save(tmp_path)
    frame = plants.later(plant(100, 3))
    assert softgauge.load(tmp_path).predict(frame).equals(fit.sensor.predict(frame))
    assert softgauge.export(tmp_path, onnx=tmp_path / "density.onnx").difference < 1e-4


def test_a_true_rule_costs_nothing_where_two_tags_nearly_cancel():
    frame = plants.plant(240)
    frame["speed"] = 40 + (frame["level"] - 50) / 2
    frame["density"] = (
        31 + 0.4 * (frame["current"] - 80) + plants.wander(np.random.default_rng(9), 240, 0) / 10
    )
    frame["current"] += 10 * (frame["speed"] - 40)
    fit = plants.fit(frame.drop(columns="level"), gains={"current": "+"}, test_only=True)
    assert fit.assessment.test["sensor"].rmse < 0.2


def test_rules_hold_from_a_formula_with_no_results(tmp_path):
    frame, known = plants.plant(600), {"formula": "0.4 * current - 1", "dead_times": {"current": "6min"}}
    sensor = softgauge.fit(
        frame.drop(columns="density"), "density", gains={"flow": "+"}, out=tmp_path, **known
    )
    rows = plants.later(frame)
    estimates = sensor.predict(rows)["estimate"]
    np.testing.assert_allclose(estimates[6:], 0.4 * frame["current"][:-6] - 1, atol=1e-3)
    lab = rows[["time", "density"]][:400:10]
    raised = rows.assign(flow=rows["flow"] + 20 * (rows.index > 500))
    with_lab = [
        sensor.predict(each.drop(columns="density"), lab, "1min")["estimate"] for each in (rows, raised)
    ]
    assert (with_lab[1] - with_lab[0]).min() >= -1e-9


def test_a_retraining_keeps_the_rules_of_the_tags_that_it_has():
    settings = Settings(target="density", **KNOWN)
    wiring = Wiring(("Current", "speed"), {"load": Expression("'Current' / 'speed'")}, ("load",), None)
    left = without_idle_rules(settings, wiring)
    assert (left.gains, left.dead_times) == ({"current": "+", "speed": "-"}, {"current": ("6min", "6min")})


@pytest.mark.parametrize(
    ("known", "message"),
    [
        ({"gains": {"curent": "+"}}, "`gains=`.*Did you mean 'current'"),
        ({"gains": {"current": "up"}}, "gains"),
        ({"gains": {"current": "+", "Current": "-"}}, "twice"),
        ({"gains": {"density": "+"}}, "no input is made"),
        ({"gains": {"flow": "+"}, "exclude": ["flow"]}, "no input is made"),
        ({"dead_times": {"flow": 5}}, 'like "2min"'),
        ({"dead_times": {"flow": ["5min", "1min"]}}, "shortest time first"),
        ({"dead_times": {"flow": "30d"}}, "longer `period=`"),
        ({"gains": {"flow": "+"}, "formula": "50 - flow / 60"}, "goes against `gains=`"),
        ({"dead_times": {"flow": "1min", "level": "3min"}, "formula": "flow / level"}, "no time in common"),
    ],
)
def test_mistakes_are_named(known, message):
    with pytest.raises(UserError, match=message):
        softgauge.fit(plants.plant(100), "density", budget="quick", workers=1, **known)
