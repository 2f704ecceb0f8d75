package trt

import (
	"fmt"
	"slices"

	"github.com/puretrt/puretrt/abi"
	"github.com/puretrt/puretrt/internal/native"
	"github.com/puretrt/puretrt/tensor"
)

var (
	engineProfileShape    = native.Method3[native.Dims, string, int32, int32]("VCudaEngine", "getProfileShape")
	engineProfileValues   = native.Method3[native.Ptr, string, int32, int32]("VCudaEngine", "getProfileTensorValues")
	engineProfileValuesV2 = native.Method3[native.Ptr, string, int32, int32]("VCudaEngine", "getProfileTensorValuesV2")
	engineBindingValues   = native.Method3[native.Ptr, int32, int32, int32]("VCudaEngine", "getProfileShapeValues")
	engineBindingIndex    = native.Method1[int32, string]("VCudaEngine", "getBindingIndex")

	engineAliasedInput = native.Method1[string, string]("VCudaEngine", "getAliasedInputTensor")

	engineFormat            = declareByProfile[int32]("getTensorFormat")
	engineFormatDescription = declareByProfile[string]("getTensorFormatDesc")
	engineVectorizedDim     = declareByProfile[int32]("getTensorVectorizedDim")
	engineComponents        = declareByProfile[int32]("getTensorComponentsPerElement")
	engineComponentBytes    = declareByProfile[int32]("getTensorBytesPerComponent")
)

// byProfile is a question about a tensor that, from 8.6.1, can name a profile.
type byProfile[T native.Value] struct {
	first native.Fn1[T, string]
	any   native.Fn2[T, string, int32]
}

func declareByProfile[T native.Value](name string) byProfile[T] {
	return byProfile[T]{native.Method1[T, string]("VCudaEngine", name), native.Method2[T, string, int32]("VCudaEngine", name+"V2")}
}

func (q byProfile[T]) call(c *native.Call, engine native.Ptr, name string, profile int) T {
	first := func() T { return q.first.Call(c, engine, name) }
	if profile == 0 {
		return first()
	}
	return either(c, q.first.Method, func() T { return q.any.Call(c, engine, name, int32(profile)) }, first)
}

// TensorBinding describes an engine's input or output under one optimization profile.
type TensorBinding struct {
	tensor.Info
	Index int  `json:"index"`
	Input bool `json:"input"` // or else an output
	// OnHost says that TensorRT wants the tensor in host memory.
	OnHost bool `json:"on_host"`
	// ShapeTensor says that the tensor's values are shapes, which TensorRT computes with on the CPU.
	ShapeTensor bool `json:"shape_tensor"`
	// AliasedInput names the input that this output updates in place, as with a KV cache.
	// TensorRT needs the two at one address, which [Bindings] sees to.
	AliasedInput string `json:"aliased_input,omitempty"`

	// Format is the layout in memory: "LINEAR" (row-major), "CHW4", "HWC8" and so on.
	Format            string `json:"format"`
	FormatDescription string `json:"format_description"`
	// VectorizedDim is the dimension that is padded and stored in vectors, or -1.
	VectorizedDim        int `json:"vectorized_dim"`
	ComponentsPerElement int `json:"components_per_element"` // the length of those vectors, or 1
	BytesPerComponent    int `json:"bytes_per_component"`    // rounded up, for types under a byte

	// Shapes are the shapes that an input may have. It is nil for an output.
	Shapes *Range `json:"shapes,omitempty"`
	// Values are the values that an input which is a shape tensor may have. It is nil for other tensors.
	Values *Range `json:"values,omitempty"`
	// Diagnostics names each field that TensorRT would not give, and why.
	Diagnostics []string `json:"diagnostics,omitempty"`
}

const formatLinear = "LINEAR"

func (t TensorBinding) clone() TensorBinding {
	t.Shape, t.Diagnostics = slices.Clone(t.Shape), slices.Clone(t.Diagnostics)
	t.Shapes, t.Values = t.Shapes.clone(), t.Values.clone()
	return t
}

// Tensors describes the inputs and outputs under a profile, in the engine's order.
func (e *Engine) Tensors(profile int) ([]TensorBinding, error) {
	return native.Get(native.HandleOf(e), "describe the engine's tensors", func(c *native.Call) ([]TensorBinding, error) {
		if err := e.checkProfile(profile); err != nil {
			return nil, c.Fail(err)
		}
		return e.describe(c, profile), nil
	})
}

// describe never fails the operation: what TensorRT refuses goes into the diagnostics.
func (e *Engine) describe(c *native.Call, profile int) []TensorBinding {
	ptr := native.HandleOf(e).Ptr
	tensors := make([]TensorBinding, len(e.tensors))
	for i, t := range e.tensors {
		t = t.clone()
		t.VectorizedDim, t.ComponentsPerElement, t.BytesPerComponent = -1, 1, (t.DataType.Bits()+7)/8
		read := func(field string, calls func()) {
			if err := c.Try(calls); err != nil {
				t.Diagnostics = append(t.Diagnostics, fmt.Sprintf("%s: %v", field, err))
			}
		}
		read("Format", func() { t.readFormat(c, ptr, profile) })
		read("FormatDescription", func() { t.FormatDescription = engineFormatDescription.call(c, ptr, t.Name, profile) })
		if t.Input {
			read("Shapes", func() { t.Shapes = readRange(c, len(t.Shape), t.shapeAt(c, ptr, profile)) })
		}
		if !t.Input && engineAliasedInput.In(c.Lib()) && e.builtOn != abi.Line8 {
			// A plan's own older runtime refuses the question, and aliases nothing.
			_ = c.Try(func() { t.AliasedInput = engineAliasedInput.Call(c, ptr, t.Name) })
		}
		if n := int(t.Shape.Len()); t.Input && t.ShapeTensor && n >= 0 {
			read("Values", func() { t.Values = readRange(c, n, t.valuesAt(c, ptr, profile, n)) })
		}
		tensors[i] = t
	}
	return tensors
}

// readFormat leaves Format empty unless the whole layout is known.
func (t *TensorBinding) readFormat(c *native.Call, engine native.Ptr, profile int) {
	format := c.Lib().EnumName("TensorFormat", engineFormat.call(c, engine, t.Name, profile))
	dim := int(engineVectorizedDim.call(c, engine, t.Name, profile))
	components, size := t.ComponentsPerElement, t.BytesPerComponent
	// The other two have no answer for a format without vectors.
	if dim >= 0 {
		components = max(components, int(engineComponents.call(c, engine, t.Name, profile)))
		size = max(size, int(engineComponentBytes.call(c, engine, t.Name, profile)))
	}
	if !c.Failed() {
		t.Format, t.VectorizedDim, t.ComponentsPerElement, t.BytesPerComponent = format, dim, components, size
	}
}

func readRange(c *native.Call, length int, at func(selector int32) []int64) *Range {
	r := &Range{}
	for name, to := range map[string]*[]int64{"kMIN": &r.Min, "kOPT": &r.Opt, "kMAX": &r.Max} {
		*to = append([]int64{}, at(c.Enum("OptProfileSelector", name))...)
		if len(*to) != length && !c.Failed() {
			c.Abort(fmt.Errorf("TensorRT gave %d numbers for %d", len(*to), length))
		}
	}
	if c.Failed() {
		return nil
	}
	return r
}

func (t *TensorBinding) shapeAt(c *native.Call, engine native.Ptr, profile int) func(int32) []int64 {
	return func(selector int32) []int64 {
		if !slices.Contains(t.Shape, -1) {
			return t.Shape
		}
		dims := engineProfileShape.Call(c, engine, t.Name, int32(profile), selector)
		return dims.Shape()
	}
}

func (t *TensorBinding) valuesAt(c *native.Call, engine native.Ptr, profile, n int) func(int32) []int64 {
	return func(selector int32) []int64 {
		if engineBindingValues.In(c.Lib()) {
			// The library takes the binding before the profile, although its header names them the other way round.
			return native.Widen(engineBindingValues.Call(c, engine, engineBindingIndex.Call(c, engine, t.Name), int32(profile), selector), n)
		}
		return either(c, engineProfileValues.Method,
			func() []int64 {
				return native.Slice[int64](engineProfileValuesV2.Call(c, engine, t.Name, int32(profile), selector), n)
			},
			func() []int64 {
				return native.Widen(engineProfileValues.Call(c, engine, t.Name, int32(profile), selector), n)
			})
	}
}
