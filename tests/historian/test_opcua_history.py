"""A live.toml as data, through HistoryRead, against asyncua's server and node-opcua."""

import asyncio
import datetime as dt
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from asyncua import ua
from hypothesis import given, settings
from hypothesis import strategies as st

import softgauge
from softgauge.core.errors import UserError
from softgauge.core.progress import Cancelled
from softgauge.historian import server as reader
from softgauge.historian.write import is_bad_nan
from tests import plants
from tests.archives import MARCH, Recording, at
from tests.live.rig import free_port
from tests.parts import NodeServer, hung

CODES = ua.StatusCodes


@pytest.fixture(scope="module")
def server(address_space):
    with Recording(address_space) as server:
        yield server


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("plant") / "live.toml"

    def read(toml, start="2025-03-01", end="2025-03-01", **options):
        path.write_text(toml, encoding="utf-8")
        return softgauge.read(path, start=start, end=end, **options)

    return read


def entries(frame, tag):
    """By second since the span began, the tag's value, or None for a bad reading."""
    values = frame[tag].to_numpy()
    seconds = (frame["time"] - MARCH).dt.total_seconds()
    rows = zip(seconds, values, is_bad_nan(values), strict=True)
    return {second: None if bad else value for second, value, bad in rows if bad or value == value}


def faulty_storage(history, size, fault):
    """A server's paging, with one of the faults that users of other clients report."""

    async def read_node_history(_node, start, end, _count):
        if end < start:
            return [], None
        found = [value for value in history if start <= value.SourceTimestamp < end]
        page = found[:size]
        rest = found[size + (fault == "loses one") :]
        point = rest[0].SourceTimestamp if rest else None
        if fault == "adds bounds":
            missing = ua.DataValue(StatusCode=ua.StatusCode(CODES.BadBoundNotFound), SourceTimestamp=start)
            page = [*[value for value in history if value.SourceTimestamp < start][-1:], missing, *page]
        return page, {"cuts short": None, "never ends": start if page else None}.get(fault, point)

    return read_node_history


@settings(max_examples=20)
@given(
    ticks=st.sets(st.integers(-3, 25), min_size=8),
    twice=st.sets(st.integers(0, 20)),
    size=st.integers(1, 9),
    fault=st.sampled_from([None, "cuts short", "loses one", "never ends", "adds bounds"]),
)
def test_every_value_comes_once_however_the_server_pages(server, read, ticks, twice, size, fault):
    recorded = sorted([*ticks, 5, *(twice if size > 2 else ())])
    recorded = recorded if size > 2 else sorted(set(recorded))
    server.record("flow", [(at(tick / 4), float(number)) for number, tick in enumerate(recorded)])
    with pytest.MonkeyPatch.context() as patch:
        history = server.storage._datachanges[server.nodes["flow"].nodeid]
        patch.setattr(server.storage, "read_node_history", faulty_storage(history, size, fault))
        frame = read(server.toml("flow"), end="2025-03-01 00:00:05")
    assert entries(frame, "flow") == {tick / 4: n for n, tick in enumerate(recorded) if 0 <= tick <= 20}


def test_statuses_text_and_tags_without_history(server, read):
    flow = [1.5, (2.5, CODES.BadSensorFailure), (3.5, CODES.Uncertain), (4.5, 0x500), np.nan, -9999.0]
    server.record("flow", [(at(n), *(v if isinstance(v, tuple) else [v])) for n, v in enumerate(flow)])
    server.record("ore", [(at(0), "Oxide"), (at(2), ua.LocalizedText("Sulphide")), (at(3), "Oxide")])
    server.record("running", [(at(0), True), (at(4), False)])
    server.record("set_point", [(at(-200_000), 6.0), (at(-100_000), 7.0), (at(90_000), 8.0)])
    server.add("level")
    frame = read(server.toml("flow", "ore", "running", "set_point", "level"))
    assert entries(frame, "flow") == {0: 1.5, 1: None, 2: None, 3: 4.5, 4: None, 5: None}
    assert frame["ore"].dropna().tolist() == ["Oxide", "Sulphide", "Oxide"]
    assert entries(frame, "running") == {0: 1, 4: 0}
    assert entries(frame, "set_point") == {0: 7}
    assert entries(frame, "level") == {}
    assert "The server has no history of level in that span." in frame.attrs["notes"]


def test_a_server_that_limits_its_answers_is_asked_for_less(server, read, monkeypatch):
    server.record("flow", [(at(n), float(n)) for n in range(30)])
    answer = server.manager._read_history

    async def limited(details, node):
        if details.NumValuesPerNode > 10:
            return ua.HistoryReadResult(ua.StatusCode(CODES.BadResponseTooLarge))
        return await answer(details, node)

    monkeypatch.setattr(server.manager, "_read_history", limited)
    assert read(server.toml("flow"))["flow"].tolist() == list(range(30))


def test_endless_empty_pages_are_an_error(server, read, monkeypatch):
    async def endless(*_):
        return [], MARCH

    server.record("flow", [])
    monkeypatch.setattr(server.storage, "read_node_history", endless)
    with pytest.raises(UserError, match=r"flow \(ns=1;s=flow\) was not read: .* promises more values"):
        read(server.toml("flow"))


def test_the_span_is_in_the_plants_time_and_a_notebook_can_read_it(server, read):
    server.record("flow", [(at(3600 * hour), float(hour)) for hour in range(-24, 48)])

    async def cell():
        return read('timezone = "Australia/Perth"\n' + server.toml("flow"))

    assert asyncio.run(cell())["flow"].tolist() == list(range(-8, 16))


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (("", ""), {"start": None}, "needs a first time"),
        (("", ""), {"start": "2025-04-01"}, "`start=` is after `end=`"),
        (("", ""), {"start": "2020-01-01", "end": "2020-01-02"}, "no history of these tags in that span"),
        (("[opcua", "[mqtt"), {}, "names no server that keeps history"),
        (("security", "securty"), {}, "no setting 'opcua.securty'"),
        (('flow = "ns=1;s=flow"', ""), {}, "names no tags"),
        (("ns=1", "nsu=urn:other"), {}, "lacks its namespace"),
        (("ns=1;s=", ""), {}, "not an OPC UA node id"),
        (("[opcua.tags]", 'password = "hunter"\n[opcua.tags]'), {}, "holds a secret"),
    ],
)
def test_mistakes(server, read, change, options, message):
    server.record("flow", [(at(0), 1.0)])
    with pytest.raises(UserError, match=message):
        read(server.toml("flow").replace(*change), **options)


def test_each_command_takes_a_file_without_any_sensor(server, softgauge_command):
    frame = plants.plant(900)
    frame["time"] = pd.date_range(MARCH, periods=len(frame), freq="min")
    tags = list(frame.columns.drop("time"))
    for tag in tags:
        server.record(tag, zip(frame["time"].dt.to_pydatetime(), frame[tag].tolist(), strict=True))
    Path("live.toml").write_text('timezone = "UTC"\n' + server.toml(*tags), encoding="utf-8")
    early = "--from", "2025-03-01", "--to", "2025-03-01 09:59"
    late = "--from", "2025-03-01 10:00"
    assert "600 rows" in softgauge_command("convert", "live.toml", *early, "--out", "march.csv")
    assert "600 rows" in softgauge_command("inspect", "live.toml", *early)
    assert "300 rows" in softgauge_command("inspect", "march.csv", "--from", "2025-03-01 05:00")
    softgauge_command("fit", "live.toml", *early, "--target", "density", "--recipe", "ridge", "--out", "s")
    assert "300 rows" in softgauge_command("predict", "s", "live.toml", *late, "--out", "estimates.csv")
    assert "Report" in softgauge_command("evaluate", "s", "live.toml", *late)
    direct = softgauge.predict("s", "live.toml", start=early[1], end=early[3]).estimates
    pd.testing.assert_frame_equal(direct, softgauge.predict("s", "march.csv").estimates)


def test_node_opcua_through_pages_a_hang_and_cancelling(read, tmp_path, monkeypatch):
    def milliseconds(second):
        return round(at(second).timestamp() * 1000)

    def cancel(*_):
        calls.append(1)
        if len(calls) > 2:
            raise Cancelled

    calls = []
    monkeypatch.setattr("softgauge.connections.archive.PAGE", 7)
    seconds = [-5, *np.arange(1, 300, 5) / 4, *[80] * 20, 81, 86400]
    rows = [[n, "BadSensorFailure" if n == 9 else "Good", milliseconds(s)] for n, s in enumerate(seconds)]
    with NodeServer("opcua", tmp_path, free_port()) as server:
        server("add", "flow", "Double")
        server("set", "flow", rows)
        server("add", "ore", "String")
        server("set", "ore", [["Oxide", "Good", milliseconds(-99)], ["Sulphide", "Good", milliseconds(50)]])
        toml = f'[opcua]\nurl = "opc.tcp://127.0.0.1:{server.port}"\nsecurity = "none"\n[opcua.tags]\n'
        toml += 'flow = "nsu=urn:plant;s=flow"\nore = "nsu=urn:plant;s=ore"\nstate = "i=2259"\n'
        frame = read(toml)
        expected = {second: None if n == 9 else n for n, second in enumerate(seconds) if 0 <= second < 86400}
        assert entries(frame, "flow") == expected
        for size in 1, 2:
            monkeypatch.setattr("softgauge.connections.archive.PAGE", size)
            last = read(toml, start="2025-03-01 00:01:14", end="2025-03-01 00:01:21")
            assert entries(last, "flow") == {second: n for second, n in expected.items() if second >= 74}
        assert frame["ore"].dropna().tolist() == ["Oxide", "Sulphide"]
        assert "The server has no history of state in that span." in frame.attrs["notes"]
        with pytest.raises(UserError, match=r"typo .* BadNodeIdUnknown"):
            read(toml + 'typo = "nsu=urn:plant;s=typo"')
        with hung(server.process):
            with pytest.raises(Cancelled):
                read(toml, progress=cancel)
            monkeypatch.setattr(reader, "TIMEOUT_S", 0.2)
            with pytest.raises(UserError, match="it does not answer"):
                read(toml)
    with pytest.raises(UserError, match="nothing listens there"):
        read(toml)


def test_a_hang_among_the_pages_can_be_cancelled_and_gives_no_part_as_the_whole(server, read, monkeypatch):
    def cancel(_stage, done, total):
        if done:
            assert done < total
            raise Cancelled

    server.record("flow", [(MARCH + dt.timedelta(hours=n), 1.0) for n in range(24)])
    with server.hanging(after=MARCH):
        with pytest.raises(Cancelled):
            read(server.toml("flow"), progress=cancel)
        monkeypatch.setattr(reader, "TIMEOUT_S", 0.4)
        with pytest.raises(UserError, match="was not read"):
            read(server.toml("flow"))
