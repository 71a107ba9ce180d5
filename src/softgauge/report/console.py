# MOVED
# ruff: noqa
# fmt: off
from softgauge.report.terminal import Printer as Printer
from softgauge.report.terminal import TextTable as TextTable
__all__ = ['Printer', 'TextTable']
