"""Writes a ResNet as ONNX straight from timm's weights, which spares a PyTorch install."""

from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

BATCH_NORM_EPSILON = 1e-5

Shapes = dict[str, list[int | str]]


class Graph:
    """The nodes and initializers written so far."""

    def __init__(self, weights: dict[str, NDArray[Any]]) -> None:
        self.weights = weights
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: list[onnx.TensorProto] = []

    def node(self, op: str, name: str, inputs: list[str], **attributes: Any) -> str:
        self.nodes.append(
            helper.make_node(op, inputs, [name], f"{name}/{op}", **attributes)
        )
        return name

    def constant(self, name: str, value: NDArray[Any]) -> str:
        self.initializers.append(
            numpy_helper.from_array(value.astype(np.float32), name)
        )
        return name

    def conv(self, x: str, name: str, norm: str, stride: int) -> str:
        """Adds a convolution with its batch norm folded in, as PyTorch's exporter does."""
        gamma, beta, mean, variance = (
            self.weights[f"{norm}.{part}"].astype(np.float64)
            for part in ("weight", "bias", "running_mean", "running_var")
        )
        scale = gamma / np.sqrt(variance + BATCH_NORM_EPSILON)
        kernel = self.weights[f"{name}.weight"] * scale[:, None, None, None]
        size = kernel.shape[-1]
        weight = self.constant(f"{name}.weight", kernel)
        bias = self.constant(f"{name}.bias", beta - mean * scale)
        return self.node(
            "Conv",
            name,
            [x, weight, bias],
            kernel_shape=[size] * 2,
            pads=[size // 2] * 4,
            strides=[stride] * 2,
        )

    def block(self, x: str, name: str, stride: int) -> str:
        """Adds a basic or a bottleneck block. The first 3x3 convolution has the stride."""
        depth, strided = (3, 2) if f"{name}.conv3.weight" in self.weights else (2, 1)
        y = x
        for i in range(1, depth + 1):
            y = self.conv(
                y, f"{name}.conv{i}", f"{name}.bn{i}", stride if i == strided else 1
            )
            if i < depth:
                y = self.node("Relu", f"{name}.act{i}", [y])
        if f"{name}.downsample.0.weight" in self.weights:
            x = self.conv(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        return self.node(
            "Relu", f"{name}.act{depth}", [self.node("Add", f"{name}.add", [y, x])]
        )

    def backbone(self, x: str, prefix: str = "") -> str:
        """Adds a ResNet up to its last feature map. prefix starts its weights' names."""
        x = self.conv(x, f"{prefix}conv1", f"{prefix}bn1", 2)
        x = self.node("Relu", "act1", [x])
        x = self.node(
            "MaxPool", "maxpool", [x], kernel_shape=[3, 3], pads=[1] * 4, strides=[2, 2]
        )
        for stage in range(1, 5):
            layer, i = f"{prefix}layer{stage}", 0
            while f"{layer}.{i}.conv1.weight" in self.weights:
                x = self.block(x, f"{layer}.{i}", 2 if stage > 1 and i == 0 else 1)
                i += 1
        return x

    def model(self, name: str, inputs: Shapes, outputs: Shapes) -> onnx.ModelProto:
        """Returns the checked model, in opset 17 since TensorRT 8.6 reads no later one."""

        def describe(shapes: Shapes) -> list[onnx.ValueInfoProto]:
            return [
                helper.make_tensor_value_info(tensor, onnx.TensorProto.FLOAT, shape)
                for tensor, shape in shapes.items()
            ]

        graph = helper.make_graph(
            self.nodes, name, describe(inputs), describe(outputs), self.initializers
        )
        model = helper.make_model(
            graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8
        )
        onnx.checker.check_model(model, full_check=True)
        return model


def resnet(name: str, weights: dict[str, NDArray[Any]]) -> onnx.ModelProto:
    """Returns the model from "data" [batch,3,224,224] to "logits" [batch,1000]."""
    g = Graph(weights)
    x = g.node("GlobalAveragePool", "pool", [g.backbone("data")])
    x = g.node("Flatten", "flatten", [x], axis=1)
    fc = [g.constant(part, weights[part]) for part in ("fc.weight", "fc.bias")]
    g.node("Gemm", "logits", [x, *fc], transB=1)
    return g.model(name, {"data": ["batch", 3, 224, 224]}, {"logits": ["batch", 1000]})
