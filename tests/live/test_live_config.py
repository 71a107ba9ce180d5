"""The table of links."""

import sys

import pytest

from softgauge.core.errors import UserError
from softgauge.live.config import read_config

LINKS = {
    "opcua": ("asyncua", '[opcua]\nurl = "opc.tcp://127.0.0.1:4840"'),
    "mqtt": ("aiomqtt", '[mqtt]\nhost = "127.0.0.1"'),
}
OUTPUT = '\n[output.mqtt]\nhost = "127.0.0.1"\n'
PUBLISH = '[sensors.density.publish]\nquality = "a"'


def read(tmp_path, text):
    (tmp_path / "plant.toml").write_text(text, encoding="utf-8")
    return read_config(tmp_path / "plant.toml")


@pytest.mark.parametrize(("present", "absent"), [("opcua", "mqtt"), ("mqtt", "opcua")])
def test_only_the_link_in_use_needs_its_library(tmp_path, monkeypatch, present, absent):
    monkeypatch.setitem(sys.modules, LINKS[absent][0], None)
    monkeypatch.delitem(sys.modules, f"softgauge.live.links.{absent}", raising=False)
    assert read(tmp_path, LINKS[present][1]).link_name == present
    with pytest.raises(UserError, match="pip install"):
        read(tmp_path, LINKS[absent][1])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[opcau]", "Did you mean 'opcua'"),
        (LINKS["mqtt"][1] + "\nprot = 1", "'mqtt.prot'. Did you mean 'port'"),
        (LINKS["opcua"][1] + "\n" + LINKS["mqtt"][1], r"written to like \[output.mqtt\]"),
        (LINKS["opcua"][1] + OUTPUT + 'tags = { flow = "a" }', "only written to"),
        (LINKS["opcua"][1] + OUTPUT + "prot = 1", "'output.mqtt.prot'. Did you mean 'port'"),
        (LINKS["opcua"][1] + OUTPUT + 'password = "a"', "SOFTGAUGE_OUTPUT_PASSWORD"),
        (LINKS["mqtt"][1] + '\ntags = { flow = "a#b" }' + OUTPUT + PUBLISH, "also used by 'a#b'"),
    ],
)
def test_a_mistake_in_a_links_table_is_named(tmp_path, text, words):
    with pytest.raises(UserError, match=words):
        read(tmp_path, text)


def test_the_output_link_has_its_own_addresses_and_password(tmp_path, monkeypatch):
    monkeypatch.setenv("SOFTGAUGE_MQTT_PASSWORD", "for reading")
    source = LINKS["mqtt"][1] + '\nusername = "reader"\ntags = { flow = "a" }'
    config = read(tmp_path, source + OUTPUT + 'port = 1\nusername = "writer"\n' + PUBLISH)
    link = config.make_link()
    with pytest.raises(UserError, match="SOFTGAUGE_OUTPUT_PASSWORD"):
        config.make_output_link(link)
    monkeypatch.setenv("SOFTGAUGE_OUTPUT_PASSWORD", "for writing")
    output_link = config.make_output_link(link)
    assert (link.password, link.outputs) == ("for reading", [])
    assert (output_link.password, output_link.outputs) == ("for writing", ["a"])
