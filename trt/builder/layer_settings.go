package builder

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/puretrt/puretrt/abi"
	"github.com/puretrt/puretrt/internal/native"
	"github.com/puretrt/puretrt/tensor"
)

// getter reads one setting of a layer. It returns nil if the layer has no value for it.
type getter func(c *native.Call, layer native.Ptr) any

// Settings reads the layer's settings back from TensorRT, by the names of NVIDIA's getters without "get" and "Nd",
// such as "Stride" and "NbGroups". A value is a bool, an int64, a float32 or a slice of such numbers, a string (an enumerator's
// name too), a [tensor.DataType], or a flat copy of weights as a [tensor.Tensor]. A set of axes has a bit for each.
func (l *Layer) Settings() map[string]any {
	settings := map[string]any{}
	orZero(l).network.read("read a layer's settings", func(e *editor) {
		class, ptr := layerClass(e.c.Lib().Table, l.kind), l.ptr
		if l.kind == LayerAttentionInput {
			class, ptr = "VAttention", attentionBoundaryGetAttention.Call(e.c, ptr)
		}
		getters := regularGetters(e.c.Lib().Table, class)
		maps.Copy(getters, irregularGetters[l.kind])
		for name, get := range getters {
			// A release may refuse a getter for a setting that a tensor has replaced.
			var value any
			if err := e.c.Try(func() { value = get(e.c, ptr) }); err == nil && value != nil {
				settings[name] = value
			}
		}
	})
	return settings
}

// layerClass returns the class of a kind of layer, such as VTopKLayer for TOPK, or "" if it has none of its own.
func layerClass(t *abi.Table, kind LayerType) string {
	for _, class := range t.ClassNames() {
		if strings.EqualFold(class, "V"+strings.ReplaceAll(string(kind), "_", "")+"Layer") {
			return class
		}
	}
	return ""
}

// notSettings are the getters of what all layers have, and those that repeat another's value.
var notSettings = []string{"getName", "getMetadata", "getNbInputs", "getNbOutputs", "getAlphaInt64", "getBetaInt64"}

// regularGetters returns the getters of a class that take no argument and return a value, by the names of their settings.
func regularGetters(t *abi.Table, class string) map[string]getter {
	getters := map[string]getter{}
	for _, m := range t.Vtable(class) {
		name, isGetter := strings.CutPrefix(strings.TrimSuffix(m.Name, "Nd"), "get")
		if !isGetter || len(m.Params) > 0 || slices.Contains(notSettings, m.Name) {
			continue
		}
		if enum := cmp.Or(settingEnums[class+"."+name], settingEnums[name]); enum != "" {
			getters[name] = enumGetter(native.Find[int32](class, m.Name), enum)
		} else if newGetter := valueGetters[m.Result]; newGetter != nil {
			getters[name] = newGetter(class, m.Name)
		}
	}
	return getters
}

// settingEnums has the enum of each setting that is one, which the tables call i32. A name without a class holds for all classes.
var settingEnums = map[string]string{
	"ActivationType": "ActivationType", "BoundingBoxFormat": "BoundingBoxFormat", "CacheMode": "KVCacheMode",
	"CausalKind": "CausalMaskKind", "ComputePrecision": "DataType", "CoordinateTransformation": "ResizeCoordinateTransformation",
	"Direction": "RNNDirection", "DynQOutputScaleType": "DataType", "IndicesType": "DataType", "InputMode": "RNNInputMode",
	"InterpolationMode": "InterpolationMode", "KeyValueForm": "AttentionIOForm", "LoopOutput": "LoopOutput",
	"NearestRounding": "ResizeRoundMode", "NormalizationOperation": "AttentionNormalizationOp",
	"NormalizationQuantizeToType": "DataType", "PaddingMode": "PaddingMode", "PoolingType": "PoolingType",
	"QuantizationToType": "DataType", "QueryForm": "AttentionIOForm", "ResizeMode": "InterpolationMode", "SampleMode": "SampleMode",
	"ScaleType": "DataType", "SelectorForSinglePixel": "ResizeSelector", "ToType": "DataType", "TripLimit": "TripLimit",
	"UpdateForm": "AttentionIOForm",

	"VCumulativeLayer.Operation": "CumulativeOperation", "VElementWiseLayer.Operation": "ElementWiseOperation",
	"VFillLayer.Operation": "FillOperation", "VGatherLayer.Mode": "GatherMode", "VMoELayer.ActivationType": "MoEActType",
	"VRNNv2Layer.Operation": "RNNOperation", "VReduceLayer.Operation": "ReduceOperation", "VScaleLayer.Mode": "ScaleMode",
	"VScatterLayer.Mode": "ScatterMode", "VSliceLayer.Mode": "SampleMode", "VTopKLayer.Operation": "TopKOperation",
	"VUnaryLayer.Operation": "UnaryOperation",
}

// valueGetters makes the getters of the other settings, by the tables' kind of their result.
var valueGetters = map[string]func(class, method string) getter{
	"bool": valueGetter[bool], "i32": valueGetter[int32], "u32": valueGetter[uint32], "i64": valueGetter[int64],
	"f32": valueGetter[float32], "str": valueGetter[string], "dims": valueGetter[native.Dims], "weights": valueGetter[native.Weights],
}

func valueGetter[T native.Value](class, method string) getter {
	return func(c *native.Call, layer native.Ptr) any {
		switch v := any(native.Find[T](class, method).Call(c, layer)).(type) {
		case int32:
			return int64(v)
		case uint32:
			return int64(v)
		case native.Dims:
			if v.Shape() == nil {
				return nil
			}
			return v.Shape()
		case native.Weights:
			return copyWeights(c, v)
		default:
			return v
		}
	}
}

func copyWeights(c *native.Call, w native.Weights) any {
	if w.Values == 0 {
		return nil
	}
	t := tensor.Zeros(c.DataType(w.Type), w.Count)
	copy(t.Bytes(), native.Bytes(w.Values, len(t.Bytes())))
	return t
}

func enumGetter(get native.Fn0[int32], enum string) getter {
	return func(c *native.Call, layer native.Ptr) any {
		if enum == "DataType" {
			return c.DataType(get.Call(c, layer))
		}
		return c.Lib().EnumName(enum, get.Call(c, layer))
	}
}

// irregularGetters are those that take an argument or return a pointer.
var irregularGetters = map[LayerType]map[string]getter{
	LayerMatrixMultiply: {"Operation0": matrixOperation(0), "Operation1": matrixOperation(1)},
	LayerShuffle: {
		"FirstTranspose":  transposeGetter(shuffleGetFirstTranspose, layerGetInput),
		"SecondTranspose": transposeGetter(shuffleGetSecondTranspose, layerGetOutput),
	},
	LayerResize: {"Scales": func(c *native.Call, layer native.Ptr) any {
		count := resizeGetScales.Call(c, layer, 0, 0)
		if count <= 0 {
			return nil
		}
		scales := make([]float32, count)
		defer native.Pin(&scales[0])()
		resizeGetScales.Call(c, layer, count, native.Ptr(native.Data(scales)))
		return scales
	}},
}

func matrixOperation(input int32) getter {
	return func(c *native.Call, layer native.Ptr) any {
		return c.Lib().EnumName("MatrixOperation", matrixMultiplyGetOperation.Call(c, layer, input))
	}
}

// transposeGetter reads as much of a permutation as the shuffle's input or output has axes.
func transposeGetter(get native.Fn0[native.Ptr], side native.Fn1[native.Ptr, int32]) getter {
	return func(c *native.Call, layer native.Ptr) any {
		dims := tensorGetDimensions.Call(c, side.Call(c, layer, 0))
		return append([]int64{}, native.Widen(get.Call(c, layer), len(dims.Shape()))...)
	}
}
