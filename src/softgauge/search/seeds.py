"""Random state derived from the run's seed and from what it is for, so that none has to be stored."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

import numpy as np


def seed_for(seed: int, setting: Mapping[str, Any]) -> int:
    """The seed with which a search trains this setting: below 2**31, and the same in every process."""
    return _digest(seed, dict(setting)) % 2**31


def generator_for(seed: int, *purpose: int | str) -> np.random.Generator:
    return np.random.default_rng(_digest(seed, *purpose))


def _digest(seed: int, *parts: object) -> int:
    text = json.dumps([int(seed), *parts], sort_keys=True)
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:16])
