"""Nothing that is tested has seen the test period, and the verdict claims no more than was shown."""

import numpy as np
import pytest

from softgauge.assessment.scores import improvement, score
from softgauge.sensor.origin import learn_profile
from tests import plants


@pytest.mark.parametrize(("recipe", "network"), [("auto", None), ("lstm", plants.SMALL_NETWORK)])
def test_the_test_period_does_not_affect_the_tested_model(recipe, network):
    frame = plants.plant(400)
    one = plants.fit(frame, recipe=recipe, network=network, test_only=True)
    changed, test = frame.copy(), frame["time"].astype("int64") >= one.assessment.corrected.times[0]
    changed.loc[test, ["current", "flow", "level", "density"]] *= 1000
    other = plants.fit(changed, recipe=recipe, network=network, test_only=True)
    assert one.assessment.sensor.predict(frame).equals(other.assessment.sensor.predict(frame))
    assert other.assessment.test["sensor"].rmse > 1000


def test_the_reported_error_is_that_of_predict_and_beats_the_mean(plant_fit):
    frame, table = plants.plant(), plant_fit.assessment.test
    errors = (plant_fit.assessment.sensor.predict(frame)["estimate"] - frame["density"])[-225:]
    assert table["sensor"].rmse == pytest.approx(np.sqrt(np.mean(errors**2)))
    assert table["sensor"].rmse < 0.15
    assert {
        name: each.count for name, each in table.scores.items() if name not in ("sensor", "with_lab")
    } == dict.fromkeys(["mean", "last_lab", "filtered_lab", "ridge", "pls", "lightgbm"], 225)
    assert table["ridge"].rmse < table["lightgbm"].rmse < table["mean"].rmse
    assert plant_fit.assessment.verdict.text.startswith("Skill: the sensor beats")


def test_the_saved_sensor_has_also_learned_from_the_test_period(plant_fit):
    assert (
        plant_fit.assessment.sensor.learner.trained[1]
        < plant_fit.assessment.corrected.times[0]
        < plant_fit.sensor.learner.trained[1]
    )


@pytest.mark.parametrize("seed", range(3))
def test_a_held_random_walk_with_unrelated_inputs_is_not_skill(seed):
    walk = np.random.default_rng(seed).standard_normal(200).cumsum()
    fit = plants.fit(plants.plant(2000, seed).assign(density=50 + np.repeat(walk, 10)))
    assert fit.assessment.verdict.grade != "skill"


def test_a_held_target_counts_once_per_result():
    frame = plants.plant()
    fit = plants.fit(
        frame.assign(density=np.repeat(frame["density"][::10].to_numpy(), 10)), recipe="ridge", test_only=True
    )
    assert len(fit.assessment.measured.values) in (149, 150)
    assert "held" in " ".join(fit.assessment.notes)


def test_telling_stopped_from_running_is_not_skill():
    frame = plants.plant(1000)
    frame["density"] = 31 + np.random.default_rng(41).standard_normal(1000)
    frame.loc[np.arange(1000) % 100 < 25, ["flow", "density"]] = 0
    fit = plants.fit(frame, running="always", valid="always", recipe="ridge")
    assessment = fit.assessment
    assert len(assessment.measured.values) == 1000, "a run of zeros is not a hold"
    assert assessment.test["sensor"].rmse < 0.3 * assessment.test["mean"].rmse
    assert assessment.verdict.grade == "no skill"
    assert "while running" in assessment.verdict.text


def test_a_result_is_scored_before_it_is_applied():
    frame = plants.plant()
    lab = frame[["time"]][::10].assign(density=np.random.default_rng(0).standard_normal(150))
    timing = {"lab_delay": "0s", "lab_every": "1min"}
    table = plants.fit(frame.drop(columns="density"), lab, test_only=True, **timing).assessment.test
    assert table["with_lab"].rmse > 0.9 * table["sensor"].rmse
    assert table["last_lab"].rmse > table["mean"].rmse


def test_a_gain_on_a_few_slow_swings_is_not_proven():
    random = np.random.default_rng(1)
    slow = improvement(0.9 * plants.wander(random, 3000, 0.998), plants.wander(random, 3000, 0.998))
    quick = improvement(0.9 * random.standard_normal(3000), random.standard_normal(3000))
    assert slow.high - slow.low > 5 * (quick.high - quick.low)
    assert 0 < quick.low < 0.1 < quick.high


def test_scores_leave_near_zero_values_out_of_the_relative_error():
    measured = np.array([10.0, 20.0, -0.1])
    scores = score(measured, measured + np.array([1, -4, 1]), learn_profile(measured), tolerance=2)
    assert (scores.mae, scores.mre_left_out) == (pytest.approx(2), 1)
    assert (scores.rmse, scores.mre, scores.within_tolerance) == pytest.approx((6**0.5, 0.15, 2 / 3))


def test_two_workers_give_the_sensor_and_the_verdict_of_one(plant_fit):
    frame, two = plants.plant(), plants.fit(plants.plant(), workers=2)
    assert two.sensor.predict(frame).equals(plant_fit.sensor.predict(frame))
    for own, other in zip(two.assessment.earlier, plant_fit.assessment.earlier, strict=True):
        assert own.scores == other.scores
    assert len(two.assessment.earlier) == 3
    assert two.assessment.test.scores == plant_fit.assessment.test.scores
