# MOVED
# ruff: noqa
# fmt: off
from softgauge.historian.limits import check_bytes as check_bytes
__all__ = ['check_bytes']
