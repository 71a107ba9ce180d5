"""`predict` into a workbook or a database, and on from an earlier run."""

import shutil
import subprocess

import numpy as np
import openpyxl
import pandas as pd
import pytest
import sqlalchemy as sql

import softgauge
from softgauge.core.errors import UserError
from softgauge.historian.write_database import write_rows
from softgauge.historian.write_workbook import write_workbook
from softgauge.simulate.pump import simulate_pump
from tests.parts import PASSWORD, needed

AWKWARD = ["=1+1", "+A1", "http://plant/x", "<r>&</r>", "0012", "'); DROP TABLE x; --", "100% :x"]


@pytest.fixture(scope="module")
def pump():
    return simulate_pump(1800).ffill()


@pytest.fixture(scope="module")
def density(pump, tmp_path_factory):
    folder = tmp_path_factory.mktemp("fits") / "density"
    softgauge.fit(pump[:800], "feed_density", recipe="ridge", workers=1).save(folder)
    return folder


@pytest.fixture(params=["sqlite", "postgresql"])
def url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path / 'plant.db'}"
    url = request.getfixturevalue("empty_postgresql")
    execute(url, "DROP TABLE IF EXISTS estimates")
    return url


def execute(url, statement):
    with sql.create_engine(url, poolclass=sql.NullPool).begin() as connection:
        result = connection.execute(sql.text(statement))
        return pd.DataFrame(result.mappings()) if result.returns_rows else None


@pytest.mark.parametrize("zone", [None, "Australia/Perth"])
def test_writing_again_leaves_no_duplicate_and_touches_nothing_else(density, pump, url, zone):
    softgauge.predict(density, pump[800:1000], out=url, timezone=zone)
    execute(url, "ALTER TABLE estimates ADD remark text")
    execute(url, "UPDATE estimates SET remark = 'mine', estimate = -1")
    execute(url, "INSERT INTO estimates (sensor, time, estimate) SELECT 'rate', time, 7 FROM estimates")
    again = softgauge.predict(density, pump[900:1100], out=url, timezone=zone).estimates
    rows = execute(url, "SELECT * FROM estimates WHERE sensor = 'density' ORDER BY time")
    assert list(rows.estimate) == [-1] * 100 + list(again.estimate)
    assert list(rows.remark.fillna("")) == ["mine"] * 200 + [""] * 100
    assert list(pd.to_datetime(rows.time[100:], utc=True)) == list(pd.to_datetime(again.time, utc=True))
    assert list(execute(url, "SELECT estimate FROM estimates WHERE sensor = 'rate'").estimate) == [7] * 200


def test_any_columns_and_text_reach_a_table_through_a_repeated_hour(url):
    times = pd.date_range("2024-10-27 01:30", periods=len(AWKWARD), freq="30min", tz="Europe/Berlin")
    frame = pd.DataFrame({"time": times, "reason": AWKWARD})
    write_rows(frame, url, "estimates", "o'clock")
    more = {'Dose "g/t" (%) :x': [np.nan, *range(6)], "warning": True, "for_time": times}
    write_rows(frame.assign(**more), url, "estimates", "o'clock")
    rows = execute(url, "SELECT * FROM estimates ORDER BY time")
    assert list(rows.columns) == ["sensor", "time", "reason", *more]
    assert list(rows.reason) == AWKWARD
    np.testing.assert_array_equal(rows.iloc[:, 3], [np.nan, *range(6)])
    with pytest.raises(UserError, match="its own column sensor"):
        write_rows(frame.assign(Sensor=1.0), url, "estimates", "o'clock")


def test_a_plant_written_twice_is_there_once(density, pump, url, tmp_path):
    plant = tmp_path / "thickener"
    shutil.copytree(density, plant / "density")
    (plant / "plant.toml").write_text('[calculated]\ntwice = "2 * density"', encoding="utf-8")
    for _ in range(2):
        expected = softgauge.predict(plant, pump[800:900], out=url).estimates
    rows = execute(url, "SELECT * FROM estimates WHERE sensor = 'thickener' ORDER BY time")
    assert list(rows.twice) == list(expected.twice)


def test_a_table_of_something_else_is_refused_before_the_data_is_read(density, url):
    execute(url, "CREATE TABLE estimates (time timestamp, value real)")
    with pytest.raises(UserError, match="not one of estimates"):
        softgauge.predict(density, "absent.csv", out=url)


def test_no_password_is_shown(density, pump, empty_postgresql, softgauge_command):
    pump[800:900].to_csv("new.csv", index=False)
    command = "predict", str(density), "new.csv", "--table", "public.June 100%", "--out"
    shown = softgauge_command(*command, empty_postgresql)
    assert "Wrote 100 rows to the postgresql database" in shown
    for wrong in "x" + PASSWORD, "x@" + PASSWORD:
        shown += softgauge_command(*command, empty_postgresql.replace(PASSWORD, wrong), code=2)
    shown += softgauge_command(*command, empty_postgresql.replace("://", ":/"), code=2)
    shown += softgauge_command(*command, empty_postgresql, "--totals", empty_postgresql, code=2)
    assert PASSWORD not in shown
    assert len(execute(empty_postgresql, 'SELECT * FROM "June 100%"')) == 100


def test_a_workbook_is_replaced_until_the_user_has_saved_it(density, pump, tmp_path):
    out = tmp_path / "june.xlsx"
    for _ in range(2):
        expected = softgauge.predict(density, pump[800:900], out=out).estimates
    written = pd.read_excel(out, engine="openpyxl").assign(time=lambda frame: frame.time.dt.round("s"))
    pd.testing.assert_frame_equal(written, expected, check_dtype=False)
    openpyxl.load_workbook(out).save(out)
    with pytest.raises(UserError, match="would be lost"):
        softgauge.predict(density, pump[800:900], out=out)


def test_libreoffice_finds_text_as_text_and_a_chart_for_each_output(tmp_path):
    frame = pd.DataFrame({"time": pd.date_range("2024-06-01", periods=len(AWKWARD), tz="Australia/Perth")})
    for name in "=A1", "dose":
        frame[[name, f"{name}_lower", f"{name}_upper"]] = [2.0, 1.0, np.inf]
    write_workbook(frame.assign(reason=AWKWARD, for_time=frame.time), tmp_path / "plant.xlsx", "plant")
    profile = f"-env:UserInstallation={(tmp_path / 'profile').as_uri()}"
    command = [needed("soffice"), profile, "--headless", "--convert-to", "xlsx", "--outdir", "done"]
    subprocess.run([*command, "plant.xlsx"], cwd=tmp_path, check=True, capture_output=True, timeout=300)
    book = openpyxl.load_workbook(tmp_path / "done/plant.xlsx")
    cells = [book["Estimates"]["B1"], *book["Estimates"]["H"][1:]]
    assert [(cell.value.strip(), cell.data_type) for cell in cells] == [
        (text, "s") for text in ["=A1", *AWKWARD]
    ]
    assert book["Estimates"]["A2"].value == book["Estimates"]["I2"].value == pd.Timestamp("2024-06-01")
    assert len(book["Trend"]._charts) == 2


def test_a_long_heading_is_not_cut_off(tmp_path):
    heading = "underflow_density_high_probability"
    frame = pd.DataFrame({"time": pd.date_range("2024-06-01", periods=2), heading: 0.5})
    write_workbook(frame, tmp_path / "plant.xlsx", "plant")
    sheet = openpyxl.load_workbook(tmp_path / "plant.xlsx")["Estimates"]
    assert sheet.column_dimensions["B"].width > len(heading)


def test_too_many_rows_for_excel_are_refused_before_any_is_estimated(density, pump, tmp_path, monkeypatch):
    monkeypatch.setattr("softgauge.historian.write_workbook.MOST_ROWS", 500)
    stages = []
    with pytest.raises(UserError, match="1,800 rows, and a sheet of Excel holds 500"):
        softgauge.predict(
            density, pump, out=tmp_path / "all.xlsx", progress=lambda *now: stages.append(now[0])
        )
    assert "Estimating" not in stages


def test_may_goes_on_from_april_and_running_either_again_changes_nothing(density, pump, tmp_path):
    sampled = [*range(810, 1190, 30), 1360, 1400, 1450, 1660, 1700]  # None while a month's windows fill.

    def predicted(rows, **options):
        lab = pump.loc[:, ["time", "feed_density"]].assign(feed_density=lambda f: f.feed_density + 0.5)
        lab = lab.loc[rows.index.intersection(sampled)]
        return softgauge.predict(
            density, rows, lab=lab, lab_delay="1min", **options
        ).estimates.estimate.to_numpy()

    memory = tmp_path / "density.memory"
    months = pump[800:1200], pump[1200:1500], pump[1500:]
    first = [predicted(month, memory=memory) for month in months]
    together = predicted(pump[800:])
    for month, rows in (1, slice(550, 700)), (2, slice(850, None)):
        np.testing.assert_allclose(first[month][150:], together[rows], atol=1e-3)
    assert abs(predicted(months[1]) - first[1])[:150].mean() > 0.1
    for number in 1, 2, 0:
        np.testing.assert_allclose(predicted(months[number], memory=memory), first[number])

    memory.write_text("Mine.", encoding="utf-8")
    with pytest.raises(UserError, match="would be lost"):
        predicted(months[0], memory=memory)
