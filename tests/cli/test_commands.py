import json
import re
import subprocess
import sys

import pandas as pd
import pytest
from filelock import FileLock

import softgauge
from softgauge.cli.command import app
from tests import plants

FIT = ["fit", "plant.csv", "--target", "Density", "--out", "m", "--workers", "1"]


@pytest.fixture
def run(softgauge_command):
    plants.plant(240).to_csv("plant.csv", index=False)
    return softgauge_command


def test_fit_predict_and_evaluate(run, tmp_path):
    printed = run(*FIT, "--tolerance", "0.5")
    assert printed.startswith("Skill: the sensor beats")
    assert len(printed.split()) <= 150
    assert "no running rule" in printed
    files = {"sensor.json", "weights.safetensors", "report.html", "metrics.json", "trials.csv"}
    assert files <= {path.name for path in (tmp_path / "m").iterdir()}
    metrics = json.loads((tmp_path / "m/metrics.json").read_text())
    assert {"rmse", "mae", "mre", "r2"} <= metrics["test"].keys() & metrics["baselines"]["ridge"].keys()

    new = plants.later(plants.plant(300, seed=1))
    new.drop(columns="density").to_csv("new.csv", index=False)
    new[["time", "density"]][::10].to_csv("lab.csv", index=False)
    assert "29 applied" in run("predict", "m", "new.csv", "--out", "e.csv", "--lab", "lab.csv")
    rows = pd.read_csv("e.csv")
    assert list(rows) == ["time", "estimate", "lower", "upper", "quality", "reason"]
    assert rows["estimate"].corr(new["density"]) > 0.9

    assert "Skill: the sensor beats" in run("evaluate", "m", "new.csv", "--lab", "lab.csv")
    assert json.loads((tmp_path / "m/evaluation/metrics.json").read_text())["test"]["count"] == 30
    assert "flatters" in run("evaluate", "m", "plant.csv")
    assert "would be lost" in run("evaluate", "m", "plant.csv", "--out", "m", code=2)
    assert "would be lost" in run("predict", "m", "new.csv", "--out", "new.csv", code=2)
    assert "no tag 'density'" in run("evaluate", "m", "new.csv", code=2).lower()


def test_a_folder_is_left_alone_refused_or_overwritten(run, tmp_path):
    run(*FIT)
    saved = (tmp_path / "m/sensor.json").read_bytes()
    assert "already holds this fit" in run(*FIT)
    assert "seed was 0" in run(*FIT, "--seed", "1", code=2)
    plants.plant(240, seed=1).to_csv("plant.csv", index=False)
    assert "of other data" in run(*FIT, code=2)
    with FileLock(tmp_path / "m/.lock"):
        assert "Another fit" in run(*FIT, "--overwrite", code=2)
    run(*FIT, "--overwrite", "--exclude", "nothing", code=2)
    assert (tmp_path / "m/sensor.json").read_bytes() == saved
    (tmp_path / "m/shift_journal.log").write_text("mine")
    run(*FIT, "--overwrite")
    assert (tmp_path / "m/shift_journal.log").exists()
    assert (tmp_path / "m/sensor.json").read_bytes() != saved


def test_data_without_times_and_the_python_interface(run, tmp_path):
    plants.plant(240).drop(columns="time").to_parquet("plain.parquet")
    sensor = softgauge.fit(softgauge.read("plain.parquet"), "density", out="m", workers=1)
    run("predict", "m", "plain.parquet", "--out", "e.parquet")
    assert pd.read_parquet("e.parquet")["estimate"].equals(sensor.predict("plain.parquet")["estimate"])
    with pytest.raises(softgauge.UserError, match="Did you mean 'exclude'"):
        softgauge.fit("plain.parquet", "density", exlude=["flow"])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda frame: frame.rename(columns={"density": "densty"}), "Did you mean 'densty'"),
        (lambda frame: frame.assign(density=3.0), "constant"),
        (lambda frame: frame.assign(density=None), "ensity"),
        (lambda frame: frame.assign(current=1, flow=2, level=3), "No input moves"),
        (lambda frame: frame[:6], "too few"),
        (lambda frame: frame[:1], "too few"),
        (lambda frame: frame.iloc[:0, :0], "plant.csv"),
    ],
)
def test_bad_data_gets_one_message(run, change, message):
    change(plants.plant(240)).to_csv("plant.csv", index=False)
    printed = run(*FIT, code=2)
    assert message in printed
    assert printed.count("\n") == 1


def test_a_flag_with_one_value_is_not_taken_twice(run):
    assert "--target is given 2 times" in run(*FIT, "--target", "flow", code=2)
    assert "--day-first/--month-first is given 2" in run(*FIT, "--day-first", "--month-first", code=2)


def test_each_front_end_spells_a_setting_its_own_way(run):
    assert "--lab-delay: 'soon' is not a duration" in run(*FIT, "--lab-delay", "soon", code=2)
    assert "--from, --to and --skip leave no rows" in run(*FIT, "--from", "2030-01-01", code=2)
    with pytest.raises(softgauge.UserError, match="`start=`, `end=` and `skip=`") as raised:
        softgauge.fit("plant.csv", "density", start="2030-01-01")
    assert raised.value.settings == ("start", "end", "skip")


@pytest.mark.parametrize("name", ["report.html", "metrics.json"])
def test_evaluate_replaces_only_its_own_files(run, plant_fit, tmp_path, name):
    plant_fit.sensor.save("m")
    for _ in range(2):
        run("evaluate", "m", "plant.csv", "--out", "e")
    (tmp_path / "e" / name).write_text("The monthly report")
    assert "would be lost" in run("evaluate", "m", "plant.csv", "--out", "e", code=2)
    assert (tmp_path / "e" / name).read_text() == "The monthly report"


def test_a_folder_without_a_sensor(run):
    assert "holds no sensor.json" in run("predict", "nowhere", "plant.csv", "--out", "e.csv", code=2)


@pytest.mark.parametrize("command", app.commands)
def test_every_help_has_an_example_and_few_options_and_another_has_all(run, command):
    short, whole = (run(command, flag) for flag in ("--help", "--help-all"))
    assert f"softgauge {command}" in short.partition("Example")[2]
    shown, every = (set(re.findall(r"^  (--[\w-]+)", text, re.MULTILINE)) for text in (short, whole))
    assert "--help" in shown
    assert len(shown) <= 20
    assert shown == every or "--help-all" in shown
    flags = {flag for option in app.commands[command].params for flag in option.opts if flag[0] == "-"}
    assert flags - {"--help-all"} <= every


def test_jobs_that_fit_nothing_load_no_training_code_and_no_link():
    jobs = ", ".join(
        f"softgauge.jobs.{job}" for job in ("predict", "evaluate", "inspect", "whatif", "review")
    )
    heavy = {"numba", "optuna", "sklearn", "scipy"}
    heavy |= {"xlsxwriter", "sqlalchemy", "softgauge.connections", "asyncio", "ssl"}
    script = f"import sys, {jobs}, softgauge.report.terminal; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


def test_reading_a_file_loads_no_sensor():
    script = "import sys, softgauge.jobs.read; print('softgauge.models.blend' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"


def test_an_export_loads_no_tables():
    modules = "softgauge.jobs.export, softgauge.exporting.block_export, softgauge.report.terminal"
    script = f"import sys, {modules}; print({{'pandas', 'pyarrow'}} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


def test_help_loads_nothing_heavy():
    script = "import sys, softgauge.cli.main; print({'numpy', 'pandas', 'pydantic'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
