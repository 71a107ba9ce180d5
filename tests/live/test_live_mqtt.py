"""Against a real mosquitto on loopback, with TLS and a password."""

import asyncio
import getpass
import json
import socket
import ssl
import subprocess
import time
from contextlib import asynccontextmanager, closing, suppress
from pathlib import Path

import aiomqtt
import pytest

from softgauge.live.links.mqtt import MqttLink
from softgauge.live.service import run_loop
from tests.live.rig import PATIENCE_S, checked, free_port, health, scanning, until
from tests.parts import needed

PASSWORD = "the-broker-password"


class Broker:
    def __init__(self, folder):
        self.folder, self.port, self.program = folder, free_port(), needed("mosquitto")
        certificate = "req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out ca.pem -subj /CN=broker"
        for command in (
            [needed("openssl"), *certificate.split(), "-addext", "subjectAltName=IP:127.0.0.1"],
            [needed("mosquitto_passwd"), "-c", "-b", "passwords", "sensor", PASSWORD],
        ):
            subprocess.run(command, cwd=folder, check=True, capture_output=True)
        settings = f"user {getpass.getuser()}\nlistener {self.port} 127.0.0.1\nset_tcp_nodelay true\n"
        files = "password_file passwords\ncertfile ca.pem\nkeyfile key.pem\n"
        (folder / "mosquitto.conf").write_text(settings + files, encoding="utf-8")
        self.config = f"""
            [mqtt]
            host = "127.0.0.1"
            port = {self.port}
            ca_file = "ca.pem"
            username = "sensor"
            status = "gateway"
            tags = {{ pump_current = "pump#amps", pump_frequency = "pump#drive.hz", flow_rate = "flow" }}
            [sensors.density.publish]
            estimate = "out/estimate"
            quality = "out/quality"
        """

    def start(self):
        command = [self.program, "-c", "mosquitto.conf"]
        self.process = subprocess.Popen(command, cwd=self.folder, stderr=subprocess.DEVNULL)
        until(self._listens)

    def restart(self, *settings):
        self.stop()
        with (self.folder / "mosquitto.conf").open("a", encoding="utf-8") as file:
            file.write("\n".join(settings) + "\n")
        self.start()

    def stop(self):
        self.process.kill()
        self.process.wait()

    def client(self):
        tls = ssl.create_default_context(cafile=self.folder / "ca.pem")
        return aiomqtt.Client("127.0.0.1", self.port, username="sensor", password=PASSWORD, tls_context=tls)

    def _listens(self):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
            return True


@pytest.fixture
def broker(tmp_path, monkeypatch):
    monkeypatch.setenv("SOFTGAUGE_MQTT_PASSWORD", PASSWORD)
    broker = Broker(tmp_path)
    broker.start()
    yield broker
    broker.stop()


async def eventually(condition):
    async with asyncio.timeout(PATIENCE_S):
        while not condition():
            await asyncio.sleep(0.01)


@asynccontextmanager
async def running(link):
    task = asyncio.create_task(link.run(0.05))
    await link.attempted.wait()
    yield
    task.cancel()
    await asyncio.wait([task])


async def announce(plant, link, row):
    await plant.publish(
        "pump", json.dumps({"amps": row.pump_current, "drive": {"hz": row.pump_frequency}}), 1
    )
    await plant.publish("flow", json.dumps({"value": row.flow_rate, "quality": "Good"}), 1)
    await eventually(lambda: link.values.get("flow") == row.flow_rate)


def test_silence_is_unchanged_but_a_dead_broker_or_publisher_is_bad(folder, broker, simulated, caplog):
    async def scenario(scanner, link):
        async with running(link):
            async with broker.client() as plant:
                await plant.subscribe("out/#")
                await announce(plant, link, simulated.iloc[1000])
                row = await scanner.tick(12)
                heard = [await anext(plant.messages) for _ in range(24)]
                assert [json.loads(each.payload)["value"] for each in heard[-2:]] == [row.estimate, "good"]
                await plant.publish("gateway", "offline", 1)
                await eventually(lambda: not link.online)
                assert "publisher is offline" in (await scanner.tick(3)).reason
                await plant.publish("gateway", "online", 1)
                await eventually(lambda: link.online)
                assert (await scanner.tick()).quality == "good"
            broker.stop()
            await eventually(lambda: link.problem)
            await eventually(lambda: "nothing listens there" in link.problem)
            assert (await scanner.tick(3)).quality == "bad"
            broker.start()
            await eventually(lambda: not link.problem)
            assert (await scanner.tick()).quality == "bad"
            async with broker.client() as plant:
                await announce(plant, link, simulated.iloc[1001])
                assert (await scanner.tick()).quality == "good"
            link.heard_at -= 901
            assert "no message" in (await scanner.tick(3)).reason

    with scanning(folder, broker.config) as scanner:
        run_loop(scenario(scanner, scanner.link))
    assert f"There is no connection to 127.0.0.1:{broker.port} (the connection ended)." in caplog.messages


def test_odd_payloads_are_bad_readings(folder, broker, simulated):
    odd = [
        "{",
        "NaN",
        "[1]",
        '"12,5"',
        "1e999",
        '{"value": 1, "quality": "bad"}',
        "[" * 9000,
        b"\xff",
        " " * 2**21,
    ]

    async def scenario(scanner, link):
        async with running(link), broker.client() as plant:
            for payload in odd:
                await announce(plant, link, row := simulated.iloc[1000])
                await plant.publish("pump", '{"other": 1}', 1)
                await plant.publish("flow", payload, 1)
                await eventually(lambda: link.values["flow"] != row.flow_rate)
                await scanner.tick()

    with scanning(folder, broker.config) as scanner:
        run_loop(scenario(scanner, scanner.link))
        (block,) = scanner.served.history.samples()
    assert (block.values == [*simulated.iloc[1000, 1:3], float("inf")]).all()


@pytest.mark.parametrize(("mistake", "words"), [("password", "Not authorized"), ("ca", "is not trusted")])
def test_a_wrong_password_or_an_untrusted_broker_does_not_connect(
    folder, broker, monkeypatch, mistake, words
):
    async def scenario(link):
        async with running(link):
            return link.problem

    if mistake == "password":
        monkeypatch.setenv("SOFTGAUGE_MQTT_PASSWORD", "another")
    with scanning(
        folder, broker.config.replace("ca_file", "# ") if mistake == "ca" else broker.config
    ) as scanner:
        assert words in run_loop(scenario(scanner.link))


def test_the_check_says_how_to_reach_a_broker_without_tls(folder, broker):
    settings = broker.folder / "mosquitto.conf"
    settings.write_text(settings.read_text("utf-8").partition("certfile")[0], "utf-8")
    broker.restart()
    assert "A broker without TLS needs" in run_loop(checked(folder, broker.config))


def test_a_gateways_own_messages_are_read_with_their_quality(folder, broker, simulated):
    row = simulated.iloc[1000]

    async def send(plant, link, good):
        now = round(time.time() * 1000)
        values = [
            {"id": "Line.PLC.Amps", "v": str(row.pump_current) if good else 0, "q": good, "t": now},
            {"id": "Line.PLC.Hz", "v": row.pump_frequency, "q": True, "t": now},
        ]
        await plant.publish("pump", json.dumps({"timestamp": now, "values": values}), 1)
        await eventually(lambda: link.values and bool(link.values["pump#Line.PLC.Amps"]) == good)

    async def scenario(scanner, link):
        async with running(link), broker.client() as plant:
            for good in True, False:
                await send(plant, link, good)
                await scanner.tick()

    config = broker.config.replace("#amps", "#Line.PLC.Amps").replace("#drive.hz", "#Line.PLC.Hz")
    with scanning(folder, config) as scanner:
        run_loop(scenario(scanner, scanner.link))
        (block,) = scanner.served.history.samples()
    assert block.values[:, :2].tolist() == [
        [row.pump_current, row.pump_frequency],
        [float("inf"), row.pump_frequency],
    ]


def test_old_time_stamps_are_not_the_present_but_a_steady_value_is(folder, broker):
    async def flow(plant, link, value, age_s):
        heard = link.stamps.get("flow"), link.values.get("flow")
        await plant.publish("flow", json.dumps({"v": value, "t": int(now - age_s)}), 1)
        await eventually(lambda: (link.stamps.get("flow"), link.values.get("flow")) != heard)
        return link.values.get("flow")

    async def scenario(link):
        async with broker.client() as plant:
            await plant.publish("flow", json.dumps({"v": 1, "t": int(now - 3 * 365 * 86400)}), 1, retain=True)
            async with running(link):
                await eventually(lambda: link.values)
                assert (link.values, await link.read()) == ({"flow": None}, None)
                assert "over 1d ago" in link.faults["flow"]
                assert await flow(plant, link, 1, 3 * 365 * 86400) == 1  # Sent again, so it is steady.
                assert await flow(plant, link, 2, 3 * 3600) is None  # A backlog.
                assert await flow(plant, link, 3, 1) == 3
                assert await link.read() == {"flow": 3}

    now = time.time()
    with scanning(folder, broker.config) as scanner:
        run_loop(scenario(scanner.link))


def test_a_fresh_message_counts_whenever_its_value_last_changed(folder, broker, monkeypatch):
    async def flow(plant, link, value, age_s):
        link.values.clear()
        await plant.publish("flow", json.dumps({"v": value, "q": 3, "t": int(now - age_s)}), 1)
        await eventually(lambda: link.values)
        return link.values["flow"]

    async def scenario(link):
        async with running(link), broker.client() as plant:
            assert await flow(plant, link, 1, 2 * 86400) == 1
            assert await flow(plant, link, 2, 86400) is None
            await asyncio.sleep(0.3)
            assert await flow(plant, link, 2, 86400) == 2

    now = time.time()
    monkeypatch.setattr("softgauge.live.links.mqtt._STEADY_S", 0.3)
    with scanning(folder, broker.config.replace("username", "good_quality = [3]\nusername")) as scanner:
        run_loop(scenario(scanner.link))


def test_after_a_will_with_no_birth_what_is_sent_anew_counts(folder, broker, simulated):
    async def scenario(scanner, link):
        async with broker.client() as plant:
            await plant.publish("gateway", "offline", 1, retain=True)
            await plant.publish("pump", '{"amps": 1}', 1, retain=True)
            async with running(link):
                await eventually(lambda: link.before_will)
                assert await link.read() is None
                await plant.publish("flow", "7", 1)
                await eventually(lambda: link.online)
                assert await link.read() == {"flow": 7}
                await announce(plant, link, simulated.iloc[1000])
                assert (await scanner.tick(12)).quality == "good"

    with scanning(folder, broker.config) as scanner:
        run_loop(scenario(scanner, scanner.link))


@asynccontextmanager
async def without_version_5(port):
    """A port that answers as a broker of version 3.1.1 does, in front of the real one."""

    async def copy(reader, writer):
        with suppress(OSError), closing(writer):
            while data := await reader.read(65536):
                writer.write(data)

    async def relay(reader, writer):
        if b"MQTT\x05" in (first := await reader.read(65536)):
            writer.write(b"\x20\x02\x00\x01")
            return writer.close()
        from_broker, to_broker = await asyncio.open_connection("127.0.0.1", port)
        to_broker.write(first)
        await asyncio.gather(copy(reader, to_broker), copy(from_broker, writer))

    with closing(await asyncio.start_server(relay, "127.0.0.1", 0)) as server:
        yield server.sockets[0].getsockname()[1]


@pytest.mark.parametrize(
    ("version", "words"), [(5, "refuses it: Not authorized"), (3, "does not pass it on")]
)
def test_a_denied_publish_is_not_delivered_and_the_check_promises_nothing(
    folder, broker, simulated, version, words
):
    rights = "user sensor\ntopic pump\ntopic flow\ntopic gateway\ntopic out/quality\n"
    (broker.folder / "rights").write_text(rights, encoding="utf-8")
    plain = free_port()
    broker.restart("acl_file rights", "allow_zero_length_clientid false", f"listener {plain} 127.0.0.1")

    async def scenario():
        async with without_version_5(plain) as old:
            config = (
                broker.config.replace(f"port = {broker.port}", f"port = {old}\ntls = false")
                if version == 3
                else broker.config
            )
            tls = ssl.create_default_context(cafile=broker.folder / "ca.pem")
            plant = aiomqtt.Client(
                "127.0.0.1",
                broker.port,
                username="sensor",
                password=PASSWORD,
                identifier="plant",
                tls_context=tls,
            )
            with scanning(folder, config) as scanner:
                async with running(scanner.link), plant:
                    await announce(plant, scanner.link, simulated.iloc[1000])
                    assert (await scanner.tick(12)).quality == "good"
                    assert scanner.outputs[0].written == "bad"
                    (fault,) = scanner.served.output_faults
                    assert fault.startswith("out/estimate: ")
                    assert (words in fault, health(scanner)) == (True, "degraded")
                    await plant.publish("pump", '{"amps": 98, "drive": {"hz": 39}}', 1, retain=True)
                    await plant.publish("flow", "390", 1, retain=True)
                    printed = await checked(folder, config)
                    assert "look  estimate -> out/estimate: not tried" in printed
                    assert "mapping works" not in printed

    run_loop(scenario())


def test_a_refused_subscription_is_named(folder, broker, monkeypatch):
    plugins = [
        *Path("/usr/lib").glob("*/mosquitto_dynamic_security.so"),
        *Path("/usr/lib").glob("mosquitto_dyn*"),
    ]
    if not plugins:
        pytest.skip("mosquitto's dynamic security plugin is not installed")
    rights = [{"acltype": "subscribeLiteral", "topic": topic, "allow": True} for topic in ("pump", "gateway")]
    security = {
        "defaultACLAccess": {"subscribe": False},
        "roles": [{"rolename": "reader", "acls": rights}],
        "groups": [{"groupname": "all", "roles": [{"rolename": "reader"}]}],
        "anonymousGroup": "all",
    }
    (broker.folder / "security.json").write_text(json.dumps(security), encoding="utf-8")
    broker.restart("allow_anonymous true", f"plugin {plugins[0]}", "plugin_opt_config_file security.json")
    monkeypatch.setattr(MqttLink, "check_wait_s", 0)
    printed = run_loop(checked(folder, broker.config.replace("username", "# ")))
    assert "flow_rate <- flow: the broker refuses the subscription: Not authorized" in printed
    assert "pump#amps: no value came" in printed


def test_a_plainly_made_ca_is_taken_though_a_strict_check_refuses_it(folder, broker):
    async def scenario(link):
        async with running(link):
            return link.problem

    (broker.folder / "names").write_text("subjectAltName=IP:127.0.0.1", encoding="utf-8")
    for step in (
        "req -newkey rsa:2048 -nodes -keyout leaf.key -out leaf.csr -subj /CN=leaf",
        "x509 -req -in leaf.csr -CA ca.pem -CAkey key.pem -set_serial 1 -extfile names -out leaf.pem",
    ):
        subprocess.run([needed("openssl"), *step.split()], cwd=broker.folder, check=True, capture_output=True)
    broker.restart(f"listener {(port := free_port())} 127.0.0.1", "certfile leaf.pem", "keyfile leaf.key")
    with scanning(folder, broker.config.replace(str(broker.port), str(port))) as scanner:
        assert run_loop(scenario(scanner.link)) is None
        strict = scanner.config.make_link()
        strict.tls.verify_flags |= ssl.VERIFY_X509_STRICT
        assert "is not trusted" in run_loop(scenario(strict))


@pytest.mark.parametrize(
    ("stamp", "words"),
    [(1750000000000, "ok    lab <- lab#at: 2025-06-15T15:06:40"), ("15/06/2025", "FAIL  lab <- lab#at")],
)
def test_the_check_reads_a_lab_time_as_the_service_would(folder, broker, stamp, words):
    async def scenario():
        async with broker.client() as plant:
            for topic, message in {
                "pump": {"amps": 98, "drive": {"hz": 39}},
                "flow": 390,
                "lab": {"solids": 33, "at": stamp},
            }.items():
                await plant.publish(topic, json.dumps(message), 1, retain=True)
        return await checked(
            folder, broker.config + '[sensors.density.lab]\nvalue = "lab#solids"\nsampled_at = "lab#at"'
        )

    assert words in run_loop(scenario())
