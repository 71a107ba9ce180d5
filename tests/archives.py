"""Servers that keep history, on loopback: asyncua's, and a stand-in for PI Web API."""

import asyncio
import base64
import datetime as dt
import json
import ssl
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import pandas as pd
import spnego
from asyncua import Server, ua

from softgauge.connections.certificates import make_certificate
from tests.live.rig import free_port

MARCH = dt.datetime(2025, 3, 1, tzinfo=dt.UTC)


def at(seconds):
    return MARCH + dt.timedelta(seconds=seconds)


class Recording:
    """asyncua's server, in a thread of its own. Its clock stands still at `set_clock`."""

    def __init__(self, address_space):
        self.url = f"opc.tcp://127.0.0.1:{free_port()}"
        self.address_space = address_space
        self.nodes = {}

    def __enter__(self):
        self.loop = asyncio.new_event_loop()
        self.thread = threading.Thread(target=self.loop.run_forever)
        self.thread.start()
        self.do(self._start())
        return self

    def __exit__(self, *_):
        self.do(self.server.stop())
        self.loop.call_soon_threadsafe(self.loop.stop)
        self.thread.join()
        self.loop.close()

    def do(self, work):
        return asyncio.run_coroutine_threadsafe(work, self.loop).result()

    async def _start(self):
        self.server = Server()
        await self.server.init(self.address_space)
        self.server.disable_clock()
        self.server.set_endpoint(self.url)
        self.server.set_security_policy([ua.SecurityPolicyType.NoSecurity])
        self.manager = self.server.iserver.history_manager
        self.storage = self.manager.storage
        await self.server.start()

    def add(self, name, value=0.0):
        if name not in self.nodes:
            self.nodes[name] = self.do(self.server.nodes.objects.add_variable(f"ns=1;s={name}", name, value))
        return self.nodes[name]

    def record(self, name, entries):
        """Replace a tag's history. Each entry is a time, a value and perhaps a status."""
        node = self.add(name)
        self.do(node.set_attr_bit(ua.AttributeIds.AccessLevel, ua.AccessLevel.HistoryRead))
        self.storage._datachanges[node.nodeid] = [
            ua.DataValue(ua.Variant(value), ua.StatusCode(*status), SourceTimestamp=time)
            for time, value, *status in entries
        ]

    @contextmanager
    def hanging(self, after):
        """Meanwhile, history comes in pages of ten, and one that starts `after` that time is not answered."""

        async def read_node_history(node, start, end, _count):
            while start > after and not over.is_set():
                await asyncio.sleep(0.01)
            return await usual(node, start, end, 10)

        usual = self.storage.read_node_history
        over = threading.Event()
        self.storage.read_node_history = read_node_history
        try:
            yield
        finally:
            self.storage.read_node_history = usual
            over.set()

    def set_clock(self, time):
        self.do(self.server.get_node(ua.ObjectIds.Server_ServerStatus_CurrentTime).write_value(time))

    def toml(self, *tags):
        addresses = "".join(f'{tag} = "ns=1;s={tag}"\n' for tag in tags)
        return f'[opcua]\nurl = "{self.url}"\nsecurity = "none"\n[opcua.tags]\n{addresses}'


class PiHandler(BaseHTTPRequestHandler):
    """Home Get, Point GetByPath and Stream GetRecorded, as the PI Web API Reference describes them."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    negotiation = None

    def do_GET(self):
        url = urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        route = url.path.removeprefix("/piwebapi").strip("/").split("/")
        challenge = self.challenge()
        if challenge:
            self.server.refusals += 1
            self.answer(401, {"Message": "Authorization has been denied for this request."}, challenge)
        elif route == [""]:
            self.answer(200, {"Links": {}})
        elif route == ["points"]:
            self.point(query["path"])
        elif route[::2] == ["streams", "recorded"]:
            self.recorded(bytes.fromhex(route[1]).decode(), query)
        else:
            self.answer(404, {"Message": "No HTTP resource was found."})

    def challenge(self):
        scheme, _, token = self.headers.get("Authorization", "").partition(" ")
        if scheme == "Basic" and base64.b64decode(token).decode() == "reader:the-pi-password":
            return None
        if scheme != "Negotiate":
            return "Negotiate, Basic"
        if not self.negotiation or self.negotiation.complete:
            self.negotiation = spnego.server()
        reply = self.negotiation.step(base64.b64decode(token))
        return None if self.negotiation.complete else f"Negotiate {base64.b64encode(reply).decode()}"

    def point(self, path):
        name = path.removeprefix("\\\\MILL\\")
        if name in self.server.points:
            self.answer(
                200, {"WebId": name.encode().hex(), "EngineeringUnits": self.server.units.get(name, "")}
            )
        else:
            self.answer(404, {"Errors": [f"PI Point not found '{path}'."]})

    def recorded(self, name, query):
        count = int(query.get("maxCount", 1000))
        if count > self.server.most:
            error = f"Parameter 'maxCount' is greater than the maximum allowed ({self.server.most})."
            return self.answer(400, {"Errors": [error]})
        start, end = (pd.Timestamp(query[key]) for key in ("startTime", "endTime"))
        items = [
            {"Timestamp": f"{time:%Y-%m-%dT%H:%M:%S.%f}".rstrip("0").rstrip(".") + "Z", "Value": value}
            | {"Good": True, "Questionable": False}
            | dict(*more)
            for time, value, *more in self.server.points[name]
            if min(start, end) <= time <= max(start, end)
        ]
        return self.answer(200, {"Items": items[:: -1 if end < start else 1][:count]})

    def answer(self, status, content, challenge=None):
        body = json.dumps(content).encode()
        self.send_response(status)
        if challenge:
            self.send_header("WWW-Authenticate", challenge)
        self.send_header("Content-Type", "application/json; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def date_time_string(self, timestamp=None):
        return super().date_time_string(self.server.clock)

    def log_message(self, *_):
        pass


@contextmanager
def pi_web_api(folder):
    """The stand-in, over HTTPS. Its `points` have entries of a time, a value and perhaps other fields."""
    make_certificate(folder / "pi.pem", folder / "pi.key", "pi", ["127.0.0.1"])
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "pi.pem", folder / "pi.key")
    with ThreadingHTTPServer(("127.0.0.1", 0), PiHandler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        server.folder = folder
        server.refusals = 0
        server.points = {}
        server.units = {}
        server.most = 150_000
        server.clock = None
        server.table = (
            f'[pi]\nurl = "https://127.0.0.1:{server.server_port}/piwebapi"\nserver = "MILL"\n'
            f"server_certificate = '{folder / 'pi.pem'}'\nusername = \"reader\"\n[pi.tags]\n"
        )
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()
