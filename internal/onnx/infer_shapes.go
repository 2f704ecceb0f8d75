package onnx

import (
	"math"
	"slices"
	"strings"
)

// A shapeRule gives the shape of one of a node's outputs, or nil for an unknown rank. It may return an operand's own Dims.
type shapeRule func(o operands) []Dim

var (
	standardShapes  = byOperator("", plainShapes, layoutShapes, spatialShapes, networkShapes, controlShapes)
	microsoftShapes = byOperator(microsoft, fusedShapes)
)

// rule returns the node's shape rule, or nil.
func (n *Node) rule() shapeRule {
	if !n.IsStandard() {
		return microsoftShapes[n.Op()]
	}
	// Before their opsets, names such as Attention are those of plugins, with other operands.
	if since := Introduced(n.GetOpType()); since >= 23 && since > n.Graph.opset {
		return nil
	}
	return standardShapes[n.GetOpType()]
}

// KnownOperator reports whether inference knows the node's operator. Only the file describes the results of any other.
func (n *Node) KnownOperator() bool { return n.rule() != nil }

func likeInput(o operands) []Dim { return o.dims(0) }

func scalarShape(operands) []Dim { return []Dim{} }

var plainShapes = map[string]shapeRule{
	`Abs Acos Acosh Asin Asinh Atan Atanh Bernoulli BitCast BitwiseNot Cast CastLike Ceil Celu Clip Cos Cosh CumProd CumSum
		DequantizeLinear Dropout Elu Erf Exp Expm1 EyeLike Floor Gelu GroupNormalization HardSigmoid HardSwish Hardmax Identity
		InstanceNormalization IsInf IsNaN LRN LeakyRelu Log Log1p LogCumSumExp LogSoftmax LpNormalization
		MeanVarianceNormalization Mish Neg Not PRelu QuantizeLinear RMSNormalization RandomNormalLike RandomUniformLike
		Reciprocal RegexFullMatch Relu ReverseSequence RotaryEmbedding Round Scatter ScatterElements ScatterND Selu Shrink
		Sigmoid Sign Sin Sinh Softmax Softplus Softsign Sqrt Swish Tan Tanh TensorScatter ThresholdedRelu Trilu`: likeInput,
	`Add And BitShift BitwiseAnd BitwiseOr BitwiseXor Div Equal GeGLU Greater GreaterOrEqual Less LessOrEqual Max Mean Min Mod
		Mul Or Pow StringConcat Sub Sum SwiGLU Where Xor`: func(o operands) []Dim {
		dims := o.dims(0)
		if o.flag("broadcast") { // before opset 7
			return dims
		}
		for i := 1; i < len(o.In); i++ {
			dims = broadcast(dims, o.dims(i))
		}
		return dims
	},
	"Size SequenceLength OptionalHasElement": scalarShape,
	"Constant": func(o operands) []Dim {
		switch {
		case o.Out[o.result].Constant != nil:
			return fixedDims(o.Out[o.result].Constant.Info().Shape)
		case o.Attr("sparse_value") != nil:
			return each(o.Attr("sparse_value").GetSparseTensor().GetDims(), Fixed)
		case o.Attr("value_strings") != nil:
			return []Dim{Fixed(int64(len(o.Attr("value_strings").GetStrings())))}
		}
		return []Dim{}
	},
	"ConstantOfShape": func(o operands) []Dim { return o.Operand(0).Elements() },
	"DequantizePacked RandomNormal RandomUniform": func(o operands) []Dim { return o.list("shape", -1) },
	"Multinomial": func(o operands) []Dim { return []Dim{o.dim(0, 0), o.attr("sample_size", 1)} },
	"Shape": func(o operands) []Dim {
		if o.rank(0) < 0 {
			return dynamic(1)
		}
		return []Dim{Fixed(int64(len(o.shapeResult())))}
	},
	"Range": func(o operands) []Dim {
		if IsFloat(o.OperandType(0).Elem) {
			return []Dim{o.floatRangeLength()}
		}
		return []Dim{steps(o.scalar(0), o.scalar(1), o.scalar(2))}
	},
	"DynamicQuantizeLinear": func(o operands) []Dim {
		if o.result > 0 {
			return []Dim{}
		}
		return o.dims(0)
	},
	"ArgMax ArgMin": func(o operands) []Dim { return o.reduced([]int{o.axis(0, o.rank(0))}) },
	`ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum
		ReduceSumSquare`: func(o operands) []Dim {
		if axes := o.reducedAxes(); axes != nil {
			return o.reduced(axes)
		}
		if o.AttrInt("keepdims", 1) != 0 {
			return dynamic(o.rank(0))
		}
		return o.lessAxes()
	},
	"TopK": func(o operands) []Dim {
		k := o.scalar(1)
		if o.Attr("k") != nil {
			k = o.attr("k", 0)
		}
		return with(o.dims(0), int(o.AttrInt("axis", -1)), k)
	},
	"Pack Unpack": func(o operands) []Dim { return with(o.dims(0), int(o.AttrInt("axis", -1)), o.scalar(1)) },
	"GroupedMatMul": func(o operands) []Dim {
		if o.flag("transB") {
			return []Dim{o.dim(0, 0), o.dim(2, 1), o.dim(1, 1)}
		}
		return []Dim{o.dim(0, 0), o.dim(2, 1), o.dim(1, 2)}
	},
	"NonZero": func(o operands) []Dim {
		if o.rank(0) < 1 {
			return dynamic(2)
		}
		return []Dim{Fixed(int64(o.rank(0))), {}}
	},
	"NonMaxSuppression": func(operands) []Dim { return []Dim{{}, Fixed(3)} },
	"Compress Unique": func(o operands) []Dim {
		if o.result > 0 || o.Attr("axis") == nil {
			return dynamic(1)
		}
		return with(o.dims(0), int(o.AttrInt("axis", 0)), Dim{})
	},
	"Det":                  func(o operands) []Dim { return span(o.dims(0), 0, o.rank(0)-2) },
	"MatMul MatMulInteger": func(o operands) []Dim { return matMul(o.dims(0), o.dims(1)) },
	"QLinearMatMul":        func(o operands) []Dim { return matMul(o.dims(0), o.dims(3)) },
	"Gemm":                 func(o operands) []Dim { return o.gemm(1) },
	"Einsum":               einsum,
	"BlackmanWindow HammingWindow HannWindow": func(o operands) []Dim { return []Dim{o.scalar(0)} },
	"MelWeightMatrix":                         func(o operands) []Dim { return []Dim{oneSided(o.scalar(1)), o.scalar(0)} },
	"DFT": func(o operands) []Dim {
		axis := o.attr("axis", 1)
		if o.Graph.opset >= 20 {
			axis = Fixed(-2)
		}
		if o.Operand(2) != nil {
			axis = o.scalar(2)
		}
		n, fixed := axis.Int()
		if !fixed || o.flag("inverse") && o.flag("onesided") {
			return dynamic(o.rank(0))
		}
		length := o.dim(0, int(n))
		if o.Operand(1) != nil {
			length = o.scalar(1)
		}
		if o.flag("onesided") {
			length = oneSided(length)
		}
		return with(with(o.dims(0), int(n), length), -1, Fixed(2))
	},
	"STFT": func(o operands) []Dim {
		frame := either(o.scalar(3), o.dim(2, 0))
		frames, bins := o.dim(0, 1).Sub(frame).FloorDiv(o.scalar(1)).Add(Fixed(1)), frame
		if o.AttrInt("onesided", 1) != 0 {
			bins = oneSided(frame)
		}
		return []Dim{o.dim(0, 0), frames, bins, Fixed(2)}
	},
	"ImageDecoder":     func(operands) []Dim { return dynamic(3) },
	"StringNormalizer": func(o operands) []Dim { return dynamic(o.rank(0)) },
	"StringSplit": func(o operands) []Dim {
		if o.result > 0 {
			return o.dims(0)
		}
		return join(o.dims(0), dynamic(1))
	},
	"TfIdfVectorizer": func(o operands) []Dim {
		return with(o.dims(0), -1, Fixed(slices.Max(append([]int64{0}, o.AttrInts("ngram_indexes")...))).Add(Fixed(1)))
	},
}

func oneSided(length Dim) Dim { return length.FloorDiv(Fixed(2)).Add(Fixed(1)) }

// steps counts the elements of a range.
func steps(start, limit, step Dim) Dim {
	distance := limit.Sub(start)
	if step.AtMost(Fixed(-1)) {
		distance, step = start.Sub(limit), Fixed(0).Sub(step)
	}
	if !Fixed(0).AtMost(step) {
		return Dim{}
	}
	return distance.ceilDiv(step).Max(Fixed(0))
}

// floatRangeLength is unknown where it depends on the precision of the division.
func (o operands) floatRangeLength() Dim {
	start, limit, step := o.Operand(0).floats(), o.Operand(1).floats(), o.Operand(2).floats()
	if len(start) != 1 || len(limit) != 1 || len(step) != 1 {
		return Dim{}
	}
	length := math.Ceil((limit[0] - start[0]) / step[0])
	if length != math.Ceil(float64(float32(limit[0]-start[0])/float32(step[0]))) || math.Abs(length) > math.MaxInt32 {
		return Dim{}
	}
	return Fixed(int64(max(length, 0)))
}

// shapeResult returns the sizes that a Shape node gives.
func (o operands) shapeResult() []Dim {
	rank := int64(o.rank(0))
	clamp := func(axis int64) int {
		if axis < 0 {
			axis += rank
		}
		return int(min(max(axis, 0), rank))
	}
	start := clamp(o.AttrInt("start", 0))
	return span(o.dims(0), start, max(start, clamp(o.AttrInt("end", rank))))
}

// reducedAxes returns the axes that a Reduce node reduces, or nil if they are unknown.
func (o operands) reducedAxes() []int {
	axes := o.axes(1, o.rank(0), 0)
	if axes == nil || len(axes) > 0 || o.flag("noop_with_empty_axes") {
		return axes
	}
	for axis := range max(o.rank(0), 0) {
		axes = append(axes, axis)
	}
	return axes
}

func (o operands) reduced(axes []int) []Dim {
	if o.rank(0) < 0 {
		return nil
	}
	dims := []Dim{}
	for axis, size := range o.dims(0) {
		if !slices.Contains(axes, axis) {
			dims = append(dims, size)
		} else if o.AttrInt("keepdims", 1) != 0 {
			dims = append(dims, Fixed(1))
		}
	}
	return dims
}

// lessAxes gives the rank that is left without the axes of operand 1, of which only the count is known.
func (o operands) lessAxes() []Dim {
	if count := len(o.Operand(1).Elements()); count > 0 {
		return dynamic(o.rank(0) - count)
	}
	return nil
}

func matMul(a, b []Dim) []Dim {
	switch {
	case len(a) == 0 || len(b) == 0:
		return nil
	case len(b) == 1:
		return span(a, 0, len(a)-1)
	case len(a) == 1:
		return join(b[:len(b)-2], b[len(b)-1:])
	}
	return join(broadcast(a[:len(a)-2], b[:len(b)-2]), []Dim{a[len(a)-2], b[len(b)-1]})
}

// gemm takes the number of the second factor.
func (o operands) gemm(b int) []Dim {
	dims := []Dim{o.dim(0, 0), o.dim(b, 1)}
	if o.flag("transA") {
		dims[0] = o.dim(0, 1)
	}
	if o.flag("transB") {
		dims[1] = o.dim(b, 0)
	}
	return dims
}

func einsum(o operands) []Dim {
	left, right, explicit := strings.Cut(strings.NewReplacer(" ", "", "...", ".").Replace(o.AttrString("equation", "")), "->")
	sizes, batch := map[byte]Dim{}, []Dim{}
	for i, labels := range strings.Split(left, ",") {
		dims := o.dims(i)
		if dots := strings.IndexByte(labels, '.'); dots >= 0 {
			end := len(dims) - (len(labels) - dots - 1)
			batch = broadcast(batch, span(dims, dots, end))
			dims, labels = join(span(dims, 0, dots), span(dims, end, len(dims))), labels[:dots]+labels[dots+1:]
		}
		for k, label := range []byte(labels) {
			size := at(dims, k, Dim{})
			if earlier, seen := sizes[label]; seen {
				size = size.broadcast(earlier)
			}
			sizes[label] = size
		}
	}
	if !explicit {
		right = "."
		for label := byte('A'); label <= 'z'; label++ {
			if strings.Count(left, string(label)) == 1 {
				right += string(label)
			}
		}
	}
	dims := []Dim{}
	for _, label := range []byte(right) {
		if label == '.' {
			dims = join(dims, batch)
		} else {
			dims = join(dims, []Dim{sizes[label]})
		}
	}
	return dims
}
