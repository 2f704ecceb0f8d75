package program_test

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/puretrt/puretrt/internal/program"
	"github.com/puretrt/puretrt/tensor"
)

func TestFindFloats(t *testing.T) {
	leastNormal := map[tensor.DataType]float64{tensor.TypeFloat16: 0x1p-14, tensor.TypeBFloat16: 0x1p-126, tensor.TypeFloat32: 0x1p-126, tensor.TypeFloat64: 0x1p-1022}
	for dt, normal := range leastNormal {
		rapid.Check(t, func(t *rapid.T) {
			values := make([]float64, rapid.IntRange(1, 100).Draw(t, "length"))
			for i := range values {
				values[i] = rapid.SampledFrom([]float64{0, math.Copysign(0, -1), normal, -normal, 1, -65504}).Draw(t, "ordinary")
			}
			var want program.FloatClass
			for class, x := range []float64{math.NaN(), math.Inf(1), math.Inf(-1), -normal / 2} {
				if i := rapid.IntRange(0, 2*len(values)).Draw(t, "position"); i < len(values) && math.Abs(values[i]) <= 65504 && values[i] != -normal/2 {
					values[i], want = x, want|1<<class
				}
			}
			data := tensor.Zeros(dt, int64(len(values)))
			require.NoError(t, tensor.Convert(data, tensor.Of(values, data.Shape()...)))
			wanted := program.FloatClass(rapid.IntRange(1, 15).Draw(t, "wanted"))
			require.Equal(t, want&wanted, program.FindFloats(dt, data.Bytes(), wanted))
		})
	}
	require.Equal(t, program.NaN, program.FindFloats(tensor.TypeFloat32, []byte{1, 0, 0x80, 0xff}, program.NonFinite), "the NaN next to -Inf")
}

// BenchmarkFindFloats scans a picture for ResNet, beside a copy of it.
func BenchmarkFindFloats(b *testing.B) {
	data, other := make([]byte, 4*3*224*224), make([]byte, 4*3*224*224)
	for name, do := range map[string]func(){
		"copy":       func() { copy(other, data) },
		"non-finite": func() { program.FindFloats(tensor.TypeFloat32, data, program.NonFinite) },
		"subnormal":  func() { program.FindFloats(tensor.TypeFloat32, data, program.Subnormal) },
	} {
		b.Run(name, func(b *testing.B) {
			b.SetBytes(int64(len(data)))
			for b.Loop() {
				do()
			}
		})
	}
}
