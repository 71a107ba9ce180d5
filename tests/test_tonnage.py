import datetime as dt

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from softgauge.core.times import HOUR, SECOND
from softgauge.tonnage import RateEstimates, tally, totals

SHIFTS = dt.time(6), dt.time(18)


def sure(dry_tph):
    return RateEstimates(dry_tph, dry_tph, dry_tph, np.zeros(len(dry_tph), bool))


def hourly(start, hours, zone=None):
    return pd.date_range(start, periods=hours, freq="h", tz=zone).as_unit("ns").asi8


def summed(times, period, dry_tph, shifts=SHIFTS, zone=None):
    return totals(tally(times, period, sure(dry_tph)), shifts, zone, int(times[0]) - period, int(times[-1]))


def test_time_without_an_estimate_is_reported_and_is_not_zero_tonnes():
    rates = np.r_[np.full(9, 100.0), np.full(15, np.nan)]
    found = summed(hourly("2025-03-01 07:00", 24), HOUR, rates)
    assert [(each.kind, each.amount, each.unknown_time / HOUR) for each in found] == [
        ("shift", pytest.approx(900), 3),
        ("shift", None, 12),
        ("day", pytest.approx(900), 15),
    ]


@pytest.mark.parametrize(("start", "hours"), [("2025-10-25 19:00", 13), ("2025-03-29 19:00", 11)])
def test_a_night_shift_has_the_hours_of_its_clock_change(start, hours):
    times = hourly(start, hours, "Europe/Berlin")
    night = summed(times, HOUR, np.ones(hours), zone="Europe/Berlin")[0]
    assert (night.amount, night.end - night.start, night.unknown_time) == (
        pytest.approx(hours),
        hours * HOUR,
        0,
    )


def test_a_row_is_shared_between_shifts_and_never_counted_twice():
    times = hourly("2025-03-01 06:00", 2)
    found = summed(times, HOUR, np.array([10.0, 60.0]), (dt.time(6, 20),))
    assert [each.amount for each in found[:2]] == pytest.approx([30, 40])
    assert tally(times, HOUR, sure(np.array([10.0, 60.0])), times[0] + HOUR // 2).sums[
        :, 0
    ].sum() == pytest.approx(30)


@given(
    st.sampled_from([7, 60, 420, 3600, 86400]),
    st.lists(st.tuples(st.integers(1, 9), st.floats(0, 1e4)), min_size=1),
)
def test_shifts_and_days_each_account_for_every_tonne_and_second(period_s, rows):
    steps, rates = map(np.array, zip(*rows, strict=True))
    period = period_s * SECOND
    times = 1_700_000_003 * SECOND + np.cumsum(steps) * period
    for kind in "shift", "day":
        found = [each for each in summed(times, period, rates) if each.kind == kind]
        assert sum(each.amount or 0 for each in found) == pytest.approx(rates.sum() * period / HOUR)
        assert sum(each.good_time for each in found) == len(rows) * period
        assert sum(each.good_time + each.unknown_time for each in found) == times[-1] - found[0].start
