"""Turns a trained network into one that computes, and keeps its state, in bytes.

ONNX Runtime's own quantiser leaves the state as floats, and converting that at every block takes a third of the gain.
"""

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from speakerd.engine.network import open_session
from speakerd.engine.units import Array, Floats
from speakerd_models.training.convolutions import CONTRIB, products_as_convolutions

LARGEST_WEIGHT = 64  # AVX2 adds two products of a byte and a weight in 16 bits
SIGNED = 128  # the byte that stands for zero, where values may be negative
GROUP = 4


def _folded(network: bytes) -> onnx.ModelProto:
    """With each batch norm inside its product."""
    with tempfile.TemporaryDirectory() as folder:
        options, path = onnxruntime.SessionOptions(), Path(folder) / "folded.onnx"
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath = str(path)
        onnxruntime.InferenceSession(network, options, providers=["CPUExecutionProvider"])
        return onnx.load(path)


def _group_bands(graph: onnx.GraphProto) -> None:
    """The quick kernel needs several channels, so the first convolution takes neighbouring bands as such."""
    if (place := next((n for n, node in enumerate(graph.node) if node.op_type == "Conv"), None)) is None:
        return
    node = graph.node[place]
    weights, bias = (next(each for each in graph.initializer if each.name == name) for name in node.input[1:])
    taps, rectifier = numpy_helper.to_array(weights)[:, 0], graph.node[place + 1]
    spread = np.array([np.pad(taps, ((0, 0), (0, 0), (GROUP - 1 + n, 2 * GROUP - 2 - n))) for n in range(GROUP)])
    grouped = spread.reshape(-1, 3, 3, GROUP).transpose(0, 3, 1, 2)
    weights.CopyFrom(numpy_helper.from_array(grouped, weights.name))
    bias.CopyFrom(numpy_helper.from_array(np.tile(numpy_helper.to_array(bias), GROUP), bias.name))

    def regroup(source: str, target: str, channels: int) -> list[onnx.NodeProto]:
        graph.initializer.append(numpy_helper.from_array(np.array([0, 0, -1, channels]), f"{target} shape"))
        return [
            helper.make_node("Transpose", [source], [f"{target} 1"], perm=(0, 2, 3, 1)),
            helper.make_node("Reshape", [f"{target} 1", f"{target} shape"], [f"{target} 2"]),
            helper.make_node("Transpose", [f"{target} 2"], [target], perm=(0, 3, 1, 2)),
        ]

    before, after = regroup(node.input[0], "grouped", GROUP), regroup("convolved", rectifier.output[0], len(taps))
    node.input[0], rectifier.output[0] = "grouped", "convolved"
    nodes = [*graph.node[:place], *before, node, rectifier, *after, *graph.node[place + 2 :]]
    del graph.node[:], graph.value_info[:]
    graph.node.extend(nodes)


def _tops(model: onnx.ModelProto, blocks: Sequence[Floats]) -> dict[str, float]:
    """The highest output of each layer. None is ever negative."""
    names, probe = [node.output[0] for node in model.graph.node if node.op_type in ("Relu", "Add")], onnx.ModelProto()
    probe.CopyFrom(model)
    probe.graph.output.extend(map(helper.make_empty_tensor_value_info, names))
    session, tops = open_session(probe.SerializeToString()), []
    state = np.zeros((len(blocks[0]), session.get_inputs()[1].shape[1]), np.float32)
    for block in blocks:
        state, *values = session.run(["following", *names], {"frames": block, "state": state})
        tops.append([each.max() for each in values])
    return dict(zip(names, np.maximum(np.max(tops, axis=0), 1e-3).tolist(), strict=True))


class _Rewriter:
    """Gives each node of a graph of floats its twin for bytes."""

    def __init__(self, graph: onnx.GraphProto, tops: dict[str, float]) -> None:
        self.arrays: dict[str, Array] = {each.name: numpy_helper.to_array(each) for each in graph.initializer}
        self.codings: dict[str, list[str]] = {}  # the step and zero of each tensor of bytes
        self._tops, self._outer = tops, {"frames", *(each.name for each in graph.output[:-1])}
        self._rectified = {node.input[0]: node.output[0] for node in graph.node if node.op_type == "Relu"}

    def _constant(self, value: Array | np.generic) -> str:
        self.arrays[name := f"constant {len(self.arrays)}"] = np.asarray(value)
        return name

    def code(self, name: str, top: float, zero: int = 0) -> list[str]:
        self.codings[name] = [self._constant(np.float32(top / (255 - zero))), self._constant(np.uint8(zero))]
        return self.codings[name]

    def named(self, name: str) -> str:
        return f"{name} in bytes" if name in self._outer and name in self.codings else name

    def coded(self, name: str) -> list[str]:
        return [self.named(name), *self.codings[name]]

    def _product(self, node: onnx.NodeProto) -> onnx.NodeProto:
        """A byte cannot go below zero, which does the ReLU's work. A product with no ReLU gives floats."""
        weights, bias, convolving = *(self.arrays[name] for name in node.input[1:]), node.op_type == "Conv"
        if any(each.name == "transB" and each.i for each in node.attribute):
            weights = weights.T
        steps = np.abs(weights).max(axis=(1, 2, 3) if convolving else 0, keepdims=True).clip(1e-8) / LARGEST_WEIGHT
        given = (np.rint(weights / steps).astype(np.int8), steps.ravel(), np.zeros(steps.size, np.int8))
        inputs = [*self.coded(node.input[0]), *map(self._constant, given)]
        bias = bias.ravel() / steps.ravel() / self.arrays[inputs[1]]
        offsets = self._constant(np.rint(bias.clip(-1e9, 1e9)).astype(np.int32))
        out = self._rectified.get(node.output[0], node.output[0])
        coding = self.code(out, self._tops[out]) if node.output[0] in self._rectified else []
        if not convolving:
            return helper.make_node("QGemm", [*inputs, offsets, *coding], [out], domain=CONTRIB)
        return _like(node, "QLinearConv", [*inputs, *coding, offsets], [out])

    def _signed(self, name: str) -> bool:
        return name in self.codings and bool(self.arrays[self.codings[name][1]])

    def _joined(self, node: onnx.NodeProto) -> Iterator[onnx.NodeProto]:
        """A state starts as zeros, so signed values go into it, and come out, with their top bit turned."""
        out, inputs = node.output[0], [*map(self.named, node.input)]
        codings = [self.codings[name] for name in node.input if name in self.codings]
        if out != "following" and any(each != codings[0] for each in codings):
            top = max(float(self.arrays[step]) * (255 - int(self.arrays[zero])) for step, zero in codings)
            inputs = [*self.code(out, top, SIGNED), *(part for name in node.input for part in self.coded(name))]
            yield _like(node, "QLinearConcat", inputs, [out], CONTRIB)
            return
        if codings and out != "following":  # a layer's state is coded as what it is joined to
            self.codings[out] = codings[0]
        for n, name in enumerate(node.input):
            if self._signed(name) if out == "following" else self._signed(out) and name not in self.codings:
                yield helper.make_node("Add", [inputs[n], self._constant(np.uint8(SIGNED))], [f"{name} turned"])
                inputs[n] = f"{name} turned"
        yield _like(node, "Concat", inputs, [out])

    def twins(self, node: onnx.NodeProto) -> Iterator[onnx.NodeProto]:
        out = node.output[0]
        if node.op_type in ("Conv", "Gemm"):
            yield self._product(node)
        elif node.op_type == "Add":
            inputs = [*self.coded(node.input[0]), *self.coded(node.input[1]), *self.code(out, self._tops[out])]
            yield helper.make_node("QLinearAdd", inputs, [out], domain=CONTRIB)
        elif node.op_type == "Concat":
            yield from self._joined(node)
        elif node.op_type != "Relu":  # it only moves values
            if node.op_type != "Shape" and node.input[0] in self.codings:
                self.codings |= dict.fromkeys(node.output, self.codings[node.input[0]])
            yield _like(node, node.op_type, [*map(self.named, node.input)], [*map(self.named, node.output)])


def _like(node: onnx.NodeProto, kind: str, inputs: list[str], outputs: list[str], domain: str = "") -> onnx.NodeProto:
    twin = helper.make_node(kind, inputs, outputs, domain=domain)
    twin.attribute.extend(node.attribute)
    return twin


def to_eight_bits(network: bytes, blocks: Sequence[Floats]) -> bytes:
    """`blocks` are typical inputs, one after another, of some streams."""
    model = _folded(network)
    _group_bands(graph := model.graph)
    rewriter = _Rewriter(graph, _tops(model, blocks))
    coding = rewriter.code("frames", float(np.abs(blocks).max()), SIGNED)
    nodes = [helper.make_node("QuantizeLinear", ["frames", *coding], [rewriter.named("frames")])]
    *outputs, following = graph.output
    nodes += (twin for node in graph.node for twin in rewriter.twins(node))
    for name in (each.name for each in outputs if each.name in rewriter.codings):
        nodes.append(helper.make_node("DequantizeLinear", rewriter.coded(name), [name]))

    for state in (graph.input[1], following):
        state.type.tensor_type.elem_type = onnx.TensorProto.UINT8
    used = sorted({name for node in nodes for name in node.input} & set(rewriter.arrays))
    constants = [numpy_helper.from_array(rewriter.arrays[name], name) for name in used]
    versions = [helper.make_opsetid("", 17), helper.make_opsetid(CONTRIB, 1)]
    graph = helper.make_graph(nodes, graph.name, graph.input, graph.output, constants)
    products_as_convolutions(graph)
    data: bytes = helper.make_model(graph, opset_imports=versions, ir_version=model.ir_version).SerializeToString()
    return data
