//go:build linux && !puretrt_static

package fake

import (
	"encoding/binary"
	"testing"

	"github.com/stretchr/testify/require"
)

func floats(b []byte) []float32 {
	f := make([]float32, len(b)/4)
	_, _ = binary.Decode(b, binary.LittleEndian, f)
	return f
}

func npy(t *testing.T, name string) []byte {
	b := testdata(t, name)
	return b[10+binary.LittleEndian.Uint16(b[8:]):]
}

func TestMLP(t *testing.T) {
	eachLine(t, func(l line) {
		context := l.open(l.builder().plan(testdata(t, "mlp.onnx")))
		want := npy(t, "mlp-y.npy")
		l.bind(context, "x", npy(t, "mlp-x.npy"))
		y := l.bind(context, "y", make([]byte, len(want)))
		l.run(context, l.stream())
		require.InDeltaSlice(l, floats(want), floats(y), 1e-6)
	})
}
