# MOVED
# ruff: noqa
# fmt: off
from softgauge.fitting.data.inputs import make_wiring as make_wiring
__all__ = ['make_wiring']
