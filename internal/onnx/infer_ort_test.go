package onnx_test

import (
	"context"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/internal/ort"
	"github.com/puretrt/puretrt/internal/ort/orttest"
	"github.com/puretrt/puretrt/tensor"
)

// coverage counts, by operator, what inference left open.
type coverage map[string]int

// checkAgainstRun runs a model on ONNX Runtime, and compares all that inference says of its values
// with what they are. It returns the error of a model that does not run.
func checkAgainstRun(t assert.TestingT, m *onnx.Model, inputs tensor.Map, open coverage) error {
	m = m.Clone()
	m.Graph.ValueInfo = nil
	for _, out := range m.Graph.Output {
		out.Type = nil
	}
	g, probe := m.Index(), m.Clone()
	probe.Graph.Output = nil
	var values []*onnx.Value
	for _, n := range g.Nodes {
		for _, v := range n.Out {
			switch {
			case v == nil:
			case !v.Type.Known():
				open["type of "+n.Op()]++
			case v.Type.DataType().Bits() >= 8:
				values = append(values, v)
				probe.Graph.Output = append(probe.Graph.Output, &onnx.ValueInfoProto{Name: &v.Name})
			}
		}
	}
	s, err := ort.NewSession(context.Background(), probe)
	if err != nil {
		return err
	}
	defer func() { assert.NoError(t, s.Close()) }()
	results, err := s.Run(context.Background(), inputs)
	if err != nil {
		return err
	}
	// The sizes behind a Reshape of nothing are not promised.
	if slices.ContainsFunc(values, func(v *onnx.Value) bool {
		return v.From() == "Reshape" && results[v.Name].Shape().Len() == 0 && len(inputs) > 0
	}) {
		return nil
	}
	shapes := map[string]tensor.Shape{}
	for name, in := range inputs {
		shapes[name] = in.Shape()
	}
	for _, v := range values {
		got, what := results[v.Name], fmt.Sprintf("%q of %s, inferred as %v", v.Name, v.Producer.Describe(), v.Dims)
		open["values"]++
		assert.Equal(t, got.DataType(), v.Type.Elem, what)
		if v.Dims == nil {
			open["rank of "+v.From()]++
			continue
		}
		if !assert.Len(t, v.Dims, len(got.Shape()), what) {
			continue
		}
		for axis, d := range v.Dims {
			if size, known := eval(d, shapes); known {
				assert.Equal(t, got.Shape()[axis], size, "axis %d of %s", axis, what)
			} else {
				open["size of "+v.From()]++
			}
			low, high := d.Bounds(nil)
			assert.True(t, low <= got.Shape()[axis] && got.Shape()[axis] <= high, "the bounds of axis %d of %s", axis, what)
		}
		actual := floatsOf(got)
		for i, d := range v.Elements() {
			if n, known := eval(d, shapes); known && i < len(actual) {
				assert.Equal(t, actual[i], float64(n), "element %d, %s, of %s", i, d, what)
			}
		}
		if folded, ok := v.Folded(); ok {
			open["folded"]++
			assert.Equal(t, actual, floatsOf(folded), what)
		}
	}
	return nil
}

// floatsOf gives a number in place of NaN, so that its results can be compared.
func floatsOf(t tensor.Tensor) []float64 {
	floats := make([]float64, t.Shape().Len())
	if tensor.Convert(tensor.Of(floats, int64(len(floats))), t) != nil {
		return nil
	}
	for i, f := range floats {
		if math.IsNaN(f) {
			floats[i] = math.MaxFloat64
		}
	}
	return floats
}

// TestInferenceOnCases takes each case as it is, with dynamic inputs, and with constants in place of its inputs.
func TestInferenceOnCases(t *testing.T) {
	orttest.Require(t)
	root := os.Getenv("PURETRT_TEST_CASE_DIR")
	if root == "" {
		t.Skip("needs a folder of ONNX test cases: set PURETRT_TEST_CASE_DIR")
	}
	open := map[string]coverage{"given": {}, "dynamic": {}, "constant": {}}
	require.NoError(t, filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.Name() != "model.onnx" {
			return err
		}
		t.Run(filepath.Base(filepath.Dir(path)), func(t *testing.T) {
			m, err := onnx.Load(path)
			require.NoError(t, err)
			inputs := tensor.Map{}
			for i, in := range m.Inputs() {
				data, _ := os.ReadFile(filepath.Join(filepath.Dir(path), "test_data_set_0", fmt.Sprintf("input_%d.pb", i)))
				_, inputs[in.Name], err = onnx.ParseTensor(data)
				if err != nil || in.DataType.Bits() == 0 {
					t.Skip("an input is no numeric tensor")
				}
			}
			if err := checkAgainstRun(t, m, inputs, open["given"]); err != nil {
				t.Skip(err)
			}
			open["given"]["cases"]++
			// Small integer inputs are mostly sizes and axes, which are constants in real models.
			dynamic, fed := withConstants(m, inputs, func(in tensor.Tensor) bool { return len(in.Shape()) <= 1 })
			for _, in := range dynamic.Graph.Input {
				for _, d := range in.GetType().GetTensorType().GetShape().GetDim() {
					d.Value = nil
				}
			}
			_ = checkAgainstRun(t, dynamic, fed, open["dynamic"]) // ONNX Runtime need not take every variant.
			constant, fed := withConstants(m, inputs, func(tensor.Tensor) bool { return true })
			_ = checkAgainstRun(t, constant, fed, open["constant"])
		})
		return nil
	}))
	for variant, counts := range open {
		t.Log(variant, counts)
	}
	assert.Positive(t, open["given"]["values"])
}

// withConstants turns some of a model's inputs into initializers, and returns the others.
func withConstants(m *onnx.Model, inputs tensor.Map, constant func(tensor.Tensor) bool) (*onnx.Model, tensor.Map) {
	c, fed := m.Clone(), tensor.Map{}
	all := c.Graph.Input
	c.Graph.Input, c.IrVersion = nil, new(max(c.GetIrVersion(), 4))
	for _, in := range all {
		switch data, given := inputs[in.GetName()]; {
		case !given:
		case constant(data):
			c.Graph.Initializer = append(c.Graph.Initializer, onnx.NewTensor(in.GetName(), data))
		default:
			c.Graph.Input, fed[in.GetName()] = append(c.Graph.Input, in), data
		}
	}
	return c, fed
}
