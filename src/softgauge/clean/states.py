# MOVED
# ruff: noqa
# fmt: off
from softgauge.clean.envelope import OperatingState as OperatingState
__all__ = ['OperatingState']
