# MOVED
# ruff: noqa
# fmt: off
from softgauge.exporting.function_block import FunctionBlock as Block
__all__ = ['Block']
