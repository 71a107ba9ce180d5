import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

import softgauge
from softgauge.history.timebase import Pace
from softgauge.live.config import Config
from softgauge.live.service import make_setups
from softgauge.live.versions import in_service
from softgauge.sensor import storage
from tests import plants

FORMATS = Path(__file__).parent / "formats"


@pytest.fixture
def folder(plant_fit, tmp_path):
    plant_fit.sensor.save(tmp_path)
    return tmp_path


@pytest.mark.parametrize("version", [path.name for path in FORMATS.iterdir()])
def test_a_sensor_of_each_released_format_gives_the_estimates_it_gave(version):
    saved = FORMATS / str(version)
    rows = softgauge.load(saved).predict(saved / "data.csv")
    expected = pd.read_csv(saved / "estimates-without-lab.csv")
    pd.testing.assert_series_equal(rows["estimate"], expected["estimate"], atol=1e-6)
    # A row with a faulty input may be judged otherwise now, which changes no estimate.
    sound = rows["quality"] == "good"
    assert sound.sum() > 0.8 * (expected["quality"] == "good").sum()
    columns = ["lower", "upper", "quality"]
    pd.testing.assert_frame_equal(rows[sound][columns], expected[sound][columns], atol=1e-6)


@pytest.mark.parametrize("name", [storage.DESCRIPTION, storage.WEIGHTS])
@pytest.mark.parametrize(
    "harm", [lambda b: b[: len(b) // 2], lambda b: b"", lambda b: b.replace(b"1", b"0", 40)]
)
def test_a_damaged_file_is_named(folder, name, harm):
    (folder / name).write_bytes(harm((folder / name).read_bytes()))
    with pytest.raises(softgauge.UserError, match="damaged"):
        softgauge.load(folder)


@pytest.mark.parametrize(("claimed", "left_out"), [(1, None), (storage.FORMAT, "blend")])
def test_a_sensor_that_does_not_fit_its_format_is_damaged(folder, claimed, left_out):
    stored = storage.read_stored(folder)
    data = {name: value for name, value in stored.data.items() if name != left_out}
    shutil.rmtree(folder / "versions")
    replace(stored, format=claimed, data=data).write(folder)
    message = f"sensor.json is damaged .it does not hold a sensor of format {claimed}"
    with pytest.raises(softgauge.UserError, match=message):
        softgauge.load(folder)
    (setup,) = make_setups([folder], Config(), None, Pace())
    with pytest.raises(softgauge.UserError, match=message), in_service(setup):
        pass


def test_a_newer_format_asks_for_an_upgrade(folder):
    (folder / storage.DESCRIPTION).write_text(json.dumps({"format": storage.FORMAT + 1}))
    with pytest.raises(softgauge.UserError, match="Upgrade softgauge"):
        softgauge.load(folder)


@pytest.mark.parametrize("renames", range(3))
def test_a_crash_while_saving_leaves_the_old_sensor_or_the_new(plant_fit, folder, monkeypatch, renames):
    real, budget = Path.replace, iter(range(renames))

    def failing(self, target):
        if next(budget, None) is None:
            raise KeyboardInterrupt
        return real(self, target)

    monkeypatch.setattr(Path, "replace", failing)
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            storage.StoredSensor.of(replace(plant_fit.assessment.sensor, target="new")).write(folder)
        loaded, frame = softgauge.load(folder), plants.plant(30)
        assert loaded.target == ("new" if renames == 2 else plant_fit.sensor.target)
        assert loaded.predict(frame).equals(
            (plant_fit.assessment.sensor if renames == 2 else plant_fit.sensor).predict(frame)
        )


def test_a_saved_sensor_runs_without_the_training_libraries(folder):
    plants.plant(30).to_csv(folder / "new.csv", index=False)
    script = (
        "import sys, softgauge; softgauge.load('.').predict('new.csv');"
        "print({'numba', 'lightgbm', 'optuna', 'sklearn'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], cwd=folder, text=True).strip() == "set()"


def test_a_released_sensor_is_corrected_at_least_as_well_as_it_was():
    saved = FORMATS / "1"
    lab, then = (pd.read_csv(saved / name, parse_dates=["time"]) for name in ("lab.csv", "estimates.csv"))
    now = softgauge.load(saved).predict(saved / "data.csv", saved / "lab.csv")
    lab = lab[4:]  # The first fell in a window that was still filling, and misleads the next few estimates.
    errors = [(lab.merge(rows, on="time").eval("estimate - density") ** 2).mean() for rows in (now, then)]
    assert errors[0] < 1.1 * errors[1]
