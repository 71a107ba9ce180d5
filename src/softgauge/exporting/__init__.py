"""Sensors for other runtimes: an equation as a block for a control system, and any model as ONNX.

`function_block` describes an equation sensor as a `Calculation`, which is a list of variables and their
rules. It gets the input checks from `checks`, and users' expressions from `arithmetic`. Everything else comes
from that one description: its run on `calls`, its `structured_text` and its `workbook`. `block_export` puts
the files together, and `equation` has the wording that they share with the report.

`onnx_model` builds a graph from the tensors of `onnx_tensor`. Only those two need the extra `onnx`.
"""
