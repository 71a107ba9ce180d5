# MOVED
# ruff: noqa
# fmt: off
from softgauge.exporting.onnx_model import export_onnx as export_onnx
__all__ = ['export_onnx']
