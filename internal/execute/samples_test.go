package execute

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/puretrt/puretrt/internal/program"
	"github.com/puretrt/puretrt/tensor"
)

func TestSamplesKeepTheExtremes(t *testing.T) {
	var s samples
	inputs := program.Signature{{Name: "x", DataType: tensor.TypeFloat32, Shape: tensor.Shape{-1, -1}}}
	run := func(rows, columns int64) {
		s.add(s.copyIfNew(inputs, tensor.Map{"x": tensor.Zeros(tensor.TypeFloat32, rows, columns)}))
	}
	for n := range int64(40) {
		run(2+n, 2+n)
	}
	run(1, 100)
	run(100, 3)
	run(30, 30)
	var kept []tensor.Shape
	for _, in := range s.stop() {
		kept = append(kept, in["x"].Shape())
	}
	assert.Equal(t, []tensor.Shape{{41, 41}, {100, 3}, {1, 100}, {2, 2}}, kept)
}
