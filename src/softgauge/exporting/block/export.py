# MOVED
# ruff: noqa
# fmt: off
from softgauge.exporting.block_export import BlockExport as BlockExport
__all__ = ['BlockExport']
