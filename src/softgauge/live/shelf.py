"""Copies of every sensor that has been in service, so that a refit of its folder cannot spoil a rollback."""

import hashlib
import json
from pathlib import Path

import safetensors.numpy

from softgauge.packing import pack
from softgauge.sensor.sensor import Sensor, load
from softgauge.sensor.storage import DESCRIPTION, WEIGHTS

CHALLENGER = "challenger"


def state_folder(sensor_folder: Path, state: Path | None) -> Path:
    return sensor_folder / "live" if state is None else state / sensor_name(sensor_folder)


def sensor_name(sensor_folder: Path) -> str:
    return sensor_folder.resolve().name if sensor_folder.name in ("", "..") else sensor_folder.name


def identify(sensor: Sensor) -> str:
    data, arrays = pack(sensor)
    return hashlib.sha256(json.dumps(data).encode() + safetensors.numpy.save(arrays)).hexdigest()[:12]


def shelve(folder: Path, id: str, sensor: Sensor) -> None:
    place = folder / "sensors" / id
    if not ((place / DESCRIPTION).exists() and (place / WEIGHTS).exists()):
        sensor.save(place)


def unshelve(folder: Path, id: str) -> Sensor:
    return load(folder / "sensors" / id)
