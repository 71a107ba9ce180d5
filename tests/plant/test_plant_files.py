"""`predict` on a plant."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import softgauge
from softgauge import slurry
from softgauge.jobs.memory import Memory
from softgauge.plant.description import load_plant
from softgauge.plant.outputs import OutputRows
from tests.plant.conftest import thickener


def calculating(folder, frame, text):
    (folder / "plant.toml").write_text(f"[calculated]\n{text}")
    return softgauge.predict(folder, frame).estimates


def test_sensors_give_what_they_give_alone_and_outputs_follow_from_them(folder, frame, sensors):
    rows = softgauge.predict(folder, frame).estimates
    for name, sensor in sensors.items():
        alone = sensor.predict(frame).merge(rows, on="time")
        assert len(alone) > 120
        np.testing.assert_array_equal(alone[name], alone["estimate"])
        assert list(alone[f"{name}_quality"]) == list(alone["quality"])
    np.testing.assert_allclose(rows.dry_tph, slurry.dry_tph(rows.density, rows.feed, 2.7))
    np.testing.assert_allclose(rows.flocculant_gpt, rows.dosed * 1000 / rows.dry_tph)
    rank = rows.filter(like="_quality").map(["good", "uncertain", "bad"].index)
    assert (rank.dry_tph_quality == rank[["density_quality", "feed_quality"]].max(axis=1)).all()
    assert rows.flocculant_gpt_reason[215] == "missing: flocculant_kgh"
    assert "feed: missing: speed" in rows.flocculant_gpt_reason[125]
    assert rows.dry_tph_high_warning[rows.dry_tph > 490].all()


def test_notes_speak_of_a_memory_only_where_one_is_given(folder, frame, tmp_path):
    assert "memory" not in " ".join(softgauge.predict(folder, frame).notes)
    assert "memory" in " ".join(softgauge.predict(folder, frame, memory=tmp_path / "plant.memory").notes)


def test_workers_give_the_rows_the_memory_and_the_errors_of_one_process(folder, frame, tmp_path, monkeypatch):
    def run(memory):
        lab = frame[["time", "density"]][::20]
        prediction = softgauge.predict(folder, frame, lab=lab, memory=tmp_path / memory)
        with pytest.raises(softgauge.UserError) as refused:
            softgauge.predict(folder, frame.drop(columns="current"))
        return prediction.estimates, prediction.notes, (tmp_path / memory).read_bytes(), str(refused.value)

    rows, *alone = run("alone")
    monkeypatch.setattr("softgauge.jobs.predict_plant._ROWS_PER_WORKER", 1)
    rows_of_workers, *of_workers = run("workers")
    pd.testing.assert_frame_equal(rows_of_workers, rows)
    assert of_workers == alone
    assert any(kept.results for kept in Memory.read(tmp_path / "workers").sensors.values())


@pytest.mark.parametrize("end", [50, 51, 52, 125, 291])
def test_later_samples_change_no_row(folder, frame, end):
    early = softgauge.predict(folder, frame[:end]).estimates
    pd.testing.assert_frame_equal(early, softgauge.predict(folder, frame).estimates[: len(early)])


def test_intervals_hold_the_truth_and_a_part_that_cancels_adds_nothing(folder, frame):
    rows = calculating(folder, frame, 'dry = "dry_tph(density, feed, 2.7)"\nback = "dry * feed / dry"')
    rows = rows.merge(frame, on="time", suffixes=("", "_true")).query("dry_quality == 'good'")
    np.testing.assert_allclose(rows[["back_lower", "back_upper"]], rows[["feed_lower", "feed_upper"]])
    fresh = rows[rows.time.dt.minute % 3 == 0]
    truth = slurry.dry_tph(fresh.density_true, fresh.flow, 2.7)
    assert 0.75 < truth.between(fresh.dry_lower, fresh.dry_upper).mean() <= 1


def test_wide_intervals_give_no_negative_product_and_a_sum_adds_in_quadrature(folder):
    (folder / "plant.toml").write_text('calculated = {product = "density * feed", sum = "density + feed"}')
    times = np.zeros(1, np.int64)
    part = OutputRows(times, *np.array([[10.0], [1], [19], [1], [19]]), *np.array([["good"], ["ok"]], object))
    parts = {"density": part, "feed": part}
    product, total = (output.calculate(times, parts) for output in load_plant(folder).outputs())
    assert (product.lower[0], product.upper[0]) == pytest.approx((1, 100 + np.hypot(90, 90)))
    assert total.lower[0] == pytest.approx(20 - np.hypot(9, 9))


def test_a_flow_tag_is_checked_and_tonnage_settings_are_one_such_output(folder, frame, sensors):
    frame.loc[60, "flow"] = 88888
    rows = calculating(folder, frame, 'm3h = "flow * 3.6"\ndry = "dry_tph(density, m3h, 2.7)"')
    assert rows.dry_reason[60] == "frozen or impossible: flow"
    slurry = {"flow_unit": "L/s", "density_unit": "percent_solids", "solids_sg": 2.7}
    alone = softgauge.predict(sensors["density"], frame, flow="flow", **slurry).estimates
    np.testing.assert_array_equal(rows.dry, alone.dry_tph)


def test_a_flow_that_the_sensor_has_seen_at_rest_counts_as_none(frame):
    training = thickener(900)
    training.loc[300:420, "flow"] = frame.loc[150:250, "flow"] = 0
    sensor = softgauge.fit(training, "density", running="always", recipe="ridge", workers=1)
    slurry = {"flow_unit": "m3/h", "density_unit": "percent_solids", "solids_sg": 2.7}
    assert (softgauge.predict(sensor, frame, flow="flow", **slurry).estimates.dry_tph[150:250] == 0).all()


def test_a_negative_rate_has_a_negative_total(folder, frame):
    (folder / "plant.toml").write_text(
        'calculated.net = "-level"\noutputs.net = {total = true, unit = "L/s"}'
    )
    day = softgauge.predict(folder, frame[:60]).totals.iloc[-1]
    assert (day.unit, day.good_total) == ("L", pytest.approx(-60 * frame.level[:60].sum()))


def test_the_manuals_plant_runs_and_a_job_for_one_sensor_says_which(folder, frame):
    manual = (Path(__file__).parents[2] / "docs/plants.md").read_text("utf-8")
    (folder / "feed").rename(folder / "feed_rate")
    (folder / "plant.toml").write_text(manual.split("```toml")[1].split("```")[0])
    assert "flocculant_gpt_high_warning" in softgauge.predict(folder, frame).estimates
    with pytest.raises(softgauge.UserError, match=r"such as .*density"):
        softgauge.evaluate(folder, frame)


def test_a_division_by_zero_is_bad(folder, frame):
    rows = calculating(folder, frame, 'ratio = "density / (level - level)"')
    assert rows.ratio.isna().all()
    assert "division by zero" in rows.ratio_reason[50]


def test_a_lab_sheet_goes_to_its_sensors_by_column(folder, frame, sensors):
    lab = frame[["time", "density", "flow"]][20::30]
    lab = lab.assign(density=lab.density + 0.3, flow=lab.flow + 9)
    for sheets in lab, [lab[["time", "density"]], lab[["time", "flow"]].rename(columns={"flow": "Feed"})]:
        rows = softgauge.predict(folder, frame, lab=sheets, lab_delay="5min").estimates
        for name, sensor in sensors.items():
            alone = sensor.predict(frame, lab, "5min").merge(rows, on="time")
            np.testing.assert_array_equal(alone[name], alone["estimate"])
    one_column = softgauge.predict(folder, frame, lab=lab[["time", "density"]])
    np.testing.assert_array_equal(one_column.estimates.feed, softgauge.predict(folder, frame).estimates.feed)
    with pytest.raises(softgauge.UserError, match="no column for any"):
        softgauge.predict(folder, frame, lab=lab[["time"]].assign(ph=7.5))


def test_the_command_writes_totals_and_replaces_only_its_own_files(folder, frame, softgauge_command):
    frame.to_csv("data.csv", index=False)
    command = "predict", str(folder), "data.csv", "--out", "out.csv", "--totals", "totals.csv"
    softgauge_command(*command)
    printed = softgauge_command(*command)
    table = printed.split("Total (t)")[1].split("Counted on")[0].splitlines()[2:]
    assert {line.split()[0] for line in table} == {"day", "shift"}  # No row is wrapped.
    rows = pd.read_csv("out.csv")
    shifts = pd.read_csv("totals.csv").query("kind == 'shift'").groupby("output").total.sum()
    assert dict(shifts) == pytest.approx(dict(rows[["dry_tph", "dosed"]].sum() / 60))
    rows.assign(dry_tph_mine=1).to_csv("out.csv", index=False)
    assert "--overwrite" in softgauge_command(*command, code=2)


@pytest.mark.parametrize(
    ("text", "finding"),
    [
        ('a = "b + density"\nb = "2 * a"', "circle: (a needs b needs a|b needs a needs b)"),
        ('level = "level"', "circle"),
        ('a = "densty * 2"', "Did you mean 'density'"),
        ('a = "dry_tph(density)"', "slurry formulas"),
        ('Density = "2 * level"', "two columns"),
        ('"../a" = "level"', "cannot name an output"),
        ('a = "level"\n[outputs.feed]\ntotal = true', "not under"),
        ('a = "level"\n[outputs.a]\ntotl = true', "Did you mean 'total'"),
    ],
)
def test_mistakes_are_named(folder, frame, text, finding):
    with pytest.raises(softgauge.UserError, match=finding):
        calculating(folder, frame, text)
