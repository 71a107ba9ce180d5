"""Time a read of an OPC UA server's history beside a bare asyncua read of the same values.

    python benchmarks/history.py [VALUES]

The server is asyncua's, in another process on loopback, with ten simulated tags at one value a second.
"""

import asyncio
import datetime as dt
import multiprocessing
import socket
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
from asyncua import Client, Server, ua

import softgauge

TAGS = [f"tag{number}" for number in range(10)]
START = dt.datetime(2025, 3, 1, tzinfo=dt.UTC)
END = dt.datetime(2026, 3, 1, tzinfo=dt.UTC)


def serve(url, count, ready):
    async def run():
        server = Server()
        await server.init()
        server.set_endpoint(url)
        server.set_security_policy([ua.SecurityPolicyType.NoSecurity])
        storage = server.iserver.history_manager.storage
        random = np.random.default_rng(0)
        for tag in TAGS:
            node = await server.nodes.objects.add_variable(f"ns=1;s={tag}", tag, 0.0)
            await node.set_attr_bit(ua.AttributeIds.AccessLevel, ua.AccessLevel.HistoryRead)
            await storage.new_historized_node(node.nodeid, None)
            for second, value in enumerate(random.normal(50, 5, count // len(TAGS)).tolist()):
                entry = ua.DataValue(ua.Variant(value), SourceTimestamp=START + dt.timedelta(seconds=second))
                await storage.save_node_value(node.nodeid, entry)
        async with server:
            ready.set()
            await asyncio.Future()

    asyncio.run(run())


async def bare(url):
    async with Client(url, timeout=60, watchdog_intervall=60) as client:
        return sum([len(await client.get_node(f"ns=1;s={tag}").read_raw_history(START, END)) for tag in TAGS])


def ours(url):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "live.toml")
        addresses = "".join(f'{tag} = "ns=1;s={tag}"\n' for tag in TAGS)
        path.write_text(f'[opcua]\nurl = "{url}"\nsecurity = "none"\n[opcua.tags]\n{addresses}')
        return softgauge.read(path, start=START, end=END)[TAGS].count().sum()


def main(count):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"opc.tcp://127.0.0.1:{listener.getsockname()[1]}"
    ready = multiprocessing.Event()
    server = multiprocessing.Process(target=serve, args=(url, count, ready), daemon=True)
    server.start()
    ready.wait()

    def clocks():
        return np.array(
            [time.perf_counter(), time.process_time(), psutil.Process(server.pid).cpu_times().user]
        )

    reads = {"asyncua": lambda: asyncio.run(bare(url)), "softgauge": lambda: ours(url)}
    for name in [*reads, *reversed(reads)]:
        before = clocks()
        values = reads[name]()
        seconds, client_s, server_s = clocks() - before
        print(f"{name}: {values:,} in {seconds:.1f} s. CPU: client {client_s:.1f} s, server {server_s:.1f} s")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1_000_000)
