import json
import re
from pathlib import Path

from softgauge.live.config import read_config
from tests.live.rig import SAMPLES, ok, serving


def examples(kind):
    names = "live.md", "live-reference.md", "modbus-and-sparkplug.md", "history.md"
    pages = [Path(__file__).parents[2] / "docs" / name for name in names]
    return re.findall(f"```{kind}\n(.*?)```", "".join(each.read_text("utf-8") for each in pages), re.DOTALL)


def test_the_manuals_configurations_are_valid(tmp_path):
    links = []
    for example in examples("toml"):
        (tmp_path / "live.toml").write_text(example, encoding="utf-8")
        links.append(type(read_config(tmp_path / "live.toml").link).__name__)
    assert links == ["OpcUa", "OpcUa", "Mqtt", "Modbus", "Sparkplug", "NoneType"]


def test_the_manuals_samples_are_taken(folder):
    with serving(folder) as client:
        assert len(ok(client.post(SAMPLES, json=json.loads(*examples("json"))))) == 1
