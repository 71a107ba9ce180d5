# MOVED
# ruff: noqa
# fmt: off
from softgauge.historian.words import is_target as is_target
__all__ = ['is_target']
