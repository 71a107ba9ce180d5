# MOVED
# ruff: noqa
# fmt: off
from softgauge.report.terminal import print_totals as print_totals
__all__ = ['print_totals']
