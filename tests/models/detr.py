"""Writes DETR as ONNX straight from the weights of facebook/detr-resnet-50."""

from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import numpy_helper
from resnet import Graph

WIDTH = 256
HEADS = 8
LAYERS = 6
QUERIES = 100
CLASSES = 92  # The last means "no object".


class _Detr(Graph):
    """Adds a transformer's layers. Its activations are [1,length,WIDTH]."""

    def integers(self, name: str, value: int | list[int]) -> str:
        array = np.array(value, np.int64)
        self.initializers.append(numpy_helper.from_array(array, name))
        return name

    def parameters(self, name: str) -> list[str]:
        names = f"{name}.weight", f"{name}.bias"
        return [self.constant(part, self.weights[part]) for part in names]

    def reshape(self, x: str, shape: list[int]) -> str:
        return self.node(
            "Reshape", f"{x}.reshaped", [x, self.integers(f"{x}.shape", shape)]
        )

    def transpose(self, x: str, perm: list[int]) -> str:
        return self.node("Transpose", f"{x}.transposed", [x], perm=perm)

    def linear(self, x: str, name: str, scale: float = 1, output: str = "") -> str:
        weight, bias = (
            self.constant(part, self.weights[part].T * scale)
            for part in (f"{name}.weight", f"{name}.bias")
        )
        product = self.node("MatMul", f"{name}.product", [x, weight])
        return self.node("Add", output or name, [product, bias])

    def norm(self, x: str, name: str) -> str:
        return self.node("LayerNormalization", name, [x, *self.parameters(name)])

    def attend(self, x: str, at: str, source: str, source_at: str, name: str) -> str:
        """Adds attention from x to source. Positions go into queries and keys only."""

        def heads(y: str, part: str, perm: list[int], scale: float = 1) -> str:
            y = self.linear(y, f"{name}.{part}_proj", scale)
            return self.transpose(self.reshape(y, [1, -1, HEADS, WIDTH // HEADS]), perm)

        query = self.node("Add", f"{name}.query", [x, at])
        key = self.node("Add", f"{name}.key", [source, source_at])
        query = heads(query, "q", [0, 2, 1, 3], (WIDTH // HEADS) ** -0.5)
        y = self.node("MatMul", f"{name}.scores", [query, heads(key, "k", [0, 2, 3, 1])])
        y = self.node("Softmax", f"{name}.softmax", [y])
        y = self.node("MatMul", f"{name}.mix", [y, heads(source, "v", [0, 2, 1, 3])])
        y = self.reshape(self.transpose(y, [0, 2, 1, 3]), [1, -1, WIDTH])
        y = self.node("Add", f"{name}.add", [x, self.linear(y, f"{name}.out_proj")])
        return self.norm(y, f"{name}_layer_norm")

    def feed_forward(self, x: str, name: str) -> str:
        y = self.node("Relu", f"{name}.act", [self.linear(x, f"{name}.fc1")])
        y = self.node("Add", f"{name}.add", [x, self.linear(y, f"{name}.fc2")])
        return self.norm(y, f"{name}.final_layer_norm")

    def positions(self, features: str) -> str:
        """Adds the sine embedding of each place in a feature map: rows, then columns."""
        channel = np.arange(WIDTH)
        rate = 2 * np.pi / 10000 ** (channel % (WIDTH // 2) // 2 * 4 / WIDTH)
        angle = self.constant("phase", channel % 2 * np.pi / 2)  # odd ones are cosines
        shape = self.node("Shape", "features.shape", [features])
        one = self.integers("one", 1)
        for name, axis, along in ("row", 2, [-1, 1, 1]), ("column", 3, [1, -1, 1]):
            index = self.integers(f"{name}.axis", axis)
            n = self.node("Gather", f"{name}.count", [shape, index])
            end = self.node("Add", f"{name}.end", [n, one])
            place = self.node("Range", name, [one, end, one])
            place = self.node(
                "Cast", f"{name}.float", [place], to=onnx.TensorProto.FLOAT
            )
            last = self.node("ReduceMax", f"{name}.last", [place])
            place = self.reshape(self.node("Div", f"{name}.unit", [place, last]), along)
            half = channel // (WIDTH // 2) == axis - 2
            rates = self.constant(f"{name}.rates", rate * half)
            part = self.node("Mul", f"{name}.part", [place, rates])
            angle = self.node("Add", f"{name}.angle", [angle, part])
        return self.reshape(self.node("Sin", "positions", [angle]), [1, -1, WIDTH])


def detr(weights: dict[str, NDArray[Any]]) -> onnx.ModelProto:
    """Returns the model for one image of any size, which so needs no padding mask."""
    g = _Detr(weights)
    x = g.backbone("pixel_values", "model.backbone.conv_encoder.model.")
    x = g.node("Conv", "projection", [x, *g.parameters("model.input_projection")])
    positions = g.positions(x)
    memory = g.transpose(g.reshape(x, [1, WIDTH, -1]), [0, 2, 1])
    for i in range(LAYERS):
        name = f"model.encoder.layers.{i}"
        memory = g.attend(memory, positions, memory, positions, f"{name}.self_attn")
        memory = g.feed_forward(memory, name)

    queries = weights["model.query_position_embeddings.weight"][None]
    x = g.constant("start", np.zeros_like(queries))
    slots = g.constant("queries", queries)
    for i in range(LAYERS):
        name = f"model.decoder.layers.{i}"
        x = g.attend(x, slots, x, slots, f"{name}.self_attn")
        x = g.attend(x, slots, memory, positions, f"{name}.encoder_attn")
        x = g.feed_forward(x, name)
    x = g.norm(x, "model.decoder.layernorm")

    g.linear(x, "class_labels_classifier", output="logits")
    for i in range(2):
        x = g.node("Relu", f"box.act{i}", [g.linear(x, f"bbox_predictor.layers.{i}")])
    g.node("Sigmoid", "pred_boxes", [g.linear(x, "bbox_predictor.layers.2")])
    return g.model(
        "detr",
        {"pixel_values": [1, 3, "height", "width"]},
        {"logits": [1, QUERIES, CLASSES], "pred_boxes": [1, QUERIES, 4]},
    )
