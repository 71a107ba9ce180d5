# MOVED
# ruff: noqa
# fmt: off
from softgauge.exporting.calls import recorded_calls as recorded_calls
__all__ = ['recorded_calls']
