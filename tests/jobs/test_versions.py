"""A sensor's versions: retraining from files, swapping, listing, and what a kill leaves."""

import shutil
from dataclasses import replace
from itertools import groupby
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import softgauge
from softgauge.core.errors import UserError
from softgauge.history.reading import Presence
from softgauge.history.timebase import Pace
from softgauge.live.config import Config
from softgauge.live.service import make_setups
from softgauge.live.versions import in_service, try_to_follow
from softgauge.sensor.storage import StoredSensor, read_stored
from softgauge.sensor.version_log import Promotion, Version, VersionLog
from softgauge.sensor.versions import SensorFolder
from softgauge.simulate.pump import simulate_pump
from tests.live.rig import SAMPLES, command, ok, samples, serving, until

RIDGE = {"target": "feed_density", "recipe": "ridge", "workers": 1}
STATUS = "/sensors/density"


@pytest.fixture(scope="module")
def retrained(tmp_path_factory):
    """A folder with a fit and a challenger. Between April and May, the current's gain has grown."""
    place = tmp_path_factory.mktemp("versions")
    pump = simulate_pump(1600).ffill()
    pump.loc[700:, "feed_density"] += 3 + 2 * (pump.pump_current - pump.pump_current.mean())
    pump[:700].to_csv(place / "april.csv", index=False)
    pump[700:].drop(columns="feed_density").to_csv(place / "may.csv", index=False)
    pump.loc[700::10, ["time", "feed_density"]].to_csv(place / "b&lab.csv", index=False)
    softgauge.fit(place / "april.csv", out=place / "density", end="2025-01-06 01:50", **RIDGE)
    contest = softgauge.retrain(place / "density", place / "may.csv", lab=place / "b&lab.csv", by="Ana")
    return place, contest


@pytest.fixture
def folder(retrained, tmp_path):
    return shutil.copytree(retrained[0], tmp_path, dirs_exist_ok=True) / "density"


def listed(folder):
    return softgauge.versions(folder).versions


def id_of(folder):
    return StoredSensor.of(softgauge.load(folder)).id


def test_every_command_uses_the_version_that_was_swapped_in(retrained, folder, softgauge_command):
    contest = retrained[1]
    assert contest.test["challenger"].rmse < contest.test["current"].rmse
    assert (contest.folder / "report.html").exists()

    def answers(sensor):
        softgauge_command("predict", sensor, "may.csv", "--out", "out.csv")
        return (
            Path("out.csv").read_bytes(),
            softgauge_command("whatif", sensor, "--set", "pump_current=+1"),
            softgauge.evaluate(sensor, "may.csv", lab="b&lab.csv").summary.sensor.verdict,
            softgauge.export(sensor, onnx="out.onnx").sensor.verdict,
        )

    before = answers("density")
    assert "is now current" in softgauge_command("swap", "density", "challenger")
    assert answers("density") == answers(str(contest.folder)) != before
    Path("plant.toml").touch()
    assert list(softgauge.predict(".", "may.csv").estimates.density.dropna()) == list(
        softgauge.predict(contest.folder, "may.csv").estimates.estimate.dropna()
    )
    assert "already the current" in softgauge_command("swap", "density", "challenger", code=2)
    assert "previous" in softgauge_command("swap", "density", "previus", code=2)
    softgauge_command("swap", "density", "previous")
    assert answers("density") == before


def test_the_list_says_who_made_each_from_what_and_why_it_went_in(retrained, folder, softgauge_command):
    softgauge.swap(folder, "challenger", reason="New <i>ore", by="Ben")
    new, old = listed(folder)
    assert [(new.status, new.made_by), (old.status, old.made_by)] == [
        ("current", "retrain"),
        ("previous", "fit"),
    ]
    assert [Path(name).name for name in (*old.files, *new.files)] == ["april.csv", "may.csv", "b&lab.csv"]
    assert (new.who[:5], new.parent, new.comparison) == ("Ana (", old.id, retrained[1].verdict)
    assert new.span.startswith("2025-01-06 01:5")
    assert (new.went_in[0].who[:5], new.went_in[0].why) == ("Ben (", "As the challenger. New <i>ore")
    current = next(change for change in new.gains if change.tag == "pump_current")
    assert current.after > current.before + 0.2
    assert "New &lt;i&gt;ore" in (folder / "versions.html").read_text("utf-8")
    assert f"{new.id}  current" in softgauge_command("versions", "density")


@pytest.mark.parametrize("served", [False, True])
def test_a_challenger_keeps_the_settings_and_the_answers_of_the_fit(tmp_path, served):
    folder = tmp_path / "density"
    pump = simulate_pump(900).ffill()
    saved = {"exclude": ["leak"], "skip": ["2025-01-06T00:10/2025-01-06T00:20"], "lab_delay": "5min"}
    reading = {"period": "20s", "timezone": "Australia/Perth", "day_first": True}
    softgauge.fit(pump[:400].assign(leak=pump.feed_density), **saved, **reading, **RIDGE).save(folder)
    tags = pump[400:].drop(columns="feed_density")
    if served:
        with serving(folder) as client:
            ok(client.post(SAMPLES, json=samples(tags)))
    with pytest.raises(UserError, match="with `lab=`"):
        softgauge.retrain(folder, tags)
    challenger = softgauge.retrain(folder, tags, lab=pump.loc[400::20, ["time", "feed_density"]]).challenger
    assert saved.items() <= challenger.settings.items()
    assert reading.items() <= challenger.reading.given().items()
    assert listed(folder)[0].files == ("a table in Python",) * 2


def test_a_served_sensor_s_target_and_valid_rule_may_use_tags_that_are_not_stored(tmp_path):
    folder = tmp_path / "density"
    pump = simulate_pump(900).ffill().assign(in_line=1.0)
    saved = {"derived": {"dry": "dry_tph(feed_density, flow_rate, 2.7)"}, "valid": "in_line > 0"}
    softgauge.fit(pump[:400], **saved, **RIDGE | {"target": "dry"}).save(folder)
    with serving(folder) as client:
        ok(client.post(SAMPLES, json=samples(pump[400:420])))
    pump.loc[800:, ["in_line", "feed_density"]] = 0, 5
    challenger = softgauge.retrain(folder, pump[400:]).challenger
    assert saved.items() <= challenger.settings.items()
    assert set(challenger.tags) <= {"pump_current", "pump_frequency"}
    assert challenger.learner.trained[1] < pump.time[800].value


def test_a_refit_keeps_the_old_sensor_and_its_report(folder):
    old, report = id_of(folder), (folder / "report.html").read_bytes()
    for _ in range(2):  # The same fit again is the same version.
        softgauge.fit(folder.parent / "april.csv", out=folder, exclude="flow_rate", overwrite=True, **RIDGE)
    assert "flow_rate" not in softgauge.load(folder).tags
    assert [version.status for version in softgauge.versions(folder).versions] == [
        "current",
        "challenger",
        "previous",
    ]
    assert softgauge.swap(folder, old).id == id_of(folder) == old
    assert (folder / "versions" / old / "report.html").read_bytes() == report


def test_the_files_at_the_top_are_the_current_version_s_unless_the_user_has_changed_them(retrained, folder):
    (folder / "test.csv").write_text("With my notes.", encoding="utf-8")
    swapped = softgauge.swap(folder, "challenger")
    assert read_stored(folder).id == swapped.id
    assert (folder / "report.html").read_bytes() == (retrained[1].folder / "report.html").read_bytes()
    assert (folder / "test.csv").read_text("utf-8") == "With my notes."


def test_a_sensor_that_is_copied_in_is_a_new_version_without_the_old_one_s_report(retrained, folder):
    old = id_of(folder)
    stored = StoredSensor.of(replace(retrained[1].challenger, target="copied"))
    stored.write(folder)
    assert id_of(folder) == stored.id
    assert softgauge.swap(folder, "previous").id == old
    assert not (folder / "versions" / stored.id / "report.html").exists()


@pytest.mark.parametrize("act", ["swap", "overwrite"])
def test_a_kill_at_any_step_loses_no_version_and_no_report(folder, tmp_path, monkeypatch, act):
    before = {version.id: (version.folder / "report.html").read_bytes() for version in listed(folder)}
    old = id_of(folder)
    rename = Path.replace
    moments = []

    def copy_then_rename(self, target):
        """Every change is a rename, so these copies are all that a kill could leave."""
        copy = tmp_path / f"killed-{len(moments)}"
        moments.append(shutil.copytree(folder, copy, ignore=shutil.ignore_patterns(".lock")))
        return rename(self, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", copy_then_rename)
        if act == "swap":
            softgauge.swap(folder, "challenger")
        else:
            softgauge.fit(
                folder.parent / "april.csv", out=folder, exclude="flow_rate", overwrite=True, **RIDGE
            )
    new = id_of(folder)
    reports = before | {new: (folder / "report.html").read_bytes()}
    assert [id for id, _ in groupby(map(id_of, moments))] == [old, new]
    for killed in moments:
        current = id_of(killed)
        log = SensorFolder(killed).settle()
        assert (log.current, log.previous) == (current, None if current == old else old)
        assert read_stored(killed).id == current
        assert (killed / "report.html").read_bytes() == reports[current]
        for id in {*before, current}:
            assert id in log.ids
            assert (killed / "versions" / id / "report.html").read_bytes() == reports[id]


def test_a_service_follows_its_folder_and_the_review_lists_the_swaps(folder):
    rows = samples(softgauge.read(folder.parent / "may.csv")[:200])
    with serving(folder) as client:
        ok(client.post(SAMPLES, json=rows[:100]))
        swapped = softgauge.swap(folder, "challenger", reason="New ore.")
        try_to_follow(client.served)
        served = ok(client.post(SAMPLES, json=rows[100:]))
        expected = softgauge.predict(folder, folder.parent / "may.csv").estimates.estimate[100:200]
        assert [row["estimate"] for row in served] == pytest.approx(list(expected), abs=1e-4)
        assert swapped.id in client.get(f"{STATUS}/versions.html").text

        replace(swapped.sensor, target="another").save(folder)
        try_to_follow(client.served)
        assert "another" in ok(client.get(STATUS))["version_problem"]
        assert ok(client.get("/health"))["status"] == "degraded"
        assert ok(client.post(f"{STATUS}/swap", json={"to": "previous"}))["id"] == id_of(folder) == swapped.id
        assert ok(client.get("/health"))["status"] == "ok"

    softgauge.swap(folder, swapped.replaced, reason="While stopped.")
    unserved = softgauge.review(folder).review.changes
    with serving(folder) as client:
        assert client.served.estimator.id == swapped.replaced
    for changes in unserved, softgauge.review(folder).review.changes:
        assert [change.kind for change in changes] == ["retrain", "swap", "swap", "swap", "swap"]
        assert (changes[1].note[-8:], changes[-1].note[-14:]) == ("New ore.", "While stopped.")


def test_the_real_service_follows_a_swap_by_itself(folder):
    with command(folder) as client:
        swapped = softgauge.swap(folder, "challenger")
        assert swapped.served
        until(lambda: ok(client.get(STATUS))["sensor"]["id"] == swapped.id)


def test_a_history_outlasts_the_replacement_of_its_sensor_s_whole_folder(retrained, folder, tmp_path):
    def serve(sensor):
        shutil.rmtree(folder)
        sensor.save(folder)
        with in_service(*make_setups([folder], Config(), tmp_path / "state", Pace())) as served:
            return [event.kind for event in served.history.changes()]

    assert serve(softgauge.load(folder)) == []
    assert serve(retrained[1].challenger) == ["swap"]
    with pytest.raises(UserError, match="'feed_density', but the new sensor gives 'another'"):
        serve(replace(retrained[1].challenger, target="another"))


def test_a_swap_is_refused_if_the_service_has_no_address_for_a_tag(folder):
    softgauge.fit(folder.parent / "april.csv", exclude="flow_rate", **RIDGE).save(folder)
    Presence.of_this_process("", (), ["pump_current", "pump_frequency"]).leave_in(folder / "live")
    with pytest.raises(UserError, match="'flow_rate', for which the running service"):
        softgauge.swap(folder, "previous")


def test_a_damaged_log_is_never_taken_for_none(folder):
    (folder / "versions.json").write_text("{}", encoding="utf-8")
    with pytest.raises(UserError, match="names the current version"):
        softgauge.load(folder)


@given(st.lists(st.sampled_from("abc"), min_size=1))
def test_previous_is_always_another_version_and_two_rollbacks_cancel(ids):
    log = VersionLog()
    for id in ids:
        log = log.with_fit(Version(id))
    assert (log.current, sorted(log.ids)) == (ids[-1], sorted(set(ids)))
    assert log.previous != log.current
    if log.previous:
        once = log.promoting(Promotion(log.previous, "previous"))
        twice = once.promoting(Promotion(once.previous, "previous"))
        assert (once.rolled_back, twice.rolled_back, twice.current) == (True, False, log.current)
