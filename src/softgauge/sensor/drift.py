# MOVED
# ruff: noqa
# fmt: off
from softgauge.sensor.advice import Drift as Drift
from softgauge.sensor.advice import find_drift as find_drift
__all__ = ['Drift', 'find_drift']
