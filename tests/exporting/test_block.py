"""What the function block does, as run by an interpreter that did not write it."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import softgauge
from softgauge.core.samples import LabResults
from tests.exporting.blocks import OUTPUTS, block_of, calls_of, run, with_faults
from tests.exporting.conftest import PUMP_ROWS, pump_rows
from tests.structured_text import Unit

MINUTE = 60 * 10**9


@pytest.fixture(scope="module")
def calls(block, new_rows):
    """They end before the plant stops."""
    return calls_of(block, new_rows[:280])


def test_on_clean_rows_and_through_stops_the_block_is_the_sensor(sensor, block, new_rows, text):
    ours, theirs = sensor.predict(new_rows), run(text, calls_of(block, new_rows))
    stopped = (ours["quality"] == "bad").to_numpy()
    assert 5 < stopped.sum() < 20
    assert (theirs["Quality"] == 0).tolist() == (theirs["Stopped"] == 1).tolist() == stopped.tolist()
    np.testing.assert_allclose(theirs["Estimate"][~stopped], ours["estimate"][~stopped], atol=2e-3, rtol=0)
    assert theirs["Estimate"][stopped].nunique() == 1
    assert (theirs["Quality"] == 2).mean() > 0.8


@settings(max_examples=4)
@given(st.integers(0, 1000))
def test_with_faults_and_lab_results_the_block_is_the_calculation(block, calls, text, seed):
    calls = with_faults(calls, seed)
    ours, theirs = (
        block.calculation.run(calls.to_dict("records"), OUTPUTS),
        run(text, calls, exceptions=False),
    )
    assert theirs["Bias"].nunique() > 3
    assert {0, 1} <= set(theirs["Quality"])
    for name in OUTPUTS:
        np.testing.assert_allclose(theirs[name], ours[name], atol=1e-5, rtol=0, equal_nan=False, err_msg=name)


def test_after_a_power_cut_no_old_reading_is_used(calls, text):
    retained = Unit(text)
    assert run(retained, calls[:100])["Quality"].iloc[-1] == 2
    after = calls[:10].assign(**dict.fromkeys(calls.filter(regex="^OK_"), False))
    assert after["Restart"].tolist() == [True, *[False] * 9]
    assert (run(retained, after)["Quality"] == 0).all()


@settings(max_examples=6)
@given(st.integers(0, 1000), st.integers(1, 250))
def test_a_restart_leaves_nothing_but_the_bias(calls, text, seed, start):
    calls, names = (
        with_faults(calls, seed),
        ["Quality", "RawEstimate", "InputFault", "OutOfRange", "OutOfStep", "Due"],
    )
    calls.loc[start, "Restart"] = True
    retained, new = (run(text, part, names, exceptions=False) for part in (calls, calls[start:]))
    np.testing.assert_array_equal(retained[start:], new)


def test_a_result_that_stands_in_the_inputs_at_a_start_is_not_used(calls, text):
    assert (run(text, calls[:5].assign(LabCount=57, LabValue=43.0, LabAge=0))["Bias"] == 0).all()


def test_nan_is_never_compared_unless_its_status_is_good(calls, text):
    calls = calls.assign(LabValue=np.nan)
    for number, name in enumerate(calls.filter(regex="^PV_")):
        calls.loc[20 * number : 20 * number + 30, [name, f"OK{name[2:]}"]] = np.nan, False
    assert np.isfinite(run(text, calls)).all(axis=None)
    with pytest.raises(AssertionError, match="comparison with NaN"):
        run(text, calls.assign(OK_current=True))
    assert "floating point exceptions" in " ".join(text.replace("*)\n(*", "").split())


@pytest.mark.parametrize("cycle_ms", [1000, 7000, 60_000])
def test_a_faster_task_with_jitter_gives_the_same_scans(calls, text, cycle_ms):
    calls = calls[:80]
    ticks = np.arange(0, 80 * 60_000, cycle_ms)
    ticks[1:] += np.random.default_rng(0).integers(0, 200, len(ticks) - 1)
    fast = calls.iloc[ticks // 60_000].assign(ElapsedMs=np.diff(ticks, prepend=-cycle_ms), Restart=False)
    found = run(text, fast, ["Due", *OUTPUTS])
    np.testing.assert_array_equal(found.loc[found["Due"] == 1, list(OUTPUTS)], run(text, calls))


@pytest.mark.parametrize("elapsed_ms", [0, -5, 85_000, 120_000, 2**31 - 1])
def test_with_no_time_or_too_slow_a_task_it_is_never_good(calls, text, elapsed_ms):
    found = run(text, calls.assign(ElapsedMs=elapsed_ms), ["Quality", "ClockFault"])
    assert found["Quality"].max() == (elapsed_ms == 85_000) == 1 - found["ClockFault"].min()


@pytest.mark.parametrize(("slope", "noise"), [(0, 0), (0.5, 0), (0, 0.02)])
def test_a_frozen_input_is_a_fault(block, new_rows, text, slope, noise):
    frame = new_rows[:200].copy()
    frame.loc[100:, "FIT-101.PV"] = 1234.5 - slope * np.arange(100) + noise * np.sin(np.arange(100))
    found = run(text, calls_of(block, frame))
    assert found["InputFault"][:105].sum() == 0
    assert (found["InputFault"][140:] == 1).all()
    assert (found["Quality"][140:] < 2).all()


@pytest.mark.parametrize("fault", ["8% high", "drifts"])
def test_a_current_that_the_other_tags_contradict_is_suspect_as_in_the_sensor(pump_sensor, tmp_path, fault):
    softgauge.export(pump_sensor, st=tmp_path / "pump.st")
    healthy = pump_rows()[PUMP_ROWS:].reset_index(drop=True)
    frame = healthy.copy()
    frame.loc[100:299, "pump_current"] *= 1.08 if fault == "8% high" else np.linspace(1, 1.3, 200)
    text, block = (tmp_path / "pump.st").read_text(encoding="utf-8"), block_of(pump_sensor)
    before, found = (run(text, calls_of(block, rows), ["Quality", "OutOfStep"]) for rows in (healthy, frame))
    objects = pump_sensor.predict(frame)["quality"][100:300] != "good"
    assert (before["Quality"][100:] == 2).mean() > 0.8
    assert objects.sum() > 100
    assert (found["Quality"][100:300][objects] == 2).sum() <= 10
    assert found["OutOfStep"][299] == 1
    assert found["Quality"].iloc[-1] == 2


@pytest.mark.parametrize("offset", [0.2, 5.0])
def test_the_bias_is_against_the_estimate_at_sampling_time_and_is_limited(block, new_rows, text, offset):
    frame = new_rows[:290]
    raw, times = run(text, calls_of(block, frame))["RawEstimate"], frame["time"].astype("int64")
    lab = LabResults.of(times[10::5], raw[10::5] + offset).with_arrival_times(25 * MINUTE)
    found = run(text, calls_of(block, frame, lab))
    limit = block.calculation.by_name["BiasLimit"].value
    assert (found["Bias"][:35] == 0).all()
    assert (np.diff(found["Bias"]) >= -1e-5).all()
    assert 0.2 < limit < 5
    if offset < limit:
        assert found["Bias"].iloc[-1] == pytest.approx(0.2, abs=0.01)
    assert found["Bias"].max() <= np.float32(limit)
    np.testing.assert_allclose(found["Estimate"], raw + found["Bias"], atol=1e-5)


def test_the_estimate_keeps_the_sensors_bounds(sensor, calls):
    bounded = replace(sensor, profile=replace(sensor.profile, floor=40.0, ceiling=41.0))
    estimates = block_of(bounded).calculation.run(calls.to_dict("records"), ["Estimate"])["Estimate"]
    assert (estimates.min(), estimates.max()) == (40, 41)


def test_the_vectors_are_what_the_block_gives_and_show_each_event(block, files, text):
    vectors = pd.read_csv(files / "density-vectors.csv")
    inputs, outputs = (
        [pin.name for pin in pins] for pins in (block.calculation.inputs, block.calculation.outputs)
    )
    found = run(text, vectors[inputs], outputs)
    np.testing.assert_allclose(found, vectors[outputs], atol=1e-5, rtol=0)

    def after(note, calls=0):
        return found.iloc[vectors.index[vectors["Note"].str.startswith(note, na=False)][0] + calls]

    assert after("every tag is lost", 5)["Quality"] == after("a restart with no good tag")["Quality"] == 0
    assert after("a lab result")["Quality"] == 2
    assert [after("a bad status", calls)["Lost_current"] for calls in (4, 5)] == [0, 1]
    assert after("every tag is zero")["Stopped"] == after("every tag raises it")["OutOfRange"] == 1
    assert after("the oldest result")["LabRejected"] == 0
    for note in "a result from that time", "a result that is just implausible", "a result that is too old":
        assert after(note)["LabRejected"] == 1
        assert after(note)["Bias"] == after(note, -1)["Bias"]
    assert after("a large error")["Bias"] > after("the bias is cleared")["Bias"] == 0
