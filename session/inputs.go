package session

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/trt"
)

var errClosed = fmt.Errorf("the session: %w", trt.ErrClosed)

func (p *program) checkInputs(in tensor.Map) error {
	if len(in) != len(p.inputs) {
		return p.wrongNames(slices.Collect(maps.Keys(in)))
	}
	for i := range p.inputs {
		want := &p.inputs[i]
		t, ok := in[want.Name]
		if !ok {
			return p.wrongNames(slices.Collect(maps.Keys(in)))
		}
		if err := t.Validate(); err != nil {
			return fmt.Errorf("%w: %q: %w", trt.ErrInput, want.Name, err)
		}
		// A plan no longer knows that its model's input was int64.
		narrowed := p.kind == KindPlan && want.DataType == tensor.TypeInt32 && t.DataType() == tensor.TypeInt64
		if t.DataType() != want.DataType && !narrowed {
			return fmt.Errorf("%w: %q takes %s, and was given %s", trt.ErrInput, want.Name, want.DataType, t.DataType())
		}
		if err := checkShape(want, t.Shape()); err != nil {
			return err
		}
	}
	return nil
}

func (p *program) checkShapes(shapes map[string]tensor.Shape) error {
	if len(shapes) != len(p.inputs) {
		return p.wrongNames(slices.Collect(maps.Keys(shapes)))
	}
	for i := range p.inputs {
		want := &p.inputs[i]
		shape, ok := shapes[want.Name]
		if !ok {
			return p.wrongNames(slices.Collect(maps.Keys(shapes)))
		}
		if _, err := tensor.ByteSize(want.DataType, shape); err != nil {
			return fmt.Errorf("%w: %q: %w", trt.ErrInput, want.Name, err)
		}
		if err := checkShape(want, shape); err != nil {
			return err
		}
	}
	return nil
}

func checkShape(want *tensor.Info, shape tensor.Shape) error {
	if want.Shape != nil && len(shape) != len(want.Shape) {
		return fmt.Errorf("%w: %q takes %d dimensions, %v, and was given %v", trt.ErrInput, want.Name, len(want.Shape), want.Shape, shape)
	}
	for axis, n := range want.Shape {
		if n >= 0 && shape[axis] != n {
			return fmt.Errorf("%w: %q takes shape %v, and axis %d of %v does not fit", trt.ErrInput, want.Name, want.Shape, axis, shape)
		}
	}
	return nil
}

// wrongNames is the error for a set of names that is not that of the inputs.
func (p *program) wrongNames(given []string) error {
	var problems []string
	for _, name := range slices.Sorted(slices.Values(given)) {
		if indexOf(p.inputs, name) < 0 {
			problems = append(problems, fmt.Sprintf("there is no input named %q", name))
		}
	}
	for _, want := range p.inputs {
		if !slices.Contains(given, want.Name) {
			problems = append(problems, fmt.Sprintf("input %q is missing", want.Name))
		}
	}
	return fmt.Errorf("%w: %s: the model takes %s", trt.ErrInput, strings.Join(problems, ", "), quoteNames(p.inputs))
}

func quoteNames(infos []tensor.Info) string {
	if len(infos) == 0 {
		return "none"
	}
	names := make([]string, len(infos))
	for i, info := range infos {
		names[i] = strconv.Quote(info.Name)
	}
	return strings.Join(names, ", ")
}

// axis is a named dimension of an input.
type axis struct {
	input, name string
	index       int
}

// vague reports whether a dimension's name is only an exporter's way to say "any size".
func vague(name string) bool {
	return slices.Contains([]string{"?", "*", "-1", "None", "none", "unk"}, name)
}

// equalAxes pairs the dimensions that have one name, which TensorRT holds to be equal.
func equalAxes(m *onnx.Model) (pairs [][2]axis) {
	first, inputs := map[string]axis{}, m.Inputs()
	for _, v := range m.GetGraph().GetInput() {
		for i, name := range v.DimNames() {
			if name == "" || vague(name) || indexOf(inputs, v.GetName()) < 0 {
				continue
			}
			a := axis{input: v.GetName(), name: name, index: i}
			if f, ok := first[name]; ok {
				pairs = append(pairs, [2]axis{f, a})
			} else {
				first[name] = a
			}
		}
	}
	return pairs
}

// withoutVagueNames returns m without the names that TensorRT must not take for equality.
func withoutVagueNames(m *onnx.Model) *onnx.Model {
	hasVague := func(v *onnx.ValueInfoProto) bool { return slices.ContainsFunc(v.DimNames(), vague) }
	if !slices.ContainsFunc(m.GetGraph().GetInput(), hasVague) {
		return m
	}
	m = m.Clone()
	for _, v := range m.GetGraph().GetInput() {
		for _, dim := range v.GetType().GetTensorType().GetShape().GetDim() {
			if vague(dim.GetDimParam()) {
				dim.Value = nil
			}
		}
	}
	return m
}

// checkEqual compares the named dimensions of shapes whose ranks have been checked.
func (st *step) checkEqual(shapeOf func(name string) tensor.Shape) error {
	for i := range st.equal {
		a, b := &st.equal[i][0], &st.equal[i][1]
		if m, n := shapeOf(a.input)[a.index], shapeOf(b.input)[b.index]; m != n {
			return fmt.Errorf("%w: axis %d of %q and axis %d of %q are both called %q, and are %d and %d",
				trt.ErrInput, a.index, a.input, b.index, b.input, a.name, m, n)
		}
	}
	return nil
}
