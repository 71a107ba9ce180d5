"""The workbench without a browser: its guard, its files, its messages and what it offers of a fit."""

import html
import io
import json
import os
import re
import shlex
import tempfile
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from softgauge.core.words import number
from softgauge.fitting.settings import make_settings
from softgauge.live.guard import Token
from softgauge.workbench import worker
from softgauge.workbench.fits import StoredFit, WorkerProcess, resume_last_run
from softgauge.workbench.pages import command_line
from softgauge.workbench.step_fit import fit_command
from tests.report.drawn import charts_in, named
from tests.workbench.user import User, csv, table

PUMP = {"pump.current": "amps <i>", "pump.speed": "level", "pump.flow": "flow"}


def test_other_sites_are_refused(user):
    assert user.client.get("/data", headers={"host": "other.example"}).status_code == 403
    posted = user.client.post(
        "/define", json={"target": ["flow"]}, headers={"origin": "http://other.example"}
    )
    assert posted.status_code == 403
    assert user.client.post("/define", data={"target": "flow"}).status_code == 415
    assert not user.workspace.config.path.exists()
    assert "default-src 'self'" in user.client.get("/data").headers["content-security-policy"]


def test_with_a_token_nothing_is_shown_or_changed_before_signing_in(tmp_path):
    user = User(tmp_path, [Token("lab", "a" * 16), Token("wall", "b" * 16, read_only=True)])
    asked = user.client.get("/data", headers={"accept": "text/html"})
    assert "needs its token" in asked.text
    assert tmp_path.name not in asked.text
    user.sees("/define/file", 401)
    user.posts("/data/example", 401)
    assert "wrong" in user.posts("/page/sign-in", 422, token="c" * 16)
    user.posts("/page/sign-in", token="b" * 16)
    user.sees("/define/file")
    user.posts("/reading/training", 403, timezone="UTC")
    user.posts("/page/sign-in", token="a" * 16)
    user.posts("/reading/training", timezone="UTC")
    assert "a" * 16 not in str(user.client.cookies)


@pytest.mark.parametrize(
    "name", ["../a.csv", "..\\a.csv", "C:a.csv", ".lock", "..", "", "NUL.csv", "a" * 300]
)
def test_no_name_leads_out_of_the_folder(user, tmp_path, name):
    before = sorted(tmp_path.rglob("*"))
    assert user.adds(name, b"1").status_code == 422
    user.posts("/files/training/exports/take_out", 422, name=name)
    assert sorted(tmp_path.rglob("*")) == before


@pytest.mark.parametrize(
    ("choices", "words", "control"),
    [
        ({"running": "flow > 1000"}, "Running rule 'flow' > 1000 is never true", "running"),
        ({"seed": "one"}, "Seed: 'one' is not a number", "seed"),
        ({"pump.current": "flow"}, "Add Pump speed, Pump flow", "pump.speed"),
        (PUMP | {"target": "solids"}, "Add Usual density", "pump.usual_density"),
        (PUMP | {"pump.solids_sg": "0.9"}, "Pump: Solids SG must be above Liquid SG", "pump.liquid_sg"),
        (
            PUMP | {"pump.curve": ["300", "50", "600", "70"]},
            "needs the motor's Rated current",
            "pump.rated_speed",
        ),
        ({"skip": ["yesterday", ""]}, "Spans left out, row 1: Fill in the end", "skip"),
        ({"constants": ["k", "1", "0.1"]}, "Constants needs a formula", "constants"),
        ({"dead_times": ["flow", "soon", ""]}, "'soon' is not a duration", "dead_times"),
        ({"target": "densty"}, "Target: The data has no tag 'densty'", "target"),
        ({"running": "flwo > 3"}, "'flwo'", "running"),
        ({"mode": "duty"}, "'duty'", "mode"),
        ({"target": ""}, "under Target", "target"),
    ],
)
def test_a_mistake_is_kept_and_names_its_control(user, choices, words, control):
    user.posts("/define", **{"target": "density"} | choices)
    assert words in user.sees("/define/check", 422)
    assert f'data-control="{control}"' in user.html
    assert words in user.posts("/fit/start", 422)
    user.sees("/define")
    assert f'id="c-{control}"' in user.html
    for typed in choices.values():
        assert all(
            text in html.unescape(user.html) for text in ([typed] if isinstance(typed, str) else typed)
        )
    user.sees("/look/trend", tag="flow")


def test_a_formula_needs_no_results(user, softgauge_command):
    user.posts("/define", target="solids", formula="k * flow", constants=["k", "0,6", "0,1"])
    assert "With 0 results, it cannot be tested" in user.sees("/define/check")
    assert "too few to tell" in user.sees("/look/relevance")
    printed = softgauge_command("inspect", "work/exports", "--config", "work/fit.toml", "--out", "look.html")
    assert "With 0 results, that cannot be told" in printed


def workbook(**sheets):
    with pd.ExcelWriter(content := io.BytesIO(), engine="openpyxl") as book:
        for name, frame in sheets.items():
            frame.to_excel(book, sheet_name=name, index=False)
    return content.getvalue()


def test_buttons_alone_settle_two_workbooks_and_a_new_target_asks_again(tmp_path):
    user, tags = User(tmp_path), table(200).drop(columns="density")
    lab = table(200)[["time"]][::20].assign(Marcy=31.5, pH=9.5, Remarks=None)
    user.adds("plant.xlsx", workbook(Levels=tags[["time", "level"]], Pump=tags))
    user.adds("lab.xlsx", workbook(February=lab[:4], March=lab), "lab")

    def choose(label, among):
        assert list(user.is_asked()) == among
        user.answers(label)

    choose("Pump", ["Levels", "Pump"])
    choose("March", ["February", "March"])
    choose("Marcy", ["Marcy", "pH"])
    assert re.search("10 lab results.* from 31.5.* 200 rows of 3 tags", user.sees("/data/read"))
    for target, column, value in ("density", "Marcy", 31.5), ("acidity", "pH", 9.5):
        user.posts("/define", target=target)
        choose("March", ["February", "March"])
        choose(column, ["None: leave this sheet out", "Marcy", "pH"])
        assert f"from {value}" in user.sees("/data/read")


def test_a_mistyped_result_is_pointed_out_and_numbers_are_shown_as_typed(user):
    lab = table()[["time", "density"]][::60].astype({"density": object})
    lab.iloc[[1, 2, 4], 1] = "no sample", 41.5, 415
    user.adds("lab.xlsx", workbook(Marcy=lab), "lab")
    assert "<td>41.5</td>" in user.client.get("/data/read").text
    user.posts("/define", target="density")
    assert "1 result may be mistyped: 415 at 2024-03-14 04:00." in user.sees("/data/read")


def test_a_wrong_answer_about_reading_changes_nothing(user):
    user.posts("/reading/training", timezone="Australia/Perth")
    assert "Time zone: 'Mars' is not" in user.posts("/reading/training", 422, timezone="Mars")
    assert user.workspace.training.plant_answers() == {"timezone": "Australia/Perth"}


def test_what_was_written_by_hand_stays(user):
    text = '# Mine\ntarget = "density"\nfrom = 2024-03-14T01:00:00\n[cleaning]\noutliers = "none"  # Sure\n'
    user.workspace.config.path.write_text(text)
    user.posts("/define", seed="3", derived=["ratio", "flow / level"])
    settings = make_settings(user.workspace.config.path, {})
    assert (settings.seed, settings.start, settings.cleaning.outliers) == (3, "2024-03-14T01:00:00", "none")
    assert re.findall("# .*", user.workspace.config.text()) == ["# Mine", "# Sure"]


def test_spans_are_left_out_in_plant_time_and_put_back(user):
    user.posts("/reading/training", timezone="Australia/Perth")
    assert "all the data" in user.posts("/look/leave_out", 422)
    user.posts("/look/leave_out", start="2024-03-14 02:00", end="2024-03-14 06:00", left="0.25", right="0.5")
    span = "2024-03-14 03:00:00+08:00/2024-03-14 04:00:00+08:00"
    assert user.workspace.choices()["skip"] == [span]
    user.sees("/look/trend", tag="flow", start="2024-03-14 02:00", end="2024-03-14 06:00")
    (chart,) = charts_in(user.html)
    shade = named(chart, "left out")
    assert (chart["time"]["zone"], chart["range"]) == ("Australia/Perth", [2 * 3_600_000, 6 * 3_600_000])
    assert [*shade["start"], *shade["x"]] == pytest.approx([3 * 3_600_000, 4 * 3_600_000], abs=60_000)
    user.posts("/look/put_back", span=span)
    assert user.workspace.choices() == {}


def test_a_typed_span_leaves_out_its_own_rows_and_no_others(user):
    for start, end in ("2023-03-14 02:00", "2023-03-14 03:00"), ("2024-03-15 02:00", ""):
        assert "no data in that span" in user.posts("/look/leave_out", 422, start=start, end=end)
        assert "no data in that span" in user.sees("/look/trend", 422, start=start, end=end)
    for start, end in ("2024-03-13 20:00", "2024-03-14 01:00"), ("2024-03-14 05:00", "2024-03-14 05:01"):
        user.posts("/look/leave_out", start=start, end=end)
    assert user.workspace.choices()["skip"] == [
        "2024-03-14 00:00:00/2024-03-14 01:00:00",
        "2024-03-14 05:00:00/2024-03-14 05:01:00",
    ]


def test_a_running_rule_is_made_from_a_tag_and_a_limit(user):
    user.posts("/define", target="density")
    user.posts("/look/running", tag="amps <i>", limit="51,5")
    for limit, words in ("", "Type the limit"), ("5l", "is not a number"):
        assert words in user.posts("/look/running", 422, tag="flow", limit=limit)
    assert "Running rule: `amps <i>` > 51.5" in user.sees("/look")
    user.sees("/look/trend", tag="amps <i>")
    assert len(named(*charts_in(user.html), "stopped")["x"])
    assert "<i>" not in user.html


def test_the_command_that_is_shown_asks_for_the_same_fit(user, softgauge_command, monkeypatch):
    lab = table()[["time", "density"]][::15].assign(Point="Mill feed")
    user.adds("my lab.csv", csv(lab), "lab")
    user.posts("/reading/training", day_first="month first", timezone="UTC")
    user.posts("/reading/training", target="density", lab_where="Point=Mill feed", lab_offset="-2min")
    user.posts("/define", target="density", exclude=["level"], tolerance="0.5")
    asked = []
    monkeypatch.setattr(WorkerProcess, "start", lambda *_: None)
    monkeypatch.setattr("softgauge.jobs.fit.run", lambda request, _: asked.append(request))
    monkeypatch.setattr("softgauge.cli.jobs.print_fitted", lambda *_: None)
    user.posts("/fit/start")
    monkeypatch.chdir(user.workspace.folder)
    softgauge_command(*shlex.split(command_line(*fit_command(user.workspace)))[1:])
    ours = StoredFit(user.workspace, 1).request()
    assert (asked[0].settings, asked[0].reading) == (ours.settings, ours.reading)
    assert [user.workspace.folder / each for each in (*asked[0].data, *asked[0].lab)] == [
        *ours.data,
        *ours.lab,
    ]

    user.adds("plant.csv", csv(table(10)))
    worker.main("fit", str(user.workspace.folder), "1")
    assert "plant.csv has been changed or removed" in user.sees("/fit/list")


def test_a_fit_keeps_its_temporary_files_in_the_folder_and_clears_them(user, monkeypatch):
    made = []
    monkeypatch.setattr(WorkerProcess, "start", lambda _, *arguments: worker.main(*arguments))
    monkeypatch.setattr("softgauge.jobs.fit.run", lambda *_: made.append(Path(tempfile.mkdtemp())))
    user.posts("/define", target="density")
    user.posts("/fit/start")
    assert made[0].is_relative_to(user.workspace.folder)
    assert not made[0].exists()


def test_every_fit_is_kept_with_what_changed(fitted):
    listing = fitted.sees("/fit/list")
    assert fitted.html.count('data-state="done"') == 3
    assert "Changed from fit 1: Recipe: ridge; Gain signs: the default; Leave out: amps <i>." in listing
    assert tomllib.loads((StoredFit(fitted.workspace, 1).folder / "fit.toml").read_text())["gains"] == {
        "flow": "-"
    }


def test_an_equation_is_fitted_to_an_old_fits_files_and_choices(fitted, monkeypatch):
    monkeypatch.setattr(WorkerProcess, "start", lambda *_: None)
    fitted.posts("/define", target="level", seed="5")
    fitted.adds("more.csv", csv(table(10)))
    fitted.posts("/fit/2/equation")
    old, new = (StoredFit(fitted.workspace, number).request() for number in (2, 4))
    assert (new.data, new.lab) == (old.data, old.lab)
    assert new.settings == old.settings.model_copy(update={"recipe": "equation"})
    fitted.posts("/files/training/lab/take_out", name="lab.csv")
    assert "lab.csv has been changed or removed" in fitted.posts("/fit/2/equation", 422)


def test_a_fit_of_other_data_is_not_called_the_same(fitted, monkeypatch):
    monkeypatch.setattr(WorkerProcess, "start", lambda *_: None)
    for step in 15, 10:
        fitted.adds("lab.csv", csv(table()[["time", "density"]][::step]), "lab")
        fitted.posts("/fit/start")
    assert "The same files and choices as fit 3." in fitted.sees("/fit/list")
    assert "Changed from fit 4: New data in lab.csv." in fitted.sees("/fit/list")


def test_the_fit_that_ran_last_is_resumed_even_if_it_is_not_the_newest(user, monkeypatch):
    runs = []

    def start_and_die(process, *arguments):
        runs.append(arguments[-1])
        process.set_status()
        (process.folder / "process.json").write_text(json.dumps({"pid": os.getpid(), "started": len(runs)}))

    monkeypatch.setattr(WorkerProcess, "start", start_and_die)
    user.posts("/define", target="density")
    for action in "start", "start", "1/resume":
        user.posts(f"/fit/{action}")
    resume_last_run(user.workspace)
    assert runs == ["1", "2", "1", "1"]


def test_fits_are_compared_on_results_that_neither_learned_from(fitted):
    verdict, seen = StoredFit(fitted.workspace, 1).sensor.verdict, fitted.sees("/fit/compare", one=2, other=1)
    assert verdict.text in fitted.sees("/fit/list")
    assert f"fit 1 is better, with an error (RMSE) of {number(verdict.rmse)}," in seen
    assert f"on {verdict.count} results" in seen
    later = fitted.sees("/fit/compare", one=2, other=3)
    assert "fit 3 is better" in later
    since = pd.Timestamp(re.search(r"results from (.{16})", later)[1])
    assert since.value > StoredFit(fitted.workspace, 3).sensor.learner.trained[1]


def test_an_older_fit_is_compared_on_the_means_that_composites_are(tmp_path, monkeypatch):
    user, frame = User(tmp_path), table()
    lab = frame.groupby(frame["time"].dt.ceil("10min"))["density"].mean()[1:-1].reset_index()
    user.adds("plant.csv", csv(frame.drop(columns="density")))
    user.adds("lab.csv", csv(lab), "lab")
    user.posts("/reading/training", composite="10min")
    monkeypatch.setattr(WorkerProcess, "start", lambda _, *arguments: worker.main(*arguments))
    for end in "2024-03-14 05:00", "":
        user.posts("/define", target="density", recipe="ridge", workers="1", end=end)
        user.posts("/fit/start")
    seen = user.sees("/fit/compare", one=1, other=2)
    assert re.search(r"results from (.{16})", seen)[1] > "2024-03-14 05:00"
    assert float(re.search(r"\(RMSE\) of [\d.]+, against ([\d.]+)", seen)[1]) < 0.2


def test_an_equation_is_downloaded_in_every_form_and_others_say_how_to_get_one(fitted):
    def download(kind):
        return fitted.client.get(fitted.client.post(f"/use/1/export/{kind}", json={}).headers["location"])

    assert "Download the workbook" in fitted.sees("/use/1/download")
    assert download("txt").text.startswith("density = ")
    assert "FUNCTION_BLOCK" in (block := download("st").text)
    vectors = download("vectors")
    assert vectors.text.startswith("Call,")
    assert all(f"{name} :" in block for name in vectors.text.splitlines()[0].split(",")[2:])
    assert "<project" in download("plcopen").text
    assert "<AddOnInstructionDefinition" in download("l5x").text
    assert "-selftest.st" in download("selftest").headers["content-disposition"]
    assert StoredFit(fitted.workspace, 1).sensor_id in block
    assert download("xlsx").content.startswith(b"PK")
    assert "need a fit with Recipe = equation" in fitted.sees("/use/2/download")
    assert "Download the workbook" not in fitted.html
    assert fitted.client.get("/use/1/file/..%5C..%5Cfit.toml").status_code == 422


def test_a_what_if_gives_the_plants_gain(fitted):
    answer = fitted.sees("/use/1/whatif/answer", **{"set flow": "-1", "set amps <i>": "0"})
    assert float(re.search(r"([+-][\d.]+) from", answer)[1]) == pytest.approx(0.3, abs=0.05)


def test_a_report_names_controls_and_runs_apart_from_the_workbench(fitted):
    report = fitted.client.get("/use/1/report")
    assert 'href="/use/1/whatif"' in report.text
    assert "With no “Lab delay”" in report.text
    assert not re.search(r"\s--[a-z]", re.search("<main>.*?</main>", report.text, re.DOTALL)[0])
    assert report.headers["content-security-policy"].startswith("sandbox ")
    assert "allow-same-origin" not in report.headers["content-security-policy"]


def test_a_new_export_has_answers_of_its_own_and_its_estimates_stay(fitted):
    new = table().drop(columns="density")[::15]
    fitted.adds("new.csv", csv(new.assign(time=new["time"].dt.strftime("04/05/2024 %H:%M"))), area="new")
    assert "could be in" in fitted.sees("/use/1/estimate/chart", 422)
    assert 'data-post="/reading/new"' in fitted.html
    fitted.posts("/reading/new", **fitted.buttons()["May"])
    for user in fitted, User(fitted.workspace.folder):
        assert "60 estimates" in user.sees("/use/1/estimate/chart")
        assert "\n2024-05-04" in user.client.get("/use/1/estimates.csv").text
    assert np.isfinite(named(*charts_in(user.html), "")["y"]).tolist() == [True] * 60
    assert not fitted.workspace.training.answers.read()

    fitted.adds("sizes.csv", b"time,P80\n2024-05-04 02:00,150\n", "lab", "new")
    assert "no results named 'density'" in fitted.sees("/use/1/estimate/chart", 422)
