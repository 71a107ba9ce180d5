"""Against a real OPC UA server on loopback, which refuses timestamps as PLCs do."""

import asyncio
import datetime as dt
import logging
from contextlib import asynccontextmanager

import pytest
from asyncua import Server, ua
from asyncua.common.utils import ServiceError
from asyncua.crypto.permission_rules import User, UserRole
from asyncua.server.internal_session import InternalSession
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding

from softgauge.connections.certificates import application_uri, make_certificate, read_certificate
from softgauge.live import links
from softgauge.workbench.step_live import OBJECTS, browse
from tests.live.rig import (
    PATIENCE_S,
    TAGS,
    checked,
    free_port,
    health,
    scanning,
    setups_for,
)

PASSWORD = "the-plc-password"
OURS, OTHER = "urn:plant:our plc", "urn:plant:other"
OUTPUTS = {
    "estimate": ua.VariantType.Float,
    "quality": ua.VariantType.Byte,
    "heartbeat": ua.VariantType.Int16,
}


class Users:
    logins = 0

    def get_user(self, _server, username=None, password=None, certificate=None):
        self.logins += 1
        return User(role=UserRole.User) if (username, password) == ("sensor", PASSWORD) else None


class Plc:
    def __init__(self, folder, values, address_space):
        self.folder, self.values, self.url = folder, values, f"opc.tcp://127.0.0.1:{free_port()}"
        self.writes, self.nodes, self.users, self.address_space = [], {}, Users(), address_space
        make_certificate(folder / "plc.der", folder / "plc.pem", "plc")

    def config(self, publish=True):
        tags = ", ".join(f'{tag} = "ns=1;s={tag}"' for tag in TAGS)
        outputs = "\n".join(f'{name} = "ns=1;s={name}"' for name in OUTPUTS)
        link = f'[opcua]\nurl = "{self.url}"\nserver_certificate = "plc.der"\nusername = "sensor"\n'
        return f"{link}tags = {{ {tags} }}\n" + f"[sensors.density.publish]\n{outputs}" * publish

    async def build(self, namespaces=(), policy=ua.SecurityPolicyType.Basic256Sha256_SignAndEncrypt):
        """Each of `namespaces` has nodes of the same names. `nodes` are those of the one that is ours."""
        self.server = server = Server(user_manager=self.users)
        await server.init(self.address_space)
        server.disable_clock()  # A stop would wait a second for it.
        server.set_endpoint(self.url)
        await server.set_application_uri(application_uri(self.folder / "plc.der"))
        await server.load_certificate(self.folder / "plc.der")
        await server.load_private_key(self.folder / "plc.pem")
        server.set_security_policy([policy])
        first = {tag: ua.Variant(float(self.values[tag])) for tag in TAGS}
        first |= {name: ua.Variant(0, kind) for name, kind in OUTPUTS.items()}
        for index, uri in [(await server.register_namespace(uri), uri) for uri in namespaces] or [(1, OURS)]:
            for name, value in first.items():
                node = await server.nodes.objects.add_variable(
                    f"ns={index};s={name}", f"{index}:{name}", value
                )
                await node.set_writable(name in OUTPUTS)
                self.nodes[name if uri == OURS else f"other {name}"] = node
        service = server.iserver.attribute_service
        write = service.write

        async def without_timestamps(params, user):
            if user.role == UserRole.User:
                values = [each.Value for each in params.NodesToWrite]
                if any(each.SourceTimestamp or each.ServerTimestamp for each in values):
                    return [ua.StatusCode(ua.StatusCodes.BadWriteNotSupported)] * len(values)
                self.writes += [
                    (each.NodeId.Identifier, each.Value.Value.Value) for each in params.NodesToWrite
                ]
            return await write(params, user)

        service.write = without_timestamps
        return server


@pytest.fixture
def plc(tmp_path, simulated, address_space, monkeypatch):
    monkeypatch.setenv("SOFTGAUGE_OPCUA_PASSWORD", PASSWORD)
    return Plc(tmp_path, simulated.iloc[1000], address_space)


async def connected(link):
    async with asyncio.timeout(PATIENCE_S):
        while link.problem:
            await asyncio.sleep(0.02)


@asynccontextmanager
async def running(link):
    task = asyncio.create_task(link.run(0.05))
    try:
        await connected(link)
        yield
    finally:
        task.cancel()
        await asyncio.wait([task])


def test_a_server_restart_is_bad_then_good_again_with_no_duplicates(folder, plc, caplog):
    caplog.set_level(logging.INFO, "softgauge")

    async def scenario(scanner):
        await (await plc.build()).start()
        async with running(scanner.link):
            row = await scanner.tick(12)
            assert row.quality == "good"
            assert await plc.nodes["estimate"].read_value() == pytest.approx(row.estimate)
            assert await plc.nodes["quality"].read_value() == 192
            await plc.server.stop()
            row = await scanner.tick(3)
            assert (row.quality, plc.url in row.reason) == ("bad", True)
            async with await plc.build():
                await connected(scanner.link)
                assert (await scanner.tick()).quality == "good"
                assert await plc.nodes["heartbeat"].read_value() == 17
                for tag in TAGS[:2]:
                    failed = ua.DataValue(ua.Variant(1.0), ua.StatusCode(ua.StatusCodes.BadSensorFailure))
                    await plc.nodes[tag].write_value(failed)
                assert "missing: pump_" in (await scanner.tick(6)).reason
                assert await plc.nodes["quality"].read_value() == 0
                assert await plc.nodes["estimate"].read_value() > 20

    with scanning(folder, plc.config()) as scanner:
        asyncio.run(scenario(scanner))
        assert len(scanner.served.history.rows(0, 2**62)) == 22
    assert all(value > 20 for name, value in plc.writes if name == "estimate")
    assert PASSWORD not in caplog.text


def test_the_check_finds_each_mistake_and_nothing_is_written_unasked(folder, plc, monkeypatch):
    async def scenario():
        async with await plc.build():
            assert (await checked(folder, plc.config())).endswith("The mapping works.")
            assert "BadNodeIdUnknown" in await checked(folder, plc.config().replace("s=flow_rate", "s=flow"))
            crossed = plc.config().replace('estimate = "ns=1;s=estimate"', 'upper = "ns=1;s=quality"')
            crossed = crossed.replace('quality = "ns=1;s=quality"', 'quality = "ns=1;s=estimate"')
            assert "it is Byte, but upper needs Double or Float" in await checked(folder, crossed)
            shared = await checked(folder, plc.config().replace("s=flow_rate", "s=pump_current"))
            assert "Same unit?" in shared
            assert "FAIL  pump_current and flow_rate both read ns=1;s=pump_current" in shared
            make_certificate(plc.folder / "other.der", plc.folder / "other.pem")
            with monkeypatch.context() as patch:  # The server cannot read the request, so it never answers.
                patch.setattr("softgauge.live.links.opcua.TIMEOUT_S", 0.3)
                assert "is its own" in await checked(folder, plc.config().replace("plc.der", "other.der"))
            with scanning(folder, plc.config(publish=False)) as scanner:
                async with running(scanner.link):
                    assert (await scanner.tick(2)).estimate > 20
                    await scanner.sign_off()
            monkeypatch.setenv("SOFTGAUGE_OPCUA_PASSWORD", "another")
            assert "the password is wrong (BadUserAccessDenied)" in await checked(folder, plc.config())

    asyncio.run(scenario())
    assert plc.writes == []


def test_a_namespace_that_is_named_is_followed_to_its_new_index(folder, plc):
    async def scenario(scanner):
        await (await plc.build([OURS, OTHER])).start()
        async with running(scanner.link):
            await scanner.tick(12)
            await plc.server.stop()
            await scanner.tick()
            async with await plc.build([OTHER, OURS]):
                await plc.nodes["other pump_current"].write_value(0.0)
                await connected(scanner.link)
                row = await scanner.tick(7)
                assert row.quality == "good"
                assert await plc.nodes["estimate"].read_value() == pytest.approx(row.estimate)
                assert await plc.nodes["other estimate"].read_value() == 0
                config = plc.config().replace("ns=1", "nsu=urn:absent")
                assert "the server has no namespace urn:absent" in await checked(folder, config)

    with scanning(folder, plc.config().replace("ns=1", "nsu=urn:plant:our%20plc")) as scanner:
        asyncio.run(scenario(scanner))


def test_an_index_that_now_means_another_namespace_is_refused_even_after_a_restart(folder, plc):
    config = plc.config().replace("ns=1", "ns=2")

    async def scenario():
        with scanning(folder, config) as scanner:
            async with await plc.build([OURS, OTHER]), running(scanner.link):
                await scanner.tick(2)
        plc.writes.clear()
        async with await plc.build([OTHER, OURS]):
            with scanning(folder, config) as scanner:
                scanner.pace.time += 10**11
                task = asyncio.create_task(scanner.link.run(3600))
                await scanner.link.attempted.wait()
                row = await scanner.tick(3)
                task.cancel()
                assert (row.quality, health(scanner)) == ("bad", "degraded")
                assert f"ns=2 was {OURS} and is now {OTHER}" in row.reason
            assert "like nsu=urn:plant:our%20plc;s=pump_current" in await checked(folder, config)

    asyncio.run(scenario())
    assert plc.writes == []


@pytest.fixture
def tag_reads(monkeypatch):
    """The requests for tags. The server takes `delay_s` over each, and refuses more than `most` nodes."""

    class Reads(list):
        delay_s, most, hung = 0, 100, False

    reads, read = Reads(), InternalSession.read

    async def watched(session, params):
        first = params.NodesToRead[0]
        if (
            session.external
            and first.NodeId.Identifier in TAGS
            and first.AttributeId == ua.AttributeIds.Value
        ):
            reads.append(params)
            await asyncio.sleep(reads.delay_s)
            while reads.hung:
                await asyncio.sleep(0.01)
            if len(params.NodesToRead) > reads.most:
                raise ServiceError(ua.StatusCodes.BadTooManyOperations)
        return await read(session, params)

    monkeypatch.setattr(InternalSession, "read", watched)
    return reads


@pytest.mark.parametrize(("stated", "sizes"), [(2, [2, 1, 2, 1]), (0, [3, 1, 1, 1, 1, 1, 1])])
def test_reads_keep_to_the_servers_limit_and_allow_its_cache(folder, plc, tag_reads, stated, sizes):
    async def scenario(scanner):
        server = await plc.build()
        limit = server.get_node(ua.ObjectIds.Server_ServerCapabilities_OperationLimits_MaxNodesPerRead)
        await limit.write_value(stated, ua.VariantType.UInt32)
        async with server, running(scanner.link):
            assert (await scanner.tick(2)).estimate > 20

    tag_reads.most = 2
    with scanning(folder, plc.config(publish=False)) as scanner:
        asyncio.run(scenario(scanner))
    assert [len(each.NodesToRead) for each in tag_reads] == sizes
    assert {each.MaxAge for each in tag_reads} == {15_000}


def test_browsing_keeps_to_the_servers_limit(folder, plc, tag_reads):
    async def scenario(settings):
        server = await plc.build()
        limit = server.get_node(ua.ObjectIds.Server_ServerCapabilities_OperationLimits_MaxNodesPerRead)
        await limit.write_value(1, ua.VariantType.UInt32)
        async with server:
            return (await browse(settings, OBJECTS, "pump_"))[0]

    tag_reads.most = 1
    nodes = asyncio.run(scenario(setups_for(folder, plc.config())[0].config.link))
    assert [node.value for node in nodes] == [f"{plc.values[tag]:.6g}" for tag in TAGS[:2]]
    assert [len(request.NodesToRead) for request in tag_reads] == [1, 1]


def test_outputs_may_be_of_an_abstract_type(folder, plc):
    types = {"estimate": "Number", "quality": "BaseDataType", "heartbeat": "Integer"}

    async def scenario(scanner):
        server = await plc.build()
        for name, data_type in types.items():
            value = ua.DataValue(ua.Variant(ua.NodeId(getattr(ua.ObjectIds, data_type))))
            await plc.nodes[name].write_attribute(ua.AttributeIds.DataType, value)
        async with server, running(scanner.link):
            row = await scanner.tick(12)
            written = [await plc.nodes[name].read_value() for name in types]
            assert written == [pytest.approx(row.estimate), 192, 13]

    with scanning(folder, plc.config()) as scanner:
        asyncio.run(scenario(scanner))


def test_a_slow_server_is_used_a_scan_late_and_a_hung_one_is_not_healthy(folder, plc, tag_reads, monkeypatch):
    async def scenario(scanner):
        async with await plc.build(), running(scanner.link):
            tag_reads.delay_s = 0.1
            for _ in range(4):
                row = await scanner.tick()
                await scanner.poller._reading
            assert (row.estimate > 20, health(scanner)) == (True, "ok")
            config = plc.config(publish=False)
            assert "look  A read takes" in await checked(folder, 'scan = "5s"\n' + config)
            assert "FAIL  A read takes" in await checked(folder, 'scan = "20ms"\n' + config)
            tag_reads.hung = True
            assert ((await scanner.tick(4)).quality, health(scanner)) == ("bad", "degraded")
            tag_reads.hung = False

    for module in "scan", "service":
        monkeypatch.setattr(f"softgauge.live.{module}.read_timeout_s", lambda _: 0.01)
    with scanning(folder, plc.config(publish=False)) as scanner:
        asyncio.run(scenario(scanner))


def test_a_password_is_not_sent_as_plain_text_unasked(folder, plc):
    async def scenario():
        config = plc.config().replace("server_certificate", 'security = "none"\n# ')
        async with await plc.build(policy=ua.SecurityPolicyType.NoSecurity):
            assert "asks for the password as plain text" in await checked(folder, config)
            assert plc.users.logins == 0
            allowed = config.replace("username", "plain_password = true\nusername")
            assert (await checked(folder, allowed)).endswith("The mapping works.")
        async with await plc.build(policy=ua.SecurityPolicyType.Basic256Sha256_Sign):
            signed = plc.config().replace("username", 'security = "sign"\nusername')
            assert (await checked(folder, signed)).endswith("The mapping works.")

    asyncio.run(scenario())


def test_a_wrong_password_is_tried_twice_and_then_left_for_long(folder, plc, monkeypatch):
    async def scenario(link):
        async with await plc.build():
            task = asyncio.create_task(link.run(0.001))
            async with asyncio.timeout(PATIENCE_S):
                while "30 min apart" not in link.problem:
                    await asyncio.sleep(0.02)
            await asyncio.sleep(0.3)
            task.cancel()

    monkeypatch.setenv("SOFTGAUGE_OPCUA_PASSWORD", "another")
    monkeypatch.setattr(links, "LOGIN_WAITS_S", (0.01, links.LOGIN_WAITS_S[1]))
    with scanning(folder, plc.config()) as scanner:
        asyncio.run(scenario(scanner.link))
    assert plc.users.logins == 2


def test_certificates_are_no_cas_suit_a_slow_clock_and_may_have_any_name(folder, plc):
    async def scenario():
        names = 'certificate = "own.crt"\nprivate_key = "own.key"\nusername'
        async with await plc.build():
            return await checked(
                folder, plc.config().replace("plc.der", "plc.crt").replace("username", names)
            )

    (plc.folder / "plc.crt").write_bytes(read_certificate(plc.folder / "plc.der").public_bytes(Encoding.PEM))
    assert asyncio.run(scenario()).endswith("The mapping works.")
    own = read_certificate(plc.folder / "own.crt")
    assert not own.extensions.get_extension_for_class(x509.BasicConstraints).value.ca
    assert own.extensions.get_extension_for_class(x509.KeyUsage).value.key_cert_sign
    assert own.not_valid_before_utc < dt.datetime.now(dt.UTC) - dt.timedelta(days=30)
