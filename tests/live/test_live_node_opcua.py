"""The OPC UA link against node-opcua, a server that shares no code with our client."""

import time

import numpy as np
import pytest

from softgauge.core.times import LONG_AGO, NEVER, SECOND
from softgauge.live.service import run_loop
from tests.live.rig import TAGS, TONNAGE, checked, free_port, health, scanning
from tests.live.test_live_mqtt import eventually, running
from tests.parts import NodeServer, hung

OUTPUTS = {"estimate": "Float", "quality": "Byte", "heartbeat": "Int16"}
STEP = 10 * SECOND


def addresses(names):
    return "".join(f'{name} = "nsu=urn:plant;s={name}"\n' for name in names)


def test_totals_are_whole_after_a_restart_and_a_refusal_or_a_hang_is_bad(
    folder, plant, tmp_path, monkeypatch
):
    def build():
        for name, kind in (dict.fromkeys(TAGS, "Double") | OUTPUTS).items():
            server("add", name, kind)
        for name in OUTPUTS:
            server("set", name, [[0]])

    def record(rows):
        for tag in TAGS:
            server("set", tag, [[plant[tag][row], "Good", (first + row * STEP) // 10**6] for row in rows])

    async def scan(rows):
        for row in rows:
            record([row])
            present = await scanner.tick()
        return present

    async def scenario(link, served):
        async with running(link):
            row = await scan(range(12))
            assert server("get", "estimate") == pytest.approx(row.estimate)
            assert [server("get", "quality"), server("get", "heartbeat")] == [192, 13]

            server.kill()
            assert (await scanner.tick(10)).quality == "bad"
            await eventually(lambda: "nothing listens there" in link.problem)
            server.start()
            build()
            record(range(22))
            await eventually(lambda: not link.problem)
            await scan([22])
            await scanner._filling
            assert [server("get", "estimate"), server("get", "quality")] == [0, 0]
            row = await scan([23])
            assert [server("get", "estimate"), server("get", "quality")] == [pytest.approx(row.estimate), 192]
            rows = served.history.rows(LONG_AGO, NEVER)
            assert [row.time for row in rows] == [first + row * STEP for row in range(24)]
            (block,) = served.history.samples()
            np.testing.assert_allclose(block.values, plant[TAGS][:24], rtol=1e-6)
            tonnes = sum(slot[2] for slot in served.history.slots(LONG_AGO))
            assert tonnes == pytest.approx(sum(row.dry_tph for row in rows) / 360)

            server("set", "flow_rate", [[0, "BadSensorFailure"]])
            server("lock", "estimate")
            await scanner.tick()
            assert served.input_faults["flow_rate"] == "the server answers BadSensorFailure"
            assert (server("get", "quality"), health(scanner)) == (0, "degraded")

            with hung(server.process):
                link.client.uaclient.protocol.timeout = 0.2
                assert (await scanner.tick(3)).quality == "bad"
                await eventually(lambda: link.problem)
            await eventually(lambda: not link.problem)

    with NodeServer("opcua", tmp_path, free_port()) as server:
        first = (time.time_ns() // STEP - 20) * STEP  # The server's clock must be near the scans'.
        build()
        record([0])
        config = f'[opcua]\nurl = "opc.tcp://127.0.0.1:{server.port}"\nusername = "sensor"\n'
        config += 'server_certificate = "server-pki/own/certs/certificate.pem"\n'
        config += f"[opcua.tags]\n{addresses(TAGS)}[sensors.density.publish]\n{addresses(OUTPUTS)}{TONNAGE}"
        monkeypatch.setenv("SOFTGAUGE_OPCUA_PASSWORD", "another")
        assert "the password is wrong" in run_loop(checked(folder, config))
        monkeypatch.setenv("SOFTGAUGE_OPCUA_PASSWORD", "the-plc-password")
        assert run_loop(checked(folder, config)).endswith("The mapping works.")
        with scanning(folder, config) as scanner:
            scanner.pace.time = first - STEP
            run_loop(scenario(scanner.link, scanner.served))
