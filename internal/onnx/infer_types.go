package onnx

import (
	"cmp"
	"strings"

	"github.com/puretrt/puretrt/tensor"
)

var (
	// likeInputOps give every output the type of their first input, unless resultType says otherwise.
	likeInputOps = Ops(`Abs Acos Acosh Add AffineGrid Asin Asinh Atan Atanh Attention AveragePool BatchNormalization BitShift
		BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Ceil Celu CenterCropPad Clip Col2Im Compress Concat Conv ConvTranspose Cos
		Cosh CumProd CumSum DFT DeformConv DepthToSpace Det Div Dropout Einsum Elu Erf Exp Expand Flatten Floor GRU Gather
		GatherElements GatherND Gelu Gemm GlobalAveragePool GlobalLpPool GlobalMaxPool GridSample GroupNormalization
		HardSigmoid HardSwish Hardmax Identity InstanceNormalization LRN LSTM LayerNormalization LeakyRelu Log LogSoftmax
		LpNormalization LpPool MatMul Max MaxPool MaxRoiPool MaxUnpool Mean MeanVarianceNormalization Min Mish Mod Mul Neg
		NegativeLogLikelihoodLoss PRelu Pad Pow RNN Range Reciprocal ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax
		ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare Relu Reshape Resize ReverseSequence RoiAlign RotaryEmbedding
		Round STFT Scatter ScatterElements ScatterND Selu SequenceErase SequenceInsert Shrink Sigmoid Sign Sin Sinh Slice
		Softmax SoftmaxCrossEntropyLoss Softplus Softsign SpaceToDepth Split Sqrt Squeeze StringConcat StringNormalizer
		StringSplit Sub Sum Swish Tan Tanh TensorScatter ThresholdedRelu Tile TopK Transpose Trilu Unique Unsqueeze Upsample`)
	// laterOps do so too.
	laterOps = Ops(`CausalConvWithState Expm1 GeGLU GroupedMatMul Log1p LogCumSumExp SwiGLU`)
	// fixedTypes has the operators whose outputs have one type, whatever they are given.
	fixedTypes = byOperator("", map[string]tensor.DataType{
		"And Equal Greater GreaterOrEqual IsInf IsNaN Less LessOrEqual Not OptionalHasElement Or RegexFullMatch Xor": tensor.TypeBool,
		"ArgMax ArgMin NonMaxSuppression NonZero SequenceLength Shape Size":                                          tensor.TypeInt64,
		"ConvInteger MatMulInteger": tensor.TypeInt32,
		"ImageDecoder":              tensor.TypeUint8,
		"TfIdfVectorizer":           tensor.TypeFloat32,
	})
)

// resultType applies the operator's type constraints to output i. The Shape of its result means nothing.
func (n *Node) resultType(i int) Type {
	first := n.OperandType(0)
	// attrType reads a type attribute, where 0 means the same as leaving it out.
	attrType := func(name string, otherwise tensor.DataType) Type {
		if t := tensor.DataType(n.Attr(name).GetI()); t != tensor.TypeUndefined {
			return Type{Elem: t}
		}
		return Type{Elem: otherwise}
	}
	if i > 0 {
		switch n.Op() {
		case "MaxPool", "TopK", "Unique", "StringSplit":
			return Type{Elem: tensor.TypeInt64}
		case "Dropout":
			if n.Graph.opset >= 10 {
				return Type{Elem: tensor.TypeBool}
			}
		case "LayerNormalization":
			return attrType("stash_type", tensor.TypeFloat32)
		case "BatchNormalization":
			return n.OperandType(3)
		}
	}
	switch n.Op() {
	case "Constant":
		return constantType(n.NodeProto)
	case "ConstantOfShape":
		if t := n.Attr("value").GetT(); t != nil {
			return Type{Elem: tensor.DataType(t.GetDataType())}
		}
		return Type{Elem: tensor.TypeFloat32}
	case "Cast", "BitCast":
		return attrType("to", tensor.TypeUndefined)
	case "CastLike", "Where", "RMSNormalization":
		return n.OperandType(1)
	case "OneHot":
		return n.OperandType(2)
	case "Attention":
		if i == 2 {
			return n.OperandType(2)
		}
	case "Bernoulli", "EyeLike", "RandomNormalLike", "RandomUniformLike":
		return attrType("dtype", first.Elem)
	case "RandomNormal", "RandomUniform":
		return attrType("dtype", tensor.TypeFloat32)
	case "Multinomial":
		return attrType("dtype", tensor.TypeInt32)
	case "BlackmanWindow", "HammingWindow", "HannWindow", "MelWeightMatrix":
		return attrType("output_datatype", tensor.TypeFloat32)
	case "QuantizeLinear":
		if n.Operand(2) != nil {
			return n.OperandType(2)
		}
		return attrType("output_dtype", tensor.TypeUint8)
	case "DequantizeLinear":
		return attrType("output_dtype", n.OperandType(1).Elem)
	case "DynamicQuantizeLinear":
		if i == 1 {
			return Type{Elem: tensor.TypeFloat32}
		}
		return Type{Elem: tensor.TypeUint8}
	case "QLinearConv", "QLinearMatMul":
		return n.OperandType(7)
	case "SequenceEmpty":
		return Type{Elem: attrType("dtype", tensor.TypeFloat32).Elem, Sequence: true}
	case "SequenceConstruct", "SplitToSequence":
		return Type{Elem: first.Elem, Sequence: true}
	case "SequenceAt", "ConcatFromSequence":
		return Type{Elem: first.Elem}
	case "Optional":
		if n.Operand(0) == nil {
			first = declaredType(n.Attr("type").GetTp())
		}
		first.Optional = true
		return first
	case "OptionalGetElement":
		first.Optional = false
		return first
	case "If", "Loop", "Scan", "SequenceMap":
		for _, v := range n.BodyResults(i) {
			if t := v.Type; t.Elem != tensor.TypeUndefined {
				t.Sequence = t.Sequence || n.Op() == "SequenceMap"
				return t
			}
		}
	}
	if likeInputOps[n.Op()] {
		return first
	}
	return Type{Elem: fixedTypes[n.Op()]}
}

// laterType is the element type of an output that resultType does not know. [Model.IndexTypes] does without it.
func (o operands) laterType() tensor.DataType {
	elem := func(i int) tensor.DataType { return o.OperandType(i).DataType() }
	switch op := strings.TrimPrefix(o.Op(), microsoft); op {
	case "SkipLayerNormalization", "SkipSimplifiedLayerNormalization":
		if o.result == 1 || o.result == 2 {
			return tensor.TypeFloat32
		}
	case "SimplifiedLayerNormalization":
		if o.result > 0 {
			return tensor.TypeFloat32
		}
		return elem(1)
	case "EmbedLayerNormalization":
		if o.result == 1 {
			return tensor.TypeInt32
		}
		return elem(2)
	case "GroupQueryAttention":
		if o.result == 1 || o.result == 2 {
			return cmp.Or(elem(3), elem(0))
		}
	case "DequantizeLinear":
		return elem(1)
	case "QuantizeLinear":
		if o.Operand(2) == nil {
			return tensor.TypeUint8
		}
		return elem(2)
	case "MatMulIntegerToFloat", "QAttention", "QLinearConcat", "GatherBlockQuantized":
		return elem(2)
	case "QGemm":
		if o.Operand(8) == nil {
			return tensor.TypeFloat32
		}
		return elem(8)
	case "DequantizePacked":
		return dataType(int32(o.AttrInt("output_dtype", int64(tensor.TypeFloat32))))
	case "Pack":
		return dataType(int32(o.AttrInt("output_type", int64(tensor.TypeUint8))))
	case "Unpack":
		return tensor.TypeUint8
	case "LinearAttention":
		if o.result > 0 {
			return elem(3)
		}
	default:
		if o.IsStandard() && !laterOps[op] {
			return tensor.TypeUndefined
		}
	}
	return elem(0)
}

func constantType(n *NodeProto) Type {
	for _, a := range n.GetAttribute() {
		switch a.GetName() {
		case "value":
			return Type{Elem: tensor.DataType(a.GetT().GetDataType())}
		case "sparse_value":
			return Type{Elem: tensor.DataType(a.GetSparseTensor().GetValues().GetDataType())}
		case "value_float", "value_floats":
			return Type{Elem: tensor.TypeFloat32}
		case "value_int", "value_ints":
			return Type{Elem: tensor.TypeInt64}
		case "value_string", "value_strings":
			return Type{Elem: tensor.TypeString}
		}
	}
	return Type{}
}
