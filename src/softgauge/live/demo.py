"""The simulated pump as an OPC UA server on loopback, with a sensor in service on it."""

import asyncio
import datetime as dt
import json
import socket
import tempfile
from pathlib import Path

import pandas as pd
from asyncua import ua
from asyncua.common.node import Node
from asyncua.server.server import Server

from softgauge.connections.certificates import application_uri, make_certificate
from softgauge.core.times import SECOND
from softgauge.history.reading import sensor_name
from softgauge.history.timebase import Pace
from softgauge.live.config import read_config
from softgauge.live.service import make_setups, serve
from softgauge.simulate.pump import PERIOD_S, SOLIDS_SG, simulate_pump

SPEED = 60
"""How many times faster than real time the plant runs."""
_DAY_ROWS = 86400 // PERIOD_S
_LAB_EVERY_ROWS = 180
_LAB_DELAY_ROWS = 30
"""A sample is taken every half hour of plant time, and its result comes five minutes later."""
_TAGS = ["pump_current", "pump_frequency", "flow_rate"]
_OUTPUTS = ["estimate", "lower", "upper", "dry_tph", "quality", "heartbeat"]

_CONFIG = """\
timezone = "UTC"
scan = "10s"

[opcua]
url = "{url}"
server_certificate = "server.der"

[opcua.tags]
pump_current = "ns=1;s=pump_current"
pump_frequency = "ns=1;s=pump_frequency"
flow_rate = "ns=1;s=flow_rate"

[sensors.{name}]
lab = {{ value = "ns=1;s=lab", sampled_at = "ns=1;s=lab_time" }}
tonnage = {{ flow = "flow_rate", flow_unit = "m3/h", density_unit = "percent_solids", solids_sg = {sg} }}

[sensors.{name}.publish]
estimate = "ns=1;s=estimate"
lower = "ns=1;s=lower"
upper = "ns=1;s=upper"
dry_tph = "ns=1;s=dry_tph"
quality = "ns=1;s=quality"
heartbeat = "ns=1;s=heartbeat"
"""


async def run_demo(sensor_folder: Path, port: int | None) -> None:
    """Serve the sensor until Ctrl+C. Its history is thrown away, since its clock runs ahead."""
    plant = simulate_pump(4 * _DAY_ROWS)[_DAY_ROWS:]  # The sensor has learned from the first day.
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"opc.tcp://127.0.0.1:{listener.getsockname()[1]}"
    with tempfile.TemporaryDirectory(prefix="softgauge-demo-") as temporary:
        folder = Path(temporary)
        server, nodes = await _server(folder, url)
        name = json.dumps(sensor_name(sensor_folder), ensure_ascii=False)
        config = folder / "live.toml"
        config.write_text(_CONFIG.format(url=url, name=name, sg=SOLIDS_SG), encoding="utf-8")
        print(f"A simulated pump runs at {url}, {SPEED} times faster than real time. Ctrl+C stops it.")
        print(f"Its configuration: {config}")
        pace = Pace(SPEED)
        async with server:
            playing = asyncio.create_task(_play(plant, nodes, pace))
            try:
                await serve(make_setups([sensor_folder], read_config(config), folder, pace), port)
            finally:
                playing.cancel()


async def _server(folder: Path, url: str) -> tuple[Server, dict[str, Node]]:
    """An encrypted server, not yet started, and its nodes by name."""
    certificate = folder / "server.der"
    private_key = folder / "server.pem"
    make_certificate(certificate, private_key, "simulated-pump")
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
