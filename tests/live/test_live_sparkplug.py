"""Against Eclipse Tahu's JavaScript client and a real mosquitto, on loopback."""

import asyncio
import getpass

import pytest

from softgauge.core.errors import UserError
from softgauge.live.links.sparkplug import Sparkplug, SparkplugLink
from softgauge.live.service import run_loop
from tests.live import test_live_modbus
from tests.live.rig import PATIENCE_S, TAGS, checked, free_port, health, scanning
from tests.live.test_live_mqtt import Broker, eventually, running
from tests.parts import NodeServer, hung, needed

FLOW = "Mine/Mill/Pump#flow_rate"
LEVEL = "Mine/Mill#Sump/Level"
MAPPED = "".join(f'tags.{tag} = "Mine/Mill/Pump#{tag}"\n' for tag in TAGS)
PUBLISH = """edge_node = "Mine/softgauge"
[sensors.density]
high = 20
publish = { estimate = "DX/PV", quality = "DX/Quality", heartbeat = "DX/Beat", high_warning = "DX/High" }
"""


class OpenBroker(Broker):
    """Without TLS or passwords."""

    def __init__(self, folder):
        self.folder, self.port, self.program = folder, free_port(), needed("mosquitto")
        settings = f"listener {self.port} 127.0.0.1\nallow_anonymous true\nset_tcp_nodelay true\n"
        (folder / "mosquitto.conf").write_text(f"user {getpass.getuser()}\n{settings}", encoding="utf-8")
        self.table = f'[sparkplug]\nhost = "127.0.0.1"\nport = {self.port}\ntls = false\n'

    def link(self, reads, writes=(), **keys):
        return Sparkplug(host="127.0.0.1", port=self.port, tls=False, **keys).link(reads, writes)


@pytest.fixture
def broker(tmp_path):
    broker = OpenBroker(tmp_path)
    broker.start()
    yield broker
    broker.stop()


@pytest.fixture
def mill(broker, tmp_path, simulated):
    with NodeServer("sparkplug", tmp_path, broker.port) as node:
        pump = [metric(simulated.iloc[1000][tag], name=tag, alias=alias) for alias, tag in enumerate(TAGS)]
        node("born", [metric(-5, "Int16", name="Sump/Level", alias=9)], pump)
        yield node


def metric(value, kind="Double", **fields):
    return {"value": value, "type": kind, **fields}


async def shows(link, address, expected):
    """Wait until the address reads as that value, or has a fault with that text."""
    async with asyncio.timeout(PATIENCE_S):
        while (await link.read() or {}).get(address) != expected:
            if isinstance(expected, str) and expected in link.faults.get(address, ""):
                return
            await asyncio.sleep(0.01)


async def heard_until(mill, kind):
    """The messages that the plant hears, up to one of that kind: each a kind, a `seq`, and values by name."""
    heard = []
    await eventually(lambda: heard.extend(mill("heard")) or any(one == kind for one, _ in heard))
    return [
        (one, message.get("seq"), {metric["name"]: metric["value"] for metric in message["metrics"]})
        for one, message in heard
    ]


def test_values_stand_until_something_says_otherwise(broker, mill):
    async def scenario(link):
        async with running(link):
            await shows(link, LEVEL, -5)
            mill("node", [metric(0xFFFF, "Int16", alias=9)])  # Not all nodes extend the sign to 32 bits.
            await shows(link, LEVEL, -1)
            for value, algorithm in enumerate(["DEFLATE", "GZIP"]):
                metrics = [
                    metric(77, alias=2),
                    metric(value, alias=2),
                    metric(99, alias=2, isHistorical=True),
                ]
                mill("device", metrics, {"compress": True, "algorithm": algorithm})
                await shows(link, FLOW, value)
            mill("device", [metric(3, alias=2, properties={"Quality": metric(500, "Int32")})])
            await shows(link, FLOW, "its quality is 500")
            mill("device", [metric(None, alias=2)])
            await shows(link, FLOW, "it is null")

            mill("publish", "spBv1.0/Mine/NDEATH/Mill", [metric(255, "Int64", name="bdSeq")])
            for value in range(300):  # The sequence numbers go round.
                mill("device", [metric(value, alias=2, properties={"Quality": metric(192, "Int32")})])
            await shows(link, FLOW, 299)
            mill("device_dies")
            await shows(link, FLOW, "its device is offline")
            assert (await link.read()) == {LEVEL: -1}
            assert [kind for kind, _ in mill("heard")] == ["NCMD"]

            mill("lose_a_message")
            mill("node", [metric(8, "Int16", alias=9)])
            await shows(link, LEVEL, "has skipped a message")
            link.nodes["Mine/Mill"].asked_at -= 30
            await shows(link, LEVEL, -5)
            mill("born", [], [metric(4, name="other", alias=2), metric(6, name="flow_rate", alias=3)])
            mill("device", [metric(7, alias=3), metric(5, alias=2)])
            await shows(link, FLOW, 7)
            assert "no such metric" in link.faults[LEVEL]

            mill.kill()
            await shows(link, FLOW, "Mine/Mill is offline")
            assert await link.read() is None

    run_loop(scenario(broker.link([FLOW, LEVEL], rebirth=True)))


def test_by_default_it_only_listens(broker, mill):
    member = "Mine/Mill/Pump#Motor/Amps"

    def motor(amps, **fields):
        return metric({"templateRef": "Motor", "metrics": [metric(amps, name="Amps")]}, "Template", **fields)

    async def scenario(link):
        async with running(link):
            await shows(link, member, "rebirth = true would ask")
            mill("born", [], [motor(1, name="Motor", alias=0)])
            mill("device", [motor(2, alias=0)])
            await shows(link, member, 2)
            mill("lose_a_message")
            mill("device", [motor(3, alias=0)])
            await shows(link, member, "has skipped a message")
            mill("device", [motor(4, name="Motor")])
            await shows(link, member, 4)
            mill("garble", "spBv1.0/Mine/NDATA/Mill")
            await shows(link, member, "not Sparkplug B")

    mill("publish", "spBv1.0/Mine/DBIRTH/Mill/Pump", [motor(0, name="Motor")], {"retain": True})
    run_loop(scenario(broker.link([member])))
    assert mill("heard") == []


def test_the_service_is_an_edge_node_through_a_restart_of_the_broker(
    folder, broker, mill, simulated, monkeypatch
):
    config = broker.table + "rebirth = true\n" + MAPPED + PUBLISH
    flow = simulated.iloc[1000].flow_rate
    unknown = {
        "Node Control/Rebirth": False,
        "DX/Quality": 0,
        "DX/PV": None,
        "DX/High": None,
        "DX/Beat": None,
    }

    async def scenario(scanner, link):
        async with running(link):
            await shows(link, FLOW, flow)
            row = await scanner.tick(12)
            mill(
                "publish",
                "spBv1.0/Mine/NCMD/softgauge",
                [metric(True, "Boolean", name="Node Control/Rebirth")],
            )
            heard = await heard_until(mill, "NBIRTH")
            while heard[-1][0] != "NBIRTH":
                heard += await heard_until(mill, "NBIRTH")
            birth, *data, rebirth = (message for message in heard if message[0] != "NCMD")
            assert birth == ("NBIRTH", 0, unknown | {"bdSeq": 0})
            assert [seq for _, seq, _ in data] == list(range(1, len(data) + 1))
            assert [values["DX/High"] for _, _, values in data if "DX/High" in values] == [True]
            present = {"DX/PV": row.estimate, "DX/Quality": 192, "DX/Beat": 13, "DX/High": True}
            assert rebirth == ("NBIRTH", 0, birth[2] | present)

            broker.stop()
            await eventually(lambda: link.client is None)
            assert (await scanner.tick(3)).quality == "bad"
            broker.start()
            await shows(link, FLOW, flow)
            assert (await scanner.tick()).quality == "good"
        kind, seq, values = (await heard_until(mill, "NDEATH"))[-1]
        assert (kind, seq) == ("NDEATH", None)
        return values["bdSeq"]

    async def next_birth(link):
        async with running(link):
            return (await heard_until(mill, "NBIRTH"))[0][2]

    assert "The inputs work." in run_loop(checked(folder, config))
    assert [kind for kind, _ in mill("heard")] == ["NCMD"]
    with monkeypatch.context() as patch:
        patch.setattr(SparkplugLink, "check_wait_s", 1)
        assert "Did you mean 'flow_rate'" in run_loop(
            checked(folder, config.replace("#flow_rate", "#Flow_Rate"))
        )
    mill("heard")
    with scanning(folder, config) as scanner:
        session = run_loop(scenario(scanner, scanner.link))
    with scanning(folder, config) as scanner:
        assert run_loop(next_birth(scanner.link)) == unknown | {"bdSeq": session + 1}


def test_a_hung_broker_is_left_and_joined_again(broker, mill, monkeypatch):
    monkeypatch.setattr("softgauge.live.links.broker._KEEPALIVE_S", 1)

    async def scenario(link):
        async with running(link):
            await shows(link, LEVEL, -5)
            with hung(broker.process):
                await eventually(lambda: link.problem)
                assert await link.read() is None
            await shows(link, LEVEL, -5)

    run_loop(scenario(broker.link([LEVEL], rebirth=True)))


def test_a_refused_login_is_named(folder, broker):
    broker.restart("allow_anonymous false")
    assert "the password is wrong (Not authorized)" in run_loop(checked(folder, broker.table + MAPPED))


def test_modbus_is_read_and_a_broker_that_denies_the_outputs_is_noticed(folder, broker, simulated, tmp_path):
    async def scenario(scanner):
        async with running(scanner.link), running(scanner.output_link):
            assert (await scanner.tick(15)).quality == "good"
            await eventually(lambda: not scanner.output_link._unechoed)
            await scanner.tick()
            assert health(scanner) == "ok"
            (tmp_path / "rights").write_text("topic read #\n", encoding="utf-8")
            broker.restart("acl_file rights")
            await eventually(lambda: scanner.output_link.problem)
            await eventually(lambda: not scanner.output_link.problem)
            assert ((await scanner.tick(15)).quality, health(scanner)) == ("good", "degraded")
            assert "does not pass it on" in scanner.served.output_faults[0]

    with NodeServer("modbus", tmp_path, free_port()) as plc:
        test_live_modbus.fill(plc, simulated.iloc[1000])
        config = f'[modbus]\nhost = "127.0.0.1"\nport = {plc.port}\norder = "CDAB"\n{test_live_modbus.TAGS}'
        config += broker.table.replace("[", "[output.") + PUBLISH
        assert "estimate -> DX/PV: not tried" in run_loop(checked(folder, config))
        with scanning(folder, config) as scanner:
            run_loop(scenario(scanner))
        assert plc("writes") == []


@pytest.mark.parametrize(
    ("right", "wrong", "words"),
    [
        ("Mine/Mill/Pump#flow", "Mill#flow", "not a Sparkplug metric"),
        ("Mine/softgauge", "Mine/Mill", "a name that no other has"),
        ('edge_node = "Mine/softgauge"', "", "edge_node"),
        ("DX/PV", "Mine/Mill#Density", "metric of the service's own node"),
        ("DX/PV", "dx/quality", "also used by"),
    ],
)
def test_mistakes_in_the_addresses(folder, right, wrong, words):
    config = '[sparkplug]\nhost = "127.0.0.1"\ntls = false\n' + MAPPED + PUBLISH
    with pytest.raises(UserError, match=words), scanning(folder, config.replace(right, wrong)):
        pass
