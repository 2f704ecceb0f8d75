package lower

import (
	"math"

	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/tensor"
)

// signalRewrites spell out the operators on signals.
var signalRewrites = []rewrite{
	{"STFT", onnx.Ops("STFT"), Target.lacksSTFT, expandSTFT},
}

// longestFrame bounds the basis of an STFT, which grows with its square.
const longestFrame = 4096

// expandSTFT gathers the frames of a signal, and multiplies them by the basis of the DFT.
func expandSTFT(n node) []*onnx.NodeProto {
	steps, _ := n.Operand(1).Ints()
	lengths, _ := n.Operand(3).Ints()
	step, length, parts := at(steps, 0, 0), at(lengths, 0, n.dim(2, 0)), n.dim(0, 2)
	if n.rank(0) == 2 { // as PyTorch exports a real signal
		parts = 1
	}
	if step < 1 || length < 1 || length > longestFrame || parts != 1 && parts != 2 || !n.isFloat(0) {
		return nil
	}
	bins := length
	if n.AttrInt("onesided", 1) != 0 {
		bins = length/2 + 1
	}
	e, dt := n.emit(), n.dataType(0)
	// There is always a frame, so that a signal that is too short fails the check of the Gather.
	starts := e.op("Range", e.int(0), e.op("Max", e.trusted(e.sub(e.size(n, 0, 1), e.int(length-1))), e.int(1)), e.int(step))
	indices := e.trusted(e.add(e.unsqueeze(starts, 1), e.iota(e.int(length))))
	from := len(e.nodes)
	// A node has one mark, and this Gather needs that of float32.
	frames := e.gather(e.reshape(e.convert(n.input(0), dt, tensor.TypeFloat32), 0, 0, parts), indices, 1)
	if n.given(2) {
		frames = e.mul(frames, e.reshape(e.convert(n.input(2), dt, tensor.TypeFloat32), length, 1))
	}
	// TF32 keeps 11 bits of each factor, whose error would drown the quiet bins. So the other bits get products of their own.
	basis := e.tensor(fourierBasis(length, parts, bins))
	high, low := e.splitBits(e.reshape(frames, 0, 0, length*parts), 11)
	basisHigh, basisLow := e.splitBits(basis, 11)
	rest := e.add(e.op("MatMul", high, basisLow), e.op("MatMul", low, basisHigh))
	y := e.reshape(e.add(e.op("MatMul", high, basisHigh), rest), 0, 0, bins, 2)
	e.requireFloat32(from)
	return e.finish(e.convert(y, tensor.TypeFloat32, dt))
}

// fourierBasis has a row for each part of a sample, and a column for each part of a bin. The real part comes before the imaginary one.
func fourierBasis(length, parts, bins int64) tensor.Tensor {
	basis := make([]float32, 0, length*parts*bins*2)
	for row := range length * parts {
		for bin := range bins {
			sin, cos := math.Sincos(-2 * math.Pi * float64(row/parts*bin%length) / float64(length))
			if row%parts == 1 {
				sin, cos = cos, -sin
			}
			basis = append(basis, float32(cos), float32(sin))
		}
	}
	return tensor.Of(basis, length*parts, bins*2)
}
