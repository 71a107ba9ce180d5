"""The simulated thickener as an OPC UA server on loopback, with the demo's plant in service on it."""

import asyncio
import datetime as dt
import socket
import tempfile
from pathlib import Path

import pandas as pd
from asyncua import ua
from asyncua.common.node import Node
from asyncua.server.server import Server

from softgauge.connections.certificates import application_uri, make_certificate
from softgauge.core.times import SECOND
from softgauge.history.timebase import Pace
from softgauge.jobs.demo import DRIVE_TAGS
from softgauge.live.config import read_config
from softgauge.live.service import make_setups, serve
from softgauge.simulate.pump import DAY_ROWS, PERIOD_S, simulate_thickener

SPEED = 60
"""How many times faster than real time the plant runs."""
_LAB_EVERY_ROWS = 180
_LAB_DELAY_ROWS = 30
"""A sample is taken every half hour of plant time, and its result comes five minutes later."""
_TAGS = [*DRIVE_TAGS, "flocculant_kgh"]
_OUTPUTS = ["density", "density_quality", "dose", "dose_quality", "heartbeat"]

_CONFIG = """\
timezone = "UTC"
scan = "10s"

[opcua]
url = "{url}"
server_certificate = "server.der"

[opcua.tags]
pump_current = "ns=1;s=pump_current"
pump_frequency = "ns=1;s=pump_frequency"
flocculant_kgh = "ns=1;s=flocculant_kgh"

[sensors.density]
lab = {{ value = "ns=1;s=lab", sampled_at = "ns=1;s=lab_time" }}
publish = {{ estimate = "ns=1;s=density", quality = "ns=1;s=density_quality" }}

[sensors.flocculant_gpt.publish]
estimate = "ns=1;s=dose"
quality = "ns=1;s=dose_quality"
heartbeat = "ns=1;s=heartbeat"
"""


async def run_demo(plant_folder: Path, port: int | None) -> None:
    """Serve the plant until Ctrl+C. Its histories are thrown away, since its clock runs ahead."""
    plant = simulate_thickener(4 * DAY_ROWS)[DAY_ROWS:]  # The sensors have had the first day.
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"opc.tcp://127.0.0.1:{listener.getsockname()[1]}"
    with tempfile.TemporaryDirectory(prefix="softgauge-demo-") as temporary:
        folder = Path(temporary)
        server, nodes = await _server(folder, url)
        config = folder / "live.toml"
        config.write_text(_CONFIG.format(url=url), encoding="utf-8")
        print(f"The thickener runs at {url}, {SPEED} times faster than real time. Ctrl+C stops it.")
        print(f"Its configuration: {config}")
        pace = Pace(SPEED)
        async with server:
            playing = asyncio.create_task(_play(plant, nodes, pace))
            try:
                await serve(make_setups([plant_folder], read_config(config), folder, pace), port)
            finally:
                playing.cancel()


async def _server(folder: Path, url: str) -> tuple[Server, dict[str, Node]]:
    """An encrypted server, not yet started, and its nodes by name."""
    certificate = folder / "server.der"
    private_key = folder / "server.pem"
    make_certificate(certificate, private_key, "simulated-thickener")
    server = Server()
    await server.init()
    server.set_endpoint(url)
    await server.set_application_uri(application_uri(certificate))
    await server.load_certificate(certificate)
    await server.load_private_key(private_key)
    server.set_security_policy([ua.SecurityPolicyType.Basic256Sha256_SignAndEncrypt])
    server.set_identity_tokens([ua.AnonymousIdentityToken])
    first_values = dict.fromkeys([*_TAGS, "lab", *_OUTPUTS], 0.0) | {"lab_time": dt.datetime.now(dt.UTC)}
    nodes = {}
    for name, value in first_values.items():
        nodes[name] = await server.nodes.objects.add_variable(f"ns=1;s={name}", f"1:{name}", value)
        await nodes[name].set_writable(name in _OUTPUTS)
    return server, nodes


async def _play(plant: pd.DataFrame, nodes: dict[str, Node], pace: Pace) -> None:
    """Keep the nodes at the plant's present row and its latest lab result. The plant's run repeats."""
    period = PERIOD_S * SECOND
    while True:
        row = (pace.now() - pace.start) // period
        for tag in _TAGS:
            await nodes[tag].write_value(float(plant[tag].iloc[row % len(plant)]))
        # The first sample is taken when the sensor has had as long to fill its window as a result takes.
        sample = (row - 2 * _LAB_DELAY_ROWS) // _LAB_EVERY_ROWS
        if sample >= 0:
            sampled_row = sample * _LAB_EVERY_ROWS + _LAB_DELAY_ROWS
            sampled_s = (pace.start + sampled_row * period) // SECOND
            await nodes["lab"].write_value(
                round(float(plant["feed_density"].iloc[sampled_row % len(plant)]), 1)
            )
            await nodes["lab_time"].write_value(dt.datetime.fromtimestamp(sampled_s, dt.UTC))
        await asyncio.sleep(pace.seconds(period) / 2)
