# MOVED
# ruff: noqa
# fmt: off
from softgauge.exporting.onnx_model import graph_wiring as graph_wiring
__all__ = ['graph_wiring']
