"""A sensor on disk: `sensor.json` and the arrays that it names in `weights.safetensors`."""

import hashlib
import json
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import safetensors.numpy

from softgauge.errors import UserError
from softgauge.packing import pack, unpack

if TYPE_CHECKING:
    from softgauge.sensor.sensor import Sensor

FORMAT = 1
DESCRIPTION = "sensor.json"
WEIGHTS = "weights.safetensors"
_NEXT_WEIGHTS = "weights.next.safetensors"


def write_atomically(path: Path, content: bytes) -> None:
    """After a crash the file holds its old content or the new, never a part."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}. Make room, or give another place.") from None


def save_sensor(sensor: "Sensor", folder: Path) -> None:
    """Replacing `sensor.json` is the one step that changes which sensor the folder holds.

    The new weights wait under a second name until then, and loading takes whichever has the named hash.
    """
    data, arrays = pack(sensor)
    weights = safetensors.numpy.save(arrays)
    description = {
        "format": FORMAT,
        "weights_sha256": _hash(weights),
        "sensor_sha256": _hash(json.dumps(data).encode()),
        "sensor": data,
    }
    _finish_earlier_save(folder)
    write_atomically(folder / _NEXT_WEIGHTS, weights)
    write_atomically(folder / DESCRIPTION, json.dumps(description, indent=1, ensure_ascii=False).encode())
    (folder / _NEXT_WEIGHTS).replace(folder / WEIGHTS)


def _finish_earlier_save(folder: Path) -> None:
    waiting, description = folder / _NEXT_WEIGHTS, folder / DESCRIPTION
    if (
        waiting.exists()
        and description.exists()
        and _hash(waiting.read_bytes()).encode() in description.read_bytes()
    ):
        waiting.replace(folder / WEIGHTS)


def load_sensor(kind: "type[Sensor]", folder: Path) -> "Sensor":
    folder = folder.parent if folder.name == DESCRIPTION else folder
    path = folder / DESCRIPTION
    if not path.is_file():
        raise UserError(f"{folder} holds no {DESCRIPTION}. Give the folder that `softgauge fit --out` wrote.")
    try:
        description = json.loads(path.read_bytes())
        if description["format"] > FORMAT:
            raise UserError(
                f"{path} has format {description['format']}, from a newer softgauge; this one reads up to "
                f"format {FORMAT}. Upgrade softgauge."
            )
        if _hash(json.dumps(description["sensor"]).encode()) != description["sensor_sha256"]:
            raise ValueError("it was changed after it was saved")
        return unpack(kind, description["sensor"], _arrays(folder, description["weights_sha256"]))
    except (OSError, ValueError, KeyError, TypeError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else str(error).splitlines()[0]
        raise UserError(
            f"{path} is damaged ({cause}). Restore the folder from a copy, or fit again."
        ) from None


def _arrays(folder: Path, sha256: str) -> dict[str, Any]:
    for path in folder / WEIGHTS, folder / _NEXT_WEIGHTS:
        if path.is_file() and _hash(content := path.read_bytes()) == sha256:
            return safetensors.numpy.load(content)
    raise ValueError(f"{WEIGHTS} is missing, or is not the one it was saved with")


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
