package lower

import (
	"math"

	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/internal/program"
	"github.com/puretrt/puretrt/tensor"
)

// The root mean square of each tensor is estimated from the weights, as in the initialization of a network.
// The worst case is of no use: for ResNet-50 it is 2^304.

const (
	// ordinaryInput is the power of two up to which an input is never refused for its size.
	ordinaryInput = 20
	// headroom is how far an element may exceed its tensor's estimate.
	headroom = 0x1p32
)

// magnitudes estimates the tensors of a graph. The estimate of one that may overflow, or follows from such a one, is NaN.
type magnitudes struct {
	*pass
	main      *onnx.Graph
	estimates map[*onnx.Value]float64
	constants map[*onnx.Value]moments
}

// moments describes a constant, without the infinities and the least float, which are masks.
type moments struct {
	mean, rms float64
	hasMasks  bool
}

func (p *pass) newMagnitudes(g *onnx.Graph) *magnitudes {
	return &magnitudes{p, g, map[*onnx.Value]float64{}, map[*onnx.Value]moments{}}
}

func (m *magnitudes) overflows(v *onnx.Value) bool { return math.IsNaN(m.of(v)) }

// of takes any value, and nil.
func (m *magnitudes) of(v *onnx.Value) float64 {
	size, done := m.estimates[v]
	if done || v == nil {
		return size
	}
	switch dt := v.Type.DataType(); {
	case elements(v) != nil:
		size = m.momentsOf(v).rms
	case isNarrow(dt):
		size = math.MaxUint8
	case dt == tensor.TypeBool || v.Sparse != nil || !holdsFloats(v) && v.MayFold():
		size = 1
	case v.IsInput || !holdsFloats(v) && dt != tensor.TypeUndefined:
		size = 1 << ordinaryInput
	case v.Producer == nil: // A loop's variable can grow with each turn.
		size = math.NaN()
	case dt == tensor.TypeFloat16 && !m.target.ReducedPrecision && !v.MayFold() && (!keepsValues[v.From()] || v.From() == "Cast"):
		size = math.NaN() // No estimate fits so narrow a range. To ask for FP16 is to accept it.
	default:
		n := node{v.Producer, m.pass}
		largest := m.largestOperand(n)
		size = m.ofResult(n, largest)
		// A sum with a mask is huge, and no larger than that.
		if (products[n.Op()] || otherProducts[n.Op()] || size > 2*largest) && size*headroom > math.MaxFloat32 && !v.MayFold() {
			size = math.NaN()
		}
		if op := n.Op(); op == "Cast" || op == "Identity" || op == "Transpose" {
			m.constants[v] = m.constants[n.Operand(0)]
		}
	}
	m.estimates[v] = size
	return size
}

var (
	// bounded are the operators whose results do not grow with their operands. That of an Exp is checked, unless its operand is bounded.
	bounded = onnx.Ops("Acos Asin Atan Cos Erf Exp GRU HardSigmoid Hardmax Log LSTM Sigmoid Sign Sin Softmax Softsign Tanh")
	// normalizations square their operand. squares are the other operators that do.
	normalizations = onnx.Ops(`GroupNormalization InstanceNormalization LayerNormalization LpNormalization MeanVarianceNormalization
		RMSNormalization SimplifiedLayerNormalization`)
	skipNormalizations = onnx.Ops("com.microsoft.SkipLayerNormalization com.microsoft.SkipSimplifiedLayerNormalization")
	squares            = onnx.Ops("ReduceProd ReduceSumSquare")
	rectifiers         = onnx.Ops("Gelu HardSwish Mish Relu Swish")
	multiplies         = onnx.Ops("DequantizeLinear Mul com.microsoft.DequantizeLinear")
	otherProducts      = onnx.Ops("Einsum com.microsoft.FusedConv com.microsoft.FusedGemm com.microsoft.FusedMatMul")
)

func (m *magnitudes) largestOperand(n node) (largest float64) {
	for _, v := range n.In {
		if v != nil && (v == n.In[0] || holdsFloats(v)) {
			largest = max(largest, m.of(v))
		}
	}
	for _, body := range n.Bodies {
		for _, v := range body.Outputs {
			largest = max(largest, m.of(v))
		}
	}
	return largest
}

func (m *magnitudes) ofResult(n node, largest float64) float64 {
	of := func(i int) float64 { return m.of(n.Operand(i)) }
	switch op := n.Op(); {
	case math.IsNaN(largest):
	case (normalizations[op] || skipNormalizations[op] || op == "ReduceL2") && largest*largest*headroom > math.MaxFloat32:
		return math.NaN()
	case bounded[op]:
		return 0.5
	case normalizations[op]:
		return max(1, of(1), of(2))
	case skipNormalizations[op]:
		return max(1, of(2), of(3))
	case op == "BatchNormalization":
		return math.Hypot(math.Hypot(of(0), of(3))*of(1)/math.Sqrt(of(4)+float64(n.AttrFloat("epsilon", 1e-5))), of(2))
	case products[op] || otherProducts[op] && n.given(1):
		return math.Hypot(of(0)*m.gain(n), of(2))
	case multiplies[op]:
		return of(0) * of(1)
	case squares[op]:
		return of(0) * of(0)
	case op == "Div":
		return of(0) / of(1)
	case op == "Reciprocal":
		return 1 / of(0)
	case op == "Sqrt":
		return math.Sqrt(of(0))
	case op == "Pow" && n.Operand(1).MayFold():
		return math.Pow(of(0), math.Copysign(of(1), m.constants[n.Operand(1)].mean))
	case op == "Add" || op == "Sub":
		return math.Hypot(of(0), of(1))
	case rectifiers[op]:
		return of(0) / math.Sqrt2
	case op == "Clip" && n.clipped(0) == program.Infinite:
		return min(of(0), max(of(1), of(2), math.Abs(float64(n.AttrFloat("min", 0))), math.Abs(float64(n.AttrFloat("max", 0)))))
	case op == "Clip":
		return of(0)
	}
	return largest
}

// gain estimates by how much a product magnifies its first operand. Terms of random signs add up as a root, and a positive mean as a multiple.
func (m *magnitudes) gain(n node) float64 {
	terms := n.dim(1, -2)
	switch shape := n.OperandType(1).Shape; {
	case len(shape) > 2 && n.Op() != "MatMul":
		terms = shape[1:].Len()
	case n.AttrInt("transB", 0) != 0:
		terms = n.dim(1, -1)
	}
	count, rms := float64(max(terms, 1)), m.of(n.Operand(1))
	weights := m.constants[n.Operand(1)]
	if weights.hasMasks || m.constants[n.Operand(0)].hasMasks {
		return math.NaN()
	}
	return math.Abs(float64(n.AttrFloat("alpha", 1))) * max(rms*math.Sqrt(count), weights.mean*count)
}

// momentsOf reads a constant once, a piece at a time. The parser reports one that cannot be read.
func (m *magnitudes) momentsOf(v *onnx.Value) moments {
	all, done := m.constants[v]
	if done {
		return all
	}
	data, _ := m.main.Model.Tensor(elements(v))
	count, width := data.Shape().Len(), int64(data.DataType().Bits()/8)
	piece := make([]float32, min(count, 4096))
	var sum, squares float64
	for from := int64(0); from < count; from += 4096 {
		length := min(4096, count-from)
		piece = piece[:length]
		if tensor.Convert(tensor.Of(piece, length), tensor.FromBytes(data.DataType(), data.Bytes()[from*width:][:length*width], length)) != nil {
			squares = 64 * float64(count) // It has 4 bits, or is an 8-bit float.
			break
		}
		for _, x := range piece {
			if x <= -math.MaxFloat32 || x > math.MaxFloat32 {
				all.hasMasks = true
				continue
			}
			sum, squares = sum+float64(x), squares+float64(x)*float64(x)
		}
	}
	all.mean, all.rms = sum/float64(max(count, 1)), math.Sqrt(squares/float64(max(count, 1)))
	m.constants[v] = all
	return all
}
