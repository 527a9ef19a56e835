"""Restates an 8-bit network's products as convolutions, which ONNX Runtime computes faster."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

CONTRIB = "com.microsoft"
_WEIGHTS, _BIAS = 3, 6  # among the inputs of a QGemm, after which comes the coding of an output in bytes


def products_as_convolutions(graph: onnx.GraphProto) -> None:
    """Those that give bytes. All their rows are one sequence, and the kernel has one tap."""
    constants, nodes = {each.name: each for each in graph.initializer}, []

    def reshape(source: str, target: str, *shape: int) -> onnx.NodeProto:
        graph.initializer.append(numpy_helper.from_array(np.array(shape), f"{target} shape"))
        return helper.make_node("Reshape", [source, f"{target} shape"], [target])

    for node in graph.node:
        if node.op_type != "QGemm" or not (coding := node.input[_BIAS + 1 :]):
            nodes.append(node)
            continue
        stored, out = constants[node.input[_WEIGHTS]], node.output[0]
        weights = numpy_helper.to_array(stored)
        inputs = [f"{out} before", *node.input[1:_BIAS], *coding, node.input[_BIAS]]
        stored.CopyFrom(numpy_helper.from_array(weights.T[..., None], stored.name))
        nodes += [
            reshape(node.input[0], inputs[0], 1, -1, len(weights)),
            helper.make_node("QLinearConv", inputs, [f"{out} after"], domain=CONTRIB, channels_last=1),
            reshape(f"{out} after", out, -1, weights.shape[1]),
        ]
    del graph.node[:]
    graph.node.extend(nodes)
