# MOVED
# ruff: noqa
# fmt: off
from softgauge.live.service import CheckLine as Finding
from softgauge.live.service import check as check
__all__ = ['Finding', 'check']
