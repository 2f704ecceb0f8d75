// Package fidelity finds where TensorRT would take a model and compute something
// other than what ONNX defines. It calls no native code.
package fidelity

import (
	"fmt"
	"math"
	"slices"

	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/internal/partition"
	"github.com/puretrt/puretrt/tensor"
)

// Version belongs in the key of every engine. Raise it when this package starts to refuse something.
const Version = 1

// Limits are what the TensorRT in use lacks.
type Limits struct {
	// NoInt64 says that 64-bit integers are computed in 32 bits.
	NoInt64 bool
}

// Refusals lists the nodes of a model that must be kept from TensorRT, whatever its parser says.
func Refusals(m *onnx.Model, l Limits) (refused []partition.NodeError) {
	var wide map[string]int64
	if l.NoInt64 {
		wide = wideConstants(m)
	}
	for i, n := range m.GetGraph().GetNode() {
		if reason := clampedOperand(n, wide); reason != "" {
			refused = append(refused, partition.NodeError{Index: i, Op: n.GetOpType(), Reason: reason})
		}
	}
	return refused
}

// wideConstants returns, for each int64 constant that does not fit 32 bits, the least such magnitude in it.
func wideConstants(m *onnx.Model) map[string]int64 {
	wide := map[string]int64{}
	see := func(name string, values []int64) {
		for _, v := range values {
			if old, ok := wide[name]; v != int64(int32(v)) && (!ok || magnitude(v) < magnitude(old)) {
				wide[name] = v
			}
		}
	}
	seeTensor := func(name string, t *onnx.TensorProto) {
		if t == nil || t.Info().DataType != tensor.TypeInt64 {
			return
		}
		// The parser reports a tensor that cannot be read.
		if data, err := m.Tensor(t); err == nil {
			values, _ := tensor.Data[int64](data)
			see(name, values)
		}
	}
	for g := range m.GetGraph().AllGraphs() {
		for _, t := range g.GetInitializer() {
			seeTensor(t.GetName(), t)
		}
		for _, n := range g.GetNode() {
			if n.Op() == "Constant" || n.Op() == "ConstantOfShape" {
				name := n.GetOutput()[0]
				seeTensor(name, n.Attr("value").GetT())
				see(name, append([]int64{n.AttrInt("value_int", 0)}, n.AttrInts("value_ints")...))
			}
		}
	}
	return wide
}

func magnitude(v int64) float64 { return math.Abs(float64(v)) }

// Exporters write "to the end" as an extreme of int64. Clamping keeps that meaning, unless it is computed with.
const sentinel = 1 << 62

var arithmetic = []string{"Add", "Sub", "Mul", "Div", "Mod", "Pow", "Equal", "MatMul"}

func clampedOperand(n *onnx.NodeProto, wide map[string]int64) string {
	for i, name := range n.GetInput() {
		v, ok := wide[name]
		if !ok || n.Op() == "Slice" && i > 0 || magnitude(v) >= sentinel && !slices.Contains(arithmetic, n.Op()) {
			continue
		}
		return fmt.Sprintf("%q holds %d, and this TensorRT has only 32-bit integers", name, v)
	}
	for _, g := range n.Subgraphs() {
		for _, inner := range g.GetNode() {
			if reason := clampedOperand(inner, wide); reason != "" {
				return reason
			}
		}
	}
	return ""
}
