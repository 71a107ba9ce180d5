"""A clock that was wrong, or is: the sensor goes on by itself, and keeps every result and tonne."""

import asyncio
import random

import pandas as pd
import pytest

from softgauge.core.times import DAY, HOUR, LONG_AGO, MINUTE, NEVER, SECOND
from softgauge.history.timebase import computer_time
from softgauge.live.entries import LabResult, enter
from tests.live.rig import LABS, SAMPLES, TAGS, TONNAGE, StepPace, health, lab, ok, samples, scanning, serving
from tests.live.test_live_scan import CONFIG, Memory

START, SCAN = StepPace().time, 10 * SECOND
YEARS = 1000 * DAY


@pytest.fixture
def service(folder, simulated):
    readings = iter(simulated[TAGS][1000:1100].to_dict("records"))

    async def read():
        return next(readings)

    def start():
        link = Memory(simulated)
        link.read = read
        link.connected()
        return scanning(folder, CONFIG + TONNAGE, link)

    return start


def scans(scanner, count, step=0):
    """So many, after the computer's clock has been stepped. Returns their qualities."""
    scanner.pace.time += step
    return {asyncio.run(scanner.tick()).quality for _ in range(count)}


def enter_result(scanner, time):
    served = scanner.served
    enter(served, LabResult(sampled_at=served.clock.text(time), value=served.present.estimate + 0.5))


def assert_whole(scanner, count):
    """The history is that of so many scans, the last of them just now."""
    history, now = scanner.served.history, scanner.pace.time
    rows, slots = history.rows(LONG_AGO, NEVER), history.slots(LONG_AGO)
    assert [row.time for row in rows] == [now - back * SCAN for back in range(count)][::-1]
    assert sum(slot[2] for slot in slots) == pytest.approx(sum(row.dry_tph for row in rows) / 360)
    for slot in slots:
        assert slot[3] == pytest.approx(SCAN * sum(0 < row.time - slot[0] <= 5 * MINUTE for row in rows))
    assert health(scanner) == "ok"


@pytest.mark.parametrize("leap", [20 * DAY + 70 * SECOND, YEARS, 30 * MINUTE])
def test_a_leap_that_is_corrected_is_undone_at_once(service, leap):
    with service() as scanner:
        scans(scanner, 15)
        scans(scanner, 20, leap)
        enter_result(scanner, scanner.pace.time - SCAN)  # By the wrong clock, as the page offers it.
        enter_result(scanner, scanner.pace.time - leap - 3 * SCAN)  # By the operator's watch.
        scans(scanner, 5)
        assert scans(scanner, 10, -leap) == {"good"}
        assert_whole(scanner, 50)
        assert [(lab.sampled, lab.status) for lab in scanner.served.history.labs()] == [
            (START + 32 * SCAN, "applied"),
            (START + 34 * SCAN, "applied"),
        ]
        assert scanner.served.present.bias > 0.1
        assert [event.kind for event in scanner.served.history.changes()] == ["redating"]


@pytest.mark.parametrize("seed", range(4))
def test_after_any_leap_the_rows_reach_the_present_and_hold_the_tonnes(service, seed):
    chance = random.Random(seed)
    leap = chance.randrange(HOUR, YEARS)
    with service() as scanner:
        for step in 0, leap, -leap:
            scans(scanner, chance.randint(2, 30), step)
        assert_whole(scanner, scanner.scans)


@pytest.mark.parametrize("earlier", [0, 15])
def test_a_start_years_ahead_is_undone_after_a_restart(service, earlier):
    with service() as scanner:
        scans(scanner, earlier)
    with service() as scanner:
        scans(scanner, 15, earlier * SCAN + YEARS)
        enter_result(scanner, scanner.pace.time)
        scans(scanner, 1)
    with service() as scanner:
        assert scans(scanner, 2, (earlier + 16) * SCAN) == {"good"}
        assert health(scanner) == ("ok" if earlier else "degraded")
        assert scans(scanner, 16) == {"good"}
        assert_whole(scanner, earlier + 34)
        (result,) = scanner.served.history.labs()
        assert (result.sampled, result.status) == (START + (earlier + 15) * SCAN, "applied")


def test_two_leaps_are_undone_in_turn_and_the_true_samples_stay(service):
    with service() as scanner:
        for leap in 0, 10 * DAY, 3 * DAY:
            scans(scanner, 8, leap)
        scans(scanner, 45, -13 * DAY)
        assert_whole(scanner, 69)


@pytest.mark.parametrize(("step", "lasts"), [(2 * HOUR, 15), (50 * 365 * DAY, 40)])
def test_a_clock_that_is_set_back_by_mistake_moves_nothing(service, step, lasts):
    with service() as scanner:
        scans(scanner, 20)
        assert scans(scanner, lasts, -step) == {"good"}
        assert (health(scanner), "clock is" in scanner.served.clock_problem) == ("degraded", True)
        scans(scanner, 3, step)
        assert_whole(scanner, 23 + lasts)
        assert scanner.served.history.changes() == []


def test_a_small_step_back_is_worked_off_and_counts_nothing_twice(service):
    with service() as scanner:
        scans(scanner, 15)
        assert scans(scanner, 32, -30 * SECOND) == {"good"}
        assert_whole(scanner, 44)


def dated(frame, ahead):
    return samples(frame.assign(time=frame.time + pd.Timedelta(ahead)))


def post_singly(client, rows):
    return [estimate for row in rows for estimate in ok(client.post(SAMPLES, json=[row]))]


def counted_s(client):
    days = [total for total in ok(client.get("/sensors/density/totals")) if total["kind"] == "day"]
    return sum(total["measured_s"] + total["uncertain_s"] for total in days)


@pytest.mark.parametrize(("start", "stop", "ahead"), [(0, 1, "365D"), (30, 32, "12h"), (20, 60, "12h")])
def test_posted_samples_that_were_dated_ahead_are_moved_to_their_place(
    folder, live_sensor, plant, start, stop, ahead
):
    with serving(folder, TONNAGE) as client:
        post_singly(client, samples(plant[:start]) + dated(plant[start:stop], ahead))
        ok(client.post(LABS, json=lab(plant, stop - 1)))
        ok(client.get("/sensors/density"))
    with serving(folder, TONNAGE) as client:
        estimates = post_singly(client, samples(plant[stop:70]))
        assert counted_s(client) == pytest.approx(700)
        assert [result["status"] for result in ok(client.get(LABS))] == ["applied"]
        assert ok(client.get("/health")) == {"status": "ok"}
    expected = live_sensor.predict(plant[:70], plant.loc[[stop - 1], ["time", "feed_density"]], "10s")
    assert [row["estimate"] for row in estimates] == pytest.approx(list(expected.estimate[stop:]), abs=1e-4)


def test_misdated_samples_that_are_sent_again_count_once(folder, plant):
    with serving(folder, TONNAGE) as client:
        post_singly(client, samples(plant[:30]) + dated(plant[30:32], "12h") + samples(plant[30:40]))
        assert counted_s(client) == pytest.approx(400)


def test_an_older_export_or_a_backlog_for_a_gap_moves_nothing(folder, plant):
    with serving(folder) as client:
        ok(client.post(SAMPLES, json=samples(plant[:20]) + samples(plant[200:220])))
        for late in dated(plant[:100], "-30D"), *([row] for row in samples(plant[20:60])):
            assert client.post(SAMPLES, json=late).status_code == 409
        assert ok(client.get("/health")) == {"status": "degraded"}
        ok(client.post(SAMPLES, json=samples(plant[220:221])))
        assert (ok(client.get("/health")), client.served.history.changes()) == ({"status": "ok"}, [])


@pytest.mark.parametrize(("zone_hours", "refused"), [(0, 0), (-5, 24)])
def test_a_sender_whose_clock_was_wrong_from_the_start_is_believed(folder, plant, zone_hours, refused):
    """At once if this computer's clock bears it out, and otherwise when it has kept pace for a while."""
    pace, statuses = StepPace(), []
    with serving(folder, pace=pace) as client:
        for number, row in enumerate(samples(plant[:50])):
            pace.time += SCAN
            time = computer_time(pace.time) + (zone_hours + 7 * (number < 20)) * HOUR
            statuses.append(client.post(SAMPLES, json=[row | {"time": pd.Timestamp(time).isoformat()}]))
        assert len(client.served.history.rows(LONG_AGO, NEVER)) == 50 - refused
    assert [each.status_code for each in statuses] == [200] * 20 + [409] * refused + [200] * (30 - refused)
