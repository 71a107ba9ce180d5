"""A sensor on disk: `sensor.json` and the arrays that it names in `weights.safetensors`."""

import hashlib
import json
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import safetensors.numpy

from softgauge.core.errors import UserError
from softgauge.core.storage import Value, pack, stamp_of, unpack, write_atomically
from softgauge.sensor.migrations import FORMAT, migrate

DESCRIPTION = "sensor.json"
WEIGHTS = "weights.safetensors"
_NEXT_WEIGHTS = "weights.next.safetensors"


@dataclass(frozen=True)
class StoredSensor:
    """A sensor as it was saved, in the format of the version that saved it."""

    format: int
    data: dict[str, Any]
    """The sensor's fields as plain data, with a name in place of each array."""
    weights: bytes
    """The arrays, as a safetensors file."""
    path: Path = field(default=Path(DESCRIPTION), compare=False)
    """Where it was read from."""

    @classmethod
    def of(cls, sensor: object) -> "StoredSensor":
        """A `Sensor`, in today's format."""
        data, arrays = pack(sensor)
        return cls(FORMAT, data, safetensors.numpy.save(arrays))

    @cached_property
    def id(self) -> str:
        """The hash by which live histories name it. It is of what was saved, so no upgrade changes it."""
        return _hash(json.dumps(self.data).encode() + self.weights)[:12]

    def unpack(self, kind: type[Value]) -> Value:
        """The sensor as today's `kind`, which is `Sensor`, whatever its format."""
        try:
            return unpack(kind, *migrate(self.format, self.data, safetensors.numpy.load(self.weights)))
        except (ValueError, LookupError, TypeError, AttributeError, safetensors.SafetensorError):
            raise _damaged(self.path, f"it does not hold a sensor of format {self.format}") from None

    def write(self, folder: Path) -> None:
        """Saves it, so that a crash at any moment leaves the old sensor or the new one.

        Replacing `sensor.json` is the one step that changes which sensor the folder holds. The new weights
        wait under a second name until then, and reading takes whichever file has the named hash.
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
    """The sensor in a folder, checked against its hashes."""
    path = folder / DESCRIPTION
    if not path.is_file():
        remedies = ["Give the folder that a fit wrote."]
        if inside := min(folder.glob(f"*/{DESCRIPTION}"), default=None):
            plant = "Only predict, serve and review take a folder of sensors, if it has a plant.toml."
            remedies = [f"Give one sensor's folder, such as {inside.parent}.", plant]
        raise UserError(f"{folder} holds no {DESCRIPTION}.", *remedies)
    try:
        description = json.loads(path.read_bytes())
        if description["format"] > FORMAT:
            raise UserError(
                f"{path} has format {description['format']}, from a newer softgauge; this one reads up to "
                f"format {FORMAT}.",
                "Upgrade softgauge.",
            )
        if _hash(json.dumps(description["sensor"]).encode()) != description["sensor_sha256"]:
            raise ValueError("it was changed after it was saved")
        weights = _weights(folder, description["weights_sha256"])
        return StoredSensor(description["format"], description["sensor"], weights, path)
    except (OSError, ValueError, KeyError, TypeError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else str(error).splitlines()[0]
        raise _damaged(path, cause) from None


def id_in(folder: Path) -> str | None:
    """The id of the sensor in a folder, if a whole one is there."""
    with suppress(UserError):
        return _cached_id(folder, stamp_of(folder / DESCRIPTION))
    return None


@lru_cache(maxsize=1024)
def _cached_id(folder: Path, _stamp: object) -> str:
    """A service asks every second, and on Windows a file that is being read cannot be replaced."""
    return read_stored(folder).id


def _damaged(path: Path, cause: str) -> UserError:
    return UserError(f"{path} is damaged ({cause}).", "Restore the folder from a copy, or fit again.")


def _finish_earlier_save(folder: Path) -> None:
    """Weights that a crash left under their second name, though in use, must not be overwritten."""
    waiting = folder / _NEXT_WEIGHTS
    with suppress(FileNotFoundError):
        if _hash(waiting.read_bytes()).encode() in (folder / DESCRIPTION).read_bytes():
            waiting.replace(folder / WEIGHTS)


def _weights(folder: Path, sha256: str) -> bytes:
    for path in folder / WEIGHTS, folder / _NEXT_WEIGHTS:
        content = path.read_bytes() if path.is_file() else b""
        if _hash(content) == sha256:
            return content
    raise ValueError(f"{WEIGHTS} is missing, or is not the one it was saved with")


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
