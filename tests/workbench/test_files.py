"""Files come and go, and their answers and results stay with them."""

import pandas as pd
import pytest

from softgauge.workbench.files import digest_of
from tests.workbench.user import User, csv, table


def ten_days(form):
    frame = table(240).assign(time=pd.date_range("2024-03-01", periods=240, freq="1h").strftime(form))
    return csv(frame)


US, DAY_FIRST = ten_days("%m/%d/%Y %H:%M"), ten_days("%d/%m/%Y %H:%M")
MARCH = "2024-03-01 00:00 to 2024-03-10 23:00"


def sheet(first=31.2):
    return csv(table()[["time"]][::60].assign(Solids=[first, *range(30, 44)]))


@pytest.mark.parametrize("name", ["us.csv", "other.csv"])
def test_an_answer_goes_with_its_file_and_comes_back_with_it(tmp_path, name):
    user = User(tmp_path)
    user.adds("us.csv", US)
    user.answers("March")
    content = digest_of(tmp_path / "exports" / "us.csv")
    user.posts("/files/training/exports/take_out", name="us.csv")
    user.adds(name, DAY_FIRST)
    user.answers("March")
    assert MARCH in user.sees("/data/read")
    user.posts("/files/training/exports/put_back", name="us.csv", digest=content)
    assert MARCH in user.sees("/data/read")


def test_one_answer_can_be_given_for_all_the_files_that_are_there(tmp_path):
    user = User(tmp_path)
    head, *lines = US.splitlines(keepends=True)
    for day in range(3):
        user.adds(f"day {day}.csv", b"".join([head, *lines[24 * (day + 3) : 24 * (day + 4)]]))
    user.answers("March", alike="on")
    assert "2024-03-04 00:00 to 2024-03-06 23:00" in user.sees("/data/read")


@pytest.mark.parametrize(("answer", "first"), [("Yes, read it the same way", "00:30"), ("No", "00:00")])
def test_a_file_that_replaces_another_is_offered_its_answers(user, answer, first):
    user.adds("lab.csv", sheet(312), "lab")
    user.answers("Solids")
    user.posts("/reading/training", lab_offset="30min")
    (user.workspace.folder / "lab" / "lab.csv").write_bytes(sheet())
    assert "Lab offset: 30min" in user.posts("/fit/start", 422)
    user.answers(answer)
    assert f"15 lab results, 2024-03-14 {first}" in user.sees("/data/read")


def test_a_form_answers_for_the_file_and_the_target_that_it_was_drawn_for(user):
    user.adds("lab.csv", sheet(), "lab")
    user.posts("/define", target="marcy")
    stale = user.is_asked()["Solids"]
    user.posts("/define", target="P80")
    user.posts("/reading/training", **stale)
    assert "no results named 'P80'" in user.sees("/data/read")
    user.adds("lab.csv", sheet(33), "lab")
    assert "changed or removed" in user.posts("/reading/training", 422, **stale)


def test_a_tag_does_not_learn_from_another_targets_sheet(user):
    user.adds("lab.csv", sheet(), "lab")
    user.answers("Solids")
    user.posts("/define", target="flow")
    user.posts("/reading/training", target="flow", lab_where="Solids!=33")
    assert "no results named 'flow'" in user.posts("/fit/start", 422)
    user.answers("None: leave this sheet out")
    assert "--lab" not in user.sees("/define/file")
    assert "lab result" not in user.sees("/data/read")
    user.posts("/define", target="Solids")
    assert "15 lab results" in user.sees("/data/read")


def test_a_lims_sheets_tests_are_offered(user):
    times = table()[["time"]][::60]
    tests = [
        times.assign(Test="Solids", Result=31.5, Unit="%"),
        times.assign(Test="P80", Result=150, Unit="um"),
    ]
    user.adds("lims.csv", csv(pd.concat(tests)), "lab")
    user.answers("P80")
    assert "from 150 to 150 um" in user.sees("/data/read")
    user.posts("/define", target="marcy")
    user.answers("Solids")
    assert "from 31.5 to 31.5 %" in user.sees("/data/read")


def test_putting_back_a_replaced_file_swaps_the_two(user):
    user.adds("lab.csv", sheet(312), "lab")
    user.adds("lab.csv", sheet(), "lab")
    user.answers("Solids")
    for highest in 312, 43:
        (removed,) = (file for file in user.workspace.training.with_removed("lab") if file.removed)
        user.posts("/files/training/lab/put_back", name="lab.csv", digest=removed.digest)
        assert f"to {highest}" in user.sees("/data/read")


def test_a_file_counts_once_it_is_whole_and_two_uploads_do_not_mix(user):
    one, other = csv(table(50)), csv(table(50).assign(flow=7))
    user.adds("plant.csv", one[:100], size=len(one), upload="a")
    user.adds("plant.csv", other[:100], size=len(other), upload="b")
    assert user.adds("plant.csv", one[200:], size=len(one), offset=200, upload="a").status_code == 422
    assert "900 rows" in user.sees("/data/read")
    for upload, content in ("a", one), ("b", other):
        user.adds("plant.csv", content[100:], size=len(content), offset=100, upload=upload)
        assert (user.workspace.folder / "exports" / "plant.csv").read_bytes() == content
    kept = {file.path.read_bytes() for file in user.workspace.training.with_removed("exports")}
    assert kept == {csv(table()), one, other}
    assert "over 4 GB" in user.adds("huge.csv", b"1", size=5 * 10**9).text


def test_the_example_is_ready_to_fit_and_leaves_nothing_behind(tmp_path):
    user = User(tmp_path)
    assert "Historian exports" in user.sees("/look", 422)
    user.posts("/define", seed="3")
    user.posts("/data/example")
    assert "It would learn feed_density" in user.sees("/define/check")
    user.posts("/define", lab_delay="1h", exclude="flow_rate")
    (tmp_path / "example" / "notes.txt").write_text("Mine")
    user.adds("plant.csv", csv(table()))
    assert "simulated" not in user.sees("/data")
    assert user.workspace.choices() == {"seed": 3}
    assert [path.name for path in (tmp_path / "example").iterdir()] == ["notes.txt"]
    assert "Remove those first" in user.posts("/data/example", 422)
