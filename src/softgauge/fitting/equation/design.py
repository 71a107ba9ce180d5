# MOVED
# ruff: noqa
# fmt: off
from softgauge.fitting.methods.equation import choose_structure as choose_design
__all__ = ['choose_design']
