"""Building an ONNX graph by doing arithmetic on its values."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from onnx import (
    ModelProto,
    NodeProto,
    TensorProto,
    ValueInfoProto,
    helper,
    numpy_helper,
    shape_inference,
)

from gramian._types import Floats, Matrix

# Those of ONNX 1.12, so that older runtimes load the file.
OPSETS = [helper.make_opsetid("", 17), helper.make_opsetid("ai.onnx.ml", 3)]
# A protocol buffer holds 2 GiB, of which the operators need a little.
MAX_BYTES = 2_000_000_000


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor whose first axis runs over the rows of a batch. The class is an array namespace."""

    graph: "Graph"
    name: str

    def apply(self, operator: str, *others: Any, **attributes: Any) -> "Value":
        return self.graph.node(operator, self, *others, **attributes)

    def __add__(self, other: Any) -> "Value":
        return self.apply("Add", other)

    def __sub__(self, other: Any) -> "Value":
        return self.apply("Sub", other)

    def __mul__(self, other: Any) -> "Value":
        return self.apply("Mul", other)

    def __truediv__(self, other: Any) -> "Value":
        return self.apply("Div", other)

    def __matmul__(self, other: Any) -> "Value":
        return self.apply("MatMul", other)

    def __pow__(self, exponent: float) -> "Value":
        return self * self if exponent == 2 else self.apply("Pow", float(exponent))

    def __neg__(self) -> "Value":
        return self.apply("Neg")

    def __abs__(self) -> "Value":
        return self.apply("Abs")

    def exp(self) -> "Value":
        return self.apply("Exp")

    def sqrt(self) -> "Value":
        return self.apply("Sqrt")

    def sin(self) -> "Value":
        return self.apply("Sin")

    def equal(self, other: Any) -> "Value":
        return self.apply("Equal", other)

    def where(self, if_true: Any, if_false: Any) -> "Value":
        return self.apply("Where", if_true, if_false)

    def over(self, divisor: "Value", where_zero: float) -> "Value":
        return divisor.equal(0.0).where(where_zero, self / divisor)

    def sum(self, axis: int, *, keep: bool = False) -> "Value":
        return self.apply("ReduceSum", [axis], keepdims=int(keep))

    def take(self, indices: Any, axis: int = 1) -> "Value":
        return self.apply("Gather", np.asarray(indices, np.int64), axis=axis)

    def beside(self, *others: "Value") -> "Value":
        return self.apply("Concat", *others, axis=-1)

    def counted(self, dtype: DTypeLike = float) -> "Value":
        """One for true, and zero for false."""
        return self.apply("Cast", to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def provided(self, holds: "Value", message: str) -> "Value":
        """This value, or a failed run unless `holds` is true throughout.

        ONNX has no assertion. But an index out of range is an error, which quotes its node's name.
        """
        failures = holds.apply("Not").counted(np.int64).apply("ReduceSum", keepdims=0)
        name = f"{message} ({failures.name})"
        return self + self.graph.node("Gather", np.zeros(1), failures, name=name)

    def finite(self, message: str) -> "Value":
        return self.provided(abs(self).apply("Less", np.inf), message)


class Graph:
    def __init__(self, reserved: Sequence[str] = ()) -> None:
        """`reserved` holds the names that inputs will get, which no other value may have."""
        self._reserved = set(reserved)
        self._names = (name for n in itertools.count() if (name := f"v{n}") not in self._reserved)
        self._nodes: list[NodeProto] = []
        self._inputs: list[ValueInfoProto] = []
        self._outputs: list[ValueInfoProto] = []
        self._constants: dict[bytes, str] = {}

    def input(self, name: str, dtype: DTypeLike, *shape: int) -> Value:
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self._inputs.append(helper.make_tensor_value_info(name, kind, ["rows", *shape]))
        return Value(self, name)

    def output(self, name: str, value: Value) -> None:
        while name in self._reserved:
            name += "_"
        self._nodes.append(helper.make_node("Identity", [value.name], [name]))
        self._outputs.append(ValueInfoProto(name=name))

    def node(self, operator: str, *operands: Any, **attributes: Any) -> Value:
        inputs = [o.name if isinstance(o, Value) else self._constant(o) for o in operands]
        self._nodes.append(helper.make_node(operator, inputs, [next(self._names)], **attributes))
        return Value(self, self._nodes[-1].output[0])

    def accumulate(self, start: Value, term: Callable[..., Value], *stacks: Any) -> Value:
        """`start` plus `term` of each layer of the stacks, with one layer in memory at a time."""
        outer, self._nodes = self._nodes, []
        total, *layers = (Value(self, next(self._names)) for _ in (start, *stacks))
        *inputs, output = (
            helper.make_tensor_value_info(value.name, TensorProto.DOUBLE, None)
            for value in (total, *layers, total + term(*layers))
        )
        body, self._nodes = helper.make_graph(self._nodes, "layer", inputs, [output]), outer
        return self.node("Scan", start, *stacks, body=body, num_scan_inputs=len(stacks))

    def model(self, name: str) -> ModelProto:
        require_room(sum(map(len, self._constants)))
        model = helper.make_model_gen_version(
            helper.make_graph(self._nodes, name, self._inputs, self._outputs),
            opset_imports=OPSETS,
            producer_name="gramian",
            producer_version=version("gramian"),
        )
        for content, constant in self._constants.items():
            model.graph.initializer.add(name=constant).MergeFromString(content)
        return shape_inference.infer_shapes(model, strict_mode=True)

    def _constant(self, value: Any) -> str:
        # ONNX Runtime fuses a scalar factor into a matrix product, and rounds it to float32 there.
        array = np.full((1, 1), value) if isinstance(value, float) else np.asarray(value)
        content = numpy_helper.from_array(array).SerializeToString()
        return self._constants.setdefault(content, next(self._names))


def dense(matrix: Matrix) -> Floats:
    require_room(8 * matrix.shape[0] * matrix.shape[1])
    return np.asarray(matrix if isinstance(matrix, np.ndarray) else matrix.toarray(), float)


def require_room(size: int) -> None:
    if size > MAX_BYTES:
        raise ValueError(
            f"ONNX cannot hold this model: as dense float64 it takes {size / 1e9:,.1f} GB, and a "
            f"file holds {MAX_BYTES / 1e9:g} GB. Use fewer features, or keep it with gramian.save."
        )
