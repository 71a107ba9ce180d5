"""The package as users get it: built, installed outside the checkout, and run from there."""

import os
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pandas as pd
import pytest
from click.testing import CliRunner

from softgauge.cli.command import app
from tests import plants

ROOT = Path(__file__).parents[2]
JOB = """
import softgauge
from softgauge.cli.main import app

for command in (
    "fit plant.csv --target density --budget quick --workers 1 --out sensor",
    "predict sensor plant.csv --out estimates.csv",
):
    app(command.split(), standalone_mode=False)
print(softgauge.__file__)
"""


def run(*command, cwd):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(
        command, cwd=cwd, env=environment | {"PYTHONUTF8": "1"}, capture_output=True, encoding="utf-8"
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", folder, cwd=ROOT)
    return next(folder.glob("*.whl"))


def test_the_wheel_holds_every_template_and_the_typing_marker(wheel):
    files = (
        file for file in (ROOT / "src").rglob("*") if file.suffix in (".py", ".html", ".css", ".js", ".toml")
    )
    expected = {"softgauge/py.typed", *(file.relative_to(ROOT / "src").as_posix() for file in files)}
    with zipfile.ZipFile(wheel) as archive:
        assert expected <= set(archive.namelist())


def test_the_installed_wheel_fits_and_predicts(wheel, tmp_path):
    home = tmp_path.resolve() / "environment"
    venv.create(home, symlinks=os.name != "nt")
    paths = sysconfig.get_paths("venv", {"base": home, "platbase": home})
    python, packages = Path(paths["scripts"], Path(sys.executable).name), Path(paths["purelib"])
    run(
        sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", "--no-index", wheel, cwd=home
    )
    # This lends our dependencies, but not the editable install: `.pth` files in a lent folder are not read.
    (packages / "lent.pth").write_text(sysconfig.get_path("purelib"), encoding="utf-8")

    frame = plants.plant(200)
    frame.to_csv(tmp_path / "plant.csv", index=False)
    assert Path(run(python, "-c", JOB, cwd=tmp_path).splitlines()[-1]).is_relative_to(packages)
    assert pd.read_csv(tmp_path / "estimates.csv")["estimate"].corr(frame["density"]) > 0.8
    assert "density" in (tmp_path / "sensor" / "report.html").read_text(encoding="utf-8")
    assert "predict" in run(Path(paths["scripts"], "softgauge"), "--help", cwd=tmp_path)


@pytest.mark.parametrize(
    ("command", "module", "extra"),
    [("export m --onnx m.onnx", "onnxruntime", "onnx"), ("serve m", "fastapi", "live")],
)
def test_a_missing_extra_names_the_command_that_installs_it(command, module, extra, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    assert f'pip install ".[{extra}]"' in str(CliRunner().invoke(app, command).exception)
