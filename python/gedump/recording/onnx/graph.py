"""An ONNX model on onnxruntime's CPU provider, with the values between its nodes laid open."""

from __future__ import annotations

import ctypes
import heapq
import os
from collections.abc import Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from graphlib import TopologicalSorter
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray

from gedump.errors import FormatError, GedumpError
from gedump.recording.onnx.inputs import Expected
from gedump.records.dtypes import BY_NUMPY_NAME
from gedump.storage.writing import naming

_FATAL_ONLY = 4


@dataclass
class GraphNode:
    name: str
    op_type: str
    inputs: list[str]
    outputs: list[str]
    """An empty name is an optional value that is left out."""
    has_subgraph: bool


@contextmanager
def _explained(path: str, failure: str) -> Iterator[None]:
    """onnxruntime's and protobuf's errors share no base class but `Exception`."""
    with naming(path):
        try:
            yield
        except (OSError, GedumpError, MemoryError):
            raise
        except Exception as error:
            message = " ".join(str(error).split())
            # onnxruntime has few bfloat16 kernels for the CPU.
            is_bfloat16 = "bfloat16" in message.lower() or "NOT_IMPLEMENTED" in message
            hint = "; for a bfloat16 model, record the PyTorch model with gedump.watch" if is_bfloat16 else ""
            raise FormatError(f"{failure}: {message}{hint}") from None


class OnnxModel:
    def __init__(self, path: str) -> None:
        self.path = path
        with _explained(path, "not an ONNX model"):
            self._proto = onnx.load(path, format="protobuf", load_external_data=False)
            graph = self._proto.graph
            if not graph.node:
                raise FormatError("not an ONNX model, or one without nodes")
            self.nodes = _in_order(graph)
            weights = {item.name for item in graph.initializer}
            self.inputs = [_expected(item, item.name in weights) for item in graph.input]

    def expose(self, names: Collection[str]) -> None:
        """Makes these values the model's results. onnxruntime frees all others as it goes."""
        self._names, graph = sorted(names), self._proto.graph
        known = {item.name for item in graph.output}
        graph.output.extend(onnx.ValueInfoProto(name=name) for name in self._names if name not in known)
        options = onnxruntime.SessionOptions()
        # A fusion would change the values, or remove them.
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level = _FATAL_ONLY
        with _explained(self.path, "onnxruntime cannot load the model"):
            folder = _weights_folder(self.path, graph)
            options.add_session_config_entry("session.model_external_initializers_file_folder_path", folder)
            serialized = self._proto.SerializeToString()
            del self._proto, graph
            self._session = onnxruntime.InferenceSession(serialized, options, ["CPUExecutionProvider"])

    def run(self, feeds: Mapping[str, NDArray[Any]]) -> dict[str, NDArray[Any] | str]:
        """Each exposed value, or the name of its type if a dump cannot hold it."""
        options = onnxruntime.RunOptions()
        options.log_severity_level = _FATAL_ONLY
        with _explained(self.path, "the model failed on these inputs"), ThreadPoolExecutor(1) as thread:
            values = {name: _as_value(array) for name, array in feeds.items()}
            try:
                # On a thread of its own, so that Ctrl-C reaches this one.
                results = thread.submit(
                    self._session.run_with_ort_values, self._names, values, options
                ).result()
            finally:
                options.terminate = True
        return {name: _as_array(value) for name, value in zip(self._names, results, strict=True)}


def _weights_folder(path: str, graph: onnx.GraphProto) -> str:
    """A model hub's cache holds links into one folder. onnxruntime follows none, so weights are renamed."""
    folder, real_folder = os.path.dirname(os.path.abspath(path)), os.path.dirname(os.path.realpath(path))
    locations = [
        item for weight in graph.initializer for item in weight.external_data if item.key == "location"
    ]
    targets = [os.path.realpath(os.path.join(folder, item.value)) for item in locations]
    if not os.path.islink(path) or any(os.path.dirname(target) != real_folder for target in targets):
        return folder
    for item, target in zip(locations, targets, strict=True):
        item.value = os.path.basename(target)
    return real_folder


def _as_value(array: NDArray[Any]) -> Any:
    element = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
    return onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type(array, element)


def _as_array(value: Any) -> NDArray[Any] | str:
    """A view. onnxruntime's own conversion lacks bfloat16 and the 8-bit floats."""
    if not value.has_value():
        return "empty optional"
    if not value.is_tensor():
        return str(value.data_type())
    item = onnx.helper.tensor_dtype_to_np_dtype(value.element_type())
    if item.name not in BY_NUMPY_NAME or BY_NUMPY_NAME[item.name].bits < 8:
        return str(value.data_type())
    if not (size := value.tensor_size_in_bytes()):
        return np.empty(value.shape(), item)
    memory: Any = (ctypes.c_uint8 * size).from_address(value.data_ptr())
    memory.owner = value
    return np.ndarray(value.shape(), item, memory)


def _expected(item: onnx.ValueInfoProto, is_optional: bool) -> Expected:
    tensor = item.type.tensor_type
    if tensor.elem_type in (onnx.TensorProto.UNDEFINED, onnx.TensorProto.STRING):
        raise FormatError(f"the model's input {item.name} is no tensor of numbers")
    axes = [
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or "?"
        for dim in tensor.shape.dim
    ]
    dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
    return Expected(item.name, dtype, axes if tensor.HasField("shape") else None, is_optional)


def _subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [item.g for item in node.attribute if item.HasField("g")]


def _reads(node: onnx.NodeProto) -> Iterator[str]:
    yield from node.input
    for graph in _subgraphs(node):
        yield from (name for inner in graph.node for name in _reads(inner))


def _in_order(graph: onnx.GraphProto) -> list[GraphNode]:
    """The file's order, as far as that is an order of execution. Converters append nodes at the end."""
    nodes = list(graph.node)
    producers = {name: at for at, node in enumerate(nodes) for name in node.output if name}
    sorter = TopologicalSorter(
        {at: {producers[name] for name in _reads(node) if name in producers} for at, node in enumerate(nodes)}
    )
    sorter.prepare()
    ready: list[int] = []
    ordered = []
    while sorter.is_active():
        for at in sorter.get_ready():
            heapq.heappush(ready, at)
        sorter.done(at := heapq.heappop(ready))
        node = nodes[at]
        # A value's name is unique, and unlike a node's number it survives edits elsewhere in the graph.
        name = node.name or f"{node.op_type}_{next(filter(None, node.output), at)}"
        ordered.append(
            GraphNode(name, node.op_type, list(node.input), list(node.output), bool(_subgraphs(node)))
        )
    return ordered
