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

from softgauge.core.times import SECOND
from softgauge.history.reader import sensor_name
from softgauge.history.timebase import Pace
from softgauge.live.config import read_config
from softgauge.live.links.certificates import application_uri, make_certificate
from softgauge.live.service import make_setups, serve
from softgauge.simulate.pump import PERIOD_S, SOLIDS_SG, simulate_pump

SPEED = 60
_LAB_EVERY_ROWS, _LAB_DELAY_ROWS = 180, 60
_DAY_ROWS = 86400 // PERIOD_S
_TAGS = ("pump_current", "pump_frequency", "flow_rate")
_REALS = (*_TAGS, "lab", "estimate", "lower", "upper", "dry_tph")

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
    """The history is thrown away afterwards, since its clock has run ahead of the real one."""
    plant = simulate_pump(4 * _DAY_ROWS)[_DAY_ROWS:]  # The sensor has learned from a first day.
    with tempfile.TemporaryDirectory(prefix="softgauge-demo-") as place:
        folder, url = Path(place), f"opc.tcp://127.0.0.1:{_free_port()}"
        server, nodes = await _server(folder, url)
        text = _CONFIG.format(
            url=url, name=json.dumps(sensor_name(sensor_folder), ensure_ascii=False), sg=SOLIDS_SG
        )
        (folder / "live.toml").write_text(text, encoding="utf-8")
        print(f"A simulated pump runs at {url}, {SPEED} times faster than real time. Ctrl+C stops it.")
        print(f"Its configuration: {folder / 'live.toml'}")
        pace = Pace(SPEED)
        async with server:
            playing = asyncio.create_task(_play(plant, nodes, pace))
            try:
                await serve(
                    make_setups([sensor_folder], read_config(folder / "live.toml"), folder, pace), port
                )
            finally:
                playing.cancel()


async def _server(folder: Path, url: str) -> tuple[Server, dict[str, Node]]:
    make_certificate(folder / "server.der", folder / "server.pem", "simulated-pump")
    server = Server()
    await server.init()
    server.set_endpoint(url)
    await server.set_application_uri(application_uri(folder / "server.der"))
    await server.load_certificate(folder / "server.der")
    await server.load_private_key(folder / "server.pem")
    server.set_security_policy([ua.SecurityPolicyType.Basic256Sha256_SignAndEncrypt])
    server.set_identity_tokens([ua.AnonymousIdentityToken])
    first = {name: ua.Variant(0.0, ua.VariantType.Float) for name in _REALS}
    first |= {name: ua.Variant(0, ua.VariantType.Int16) for name in ("quality", "heartbeat")}
    first["lab_time"] = ua.Variant(dt.datetime.now(dt.UTC))
    nodes = {}
    for name, value in first.items():
        nodes[name] = await server.nodes.objects.add_variable(f"ns=1;s={name}", f"1:{name}", value)
        await nodes[name].set_writable(name not in (*_TAGS, "lab", "lab_time"))
    return server, nodes


async def _play(plant: pd.DataFrame, nodes: dict[str, Node], pace: Pace) -> None:
    period, readings = PERIOD_S * SECOND, plant[[*_TAGS, "feed_density"]].to_numpy()
    reported = -1
    while True:
        row = (pace.now() - pace.start) // period
        for tag, value in zip(_TAGS, readings[row % len(readings)], strict=False):
            await nodes[tag].write_value(float(value), ua.VariantType.Float)
        if (sample := (row - _LAB_DELAY_ROWS) // _LAB_EVERY_ROWS) > reported:
            reported, taken = sample, sample * _LAB_EVERY_ROWS + _LAB_DELAY_ROWS // 2
            time = dt.datetime.fromtimestamp((pace.start + taken * period) // SECOND, dt.UTC)
            await nodes["lab"].write_value(
                round(float(readings[taken % len(readings), -1]), 1), ua.VariantType.Float
            )
            await nodes["lab_time"].write_value(time)
        await asyncio.sleep(pace.seconds(period) / 2)


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]
