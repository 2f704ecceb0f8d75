package lower_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/tensor"
)

func TestEinsum(t *testing.T) {
	checkSamples(t, line8, func(s *sample) {
		equation := pick(s, "...id,...jd->...ij", "...ij, ...jk", "i...j->j...", "bHqd,bHkd->bHqk", "kB,Ba", "bid,bjd,bje->bie", "ij,jk,kl,l->i", "...i,ij,...j->...")
		operands, _, _ := strings.Cut(strings.ReplaceAll(equation, " ", ""), "->")
		sizes, batch, names := map[rune]int64{}, s.shape(0, 2), ""
		for i, term := range strings.Split(operands, ",") {
			var shape []int64
			for _, c := range strings.Replace(term, "...", ".", 1) {
				if c == '.' {
					shape = append(shape, batch...)
					continue
				}
				if sizes[c] == 0 {
					sizes[c] = s.between(1, 4)
				}
				shape = append(shape, sizes[c])
			}
			s.feed(fmt.Sprint("x", i), s.floats(shape...), anyAxis...)
			names += fmt.Sprint(" x", i)
		}
		s.Node("Einsum", names, "y", attr("equation", equation))
		s.result(tensor.TypeFloat32, "y")
	}, func(s *sample, m *onnx.Model, _ map[string]int) {
		for _, n := range m.GetGraph().GetNode() {
			require.Regexp(s.t, `^[a-z]*(,[a-z]*)?->[a-z]*$`, n.AttrString("equation", ""))
		}
	})
}

func TestMatMulOfAVector(t *testing.T) {
	checkRewrite(t, line8, "MatMul of a vector", func(s *sample) {
		shape := append([]int64{s.between(2, 3)}, s.shape(2, 3)...)
		s.feed("v", s.floats(shape[len(shape)-2]), 0)
		s.feed("x", s.floats(shape...), anyAxis...)
		s.Node("MatMul", "v x", "y")
		s.result(tensor.TypeFloat32, "y")
	})
}

func TestEyeLikeOfADynamicSize(t *testing.T) {
	checkRewrite(t, rtx17, "EyeLike", func(s *sample) {
		dt := pick(s, tensor.TypeFloat32, tensor.TypeInt64)
		s.inputs["x"] = s.floats(s.shape(2, 2)...)
		s.Input("x", tensor.TypeFloat32, "rows", "columns").Node("EyeLike", "x", "y", attr("k", s.between(-2, 2)), attr("dtype", int(dt)))
		s.result(dt, "y")
	})
}
