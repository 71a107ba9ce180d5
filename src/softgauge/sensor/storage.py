"""A sensor on disk: `sensor.json` and the arrays that it names in `weights.safetensors`."""

import hashlib
import json
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import safetensors.numpy

from softgauge.core.errors import UserError
from softgauge.core.files import write_atomically
from softgauge.core.packing import Value, pack, unpack
from softgauge.sensor.migrations import FORMAT, migrate

DESCRIPTION = "sensor.json"
WEIGHTS = "weights.safetensors"
_NEXT_WEIGHTS = "weights.next.safetensors"


@dataclass(frozen=True)
class StoredSensor:
    """A sensor as it was saved, in the format of the version that saved it."""

    format: int
    data: dict[str, Any]
    weights: bytes
    path: Path = field(default=Path(DESCRIPTION), compare=False)
    """Where it was read from."""

    @classmethod
    def of(cls, sensor: object) -> "StoredSensor":
        data, arrays = pack(sensor)
        return cls(FORMAT, data, safetensors.numpy.save(arrays))

    @cached_property
    def id(self) -> str:
        """Live histories name sensors by this. It is of what was saved, so no later version changes it."""
        return _hash(json.dumps(self.data).encode() + self.weights)[:12]

    def unpack(self, kind: type[Value]) -> Value:
        """As today's `Sensor`, whatever the format."""
        try:
            return unpack(kind, *migrate(self.format, self.data, safetensors.numpy.load(self.weights)))
        except (ValueError, LookupError, TypeError, AttributeError, safetensors.SafetensorError):
            raise _damaged(self.path, f"it does not hold a sensor of format {self.format}") from None

    def write(self, folder: Path) -> None:
        """Replacing `sensor.json` is the one step that changes which sensor the folder holds.

        The new weights wait under a second name until then, and reading takes whichever has the named hash.
        """
        description = {
            "format": self.format,
            "weights_sha256": _hash(self.weights),
            "sensor_sha256": _hash(json.dumps(self.data).encode()),
            "sensor": self.data,
        }
        _finish_earlier_save(folder)
        write_atomically(folder / _NEXT_WEIGHTS, self.weights)
        write_atomically(folder / DESCRIPTION, json.dumps(description, indent=1, ensure_ascii=False).encode())
        (folder / _NEXT_WEIGHTS).replace(folder / WEIGHTS)


def read_stored(folder: Path) -> StoredSensor:
    folder = folder.parent if folder.name == DESCRIPTION else folder
    path = folder / DESCRIPTION
    if not path.is_file():
        raise UserError(f"{folder} holds no {DESCRIPTION}. Give the folder that a fit wrote.")
    try:
        description = json.loads(path.read_bytes())
        if description["format"] > FORMAT:
            raise UserError(
                f"{path} has format {description['format']}, from a newer softgauge; this one reads up to "
                f"format {FORMAT}. Upgrade softgauge."
            )
        if _hash(json.dumps(description["sensor"]).encode()) != description["sensor_sha256"]:
            raise ValueError("it was changed after it was saved")
        return StoredSensor(
            description["format"],
            description["sensor"],
            _weights(folder, description["weights_sha256"]),
            path,
        )
    except (OSError, ValueError, KeyError, TypeError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else str(error).splitlines()[0]
        raise _damaged(path, cause) from None


def _damaged(path: Path, cause: str) -> UserError:
    return UserError(f"{path} is damaged ({cause}). Restore the folder from a copy, or fit again.")


def _finish_earlier_save(folder: Path) -> None:
    waiting, description = folder / _NEXT_WEIGHTS, folder / DESCRIPTION
    if (
        waiting.exists()
        and description.exists()
        and _hash(waiting.read_bytes()).encode() in description.read_bytes()
    ):
        waiting.replace(folder / WEIGHTS)


def _weights(folder: Path, sha256: str) -> bytes:
    for path in folder / WEIGHTS, folder / _NEXT_WEIGHTS:
        if path.is_file() and _hash(content := path.read_bytes()) == sha256:
            return content
    raise ValueError(f"{WEIGHTS} is missing, or is not the one it was saved with")


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
