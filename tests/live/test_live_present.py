"""Posted samples against the present: backlogs, replays and dead senders."""

import time

import pandas as pd
import pytest

from softgauge.core.times import HOUR, MINUTE, SECOND
from softgauge.history.timebase import SenderZone
from tests.live.rig import SAMPLES, TAGS, TONNAGE, ok, samples, serving

STATUS = "/sensors/density"


def ending(plant, ago, zone):
    now = pd.Timestamp.now(zone).floor("10s")
    return samples(
        plant.assign(time=pd.date_range(end=now - pd.Timedelta(ago), periods=len(plant), freq="10s"))
    )


@pytest.mark.parametrize("zone", ["UTC", None])
def test_a_backlog_is_not_good_until_it_has_caught_up(folder, plant, zone):
    with serving(folder) as client:
        assert ok(client.post(SAMPLES, json=ending(plant[:30], "3h", zone)))[-1]["quality"] == "good"
        shown = ok(client.get(STATUS))
        assert (shown["quality"], shown["reason"]) == ("uncertain", "the newest sample is 3 h old")
        assert not shown["replay"]
        assert 'quality="good",sensor="density"} 0.0' in client.get("/metrics").text
        for row in ending(plant[:10], "0s", zone):
            assert len(ok(client.post(SAMPLES, json=[row]))) == 1
        assert ok(client.get(STATUS))["quality"] == "good"


def test_while_the_sender_is_dead_the_shifts_and_the_time_go_on(folder, plant):
    with serving(folder, TONNAGE) as client:
        ok(client.post(SAMPLES, json=ending(plant[:30], "13h", "UTC")))
    with serving(folder, TONNAGE) as client:
        shown, totals = ok(client.get(STATUS)), ok(client.get(f"{STATUS}/totals"))
    assert [total["start"] for total in totals if total["kind"] == "shift"][-1] == shown["totals"][0]["start"]
    now, shift = pd.Timestamp(shown["now"]), shown["totals"][0]
    assert abs(now - pd.Timestamp.now("UTC")) < pd.Timedelta("1min")
    assert pd.Timestamp(shift["start"]) <= now <= pd.Timestamp(shift["end"])
    assert shift["tonnes"] is None


def test_tags_that_all_repeat_show_after_a_minute(folder, plant):
    plant.loc[30:39, TAGS] = plant.loc[29, TAGS].to_numpy(float)
    shown = []
    with serving(folder) as client:
        for rows in plant[:35], plant[35:36], plant[36:41]:
            ok(client.post(SAMPLES, json=samples(rows)))
            shown.append(ok(client.get("/sensors"))[0]["repeating_s"])
    assert shown == [0, 60, 0]


@pytest.mark.parametrize(("speed", "learned"), [(1, True), (3, False)])
def test_unzoned_samples_that_keep_pace_show_the_senders_zone(speed, learned):
    zone, start = SenderZone(), time.time_ns()
    first = zone.local_time(start) - 3 * HOUR
    for elapsed in range(0, 20 * MINUTE, 10 * SECOND):
        zone.observe(first + speed * elapsed, start + elapsed, 2 * MINUTE)
    assert zone.local_time(start) == (first if learned else first + 3 * HOUR)
