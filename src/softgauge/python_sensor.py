# MOVED
# ruff: noqa
# fmt: off
from softgauge.api import Sensor as Sensor
__all__ = ['Sensor']
