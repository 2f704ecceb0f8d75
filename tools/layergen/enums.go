package main

import (
	"cmp"
	"fmt"
	"strings"
)

// enums are those that package builder exports, under TensorRT's names.
var enums = []struct{ name, prefix, doc string }{
	{"ActivationType", "Activation", "the function of [Network.Activation]"},
	{"BoundingBoxFormat", "Box", "how [Network.NMS] reads a box"},
	{"CausalMaskKind", "Causal", "the corner at which the causal mask of [Network.Attention] is anchored"},
	{"CollectiveOperation", "Collective", "the operation of [Network.DistCollective]"},
	{"ElementWiseOperation", "Op", "the operation of [Network.ElementWise]"},
	{"FillOperation", "Fill", "what [Network.Fill] generates"},
	{"GatherMode", "Gather", "the ONNX operator that [Network.Gather] follows: Gather, GatherElements or GatherND"},
	{"InterpolationMode", "Interpolation", "how values between elements are found"},
	{"LayerType", "Layer", "the kind of a [Layer]"},
	{"PaddingMode", "Padding", "how padding and rounding give the size of a convolution's or pooling's output"},
	{"PoolingType", "Pooling", "the operation of [Network.Pooling]"},
	{"RNNOperation", "RNN", "the cell of [Network.RNN]"},
	{"ReduceOperation", "Reduce", "the operation of [Network.Reduce]"},
	{"ResizeCoordinateTransformation", "Coordinates", "how [Network.Resize] maps an output's coordinates to the input's"},
	{"ResizeRoundMode", "Round", "how [Network.Resize] picks the nearest element"},
	{"ResizeSelector", "Selector", "the element that [Network.Resize] takes for an output of one element"},
	{"SampleMode", "Sample", "what a coordinate outside a tensor reads"},
	{"ScatterMode", "Scatter", "the ONNX operator that [Network.Scatter] follows: ScatterElements or ScatterND"},
	{"UnaryOperation", "Op", "the operation of [Network.Unary]"},
}

// spellings are the words that are not simply capitalised.
var spellings = map[string]string{
	"RELU": "ReLU", "ELU": "ELU", "SELU": "SELU", "GELU": "GELU", "ND": "ND", "LRN": "LRN", "NMS": "NMS", "RNN": "RNN",
	"LSTM": "LSTM", "GRU": "GRU", "TOPK": "TopK", "MOE": "MoE", "KVCACHE": "KVCache", "ELEMENTWISE": "ElementWise",
	"ISINF": "IsInf", "ISNAN": "IsNaN",
}

func camel(enumerator string) (name string) {
	for word := range strings.SplitSeq(enumerator, "_") {
		name += cmp.Or(spellings[word], word[:1]+strings.ToLower(word[1:]))
	}
	return name
}

func (t *tables) enumCode() string {
	var b strings.Builder
	for _, e := range enums {
		fmt.Fprintf(&b, "// %[1]s is %[2]s.\ntype %[1]s string\n\n// The values of [%[1]s], of all lines together.\nconst (\n", e.name, e.doc)
		for _, value := range t.enums[e.name] {
			fmt.Fprintf(&b, "%s%s %s = %q\n", e.prefix, camel(value), e.name, value)
		}
		fmt.Fprintf(&b, ")\n\nfunc (v %[1]s) enumerator() (enum, name string) { return %[1]q, string(v) }\n\n", e.name)
	}
	return b.String()
}
