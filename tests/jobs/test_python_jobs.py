"""Every job from Python, with its progress and cancelling."""

import json

import numpy as np
import pandas as pd
import pytest

import softgauge
from tests import plants

QUICK = {"budget": "quick", "workers": 1}
TONNAGE = {"flow": "flow", "flow_unit": "m3/h", "density_unit": "percent_solids", "solids_sg": 2.7}


def cancel_at(stage):
    def progress(name, done, _total):
        if name == stage and done >= 2:
            raise softgauge.Cancelled

    return progress


def test_inspect_evaluate_and_export(plant_fit, tmp_path):
    new = plants.later(plants.plant(seed=1))
    strongest = softgauge.inspect(new, "density").target.survey.relevance[0]
    assert (strongest.tag, strongest.dead_time) == ("current", plants.DEAD_TIME * plants.MINUTE)
    evaluated = softgauge.evaluate(plant_fit.sensor, new, tolerance=1)
    assert (evaluated.summary.verdict.grade, evaluated.report) == ("skill", None)
    assert evaluated.summary.test["sensor"].within_tolerance > 0.9
    assert softgauge.export(plant_fit.sensor, onnx=tmp_path / "m.onnx").difference < 1e-4


def test_maintenance_after_the_fit_can_be_declared(plant_fit):
    sensor, frame = plant_fit.sensor, plants.later(plants.plant(400, seed=1))
    frame.loc[:299, "density"] += 1
    lab, event = frame[["time", "density"]][:300:15], frame["time"][300].to_pydatetime()
    declared = sensor.predict(frame, lab, "1min", maintenance=[event])["estimate"]
    unaware, plain = sensor.predict(frame, lab, "1min")["estimate"], sensor.predict(frame)["estimate"]
    np.testing.assert_allclose(declared, np.r_[unaware[:300], plain[300:]])
    assert (unaware - plain)[300:].min() > 0.2
    errors = [
        softgauge.evaluate(sensor, frame, maintenance=events).summary.test["with_lab"].rmse
        for events in ([event], [])
    ]
    assert errors[0] < errors[1]


def test_tonnes(plant_fit):
    made = softgauge.predict(plant_fit.sensor, plants.later(plants.plant(300)), **TONNAGE)
    assert made.totals.query("kind == 'day'")["tonnes"].sum() == pytest.approx(
        made.estimates["dry_tph"].sum() / 60
    )
    with pytest.raises(softgauge.UserError) as raised:
        plant_fit.sensor.predict(plants.plant(300), flow="flow")
    assert set(raised.value.settings) == TONNAGE.keys() - {"flow"}


def test_a_cancelled_fit_resumes(tmp_path):
    with pytest.raises(softgauge.Cancelled):
        softgauge.fit(
            plants.plant(400), "density", out=tmp_path, progress=cancel_at("Searching the networks"), **QUICK
        )
    assert not (tmp_path / "sensor.json").exists()
    resumed = softgauge.fit(plants.plant(400), "density", out=tmp_path, **QUICK)
    unbroken = softgauge.fit(plants.plant(400), "density", **QUICK)
    pd.testing.assert_frame_equal(resumed.predict(plants.plant(50)), unbroken.predict(plants.plant(50)))


def test_a_correction_switched_off_is_another_fit(tmp_path):
    arguments = {"data": plants.plant(400), "target": "density", "out": tmp_path, "recipe": "ridge", **QUICK}
    softgauge.fit(**arguments)
    with pytest.raises(softgauge.UserError, match="max_correction was None"):
        softgauge.fit(**arguments, max_correction=0)


def test_overwrite_replaces_a_journal_that_does_not_fit(tmp_path):
    arguments = {"data": plants.plant(400), "target": "density", "out": tmp_path, **QUICK}
    with pytest.raises(softgauge.Cancelled):
        softgauge.fit(**arguments, progress=cancel_at("Searching the networks"))
    journal = tmp_path / "journal.log"
    journal.write_text(journal.read_text().replace('"population":4', '"population":5'))
    with pytest.raises(softgauge.UserError, match="overwrite"):
        softgauge.fit(**arguments)
    softgauge.fit(**arguments, overwrite=True)
    assert json.loads((tmp_path / "run.json").read_bytes())["finished"]


@pytest.mark.parametrize(
    ("end", "rows"),
    [("20240314T080000", 481), ("2024-03-14 8am", 481), ("2024-03-14 08:00", 481), ("2024-03-14", 1440)],
)
def test_only_a_date_alone_ends_with_its_day(end, rows):
    for options, used in ({"end": end}, rows), ({"skip": f"2024-03-14/{end}"}, 3000 - rows):
        found = softgauge.inspect(plants.plant(3000), "density", **options).target
        assert found.training_results + found.test_results == used


def test_a_derived_input_beyond_all_reason_counts_as_missing():
    sensor = softgauge.fit(plants.plant(200), "density", derived={"huge": "1e308 + flow"}, **QUICK)
    assert "huge" not in sensor.inputs
    assert np.isfinite(sensor.predict(plants.plant(50))["estimate"]).all()
