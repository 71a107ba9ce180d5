"""A folder that commit c58a010 made from simulated data. Only the scripts were taken out of its report."""

import json
import os
import shutil
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

import softgauge
from softgauge.workbench import worker
from softgauge.workbench.fits import StoredFit, WorkerProcess
from tests.live.rig import add_challenger
from tests.workbench.user import User

SAMPLE = Path(__file__).parents[1] / "released" / "workbench-c58a010"


@pytest.fixture
def user(tmp_path):
    folder = shutil.copytree(SAMPLE, tmp_path / "work")
    asked = json.loads((folder / "fits" / "1" / "asked.json").read_bytes())
    for path, stamp in zip([*asked["data"], *asked["lab"]], asked["stamps"], strict=True):
        os.utime(folder / path, ns=(int(stamp.split()[-1]),) * 2)  # Git keeps no times.
    return User(folder)


def test_it_opens_with_its_answers_and_choices_and_then_stays_as_it_is(user):
    assert "51 lab results, 2024-03-04 02:00 to 2024-03-08 22:00 +08:00, from 27.5 to 38.5" in user.sees(
        "/data/read"
    )
    assert "It would learn density" in user.sees("/define/check")
    assert user.workspace.choices()["gains"] == {"amps": "+"}
    files = {path: path.read_bytes() for path in user.workspace.folder.rglob("*") if path.is_file()}
    User(user.workspace.folder)
    assert {path: path.read_bytes() for path in user.workspace.folder.rglob("*") if path.is_file()} == files
    user.posts("/define", target="acidity")
    assert "pH" in user.is_asked()


def test_its_replaced_sheets_can_be_put_back(user):
    versions = user.workspace.training.with_removed("lab")
    assert [file.name for file in versions] == ["marcy.csv"] * 3
    user.posts(
        "/files/training/lab/put_back",
        name="marcy.csv",
        digest=next(v for v in versions if v.removed).digest,
    )
    assert len(user.workspace.training.of("lab")) == 1


def test_its_fit_gives_the_estimates_that_it_gave(user):
    assert "sensor 8ff206304194" in user.sees("/fit/list")
    user.sees("/use/1/estimates.csv")
    now, then = (pd.read_csv(top / "fits/1/estimates.csv") for top in (user.workspace.folder, SAMPLE))
    pd.testing.assert_frame_equal(now[["time", "estimate"]], then[["time", "estimate"]], rtol=0, atol=1e-4)
    assert "“Lab rows” keeps 51 of 102 rows" in user.sees("/use/1/report")


def test_its_pages_use_the_version_that_is_swapped_in(user):
    fit = StoredFit(user.workspace, 1)
    first = fit.sensor_id
    challenger = add_challenger(fit.sensor_folder, replace(fit.sensor, gains=(), maintenance=(0,)))
    softgauge.swap(fit.sensor_folder, "challenger", reason="New ore")
    assert fit.sensor.maintenance == (0,)
    assert f"sensor {challenger}" in user.sees("/use/1/whatif")
    listed = user.sees("/use/1/versions")
    assert (f"{first} · previous" in listed, "New ore" in listed) == (True, True)
    softgauge.swap(fit.sensor_folder, "previous")
    assert "“Lab rows” keeps 51 of 102 rows" in user.sees("/use/1/report")


def test_its_unfinished_fit_resumes_and_its_live_command_stands(user, monkeypatch):
    monkeypatch.setattr(WorkerProcess, "start", lambda _, *arguments: worker.main(*arguments))
    user.posts("/fit/2/resume")
    assert StoredFit(user.workspace, 2).state == "done"
    assert "Changed from fit 1: Recipe: ridge." in user.sees("/fit/list")
    user.posts("/use/2/live", **{"publish.heartbeat": "ns=2;s=Beat"})
    assert "--config " + str(user.workspace.folder / "live.toml") in user.sees("/use/1/live")
    assert (user.workspace.folder / "live.toml").read_bytes() == (SAMPLE / "live.toml").read_bytes()
