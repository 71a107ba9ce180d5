"""The OPC UA link against node-opcua, a server that shares no code with our client."""

from softgauge.live.service import run_loop
from tests.live.rig import TAGS, checked, free_port, scanning
from tests.live.test_live_mqtt import eventually, running
from tests.parts import NodeServer

OUTPUTS = {"estimate": "Float", "quality": "Byte", "heartbeat": "Int16"}


def test_inputs_statuses_and_outputs(folder, simulated, tmp_path):
    def addresses(names):
        return "".join(f'{name} = "nsu=urn:plant;s={name}"\n' for name in names)

    async def scenario(scanner):
        async with running(scanner.link):
            row = await scanner.tick(12)
            assert abs(server("get", "estimate") - row.estimate) < 1e-4
            assert [server("get", "quality"), server("get", "heartbeat")] == [192, 13]
            server("set", "flow_rate", [[0, "BadSensorFailure"]])
            await scanner.tick()
            assert scanner.served.input_faults["flow_rate"] == "the server answers BadSensorFailure"
            server.kill()
            assert (await scanner.tick(3)).quality == "bad"
            await eventually(lambda: "nothing listens there" in scanner.link.problem)

    with NodeServer("opcua", tmp_path, free_port()) as server:
        for name, kind in (dict.fromkeys(TAGS, "Double") | OUTPUTS).items():
            server("add", name, kind)
            server("set", name, [[simulated.iloc[1000].get(name, 0)]])
        config = f'[opcua]\nurl = "opc.tcp://127.0.0.1:{server.port}"\nsecurity = "none"\n'
        config += f"[opcua.tags]\n{addresses(TAGS)}[sensors.density.publish]\n{addresses(OUTPUTS)}"
        assert run_loop(checked(folder, config)).endswith("The mapping works.")
        with scanning(folder, config) as scanner:
            run_loop(scenario(scanner))
