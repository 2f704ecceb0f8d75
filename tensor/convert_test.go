package tensor_test

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/tensor"
)

var elementTypes = []tensor.DataType{
	tensor.TypeFloat32, tensor.TypeFloat64, tensor.TypeFloat16, tensor.TypeBFloat16, tensor.TypeBool,
	tensor.TypeInt8, tensor.TypeInt16, tensor.TypeInt32, tensor.TypeInt64,
	tensor.TypeUint8, tensor.TypeUint16, tensor.TypeUint32, tensor.TypeUint64,
}

func convert[D, S tensor.Element](src ...S) ([]D, error) {
	dst := make([]D, len(src))
	return dst, tensor.Convert(tensor.Of(dst, int64(len(src))), tensor.Of(src, int64(len(src))))
}

func TestConvertEveryPair(t *testing.T) {
	const n = 1100
	for _, from := range elementTypes {
		for _, to := range elementTypes {
			start, want, got := make([]int8, n), make([]int8, n), make([]int8, n)
			for i := range start {
				start[i], want[i] = int8(i%101), int8(i%101)
				if from == tensor.TypeBool || to == tensor.TypeBool {
					want[i] = min(want[i], 1)
				}
			}
			src, dst := tensor.Zeros(from, n), tensor.Zeros(to, n)
			require.NoError(t, tensor.Convert(src, tensor.Of(start, n)))
			var err error
			require.Zero(t, testing.AllocsPerRun(2, func() { err = tensor.Convert(dst, src) }), "%s to %s", from, to)
			require.NoError(t, err)
			require.NoError(t, tensor.Convert(tensor.Of(got, n), dst))
			require.Equal(t, want, got, "%s to %s", from, to)
			require.NoError(t, tensor.Convert(tensor.Zeros(to, 0), tensor.Zeros(from, 0)))
		}
	}
}

func TestConvertRange(t *testing.T) {
	got, err := convert[int32](math.MinInt32-0.5, math.MaxInt32+0.5, -0.9)
	require.NoError(t, err)
	assert.Equal(t, []int32{math.MinInt32, math.MaxInt32, 0}, got)

	_, err = convert[int32, int64](math.MinInt32, math.MaxInt32, math.MaxInt32+1)
	assert.EqualError(t, err, "element 2 is 2147483648, which does not fit int32")
	_, err = convert[uint64, int8](-1)
	assert.ErrorContains(t, err, "is -1")
	_, err = convert[int64, uint64](1 << 63)
	assert.Error(t, err)
	_, err = convert[int64, float32](1 << 63)
	assert.Error(t, err)
	_, err = convert[uint8](math.NaN())
	assert.ErrorContains(t, err, "NaN")
	_, err = convert[int8](append(make([]tensor.Float16, 600), tensor.NewFloat16(128))...)
	assert.ErrorContains(t, err, "element 600 is 128")

	assert.ErrorContains(t, tensor.Convert(tensor.Zeros(tensor.TypeInt8, 2), tensor.Zeros(tensor.TypeInt8, 3)), "differ")
	assert.ErrorContains(t, tensor.Convert(tensor.Zeros(tensor.TypeFloat8), tensor.Zeros(tensor.TypeInt8)), "bytes")
}

// Convert's shortcuts must agree with the library at every half, every tie
// between two halves, and just beside each.
func TestConvertFloat16(t *testing.T) {
	var halves []tensor.Float16
	var floats []float32
	for i := range 1 << 16 {
		halves = append(halves, tensor.Float16(i))
		for _, step := range []uint32{0, 0xfff, 0x1000, 0x1001} {
			floats = append(floats, math.Float32frombits(math.Float32bits(halves[i].Float32())+step))
		}
	}
	wide, err := convert[float32](halves...)
	require.NoError(t, err)
	for i, h := range halves {
		if math.Float32bits(wide[i]) != math.Float32bits(h.Float32()) {
			t.Fatalf("%#x widens to %v", uint16(h), wide[i])
		}
	}
	narrow, err := convert[tensor.Float16](floats...)
	require.NoError(t, err)
	for i, f := range floats {
		want := tensor.NewFloat16(f)
		if narrow[i] != want && (!math.IsNaN(float64(f)) || !math.IsNaN(float64(narrow[i].Float32()))) {
			t.Fatalf("%v narrows to %v, not %v", f, narrow[i], want)
		}
	}

	// Rounding through float32 would make a tie of the first, and round it down.
	narrow, err = convert[tensor.Float16](2049+1e-9, 1e300, -1e-300)
	require.NoError(t, err)
	assert.Equal(t, []tensor.Float16{tensor.NewFloat16(2050), 0x7c00, 0x8000}, narrow)
}

func TestBFloat16Rounding(t *testing.T) {
	for bits, want := range map[uint32]tensor.BFloat16{
		0x3f808000: 0x3f80, 0x3f818000: 0x3f82, 0x3f808001: 0x3f81, // ties go to even
		0x7f7fffff: 0x7f80, 0xff800000: 0xff80, // infinities
		0x7f800001: 0x7fc0, 0xffffffff: 0xffff, // NaNs
	} {
		assert.Equal(t, want, tensor.NewBFloat16(math.Float32frombits(bits)), "%#x", bits)
	}
}

func BenchmarkConvert(b *testing.B) {
	for _, pair := range [][2]tensor.DataType{
		{tensor.TypeInt64, tensor.TypeInt32}, {tensor.TypeFloat64, tensor.TypeFloat32},
		{tensor.TypeFloat32, tensor.TypeFloat16}, {tensor.TypeFloat16, tensor.TypeFloat32},
	} {
		b.Run(pair[0].String()+"-"+pair[1].String(), func(b *testing.B) {
			values := make([]float32, 1<<16)
			for i := range values {
				values[i] = float32(i) / 7
			}
			src, dst := tensor.Zeros(pair[0], 1<<16), tensor.Zeros(pair[1], 1<<16)
			require.NoError(b, tensor.Convert(src, tensor.Of(values, 1<<16)))
			for b.Loop() {
				_ = tensor.Convert(dst, src)
			}
		})
	}
}
