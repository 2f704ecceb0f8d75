package precision

import (
	"slices"

	"github.com/puretrt/puretrt/internal/onnx"
)

// editor holds a private copy of a model, with its functions inlined: one function
// can need another precision at each call. Only the bytes of the weights are still the caller's.
type editor struct {
	*onnx.Names
	model *onnx.Model
	opset int64 // of the default domain
}

func newEditor(m *onnx.Model) (*editor, error) {
	m = m.Clone()
	if err := m.CheckStructure(); err != nil {
		return nil, err
	}
	names := m.Names()
	if _, err := m.InlineFunctions(names); err != nil {
		return nil, err
	}
	return &editor{names, m, m.Opset("")}, nil
}

// dropInitializerInputs turns default values into plain constants, so that
// they can change type.
func (e *editor) dropInitializerInputs() {
	g := e.model.Graph
	constant := onnx.NameSet(g.GetInitializer())
	g.Input = slices.DeleteFunc(g.Input, func(v *onnx.ValueInfoProto) bool { return constant[v.GetName()] })
	// Before IR version 4 every initializer has to be an input.
	e.raiseIR(4)
}

func (e *editor) raiseIR(version int64) {
	e.model.IrVersion = new(max(e.model.GetIrVersion(), version))
}

// constantNode makes a node whose output has t's name.
func (e *editor) constantNode(t *onnx.TensorProto) *onnx.NodeProto {
	return e.NewNode("Constant", nil, t.GetName(), onnx.TensorAttr("value", t))
}

// takeAttr removes an attribute and returns it, or nil.
func takeAttr(n *onnx.NodeProto, name string) *onnx.AttributeProto {
	a := n.Attr(name)
	n.DeleteAttr(name)
	return a
}
