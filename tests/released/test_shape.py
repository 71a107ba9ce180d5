"""What a sensor stores may change only with its format.

After adding a step to `sensor/migrations.py`, run this file as a script to keep the new format's shape.
The shape of a released format is never written again.
"""

import json
from pathlib import Path

from pydantic import TypeAdapter

from softgauge.fitting.settings import Settings
from softgauge.historian.options import ReadOptions
from softgauge.jobs.memory import Memory
from softgauge.sensor.migrations import FORMAT
from softgauge.sensor.sensor import Sensor
from softgauge.sensor.version_log import VersionLog

KEPT = Path(__file__).parent / "shapes" / f"sensor-{FORMAT}.txt"
STORED = {
    "sensor": Sensor,
    "settings": Settings,
    "reading": ReadOptions,
    "versions": VersionLog,
    "memory": Memory,
}


def paths(schema, definitions, path):
    """A line for each stored value: its place, its type and its default. Classes' names do not count."""
    if "$ref" in schema:
        yield from paths(definitions[schema["$ref"].rpartition("/")[2]], definitions, path)
    for key, child in schema.get("properties", {}).items():
        yield from paths(child, definitions, f"{path}.{key}")
    for key in "anyOf", "oneOf", "prefixItems":
        for child in schema.get(key, ()):
            yield from paths(child, definitions, path + "[]" * (key == "prefixItems"))
    for key in "items", "additionalProperties":
        if isinstance(schema.get(key), dict):
            yield from paths(schema[key], definitions, f"{path}[]")
    facts = {key: schema[key] for key in ("type", "format", "enum", "const", "default") if key in schema}
    if facts.keys() - {"type"} or facts.get("type") not in (None, "object", "array"):
        yield f"{path} {json.dumps(facts)}"


def shape():
    lines = set()
    for name, kind in STORED.items():
        schema = TypeAdapter(kind).json_schema(by_alias=kind is Sensor)
        lines.update(paths(schema, schema.get("$defs", {}), name))
    return sorted(lines)


def test_the_stored_shape_is_that_of_its_format():
    assert shape() == KEPT.read_text(encoding="utf-8").splitlines()


if __name__ == "__main__":
    KEPT.write_text("\n".join(shape()) + "\n", encoding="utf-8", newline="\n")
