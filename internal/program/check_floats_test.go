package program_test

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/puretrt/puretrt/internal/program"
	"github.com/puretrt/puretrt/tensor"
)

var nonFinite, subnormal = program.Check{Refused: program.NonFinite}, program.Check{Refused: program.Subnormal}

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
			require.Equal(t, want&wanted, (&program.Check{Refused: wanted}).FindFloats(dt, data.Bytes()))
		})
	}
	require.Equal(t, program.NaN, nonFinite.FindFloats(tensor.TypeFloat32, []byte{1, 0, 0x80, 0xff}), "the NaN next to -Inf")
}

func TestFloatsBeyondTheLimitCountAsInfinite(t *testing.T) {
	check := program.Check{Refused: program.NonFinite, Limit: 40}
	for _, dt := range []tensor.DataType{tensor.TypeBFloat16, tensor.TypeFloat32, tensor.TypeFloat64} {
		for x, want := range map[float64]program.FloatClass{0x1.fp39: 0, -0x1.fp39: 0, 0x1p40: program.PlusInf, -0x1p40: program.MinusInf, math.NaN(): program.NaN} {
			for i := range 67 {
				values, data := make([]float64, 67), tensor.Zeros(dt, 67)
				values[i] = x
				require.NoError(t, tensor.Convert(data, tensor.Of(values, 67)))
				require.Equal(t, want, check.FindFloats(dt, data.Bytes()), "%s, %g at %d", dt, x, i)
			}
		}
	}
	require.Zero(t, check.FindFloats(tensor.TypeFloat16, []byte{0xff, 0x7b}), "the greatest float16")
}

// BenchmarkFindFloats scans a picture for ResNet, beside a copy of it.
func BenchmarkFindFloats(b *testing.B) {
	data, other := make([]byte, 4*3*224*224), make([]byte, 4*3*224*224)
	for name, do := range map[string]func(){
		"copy":       func() { copy(other, data) },
		"non-finite": func() { nonFinite.FindFloats(tensor.TypeFloat32, data) },
		"subnormal":  func() { subnormal.FindFloats(tensor.TypeFloat32, data) },
	} {
		b.Run(name, func(b *testing.B) {
			b.SetBytes(int64(len(data)))
			for b.Loop() {
				do()
			}
		})
	}
}
