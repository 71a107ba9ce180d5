"""Go live: a fit's tags are mapped to an OPC UA server's nodes, checked, and served.

The server is browsed and checked through the link that the service itself will use.

The OPC UA password is never saved. It is kept in this process's environment, which a service inherits,
together with the address of the one server that it may be sent to.
"""

import os
import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal
from urllib.parse import quote

from fastapi import Depends
from fastapi.responses import Response

from softgauge.connections import in_words
from softgauge.core.errors import UserError, import_extra
from softgauge.core.settings import validated
from softgauge.core.text import listed
from softgauge.live.config import Config
from softgauge.live.service import CheckLine, check, run_loop
from softgauge.workbench.controls import CONNECTING, OUTPUTS, Control, enter, put
from softgauge.workbench.files import FileStore
from softgauge.workbench.pages import Bench, Posted, command_line, field, get, post, render
from softgauge.workbench.serving import PORT, SIGN_OFF_S, Service
from softgauge.workbench.step_use import Finished, download, use_page

OBJECTS = "i=85"
"""The standard node under which a server has its tags."""
_MOST_LISTED = 200
"""Nodes of one folder. The rest are found by name."""
_NOT_BAD = 192, 64, True, "good", "uncertain"
"""Those two qualities, as a service writes them to a node of numbers, of Booleans or of text."""
_PASSWORD = "SOFTGAUGE_OPCUA_PASSWORD"
_PASSWORD_SERVER = "SOFTGAUGE_OPCUA_PASSWORD_SERVER"
_CONNECTING = threading.Lock()
"""Held while the password is set or used, and from the look at what is live until the start."""


def _service(fit: Finished) -> Service:
    return Service(fit)


Served = Annotated[Service, Depends(_service)]


@get("/use/{number}/live")
def page(service: Served) -> Response:
    """The form for the server, the inputs and the outputs."""
    fit = service.fit
    values = service.values()
    values.setdefault("timezone", fit.sensor.reading.timezone)
    arguments = "serve", str(fit.sensor_folder), "--config", str(service.config.path)
    return use_page(
        fit,
        "live",
        service=service,
        values=values,
        inputs=_input_controls(service),
        outputs=_output_controls(service),
        certificate=_certificate_control(service),
        has_password=_has_password_for(service.server_url),
        command=command_line(sys.executable, "-m", "softgauge", *arguments),
        variable=_PASSWORD,
    )


@post("/use/{number}/live")
def save(service: Served, form: Posted) -> None:
    """Save the controls that were posted, and keep a password for the server that is now named."""
    if "@" in field(form, "opcua.url"):
        raise UserError(
            "Take the login out of `opcua.url=`.", "Give it under `opcua.username=` and `opcua.password=`."
        )
    with _CONNECTING:
        with service.editing() as values:
            _tie_password_to(service.server_url)
            enter(values, _all_controls(service), form)
        if password := next(iter(form.get("opcua.password", ())), ""):  # Its spaces count.
            os.environ[_PASSWORD] = password
            os.environ[_PASSWORD_SERVER] = service.server_url


@post("/use/{number}/live/browse")
def list_nodes(bench: Bench, service: Served, form: Posted) -> Response:
    """A node's children. This is a POST, so that no other site can make this machine log in to the plant."""
    with _CONNECTING:
        nodes, count = run_loop(
            browse(_link_settings(service), field(form, "node") or OBJECTS, field(form, "wanted"))
        )
    return render(bench, "live.html#nodes", nodes=nodes, count=count)


@get("/live/certificate")
def download_certificate(bench: Bench) -> Response:
    """softgauge's own certificate, for the server to trust."""
    path = bench.folder / "softgauge-client.der"
    if not path.exists():
        raise UserError("softgauge makes its certificate when it first connects.", "Browse or check first.")
    return download(path, path.name)


@get("/use/{number}/live/config")
def download_config(service: Served) -> Response:
    """The service's TOML file."""
    path = service.config.path
    if not path.exists():
        raise UserError("There is no file yet.", "Fill in the page Go live, and run the check.")
    return download(path, path.name)


@post("/use/{number}/live/stop")
def stop(service: Served) -> None:
    """Stop the service that the workbench started."""
    service.fit.service_process.stop(SIGN_OFF_S)


@post("/use/{number}/live/{action}")
def check_or_start(
    bench: Bench, service: Served, action: Literal["check", "start"], form: Posted
) -> Response:
    """Try the configuration on the plant and then, to `start`, start the service if all is well."""
    with _CONNECTING:
        if action == "start" and service.running:
            raise UserError(f"Fit {service.fit.number} is live already.")
        _complete_config(service)
        findings: list[CheckLine] = []
        failure = None
        try:
            run_loop(check(service.setups(), findings.append))
        except UserError as error:
            failure = error
        if failure or action == "check":
            # The first finding is a heading, which names the sensor.
            return render(
                bench, "live.html#checked", findings=findings[1:], error=failure, at=time.strftime("%H:%M")
            )
        if _outputs_seem_in_use(service) and not field(form, "anyway"):
            return render(bench, "live.html#in_use")
        service.fit.service_process.start("serve", str(bench.folder), str(service.fit.number))
    return render(bench, "live.html#started", findings=findings)


@get("/use/{number}/live/status")
def status(bench: Bench, service: Served) -> Response:
    """Whether this fit's service runs, and which others do."""
    return render(bench, "live.html#status", service=service)


def _input_controls(service: Service) -> list[Control]:
    """One for each tag, and for any that another fit left, since the service would read those too."""
    needed = service.fit.sensor.tags
    mapped = service.values().get("opcua", {}).get("tags", {})
    return [
        Control(
            f"tags-{tag.encode().hex()}",  # A tag's own name would not do as an element's id.
            label=tag,
            help="" if tag in needed else "This sensor does not read it. You may empty it.",
            kind="node",
            key=("opcua", "tags", tag),
        )
        for tag in dict.fromkeys([*needed, *mapped])
    ]


def _output_controls(service: Service) -> list[Control]:
    return [replace(control, key=("sensors", service.fit.name, *control.path)) for control in OUTPUTS]


def _certificate_control(service: Service) -> Control:
    """A choice among the certificates that have been added."""
    added = {
        file.name: file.short_path for file in FileStore(service.fit.workspace.folder).of("certificates")
    }
    key = "opcua", "server_certificate"
    return Control("certificate", "This server's certificate", choices=added, default="none chosen", key=key)


def _all_controls(service: Service) -> list[Control]:
    return [
        *CONNECTING,
        PORT,
        _certificate_control(service),
        *_input_controls(service),
        *_output_controls(service),
    ]


def _has_password_for(url: str) -> bool:
    return _PASSWORD in os.environ and os.environ.get(_PASSWORD_SERVER, "") in ("", url)


def _tie_password_to(url: str) -> None:
    """A password that was given before any address is for the first server that is named."""
    if not os.environ.get(_PASSWORD_SERVER):
        os.environ[_PASSWORD_SERVER] = url


def _link_settings(service: Service) -> Any:
    """The checked table [opcua]. If only one certificate has been added, it is chosen."""
    folder = service.fit.workspace.folder
    url = service.server_url
    if not url.startswith("opc.tcp://"):
        raise UserError("Fill in `opcua.url=`, like opc.tcp://plc.example:4840.")
    table = service.values()["opcua"]
    if table.get("username"):
        if not _has_password_for(url):
            raise UserError(
                "Fill in `opcua.password=`. It is never saved, so each start of the workbench asks."
            )
        _tie_password_to(url)
    certificate = _certificate_control(service)
    if table.get("security") != "none" and not (folder / str(table.get("server_certificate", ""))).is_file():
        added = list(certificate.choices or ())
        if len(added) != 1:
            raise UserError(
                "Add the server's file under `opcua.server_certificate=`, so that it can be told from an "
                "impostor, and choose it if there are several.",
                "Or set `opcua.security=` to none, to connect without any protection.",
            )
        with service.editing() as values:
            put(values, certificate.path, certificate.value(added))
    model = import_extra("softgauge.live.links.opcua", "live").OpcUa
    return validated(model, service.values()["opcua"], prefix="opcua.").under(folder)


def _complete_config(service: Service) -> None:
    """Name what the configuration still lacks, by its control, and give it a port."""
    sensor = service.fit.sensor
    mapped = _link_settings(service).tags
    if missing := [tag for tag in sensor.tags if tag not in mapped]:
        raise UserError(f"Choose a node for each of the `opcua.tags=`. There is none for {listed(missing)}.")
    zone = service.values().get("timezone") or sensor.reading.timezone
    if not zone:
        raise UserError("Fill in `.timezone=`, which shifts and lab times need.")
    validated(Config, {"timezone": zone}, prefix=".")
    if not service.running:
        published = service.published()
        if published and "quality" not in published:
            raise UserError(
                "Choose a node for `publish.quality=` too, or a held estimate would pass for a good one."
            )
        with service.editing() as values:
            put(values, PORT.path, PORT.stored(values) or service.free_port())


def _outputs_seem_in_use(service: Service) -> bool:
    """Whether the quality node says that some program stands behind the estimate. One that stops leaves bad.

    Outputs that another fit's service is known to write are refused outright.
    """
    ours = service.outputs()
    if not ours or "output" in service.values():  # That table was added by hand, and names another server.
        return False
    writers = {
        address: other.fit.number
        for other in service.others()
        if other.running and other.server_url == service.server_url
        for address in other.outputs()
    }
    link = _link_settings(service).link(list(ours | writers), [])
    values, _ = run_loop(link.first_values(len(link.reads)))
    for address, number in writers.items():
        if link.identity(address) in map(link.identity, ours):
            raise UserError(
                f"Fit {number} is live, and writes to {address}.", "Stop it first, or choose other outputs."
            )
    return values.get(service.published()["quality"]) in _NOT_BAD


@dataclass
class BrowsedNode:
    """A folder or a variable on the server."""

    name: str
    node_id: str
    """Good for browsing on, just now."""
    address: str = ""
    """Of a variable. It names its namespace by URI, which outlasts a change of the server's project."""
    value: str = ""


async def browse(settings: Any, node_id: str, wanted: str) -> tuple[list[BrowsedNode], int]:
    """The first of a node's children whose names hold `wanted`, and how many those are in all."""
    link = settings.link([], [])
    async with link.one_try():
        if link.client is None:
            raise UserError(f"Browsing failed: {link.failure}")
        try:
            return await _children(link, node_id, wanted)
        except Exception as error:
            raise UserError(f"The server did not list {node_id}: {in_words(error)}.", "Try again.") from None


async def _children(link: Any, node_id: str, wanted: str) -> tuple[list[BrowsedNode], int]:
    from asyncua import ua
    from asyncua.ua.uaerrors import UaStatusCodeError

    client = link.client
    namespaces = await client.get_namespace_array()
    kinds = ua.NodeClass.Object | ua.NodeClass.Variable
    nodes = {}
    for child in await client.get_node(node_id).get_children_descriptions(nodeclassmask=kinds):
        name = child.DisplayName.Text or child.BrowseName.Name or ""
        namespace = child.NodeId.NamespaceIndex
        if (
            namespace and wanted.casefold() in name.casefold()
        ):  # Namespace 0 has only the standard's own nodes.
            child_id = ua.NodeId(child.NodeId.Identifier, namespace)
            nodes[child_id] = BrowsedNode(name, child_id.to_string())
            if child.NodeClass == ua.NodeClass.Variable:
                identifier = ua.NodeId(child_id.Identifier).to_string()
                nodes[child_id].address = f"nsu={quote(namespaces[namespace], ':/')};{identifier}"
    shown = sorted(nodes, key=lambda child_id: nodes[child_id].name.casefold())[:_MOST_LISTED]
    variables = [child_id for child_id in shown if nodes[child_id].address]
    with suppress(UaStatusCodeError):
        for child_id, answer in zip(variables, await link.read_nodes(client, variables), strict=True):
            value = answer.Value and answer.Value.Value
            nodes[child_id].value = f"{value:.6g}" if isinstance(value, float) else f"{value!s:.40}"
    return [nodes[child_id] for child_id in shown], len(nodes)
