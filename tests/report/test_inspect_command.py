import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from softgauge.cli.command import app
from softgauge.core.errors import UserError
from softgauge.fitting.data.inspection import Episode, inspect_samples, inspect_target
from softgauge.fitting.settings import Settings
from softgauge.historian.options import ReadOptions
from softgauge.historian.read import read_samples
from softgauge.jobs.read import read_sources
from tests.plants import MINUTE, plant


@pytest.fixture
def inspect(tmp_path):
    def run(frame, *flags):
        frame.to_csv(tmp_path / "plant.csv", index=False)
        arguments = ["inspect", str(tmp_path / "plant.csv"), *map(str, flags)]
        return CliRunner().invoke(app, arguments, catch_exceptions=False, env={"COLUMNS": "80"}).stdout

    return run


def rows(text):
    return [" ".join(line.split()) for line in text.splitlines()]


def faulty():
    frame = plant().astype({"flow": object})
    frame.loc[200:259, "current"] = frame.loc[200, "current"]
    frame.loc[400:419, "flow"] = "Bad Input"
    frame.loc[[30, *range(500, 510)], "level"] = np.nan
    return frame.drop(range(900, 1079))


def test_each_fault_is_found_at_its_time(tmp_path):
    faulty().to_csv(tmp_path / "plant.csv", index=False)
    found, start = inspect_samples(read_samples(tmp_path / "plant.csv")), pd.Timestamp("2024-03-14").value

    def minutes(first, count):
        return [Episode(start + first * MINUTE, count * MINUTE)]

    assert found.gaps == minutes(899, 180)
    assert {
        (each.tag, kind): spans for each in found.tags for kind, spans in each.faults.items() if spans
    } == {
        ("current", "frozen"): minutes(200, 60),
        ("flow", "bad"): minutes(400, 20),
        ("level", "missing"): minutes(500, 10),
    }
    assert [(each.missing, each.bad) for each in found.tags] == [(0, 0), (0, 20), (11, 0), (0, 0)]


def test_a_plant_at_rest_and_a_sparse_lab_column_are_healthy():
    frame = plant()
    frame.loc[200:400, "current"] = 0.0
    for start in 600, 900, 1200:
        frame.loc[start : start + 100, "flow"] = frame["flow"].max()
    frame["set_point"] = np.repeat([40.0, 42.0, 45.0, 41.0, 43.0], [100, 700, 200, 300, 200])
    frame.loc[frame.index % 60 != 0, "density"] = np.nan
    assert not any(any(each.faults.values()) for each in inspect_samples(read_samples(frame)).tags)


def test_the_command_shows_the_clock_and_the_faults(inspect):
    lines = rows(inspect(faulty().assign(spare=2.0, empty=np.nan)))
    assert lines[0].endswith("2024-03-14 00:00 to 2024-03-15 00:59 (25 h).")
    assert lines[1:3] == [
        "The period is 1 min. There is one gap:",
        "2024-03-14 14:59 to 2024-03-14 17:59 (3 h)",
    ]
    assert {"current frozen 1 1 h 2024-03-14 03:20", "Constant: spare."} <= set(lines)


def test_data_without_times_is_described_in_rows(inspect):
    lines = rows(inspect(faulty().drop(columns="time")))
    assert lines[0] == "1,321 rows of 4 tags, without times."
    assert "current frozen 1 60 rows row 201" in lines


def test_a_target_adds_dead_times_copies_and_what_a_fit_would_drop(inspect):
    frame = plant()
    frame = frame.assign(twin=2 * frame["flow"], spare=1.0, gauge=frame["density"] + 0.01)
    text = inspect(frame, "--target", "Density", "--exclude", "level")
    found = {line.split()[0]: line for line in rows(text.split("What bears on density")[1]) if line}
    assert found["current"].endswith("6 min kept")
    assert "would drop twin: duplicates flow." in text
    assert "would drop spare: constant." in text
    assert found["Warning:"].startswith("Warning: gauge is left out: it is a copy of the target")
    assert "level" not in found


def test_stops_are_found_until_a_condition_is_given(inspect, tmp_path):
    frame = plant()
    frame.loc[frame.index % 250 < 30, ["flow", "density"]] = 0.0
    assert "those without flow > 100" in " ".join(inspect(frame, "--target", "density").split())
    (tmp_path / "fit.toml").write_text('target = "density"\nrunning = "flow > 100"', encoding="utf-8")
    assert "From 1,122 training results" in (text := inspect(frame, "--config", tmp_path / "fit.toml"))
    assert "--running" not in text


def test_relevance_is_what_a_fit_finds_whatever_the_test_period_holds(plant_fit):
    frame = plant()
    frame.loc[1275:, "density"] = frame.loc[1275:, "level"]
    found = inspect_target(read_sources([frame], (), "density", ReadOptions()), Settings(target="density"))
    assert (found.survey.relevance, found.test_from) == (
        plant_fit.survey.relevance,
        plant_fit.assessment.corrected.times[0],
    )


def test_long_names_fold_within_80_columns_and_numbers_stay_whole(inspect):
    name = "[red]Concentrator.Thickening.TH001.Feed.Pump.PU002.Motor.Current.PV"
    text = inspect(plant().rename(columns={"current": name}).assign(flow=-1234567.0))
    assert max(len(line) for line in text.splitlines() if not line.startswith("Note")) <= 80
    assert "flow -1,234,567 -1,234,567 -1,234,567 0 0" in rows(text)
    assert "[red]Concentrator" in text


def test_flags_that_need_a_target_ask_for_one(inspect):
    with pytest.raises(UserError, match="Add `target=`"):
        inspect(plant(50), "--running", "flow > 20")


def test_the_page_lists_every_gap_and_stretch_and_keeps_names_as_text(inspect, tmp_path, browser):
    frame, name = faulty().rename(columns={"level": "<img src=x>"}), "<img src=x>"
    frame.loc[600:619, name] = np.nan
    frame = frame.drop([row for start in range(1100, 1450, 50) for row in range(start, start + 20)])
    inspect(frame, "--target", "density", "--out", tmp_path / "look.html")
    with browser.new_page(offline=True, viewport={"width": 380, "height": 800}) as page:
        page.goto((tmp_path / "look.html").as_uri())
        _, gaps, stretches = page.locator("details").all()
        assert gaps.locator("tbody tr").count() == 8
        assert stretches.inner_text().count(name) == 2
        page.wait_for_selector("body[data-drawn]")
        assert (page.locator(".spark path.line").count(), page.locator("img").count()) == (4, 0)
        assert page.evaluate("document.documentElement.scrollWidth") == 380


def test_the_page_replaces_no_other_file(inspect, tmp_path):
    (tmp_path / "mine.html").write_text("Mine.", encoding="utf-8")
    with pytest.raises(UserError, match="would be lost"):
        inspect(plant(100), "--out", tmp_path / "mine.html")


def test_of_very_many_tags_the_telling_ones_are_kept():
    frame = plant(300)
    noise = pd.DataFrame(np.random.default_rng(9).normal(size=(300, 420))).add_prefix("noise ")
    sources = read_sources([pd.concat([noise, frame], axis=1)], (), "density", ReadOptions())
    survey = inspect_target(sources, Settings(target="density")).survey
    assert len(survey.relevance) == 423
    assert {"current", "flow"} <= set(survey.wiring.inputs)
    assert len(survey.wiring.inputs) < 64
