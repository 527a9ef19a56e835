"""Turns a trained embedding network into one that computes, and keeps its state, in bytes.

ONNX Runtime's own quantiser leaves the state as floats, and converting that at every block takes a third of the gain.
"""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from speakerd.engine.network import open_session
from speakerd.engine.units import Array, Floats

LARGEST_WEIGHT = 64  # AVX2 adds two products of a byte and a weight in 16 bits
GROUP = 4
CONTRIB = "com.microsoft"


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
    place, node = next((n, node) for n, node in enumerate(graph.node) if node.op_type == "Conv")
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


def to_eight_bits(network: bytes, blocks: Sequence[Floats]) -> bytes:
    """`blocks` are typical inputs, one after another, of some streams."""
    model = _folded(network)
    _group_bands(model.graph)
    graph, tops = model.graph, _tops(model, blocks)
    arrays: dict[str, Array] = {each.name: numpy_helper.to_array(each) for each in graph.initializer}
    rectified = {node.input[0]: node.output[0] for node in graph.node if node.op_type == "Relu"}

    def constant(value: Array | np.generic) -> str:
        arrays[name := f"constant {len(arrays)}"] = np.asarray(value)
        return name

    def coding(top: float, zero: int = 0) -> list[str]:
        return [constant(np.float32(top / (255 - zero))), constant(np.uint8(zero))]

    codings = {"frames": coding(float(np.abs(blocks).max()), 128)}  # the step and zero of each tensor of bytes
    nodes = [helper.make_node("QuantizeLinear", ["frames", *codings["frames"]], ["frames in bytes"])]

    def coded(name: str) -> list[str]:
        return [renamed(name), *codings[name]]

    def renamed(name: str) -> str:
        return f"{name} in bytes" if name in ("frames", "hidden") else name

    for node in graph.node:
        out = node.output[0]
        if node.op_type in ("Conv", "Gemm"):  # a byte cannot go below zero, which does the ReLU's work
            weights, out = arrays[node.input[1]], rectified[out]
            across = (1, 2, 3) if node.op_type == "Conv" else 0
            steps = np.abs(weights).max(axis=across, keepdims=True).clip(1e-8) / LARGEST_WEIGHT
            given = [constant(np.rint(weights / steps).astype(np.int8)), constant(steps.ravel())]
            given = [*coded(node.input[0]), *given, constant(np.zeros(steps.size, np.int8))]
            bias = arrays[node.input[2]].ravel() / steps.ravel() / arrays[codings[node.input[0]][0]]
            offsets, codings[out] = constant(np.rint(bias.clip(-1e9, 1e9)).astype(np.int32)), coding(tops[out])
            if node.op_type == "Conv":
                nodes.append(helper.make_node("QLinearConv", [*given, *codings[out], offsets], [out]))
                nodes[-1].attribute.extend(node.attribute)
            else:
                nodes.append(helper.make_node("QGemm", [*given, offsets, *codings[out]], [out], domain=CONTRIB))
        elif node.op_type == "Add":
            codings[out] = coding(tops[out])
            given = [*coded(node.input[0]), *coded(node.input[1]), *codings[out]]
            nodes.append(helper.make_node("QLinearAdd", given, [out], domain=CONTRIB))
        elif node.op_type != "Relu":  # it only moves values. A layer's state is coded as what it is joined to.
            codings |= {each: codings[name] for each in node.output for name in node.input if name in codings}
            nodes.append(helper.make_node(node.op_type, [*map(renamed, node.input)], [*map(renamed, node.output)]))
            nodes[-1].attribute.extend(node.attribute)
    nodes.append(helper.make_node("DequantizeLinear", coded("hidden"), ["hidden"]))

    for state in (graph.input[1], graph.output[-1]):
        state.type.tensor_type.elem_type = onnx.TensorProto.UINT8
    used = sorted({name for node in nodes for name in node.input} & set(arrays))
    constants = [numpy_helper.from_array(arrays[name], name) for name in used]
    versions = [helper.make_opsetid("", 17), helper.make_opsetid(CONTRIB, 1)]
    graph = helper.make_graph(nodes, graph.name, graph.input, graph.output, constants)
    data: bytes = helper.make_model(graph, opset_imports=versions, ir_version=model.ir_version).SerializeToString()
    return data
