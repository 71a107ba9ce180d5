"""An ONNX graph that is built by doing NumPy arithmetic on its tensors.

`a * b + np.exp(c)` on tensors computes nothing, and adds the operators Mul, Exp and Add to their graph. So
the sensor's own elementwise code, such as a scale or a user's expression, is exported by calling it. This is
known as tracing. Precision follows NumPy's rules, and so is the same as in the sensor.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike
from onnx import NodeProto, TensorProto, helper, numpy_helper

_ARITHMETIC = {
    "add": "Add",
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "power": "Pow",
    "matmul": "MatMul",
    "negative": "Neg",
    "positive": "Identity",
    "absolute": "Abs",
    "sqrt": "Sqrt",
    "log": "Log",
    "exp": "Exp",
    "rint": "Round",
}
_CONDITIONS = {
    "greater": "Greater",
    "greater_equal": "GreaterOrEqual",
    "less": "Less",
    "less_equal": "LessOrEqual",
    "equal": "Equal",
    "logical_or": "Or",
    "logical_not": "Not",
}
_COMPOSED: dict[str, Callable[..., Any]] = {
    "not_equal": lambda a, b: np.logical_not(a == b),
    "isnan": lambda a: a != a,
    "sinh": lambda a: (np.exp(a) - np.exp(-a)) / 2,
    "sign": lambda a: np.where(a > 0, 1, np.where(a < 0, -1, a)),
    "maximum": lambda a, b: np.where(np.logical_or(a > b, np.isnan(a)), a, b),
    "minimum": lambda a, b: -np.maximum(-a, -b),
}
"""Functions that ONNX lacks, or that runtimes lack in double precision, or whose result for NaN is open."""


class Graph:
    """The operators and constants of a graph under construction."""

    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []

    def tensor(self, values: Any, dtype: DTypeLike | None = None) -> "Tensor":
        """A tensor, or numbers as a constant tensor, cast to `dtype` if one is given."""
        if isinstance(values, Tensor):
            return values if dtype is None else values.astype(dtype)
        array = np.asarray(values, dtype)
        name = f"constant_{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(array, name))
        return Tensor(self, name, array.dtype)


class Tensor(NDArrayOperatorsMixin):
    """A value in a graph. It takes operators, the functions in the tables above, `np.where` and `np.clip`."""

    def __init__(self, graph: Graph, name: str, dtype: DTypeLike) -> None:
        self.graph = graph
        self.name = name
        self.dtype = np.dtype(dtype)

    def op(self, kind: str, *others: Any, dtype: DTypeLike | None = None, **attributes: Any) -> "Tensor":
        """The first output of an ONNX operator on this tensor and others. `dtype` is its type, if new."""
        inputs = [self.graph.tensor(operand).name for operand in (self, *others)]
        name = f"{kind}_{len(self.graph.nodes)}"
        self.graph.nodes.append(helper.make_node(kind, inputs, [name], name, **attributes))
        return Tensor(self.graph, name, self.dtype if dtype is None else dtype)

    def astype(self, dtype: DTypeLike) -> "Tensor":
        if self.dtype == dtype:
            return self
        return self.op("Cast", dtype=dtype, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def take(self, indices: Any, axis: int = 0) -> "Tensor":
        """As `numpy.take`: a single index drops the axis."""
        return self.op("Gather", indices, axis=axis)

    def row_sums(self) -> "Tensor":
        """The sum over all axes but the first, [batch, 1]."""
        return self.op("Flatten").op("ReduceSum", [1])

    def clip(self, low: Any, high: Any = None) -> "Tensor":
        """As `numpy.clip`, except that a runtime may turn a NaN into either limit."""
        raised = self.op("Max", np.asarray(low, self.dtype))
        return raised if high is None else raised.op("Min", np.asarray(high, self.dtype))

    def through(self, function: Callable[[Any], Any]) -> "Tensor":
        """The result of an elementwise function that was written for arrays."""
        return function(self)

    def __array_ufunc__(self, ufunc: np.ufunc, _method: str, *operands: Any, **_options: Any) -> "Tensor":
        name = ufunc.__name__
        if name in _COMPOSED:
            return _COMPOSED[name](*operands)
        first, *others = self._in_one_type(*operands)
        if name in _CONDITIONS:
            return first.op(_CONDITIONS[name], *others, dtype=bool)
        return first.op(_ARITHMETIC[name], *others)

    def __array_function__(self, function: Any, _types: Any, operands: Any, options: Any) -> "Tensor":
        if function is np.clip:
            return Tensor.clip(*operands, **options)
        if function is not np.where:
            return NotImplemented
        condition, *choices = operands
        if_true, if_false = self._in_one_type(*choices)
        return self.graph.tensor(condition, bool).op("Where", if_true, if_false, dtype=if_true.dtype)

    def _in_one_type(self, *operands: Any) -> list["Tensor"]:
        """ONNX converts no types by itself. As in NumPy, a Python number takes the type of the others."""
        dtype = np.result_type(*(getattr(operand, "dtype", operand) for operand in operands))
        return [self.graph.tensor(operand, dtype) for operand in operands]
