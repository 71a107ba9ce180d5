"""After an outage or a stop, the gap is filled from the server's history."""

import asyncio
import datetime as dt
import shutil

import numpy as np
import pandas as pd
import pytest

import softgauge
from softgauge.core.times import LONG_AGO, NEVER, SECOND
from softgauge.live.entries import LabResult, enter
from softgauge.live.links.opcua import OpcUaLink
from tests.archives import Recording, pi_web_api
from tests.live.rig import TAGS, TONNAGE, StepPace, checked, scanning, setups_for
from tests.live.test_live_opcua import running
from tests.live.test_live_scan import Memory

PUBLISH = '[sensors.density.publish]\nestimate = "estimate"\nquality = "quality"\n'
FIRST = StepPace().time
ROWS = 150
ADDRESSES = "".join(f'{tag} = "{tag}"\n' for tag in TAGS)


def time_of(row):
    return dt.datetime.fromtimestamp(FIRST // SECOND + 10 * row, dt.UTC)


@pytest.fixture(scope="module")
def server(address_space):
    with Recording(address_space) as server:
        yield server


@pytest.fixture
def record(server, plant):
    """Has the server record these rows of the plant, each tag on change."""

    def record(rows=range(1000)):
        for tag in TAGS:
            values = plant[tag][rows]
            changes = values[values.diff() != 0]
            server.record(tag, zip(map(time_of, changes.index), changes.tolist(), strict=True))

    record()
    return record


class Plant:
    """Scans the plant's rows over a link that only remembers. The history comes from a real server."""

    def __init__(self, folder, table, plant, set_clock):
        self.folder = folder
        self.toml = table + PUBLISH + TONNAGE
        self.frame = plant
        self.set_clock = set_clock
        self.link = Memory(plant)
        self.link.keeps_history = True
        self.link.connected()
        self.published = {}

    def serve(self, rows, down=(), at_row=None):
        """One run of the service, over these rows."""

        async def scan(scanner):
            for row in rows:
                scanner.pace.time = FIRST + (row - 1) * 10 * SECOND
                self.set_clock(time_of(row))
                values = {scanner.config.link.address(tag): self.frame[tag][row] for tag in TAGS}
                self.link.values = None if row in down else values
                self.link.written.clear()
                await scanner.tick()
                self.published[row] = dict(self.link.written)
                if scanner._filling:
                    await scanner._filling
                (at_row or {}).get(row, id)(scanner.served)

        with scanning(self.folder, self.toml, self.link) as scanner:
            asyncio.run(scan(scanner))
            history = scanner.served.history
            self.rows = pd.DataFrame(history.rows(LONG_AGO, NEVER))
            self.tonnes = np.array([slot[2:4] for slot in history.slots(LONG_AGO)])
        return self


@pytest.fixture
def service(folder, server, plant, record):
    return Plant(folder, server.toml(*TAGS), plant, server.set_clock)


@pytest.fixture
def unbroken(folder, server, plant, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "unbroken/density")
    return Plant(copy, server.toml(*TAGS), plant, id)


def assert_whole(service, unbroken):
    pd.testing.assert_frame_equal(service.rows, unbroken.rows, atol=1e-4)
    np.testing.assert_allclose(service.tonnes, unbroken.tonnes, rtol=1e-5)


def test_outages_and_stops_leave_what_an_unbroken_run_does(service, unbroken, monkeypatch):
    def lab(served):
        enter(served, LabResult(sampled_at=time_of(40).isoformat(), value=33.0), who="test")

    monkeypatch.setattr("softgauge.live.gaps._WINDOW_ROWS", 16)
    down = {*range(30, 70), *range(71, 80), *range(90, 110)}
    service.serve(range(1, 95), down, {50: lab}).serve(range(105, 120), down).serve(range(135, ROWS))
    assert_whole(service, unbroken.serve(range(1, ROWS), (), {50: lab}))
    for row in 69, 70, 80, 110, 135:  # The last four wait for their gaps.
        assert service.published[row] == {"quality": "bad"}
    for row in 111, 136:
        assert service.published[row]["quality"] == unbroken.published[row]["quality"] != "bad"
        assert service.published[row]["estimate"] == pytest.approx(unbroken.rows["estimate"][row - 1])


def test_the_time_in_which_the_server_did_not_record_stays_unknown(service, record):
    record([*range(40), *range(100, 1000)])
    service.serve(range(1, ROWS), down=range(30, 120))
    rows = set((service.rows["time"] - FIRST) // (10 * SECOND))
    assert rows >= {*range(1, 40), *range(100, ROWS)}
    assert not rows & set(range(46, 100))


@pytest.mark.parametrize("fault", ["are 8 h apart", "does not answer"])
def test_a_history_that_cannot_be_used_leaves_the_gap(service, server, monkeypatch, caplog, fault):
    if "apart" in fault:
        service.set_clock = lambda time: server.set_clock(time + dt.timedelta(hours=8))
    else:
        monkeypatch.setattr("softgauge.live.gaps._TIMEOUT_S", 0.2)
        monkeypatch.setattr(server.storage, "read_node_history", lambda *_: asyncio.sleep(0.25, ([], None)))
    service.serve(range(1, 20)).serve(range(60, 80))
    assert len(service.rows) == 39
    assert service.published[79]["quality"] != "bad"
    assert fault in caplog.text


@pytest.fixture
def pi(plant, tmp_path, monkeypatch):
    monkeypatch.setenv("SOFTGAUGE_PI_PASSWORD", "the-pi-password")
    with pi_web_api(tmp_path) as pi:
        pi.points = {tag: [(time_of(row), plant[tag][row]) for row in range(ROWS)] for tag in TAGS}
        yield pi


@pytest.fixture
def beside_pi(folder, plant, pi):
    tables = f'[mqtt]\nhost = "127.0.0.1"\n[mqtt.tags]\n{ADDRESSES}{pi.table}{ADDRESSES}'
    service = Plant(folder, tables, plant, lambda time: setattr(pi, "clock", time.timestamp()))
    service.link.keeps_history = False
    return service


def test_a_historian_fills_the_gaps_of_any_link(beside_pi, unbroken):
    assert_whole(beside_pi.serve(range(1, 60), down=range(20, 50)), unbroken.serve(range(1, 60)))


def test_a_wrong_password_for_the_historian_is_not_tried_until_its_account_locks(beside_pi, pi, monkeypatch):
    monkeypatch.setenv("SOFTGAUGE_PI_PASSWORD", "another")
    beside_pi.serve(range(1, 60), down={*range(10, 20), *range(30, 40)})
    assert pi.refusals == 1
    assert beside_pi.published[59]["quality"] != "bad"


def test_the_check_tries_the_history(folder, server, record, pi):
    def line(toml):
        lines = asyncio.run(checked(folder, server.toml(*TAGS) + toml)).splitlines()
        return next(line for line in lines if "gaps of density" in line)

    server.set_clock(dt.datetime.now(dt.UTC))
    assert line("") == f"ok    gaps of density <- {server.url}: every tag has a history"
    assert line(pi.table + ADDRESSES).startswith("ok    gaps of density <- https:")
    assert "PI Point not found" in line(pi.table + ADDRESSES.replace('"flow_rate"', '"typo"'))
    assert line(pi.table.replace("reader", "other") + ADDRESSES).startswith("FAIL")
    server.record("flow_rate", [])
    assert line("") == f"look  gaps of density <- {server.url}: It has no history of flow_rate."


def test_a_link_learns_whether_its_server_records(folder, server, record):
    async def keeps_history(*tags):
        (setup,) = setups_for(folder, server.toml(*tags))
        link = setup.config.make_link()
        assert isinstance(link, OpcUaLink)
        async with running(link):
            return link.keeps_history

    server.add("level")
    assert asyncio.run(keeps_history("level", "flow_rate"))
    assert not asyncio.run(keeps_history("level"))


def test_retrain_takes_the_servers_history_with_the_stored_results(service, plant):
    def labs(served):
        for row in range(100, 1000, 15):
            result = LabResult(sampled_at=time_of(row).isoformat(), value=plant["feed_density"][row])
            enter(served, result, who="test")

    service.serve(range(1000, 1003), at_row={1002: labs})
    config = service.folder.with_name("live.toml")
    retrained = softgauge.retrain(service.folder, config, start=time_of(0), workers=1)
    first, last = retrained.challenger.learner.trained
    assert FIRST <= first < last < FIRST + 10_000 * SECOND
    assert set(retrained.challenger.tags) <= set(TAGS)
