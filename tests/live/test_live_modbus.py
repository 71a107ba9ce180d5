"""Against npm's modbus-serial server on loopback."""

import asyncio
import struct

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from softgauge.core.errors import UserError
from softgauge.live.links.modbus import Modbus
from softgauge.live.links.registers import Register
from softgauge.live.service import run_loop
from tests.live.rig import checked, free_port, health, scanning
from tests.live.test_live_mqtt import eventually, running
from tests.parts import NodeServer, hung

TAGS = """tags.pump_current = "40001 float32"
tags.pump_frequency = "40003 int16 scale=0.01"
tags.flow_rate = "input:7 uint16 unit_id=2 scale=0.1"
"""
PUBLISH = """[sensors.density.publish]
estimate = "40101 float32"
lower = "40103 int16 scale=0.01"
quality = "40104 uint16"
heartbeat = "40105 int16"
"""
OUTPUT_CELLS = [f"1 holding {address}" for address in range(100, 105)]


def fill(plc, row):
    high, low = struct.unpack(">2H", struct.pack(">f", row.pump_current))
    inputs = {"1 holding 0": low, "1 holding 1": high, "1 holding 2": round(100 * row.pump_frequency)}
    plc("set", inputs | {"2 input 7": round(10 * row.flow_rate)} | dict.fromkeys(OUTPUT_CELLS, 0))


@pytest.fixture
def plc(tmp_path, simulated):
    with NodeServer("modbus", tmp_path, free_port()) as server:
        server.table = f'[modbus]\nhost = "127.0.0.1"\nport = {server.port}\norder = "CDAB"\n'
        fill(server, simulated.iloc[1000])
        yield server


def link_to(plc, reads, writes=(), **keys):
    return Modbus(host="127.0.0.1", port=plc.port, order="ABCD", **keys).link(reads, writes)


def test_outputs_follow_the_inputs_through_a_refusal_and_a_restart(folder, plc, simulated):
    async def scenario(scanner, link):
        async with running(link):
            row = await scanner.tick(12)
            low, high, lower, quality, heartbeat = plc("get", *OUTPUT_CELLS)
            assert struct.unpack(">f", struct.pack(">2H", high, low))[0] == pytest.approx(row.estimate)
            assert [lower, quality, heartbeat] == [round(100 * row.lower), 192, 13]
            assert set(plc("writes")) == set(OUTPUT_CELLS)

            plc("trouble", "1 holding 102", 2)
            await scanner.tick()
            assert (plc("get", "1 holding 103"), health(scanner)) == ([0], "degraded")
            assert "does not allow this (exception 2)" in scanner.served.output_faults[0]

            plc.kill()
            await eventually(lambda: link.problem)
            assert "no connection" in (await scanner.tick(3)).reason
            plc.start()
            fill(plc, simulated.iloc[1000])
            await eventually(lambda: not link.problem)
            await scanner.tick()
            assert (plc("get", "1 holding 103"), health(scanner)) == ([192], "ok")
            await scanner.sign_off()
            assert plc("get", "1 holding 103") == [0]

    with scanning(folder, plc.table + TAGS + PUBLISH) as scanner:
        run_loop(scenario(scanner, scanner.link))


def test_the_check_writes_nothing_and_names_each_mistake(folder, plc):
    config = plc.table + TAGS + PUBLISH
    assert "The inputs work." in run_loop(checked(folder, config))
    mistaken = config.replace("CDAB", "ABCD").replace("input:7", "30007").replace("40105", "40106")
    lines = run_loop(checked(folder, mistaken)).splitlines()
    assert "Same register, type, order and scale?" in next(
        line for line in lines if "pump_current <-" in line
    )
    assert [line.split()[1] for line in lines if "no such address" in line] == ["flow_rate", "heartbeat"]
    assert plc("writes") == []


def test_every_table_type_and_order_is_read_though_ranges_are_refused(plc):
    words = [0x42F6, 0xE979, 0xE979, 0x42F6, 0xF642, 0x79E9, 0x79E9, 0xF642, 0xFFFF, 0xFFFE, 0x3FF8, 0, 0, 0]
    plc("set", {f"1 holding {address}": word for address, word in enumerate(words)})
    plc("set", {"1 coil 0": True, "1 coil 1": False, "1 discrete 9": True, "0 input 65535": 7})
    plc("limit", 4)
    expected = {
        "40001 float32": 123.456,
        "400003 float32 order=CDAB": 123.456,
        "holding:4 FLOAT32 order=BADC": 123.456,
        "40007 float32 order=DCBA": 123.456,
        "40009 int32": -2,
        "40009 uint32": 2**32 - 2,
        "40010 int16 scale=0.5 offset=4": 3,
        "40010 bit=0": False,
        "40010 bit=15": True,
        "40011 float64": 1.5,
        "00001": True,
        "coil:1": False,
        "10010": True,
        "365536 uint16 unit_id=0": 7,
    }
    link = link_to(plc, [*expected, "40015 int16"])
    values, _ = run_loop(link.first_values(0))
    assert values == pytest.approx(expected)
    assert list(link.faults) == ["40015 int16"]


@pytest.mark.parametrize(
    ("trouble", "words"), [(11, "does not answer the gateway"), ("silent", "not answer")]
)
def test_a_dead_unit_leaves_the_others_alone_and_a_hung_server_is_left(plc, trouble, words):
    ours, theirs = "40003 int16", "30008 int16 unit_id=2"

    async def scenario(link):
        async with running(link):
            plc("trouble", 2, trouble)
            assert [list(await link.read()) for _ in "12"] == [[ours], [ours]]
            assert words in link.faults[theirs]
            plc("trouble", 2, None)
            assert [theirs in await link.read() for _ in range(7)] == [False] * 6 + [True]
            with hung(plc.process):
                assert await link.read() is None
                await eventually(lambda: link.problem)
            await eventually(lambda: not link.problem)
            assert len(await link.read()) == 2

    run_loop(scenario(link_to(plc, [ours, theirs], timeout="400ms")))


def test_many_silent_units_do_not_take_a_gateway_down(plc):
    silent = range(3, 8)
    for unit in silent:
        plc("trouble", unit, "silent")
    link = link_to(plc, ["40003 int16", *(f"40003 int16 unit_id={unit}" for unit in silent)], timeout="150ms")

    async def scenario():
        task = asyncio.create_task(link.run(0.05))
        await eventually(lambda: not link.problem)
        await link.read()
        plc("unanswered")
        waits = [plc("unanswered") for _ in range(11) if await link.read()]
        assert waits == [[]] * 6 + [[unit] for unit in silent]
        task.cancel()

    run_loop(scenario())
    assert len(link.faults) == len(silent)


def test_what_does_not_fit_or_was_never_read_is_not_written(plc):
    writes = [("estimate", "40101 uint16 scale=0.001"), ("quality", "00001"), ("upper", "40201 float32")]
    number, coil, absent = (address for _, address in writes)

    async def scenario(link):
        async with running(link):
            assert await link.write([(number, 65.535), (coil, "uncertain"), (absent, 1)], "") == {
                number,
                coil,
            }
            for value in 65.536, -0.001, float("nan"):
                assert not await link.write([(number, value)], "")
            assert "does not fit" in link.faults[number]
            assert plc("get", "1 holding 100", "1 coil 0") == [65535, True]
            plc("set", {"1 holding 200": 0, "1 holding 201": 0})
            await link.read()
            assert await link.write([(absent, 1)], "") == {absent}

    plc("set", {"1 coil 0": False})
    run_loop(scenario(link_to(plc, [], writes)))


@settings(derandomize=True, max_examples=50)
@given(
    st.sampled_from(["int16", "uint16", "int32", "uint32", "float32", "float64"]),
    st.sampled_from(["ABCD", "CDAB", "BADC", "DCBA"]),
    st.floats(-5, 300),
)
def test_a_value_comes_back_within_half_a_count(kind, order, value):
    register = Register.parse(f"40001 {kind} order={order} scale=0.01 offset=-5", 1, None)
    assert register.decode(register.encode(value)) == pytest.approx(value, abs=0.00501)


@pytest.mark.parametrize(
    ("right", "wrong", "words"),
    [
        ("40001 float32", "0 float32", "40001, 400001 or holding:0"),
        ("40001 float32", "40000 float32", "40001, 400001 or holding:0"),
        ("40001 float32", "40001", "has no type"),
        ("40001 float32", "465536 float32", "past the last"),
        ("scale=0.1", "scael=0.1", "Did you mean 'scale'"),
        ('order = "CDAB"', "", "order differs between devices"),
        ("40103 int16 scale=0.01", "40103 int16", "what one count is worth"),
        ("40103", "40102", "also used by '40101 float32'"),
        ("40103", "holding:1", "also used by '40001 float32'"),
        ("40104", "30104", "Only a coil or whole holding registers"),
        ("40101 float32", "00001", "Give it a holding register"),
    ],
)
def test_mistakes_in_the_map(folder, right, wrong, words):
    config = '[modbus]\nhost = "127.0.0.1"\nport = 1\norder = "CDAB"\n' + TAGS + PUBLISH
    with pytest.raises(UserError, match=words), scanning(folder, config.replace(right, wrong)):
        pass
