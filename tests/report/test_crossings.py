import json

import numpy as np
import pandas as pd
import pytest

import softgauge
from softgauge.assessment.crossings import AlarmScore, score_alarm
from softgauge.core.errors import UserError
from softgauge.core.times import MINUTE
from softgauge.simulate.pump import simulate_pump


def scored(alarm, beyond, reach=0, gap_at=0):
    """Each character is a minute: # for an alarm or a result beyond, and a space for no result."""
    times = MINUTE * np.arange(len(alarm))
    results = np.array(list(beyond))
    taken = results != " "
    stands = np.array(list(alarm)) == "#"
    first = np.isin(np.arange(taken.sum()), [0, gap_at])
    return score_alarm(times, stands, times[taken], first, results[taken] == "#", reach * MINUTE)


def test_an_early_a_late_and_a_false_alarm_are_told_apart():
    alarm_ = "..####......##...##."
    beyond = "....###....###......"
    assert scored(alarm_, beyond) == AlarmScore(1, 1, 1, 1, 2.0, 0.4)


def test_a_forecasts_warning_speaks_for_its_horizon():
    assert scored(".#......", "....##..", reach=3) == AlarmScore(1, 0, 0, 0, 3.0, 0.125)
    assert scored(".#......", "....##..", reach=2) == AlarmScore(0, 1, 0, 1, None, 0.125)


def test_what_no_result_shows_is_not_counted():
    assert scored("....##..", "#. .   .") == AlarmScore(0, 0, 0, 0, None, 0.25)
    assert scored("....", "    ") == AlarmScore(0, 0, 0, 0, None, 0)


def test_an_alarm_that_never_clears_earns_no_warning_from_before_the_last_crossing():
    assert scored("########", ".###.#..") == AlarmScore(2, 0, 0, 0, 1.0, 1)


def test_a_gap_makes_no_crossing_and_adds_no_minutes_of_warning():
    assert scored("########", "..  ##..", gap_at=2) == AlarmScore(0, 0, 0, 0, None, 1)
    assert scored("########", "..  ..##", gap_at=2) == AlarmScore(1, 0, 0, 0, 2.0, 1)


@pytest.fixture(scope="module")
def pump():
    return simulate_pump(2000).ffill()


def fit(pump, **options):
    return softgauge.fit(pump, "feed_density", recipe="ridge", workers=1, lab_delay="5min", **options)


def test_a_fit_and_an_evaluation_report_their_limits(pump, tmp_path):
    high = round(pump["feed_density"][1600:].quantile(0.7), 1)
    fit(pump, high=high, out=tmp_path / "density")
    (score,) = json.loads((tmp_path / "density/metrics.json").read_bytes())["limits"]
    assert (score["side"], score["limit"]) == ("high", high)
    assert score["warning"]["caught"] + score["warning"]["missed"] > 0
    assert score["warning"]["share_of_time"] > score["plain_alarm"]["share_of_time"]
    assert f"Crossings above {high}" in (tmp_path / "density/report.html").read_text("utf-8")
    evaluated = softgauge.evaluate(tmp_path / "density", pump, low=1, warn_at=0.9)
    assert [(one.limit, one.warn_at) for one in evaluated.summary.limits] == [(1, 0.9), (high, 0.9)]
    assert str(evaluated.summary.limits[0]).startswith("The test had no crossing below 1, and ")


def test_the_intervals_level_changes_no_probability_and_no_warning(pump):
    low, high = pump["feed_density"].quantile([0.2, 0.8])
    lab = pump[["time", "feed_density"]][1000::100]
    narrow, wide = (
        fit(pump[:900], low=low, high=high, interval=level).predict(pump[900:], lab) for level in (0.5, 0.99)
    )
    assert list(wide.columns[-4:]) == ["low_probability", "low_warning", "high_probability", "high_warning"]
    assert 0 < wide["high_warning"].mean() < 1
    edges = ["lower", "upper"]
    pd.testing.assert_frame_equal(narrow.drop(columns=edges), wide.drop(columns=edges), check_exact=True)


def test_predict_takes_limits_that_the_fit_lacked_and_replaces_its_own_file(pump, tmp_path):
    sensor = fit(pump[:900])
    for limits in {"high": 40}, {"low": 30}:
        sensor.predict(pump[900:], out=tmp_path / "out.csv", **limits)
    written = pd.read_csv(tmp_path / "out.csv")
    assert list(written.columns[-3:]) == ["reason", "low_probability", "low_warning"]
    with pytest.raises(UserError, match="no limit to warn of"):
        sensor.predict(pump[900:], warn_at=0.2)
