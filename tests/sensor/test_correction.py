from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from softgauge.clean.scale import Scale
from softgauge.core.errors import UserError
from softgauge.core.samples import LabResults
from softgauge.core.storage import pack, unpack
from softgauge.correction.calibration import split_conformal
from softgauge.correction.lab_habit import learn_habit
from softgauge.historian.read import read_samples
from softgauge.sensor.estimates import joined
from softgauge.sensor.sensor import State
from tests import plants


@pytest.fixture(scope="module")
def sensor():
    """Fitted on a plant whose density also drifts for no reason that a tag shows."""
    frame = plants.plant()
    return plants.fit(frame.assign(density=frame["density"] + drift(1500, 1)), test_only=True).sensor


def drift(rows, seed):
    return plants.wander(np.random.default_rng(seed), rows, 0.997)


@pytest.fixture
def frame():
    frame = plants.later(plants.plant(600, seed=7))
    return frame.assign(density=frame["density"] + 2)


def lab_of(frame, rows):
    return frame[["time", "density"]].iloc[rows].copy()


def results_of(frame, rows, values=None, delay=0, span=0):
    times = frame["time"].to_numpy("int64")[rows]
    values = frame["density"].to_numpy()[rows] if values is None else values
    return LabResults.of(times, values, times + delay * plants.MINUTE, spans=span * plants.MINUTE)


def error(rows, frame):
    return (rows["estimate"] - frame["density"]).abs()


def test_results_remove_a_bias_but_not_before_they_arrive(sensor, frame):
    plain, corrected = (
        sensor.predict(frame),
        sensor.predict(frame, lab_of(frame, slice(50, None, 20)), "10min"),
    )
    assert corrected[:60].equals(plain[:60])
    assert corrected["estimate"][60] > plain["estimate"][60]
    assert error(corrected, frame)[100:].mean() < 0.4 * error(plain, frame)[100:].mean()


def test_with_no_delay_given_a_result_counts_from_the_next_sampling_time(sensor, frame):
    rows = sensor.predict(frame, lab_of(frame, [50, 90]))
    assert np.flatnonzero(rows["estimate"] != sensor.predict(frame)["estimate"])[0] == 90
    assert "next result's sampling time" in " ".join(rows.attrs["notes"])


def test_results_that_arrive_out_of_order_end_in_the_same_estimate(sensor, frame):
    lab = lab_of(frame, [50, 80, 110])
    in_order, shuffled = (
        sensor.predict(frame, lab.assign(available_at=frame["time"][rows].to_numpy()))
        for rows in ([120, 130, 140], [140, 120, 130])
    )
    np.testing.assert_allclose(in_order["estimate"][140:], shuffled["estimate"][140:])
    assert in_order["estimate"][125] != shuffled["estimate"][125]


def test_the_labs_usual_delay_counts_in_the_intervals(sensor, frame):
    lab = lab_of(frame, slice(10, 400, 10))
    prompt, slow = (sensor.predict(frame, lab, delay)[500:] for delay in ("1min", "90min"))
    assert not np.allclose(slow["upper"], prompt["upper"])


def test_a_late_result_is_compared_with_the_estimate_at_its_sampling_time(sensor, frame):
    plain = sensor.predict(frame)
    agreeing = lab_of(frame.assign(density=plain["estimate"]), [50, 100])
    np.testing.assert_allclose(sensor.predict(frame, agreeing, "2h")["estimate"], plain["estimate"], atol=0.2)


def test_a_lab_window_compares_with_the_mean_estimate_over_it(sensor, frame):
    sensor = plants.with_correction(sensor, lab_window=20 * plants.MINUTE)
    plain = sensor.predict(frame)["estimate"]
    lab = lab_of(frame, [100]).assign(density=plain[90:111].mean())
    (outcome,) = sensor.replay(read_samples(frame), results_of(frame, [100], lab["density"])).outcomes
    assert outcome.estimate == pytest.approx(outcome.value)


@pytest.mark.parametrize("factor", [10, 0.1])
def test_a_mistyped_result_is_rejected_with_a_reason(sensor, frame, factor):
    lab = lab_of(frame, [100])
    rows = sensor.predict(frame, lab.assign(density=lab["density"] * factor), "5min")
    assert rows["estimate"].equals(sensor.predict(frame)["estimate"])
    assert "mistyped" in rows["reason"][105]
    assert "1 rejected" in " ".join(rows.attrs["notes"])


def test_maintenance_drops_the_bias(sensor, frame):
    sensor = replace(sensor, maintenance=(frame["time"][300].value,))
    corrected, plain = sensor.predict(frame, lab_of(frame, [200, 250, 295]), "10min"), sensor.predict(frame)
    assert corrected["estimate"][299] > plain["estimate"][299]
    np.testing.assert_allclose(corrected["estimate"][300:], plain["estimate"][300:])


def test_a_withdrawn_result_leaves_no_trace(sensor, frame):
    block = plants.block_of(sensor, frame)
    right, wrong = (
        LabResults.of([block.times[row]], [value], block.times[row]) for row, value in [(90, 33), (60, 36)]
    )
    clean = sensor.step(sensor.receive(sensor.start(), right), block[:200])[0]
    mended = sensor.withdraw(
        sensor.step(sensor.receive(sensor.start(), right + wrong), block[:200])[0], block.times[60]
    )
    np.testing.assert_allclose(
        sensor.step(mended, block[200:])[1].estimate, sensor.step(clean, block[200:])[1].estimate
    )


@pytest.mark.parametrize(("span", "new_span"), [(0, 0), (30, 30), (30, 0)])
def test_a_value_is_corrected_after_its_rows_are_forgotten(sensor, span, new_span):
    frame = plants.later(plants.plant(10_400, seed=7))
    frame.loc[25:42, list(sensor.tags)] = np.nan  # So a composite's rows do not fill its span.
    block, right = plants.block_of(sensor, frame), results_of(frame, [60], [33], span=span)

    def after(results):
        return sensor.run(sensor.receive(sensor.start(), results), block[:10_300])[0]

    state = sensor.withdraw(after(results_of(frame, [60], [32], span=span)), block.times[60])
    assert state.correction.forgotten > block.times[60]
    corrected = results_of(frame, [60], [33], delay=10_240, span=new_span)
    estimates = sensor.step(sensor.receive(unpack(State, *pack(state)), corrected), block[10_300:])[1]
    expected = sensor.step(after(right if span == new_span else right[:0]), block[10_300:])[1]
    assert bool(estimates.outcomes[0].rejection) == (span != new_span)
    np.testing.assert_allclose(estimates.estimate, expected.estimate)


@pytest.mark.parametrize("noise", [0.0, 1.5])
def test_intervals_adapt_until_they_cover_their_share(sensor, noise):
    frame = plants.later(plants.plant(6000, seed=8))
    frame["density"] += drift(6000, 2) + noise * np.random.default_rng(3).standard_normal(6000)
    rows = sensor.predict(frame, lab_of(frame, slice(0, None, 15)), "5min")
    assert 0.85 < frame["density"].between(rows["lower"], rows["upper"])[1000:].mean() < 0.95


@pytest.mark.parametrize("count", [0, 5, 30])
def test_a_higher_level_is_never_narrower_however_few_the_errors(count):
    scores = np.abs(np.random.default_rng(0).standard_normal(count))
    factors = [split_conformal(level, scores, scores).without_lab for level in (0.5, 0.9, 0.95, 0.99, 0.999)]
    assert factors == sorted(factors)
    assert factors[-2] > 2.5


@pytest.mark.parametrize("unit", [1e-12, 1, 1e12])
def test_a_resting_value_is_recognised_in_any_unit(unit):
    results = unit * np.array([0, 0, 0, 0.7, 1.1, 2.3])
    scale = Scale(results.mean(keepdims=True), results.std(keepdims=True))
    habit = learn_habit("gold", "", scale.invert(scale.apply(results)) + 1e-15 * unit)
    assert [habit.rests_at(value, scale) for value in results[2:4]] == [True, False]


def test_a_result_cannot_arrive_before_it_was_sampled(sensor, frame):
    lab = lab_of(frame, [100])
    with pytest.raises(UserError, match="available"):
        sensor.predict(frame, lab.assign(available_at=lab["time"] - pd.Timedelta(hours=1)))


def test_a_real_step_beyond_the_training_range_is_followed(sensor, frame):
    frame.loc[200:, "density"] += 9
    rows = sensor.predict(frame, lab_of(frame, slice(10, None, 20)), "5min")
    assert error(rows, frame)[280:].mean() < 1


@pytest.mark.parametrize("typed", [[1.28, 1.26, 1.3, 1.29, 1.27, 1.28], [0, 0, 0], [330]])
def test_a_shift_of_slips_moves_nothing_and_is_not_good_until_results_are_sound_again(sensor, frame, typed):
    lab = lab_of(frame, slice(10, None, 20))
    wrong = lab.index[8 : 8 + len(typed)]
    lab.loc[wrong, "density"] = typed
    rows, sound = sensor.predict(frame, lab, "5min"), sensor.predict(frame, lab.drop(wrong), "5min")
    np.testing.assert_allclose(rows["estimate"], sound["estimate"])
    doubted = rows["reason"].str.contains("confirm or withdraw")
    assert list(np.flatnonzero(doubted)) == list(range(wrong[0] + 5, wrong[-1] + 25))
    assert (rows["quality"][doubted] == "uncertain").all()


@pytest.mark.parametrize(("factor", "results"), [(1.2, 1), (1.5, 3), (3, 4)])
def test_a_new_level_is_followed_the_later_the_further_it_is_and_is_good_when_it_lasts(
    sensor, frame, factor, results
):
    frame.loc[100:, "density"] *= factor
    rows = sensor.predict(frame, lab_of(frame, slice(10, None, 20)), "5min")
    assert error(rows, frame)[95 + 20 * results :].mean() < 0.05 * frame["density"][100:].mean()
    assert (rows["quality"][115:135] == "uncertain").all()
    assert (rows["quality"][450:] == "good").mean() > 0.7
    assert "0 rejected" in " ".join(rows.attrs["notes"])


def test_a_flush_is_not_carried_over_a_gap(sensor, frame):
    lab = lab_of(frame, [*range(10, 280, 20), 290, 298])
    lab.loc[[290, 298], "density"] -= 7
    frame = frame.drop(range(306, 400)).reset_index(drop=True)
    off = error(sensor.predict(frame, lab, "5min"), frame)
    assert off[305] > 4
    assert off[306:].mean() < 2


def test_a_shift_is_carried_over_a_gap_too_brief_for_a_stop(sensor, frame):
    frame.loc[285:, "density"] -= 7
    lab = lab_of(frame, [*range(10, 280, 20), 290, 298])
    frame = frame.drop(range(306, 326)).reset_index(drop=True)
    assert error(sensor.predict(frame, lab, "5min"), frame)[306:360].mean() < 2


def test_the_results_that_a_stuck_lab_takes_back_count_as_rejected(sensor, frame):
    lab = lab_of(frame, slice(10, 500, 20))
    lab.loc[310:, "density"] = lab.loc[310, "density"]
    notes = sensor.predict(frame, lab, "5min").attrs["notes"]
    assert any("15 applied, 10 rejected" in note for note in notes), notes


def test_three_results_at_a_tenth_move_nothing(sensor, frame):
    lab = lab_of(frame, slice(10, None, 20))
    lab.loc[[210, 230, 250], "density"] /= 10
    assert error(sensor.predict(frame, lab, "5min"), frame)[210:300].mean() < 1.5


@pytest.mark.parametrize(("action", "rise"), [("confirm", 30), ("withdraw", 0)])
def test_an_operator_settles_a_doubted_result(sensor, frame, action, rise):
    block, result = plants.block_of(sensor, frame), results_of(frame, [300], [frame["density"][300] + 28])
    state, before = sensor.step(sensor.receive(sensor.start(), result), block[:310])
    assert before.quality[-1] == "uncertain"
    after = sensor.step(getattr(sensor, action)(state, int(result.sampled[0])), block[310:330])[1]
    assert (after.quality == "good").all()
    assert np.mean(after.estimate - after.uncorrected) == pytest.approx(rise, abs=2)
    assert [outcome.rejection for outcome in after.outcomes] == [None] * (action == "confirm")


def test_confirming_one_result_says_nothing_of_a_slip_before_it(sensor, frame):
    results = results_of(frame, [280, 300], [0.4, 21])
    rows = sensor.replay(read_samples(frame), results, confirmed=[int(results.sampled[1])])
    assert [bool(outcome.rejection) for outcome in rows.outcomes] == [True, False]
    assert rows.estimate[300] == pytest.approx(21, abs=1)


def test_a_gain_that_changes_is_learned(sensor):
    frame = plants.later(plants.plant(2400, seed=9))
    frame["density"] += 1.5 * (frame["flow"] - 1200) / 50
    rows = sensor.predict(frame, lab_of(frame, slice(0, None, 20)), "5min")
    assert error(rows, frame)[1600:].mean() < 0.5 * error(sensor.predict(frame), frame)[1600:].mean()


def test_a_lab_of_pure_noise_does_next_to_no_harm(sensor):
    frame = plants.later(plants.plant(2400, seed=9))
    plain = sensor.predict(frame)["estimate"]
    moved = []
    for noise in 2 * np.random.default_rng(0).standard_normal((4, 2400)):
        rows = sensor.predict(frame, lab_of(frame.assign(density=plain + noise), slice(0, None, 20)), "5min")
        moved.append((rows["estimate"] - plain)[1200:])
    assert np.sqrt(1 + np.mean(np.square(moved)) / 4) < 1.04


@pytest.mark.parametrize("limit", [0, 0.5])
def test_the_correction_keeps_to_its_limit_and_says_when_that_binds(sensor, frame, limit):
    sensor = plants.with_correction(sensor, limit=limit)
    frame["density"] += 3
    rows = sensor.predict(frame, lab_of(frame, slice(10, None, 20)), "5min")
    np.testing.assert_allclose((rows["estimate"] - sensor.predict(frame)["estimate"])[100:], limit, atol=1e-9)
    assert rows["reason"][100:].str.contains("more correction").mean() > 0.9
    assert frame["density"].between(rows["lower"], rows["upper"])[100:].mean() > 0.9


def test_a_composite_is_compared_with_the_mean_over_its_span(sensor, frame):
    plain = sensor.predict(frame)["estimate"]
    (outcome,) = sensor.replay(read_samples(frame), results_of(frame, [300], delay=30, span=240)).outcomes
    assert outcome.estimate == pytest.approx(plain[61:301].mean())


def test_intervals_widen_with_the_time_since_training_and_since_the_last_result(sensor):
    frame = plants.plant(600, seed=7)

    def width(days, lab=None):
        moved = frame.assign(time=frame["time"] + pd.Timedelta(days=days))
        rows = sensor.predict(moved, lab and lab_of(moved, lab), "0s")
        return rows["upper"] - rows["lower"]

    assert width(30).mean() > 1.3 * width(0).mean()
    lapsing = width(30, slice(0, 200, 10))
    assert lapsing[500:].mean() > 1.3 * lapsing[190:200].mean()


def test_the_operating_range_grows_where_results_bear_the_estimate_out(sensor):
    frame = plants.later(plants.plant(1200, seed=7))
    frame = frame.assign(flow=frame["flow"] + 250, density=frame["density"] - 5)
    plain, rows = sensor.predict(frame), sensor.predict(frame, lab_of(frame, slice(0, None, 15)), "5min")
    assert (plain["quality"][600:] == "good").mean() < 0.4
    assert (rows["quality"][600:] == "good").mean() > 0.85
    assert error(rows, frame)[600:].mean() < 0.8


def test_a_long_history_is_bounded_and_the_same_after_a_restart_a_late_result_and_a_withdrawal(sensor):
    frame = plants.later(plants.plant(1000, seed=3))
    block, results = plants.block_of(sensor, frame), results_of(frame, np.arange(0, 900, 2), delay=5)
    expected = sensor.step(sensor.receive(sensor.start(), results), block)[1].estimate[950:]

    late = replace(results, available=np.where(np.arange(450) == 400, block.times[920], results.available))
    wrong = results_of(frame, [501], [36], delay=5)
    state = sensor.step(sensor.receive(sensor.start(), late + wrong), block[:950])[0]
    assert len(state.correction.journal.observations) < 400
    state = sensor.withdraw(unpack(State, *pack(state)), int(wrong.sampled[0]))
    np.testing.assert_allclose(sensor.step(state, block[950:])[1].estimate, expected, atol=1e-5)


@pytest.mark.parametrize("longest_delay", [0, 6])
def test_many_results_in_one_block_end_as_they_do_a_few_at_a_time(sensor, frame, longest_delay):
    random = np.random.default_rng(0)
    rows = np.arange(20, 400, 3)
    values = frame["density"].to_numpy()[rows] * random.choice([1, 0.1, 1.1], len(rows), p=[0.9, 0.05, 0.05])
    values[60:68] = values[60]
    results = results_of(frame, rows, values, random.integers(0, longest_delay + 1, len(rows)))
    block = read_samples(frame[:420]).select(sensor.tags)
    state = sensor.maintain(sensor.receive(sensor.start(), results), block.times[250])
    _, whole = sensor.step(state, block)
    parts = []
    for start in range(0, len(block), 7):
        state, part = sensor.step(state, block[start : start + 7])
        parts.append(part)
    in_parts = joined(parts)
    np.testing.assert_allclose([in_parts.estimate, in_parts.upper], [whole.estimate, whole.upper], rtol=1e-7)
    assert in_parts.reason.tolist() == whole.reason.tolist()
    assert any(outcome.revised for outcome in whole.outcomes)
    for one, other in zip(in_parts.outcomes, whole.outcomes, strict=True):
        assert (one.time, one.sampled, one.rejection) == (other.time, other.sampled, other.rejection)
        assert one.estimate == pytest.approx(other.estimate)


def test_a_plant_that_keeps_leaving_a_narrow_range_is_not_taken_for_slips():
    """Fitted on 40 results near 0.1, and then at 0.3 to 1.1 with returns between."""
    random, frame = np.random.default_rng(5), plants.plant(3400)
    level = np.r_[np.full(405, 0.1), np.repeat(random.choice([0.1, 0.3, 0.5, 0.8, 1.1], 100), 30)][:3400]
    frame["density"] = level + 0.01 * (frame["density"] - 31) / 2 + 0.005 * random.standard_normal(3400)
    lab = lab_of(frame, slice(0, None, 10))
    sensor = plants.fit(frame[:400].drop(columns="density"), lab[:40], test_only=True).sensor
    outcomes = sensor.replay(read_samples(frame), results_of(frame, lab.index, delay=1)).outcomes
    assert sum(bool(outcome.rejection) - outcome.revised for outcome in outcomes) < 15
    held = lab["density"].reindex(frame.index).ffill().shift()
    rows = sensor.predict(frame, lab, "1min")
    # Its first moves are by about ten times, as a slip's would be, and are held back.
    assert (error(rows, frame)[1900:] ** 2).mean() < 1.2 * ((held - frame["density"])[1900:] ** 2).mean()


def test_sg_for_percent_is_doubted_even_where_the_range_is_wide():
    frame = plants.plant(900)
    frame["density"] = 30 + 3.5 * (frame["density"] - 31)
    lab = lab_of(frame, slice(0, None, 10))
    sensor = plants.fit(frame[:500].drop(columns="density"), lab[:50], test_only=True).sensor
    lab.loc[600:650, "density"] = 1.28
    rows = sensor.predict(frame, lab, "1min")[601:660]
    assert (rows["quality"] == "uncertain").all()
    assert error(rows, frame).mean() < 4


@settings(max_examples=8)
@given(
    st.lists(st.tuples(st.sampled_from([0, 33, -999, 1e6, 1e29]), st.integers(1, 40)), min_size=2, max_size=4)
)
def test_no_results_break_the_sensor_even_if_confirmed(sensor, runs):
    frame, values = plants.later(plants.plant(400, seed=7)), np.repeat(*np.array(runs, object).T.tolist())
    results = results_of(frame, 2 * np.arange(len(values)), values)
    rows = sensor.replay(read_samples(frame), results, confirmed=results.sampled[::3].tolist())
    assert np.isfinite([rows.estimate, rows.lower, rows.upper]).all()
