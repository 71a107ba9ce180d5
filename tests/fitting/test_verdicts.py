"""What must not earn a good verdict: one lucky period, a weak rival, a made tag, a wrong clock."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import lfilter

import softgauge
from softgauge.assessment.assessment import as_lab_results
from softgauge.assessment.earlier_periods import earlier_periods, with_earlier
from softgauge.assessment.lab_rivals import filter_results
from softgauge.assessment.scores import Scoreboard, beside_rivals
from softgauge.assessment.verdict import give_verdict
from softgauge.core.samples import LabResults
from softgauge.core.words import Clock
from softgauge.fitting.method import Resources
from softgauge.fitting.recipes import recipe_for
from softgauge.fitting.settings import Scoring, Settings
from softgauge.parallel import one_thread, open_workers
from softgauge.sensor.origin import learn_profile
from softgauge.simulate.station import simulate_station
from tests import plants
from tests.fitting.test_rough_data import dataset

RUNNING = "pump_a_running or pump_b_running"
CLOCK = Clock(False, plants.MINUTE)


def period(number, plain_error, corrected_error, target=None, count=200):
    random = np.random.default_rng(number)
    values = 30 + (random.standard_normal(count) if target is None else target)
    lab = LabResults.of((1000 * number + np.arange(count)) * plants.MINUTE, values).with_arrival_times(1)
    noise = random.standard_normal(count)
    estimates = {"sensor": values + plain_error * noise, "with_lab": values + corrected_error * noise}
    board = Scoreboard(lab, estimates, np.zeros(count, bool), learn_profile(np.array([29.0, 31.0])))
    return beside_rivals(board, lab)


def verdict_on(*periods, with_lab=True):
    return give_verdict(periods, with_lab, "%", CLOCK)


def test_one_lost_period_among_good_ones_is_not_skill():
    assert verdict_on(*(period(n, 0.5, 0.5) for n in range(4))).grade == "skill"
    unsteady = verdict_on(*(period(n, 0.5, error) for n, error in enumerate([0.2, 1.15, 0.2, 0.2])))
    assert unsteady.over_rival.low > 0
    assert unsteady.text.startswith("Not proven: the sensor's lead is not steady")


def test_the_grade_is_of_the_way_that_the_sensor_will_run():
    board = period(0, 0.5, 1.15)
    assert board["with_lab"].rmse < 0.9 * board["last_lab"].rmse
    with_lab, alone = verdict_on(board), verdict_on(board, with_lab=False)
    assert (with_lab.grade, with_lab.rmse) == ("no skill", board["with_lab"].rmse)
    assert (alone.grade, alone.rival, alone.rmse) == ("skill", "mean", board["sensor"].rmse)


def test_a_filter_is_the_rival_for_noisy_results_of_a_drifting_plant():
    target = np.linspace(0, 6, 200) + np.random.default_rng(5).standard_normal(200)
    board = period(0, 1.3, 1.3, target)
    assert board["with_lab"].rmse < board["last_lab"].rmse
    assert (verdict_on(board).rival, verdict_on(board).grade) == ("filtered_lab", "no skill")


@pytest.mark.parametrize("kind", ["rough", "smooth", "daily"])
def test_tags_of_noise_earn_no_skill_from_the_lab_correction(kind):
    random, hours = np.random.default_rng(3), np.arange(300)
    shapes = {
        "rough": plants.wander(random, 300),
        "smooth": lfilter([0.2], [1, -0.8], plants.wander(random, 300)),
        "daily": np.sin(2 * np.pi * hours / 24),
    }
    frame = pd.DataFrame(random.standard_normal((300, 4))).add_prefix("noise ")
    frame["time"] = pd.date_range("2024-03-14", periods=300, freq="1h")
    frame["density"] = 30 + shapes[kind] + 0.05 * random.standard_normal(300)
    verdict = plants.fit(frame, recipe="ridge", lab_delay="1h").sensor.verdict
    assert (verdict.with_lab, verdict.rival) == (True, "filtered_lab")
    assert verdict.grade != "skill"
    assert verdict.over_rival.low < 0


def test_advice_to_wait_is_never_for_a_lifetime():
    steps = [verdict_on(period(0, 0.5, error, count=40)).next_step for error in np.linspace(0.4, 0.7, 21)]
    counts = [int(found[1]) for step in steps if (found := re.search(r"about ([\d,]+) more", step))]
    assert 8 <= min(counts) <= max(counts) <= 200
    assert any("unlikely to settle" in step for step in steps)


@given(st.integers(0, 99), st.integers(0, 60))
def test_the_filtered_rival_knows_only_results_that_have_arrived(seed, now):
    random = np.random.default_rng(seed)
    lab = LabResults.of(np.arange(50), random.normal(30, 2, 50), np.arange(50) + random.integers(1, 9, 50))
    other = replace(lab, values=np.where(lab.available > now, 99.0, lab.values))
    times = np.arange(now + 1)
    ours, theirs = (filter_results(results, times, 30.0) for results in (lab, other))
    np.testing.assert_array_equal(ours, theirs)
    scaled = filter_results(replace(lab, values=1000 * lab.values - 7), times, 29993.0)
    np.testing.assert_allclose(scaled, 1000 * ours - 7)


def test_an_earlier_period_is_estimated_from_its_past_alone(plant_fit):
    frame, (first, *_) = plants.plant(), plant_fit.assessment.earlier
    since = frame["time"].astype("int64") >= first.measured.sampled[0]
    frame.loc[since, "density"] = 31 + (frame["level"] - 50) / 4
    settings = Settings(target="density", budget="quick")
    with one_thread(), open_workers(1) as workers:
        changed, *_ = earlier_periods(dataset(frame), recipe_for(settings), Resources(settings, workers), {})
    np.testing.assert_array_equal(changed.estimates["sensor"], first.estimates["sensor"])
    assert changed["sensor"].rmse > 5 * first["sensor"].rmse


def test_tags_made_from_a_logged_target_are_left_out_and_honest_strong_ones_kept():
    frame, noise = plants.plant(800), np.random.default_rng(0).standard_normal(800)
    density, error = frame["density"], frame["density"] - 31
    made = {
        "late": density.shift(1),
        "later": density.shift(20) + 0.02 * noise,
        "valve": (50 + 3 * error + 0.1 * error.cumsum()).clip(30, 70).round(2),
        "smoothed": lfilter([0.1], [1, -0.9], error),
        "solids": density * frame["flow"] / 100,
    }
    honest = {"gauge": density + 0.1 * noise, "upstream": density.shift(-3) + 0.01 * noise}
    survey = softgauge.inspect(frame.assign(**made, **honest), "density").target.survey
    assert set(survey.leaks) == set(made)
    assert {"gauge", "upstream"} <= set(survey.wiring.inputs) <= {"current", "flow", "level", *honest}
    assert "solids is left out: it is made from the target and flow" in " ".join(survey.warnings)


@pytest.mark.parametrize(
    "computed",
    [
        lambda tags: 0.4 * tags["current"] - 0.02 * tags["flow"],
        lambda tags: tags["current"] * tags["flow"],
        lambda tags: tags["current"] / tags["flow"],
        lambda tags: tags["current"].ewm(alpha=0.1, adjust=False).mean(),
    ],
)
def test_a_target_that_is_computed_from_its_tags_keeps_them(computed):
    frame = plants.plant(400)
    assert not softgauge.inspect(frame.assign(density=computed(frame)), "density").target.survey.leaks


def test_a_target_that_foretells_itself_does_not_make_its_tags():
    frame, row = plants.plant(1500), np.arange(1500)
    frame = frame.assign(current=80 + 5 * np.sin(row / 37), flow=1200 + 50 * np.sin(row / 91))
    lab = frame[["time"]].assign(density=frame.eval("0.4 * current - 0.02 * flow"))[::20]
    assert not softgauge.inspect(frame.drop(columns="density"), "density", lab=lab).target.survey.leaks


def test_a_made_tag_is_used_only_by_name():
    frame = plants.plant(300).assign(late=lambda frame: frame["density"].shift(1))
    survey = softgauge.inspect(frame, "density", inputs=["late", "flow"]).target.survey
    assert survey.copies == ["late"]
    with pytest.raises(softgauge.UserError, match="late is a late copy of the target"):
        softgauge.inspect(frame[["time", "late", "density"]], "density")


@pytest.fixture(scope="module")
def station():
    return simulate_station(days=10, seed=2)


def surveyed(tags, lab, **options):
    return softgauge.inspect(tags, "feed_density", lab=lab, running=RUNNING, **options).target.survey


def test_tonnage_from_a_back_dated_result_is_left_out_but_not_the_flow_or_a_perfect_gauge(station):
    solids = station.lab.set_index("time")["feed_density"].reindex(station.tags["time"]).ffill().to_numpy()
    tonnes = station.tags["flow_rate"] * solids / (100 - 0.63 * solids)
    tags = station.tags.assign(tonnes=tonnes.round(1), gauge=station.truth["feed_density"])
    assert surveyed(tags, station.lab).leaks == {"tonnes": "made from the target and flow_rate"}


def shifted(lab, hours):
    return lab.assign(time=lab["time"] + pd.Timedelta(hours=hours))


@pytest.mark.parametrize("hours", [2, -2, -8, 0])
def test_only_tags_that_follow_the_results_accuse_the_lab_s_clock(station, hours):
    survey = surveyed(station.tags, shifted(station.lab, hours))
    assert (survey.clock.late if survey.clock else 0) == hours * 60 * plants.MINUTE
    assert (len(survey.all_warnings) - len(survey.warnings), len(survey.notes)) == (hours < 0, hours > 0)


@pytest.mark.parametrize(("offset", "words"), [("-2h", None), ("0s", None), ("2h", "`lab_offset=-2h`")])
def test_a_stated_offset_settles_a_late_clock_unless_it_goes_the_wrong_way(station, offset, words):
    notes = surveyed(station.tags, shifted(station.lab, 2), lab_offset=offset).notes
    assert not notes if words is None else words in notes[0]


def test_a_long_dead_time_is_a_note_and_an_early_clock_is_in_the_verdict():
    frame = plants.plant(4000)
    tags, lab = frame.drop(columns="density"), frame[["time", "density"]][::50]
    late, early = (plants.fit(tags, shifted(lab, hours), recipe="ridge").assessment for hours in (2, -2))
    assert "clock" not in " ".join([late.verdict.text, *late.warnings])
    assert sum("clock" in note for note in late.notes) == 1
    assert early.verdict.grade != "skill"
    assert "lab's clock may be 2h early" in early.verdict.text
    slow = tags.assign(current=tags["current"].shift(6 - 120))
    assert softgauge.inspect(slow, "density", lab=lab).target.survey.clock is None


def evaluated_with(sensor, every, change):
    frame = plants.later(plants.plant(600, seed=1))
    lab = frame[["time", "density"]][20::every].reset_index(drop=True)
    lab["density"] = change(lab["density"])
    return softgauge.evaluate(sensor, frame.drop(columns="density"), lab=lab).summary


@pytest.mark.parametrize(("typed", "grade"), [(330.0, "not proven"), (1.28, "skill")])
def test_a_suspected_slip_is_scored_and_gets_both_figures(plant_fit, typed, grade):
    summary = evaluated_with(plant_fit.sensor, 10, lambda values: values.mask(values.index == 5, typed))
    verdict = summary.verdict
    assert (verdict.grade, verdict.count, verdict.suspected) == (grade, 58, 1)
    assert verdict.rmse == pytest.approx(abs(typed - 31) / 58**0.5, rel=0.1)
    assert verdict.rmse_without_suspected < 0.3
    assert "Without 1 suspected slip, it is" in verdict.text
    assert ("rests on 1 suspected slip" in verdict.text) == (grade != "skill")
    assert f"{typed:g} at 2025-03-14" in summary.warnings[0]


def test_missing_results_by_more_never_makes_the_figures_better(plant_fit):
    verdicts = [
        evaluated_with(plant_fit.sensor, 10, lambda y, by=by: y + by * y.index.isin([9, 30, 41])).verdict
        for by in (0, 15, 30)
    ]
    assert [verdict.count for verdict in verdicts] == [58] * 3
    assert (verdicts[0].grade, verdicts[2].grade) == ("skill", "not proven")
    assert verdicts[0].rmse < verdicts[1].rmse < verdicts[2].rmse


def test_a_value_that_is_held_within_the_test_is_named(plant_fit):
    summary = evaluated_with(plant_fit.sensor, 10, lambda y: y.mask((y.index >= 20) & (y.index <= 38), 31.5))
    assert "stayed at 31.5 for 3 h, from 2025-03-14 03:40" in " ".join(summary.warnings)


def test_the_interval_s_level_drops_no_period_and_one_that_fails_is_said(plant_fit):
    frame, settings = plants.plant(100), Settings(target="density", recipe="ridge", interval=0.99)
    with one_thread(), open_workers(1) as workers:
        periods = earlier_periods(dataset(frame), recipe_for(settings), Resources(settings, workers), {})
    assert [len(board.measured) for board in periods] == [15] * 3
    tested = with_earlier(plant_fit.assessment, [*plant_fit.assessment.earlier[1:], "No input moves."])
    assert tested.verdict.text.startswith("Not proven: an earlier period could not be tested")
    assert "No input moves." in tested.notes[0]


@pytest.mark.parametrize("rows", [slice(None), slice(300, 700)])
def test_an_evaluation_on_training_data_is_never_skill(plant_fit, rows):
    verdict = softgauge.evaluate(plant_fit.sensor, plants.plant()[rows]).summary.verdict
    assert verdict.grade == "not proven"
    assert verdict.text.startswith("Not proven: the sensor learned from")


def test_a_logged_target_is_sampled_by_the_clock_and_not_at_each_start(plant_fit):
    minutes = np.r_[0:100, 150:300]
    logged = LabResults.of(minutes * plants.MINUTE, np.ones(len(minutes)))
    lab = as_lab_results(logged, Scoring(), plant_fit.sensor, 0, False)
    assert list(lab.sampled // plants.MINUTE) == [0, 60, 180, 240]
