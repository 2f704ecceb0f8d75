package precision

import (
	"fmt"
	"math"
	"slices"

	"github.com/puretrt/puretrt/internal/onnx"
)

func errOldOpset(opset int64) error {
	return fmt.Errorf("opset %d is too old: export the model at opset 13 or later", opset)
}

// raiseOpset moves the model to opset 13, the first with per-channel scales.
// From opset 7 on, only the operators named here changed in form or meaning.
func (e *editor) raiseOpset() error {
	if e.opset < 7 {
		return errOldOpset(e.opset)
	}
	indexed := map[*onnx.NodeProto]*onnx.Node{}
	for _, n := range e.model.IndexTypes().AllNodes() {
		indexed[n.NodeProto] = n
	}
	for _, g := range slices.Collect(e.model.Graph.AllGraphs()) {
		r := raiser{editor: e, graph: g}
		for _, n := range g.GetNode() {
			if why := r.raise(indexed[n]); why != "" {
				return fmt.Errorf("per-channel scales need opset 13, and %s cannot be raised from opset %d because %s: export the model at opset 13 or later",
					n.Describe(), e.opset, why)
			}
		}
		g.Node = r.nodes
	}
	e.opset = 13
	e.model.SetOpset("", e.opset)
	e.raiseIR(7)
	return nil
}

type raiser struct {
	*editor
	graph *onnx.GraphProto
	nodes []*onnx.NodeProto
}

// raise appends the opset 13 form of n, or says why there is none.
func (r *raiser) raise(indexed *onnx.Node) (why string) {
	n := indexed.NodeProto
	if !n.IsStandard() || len(n.GetInput()) == 0 || len(n.GetOutput()) == 0 {
		r.nodes = append(r.nodes, n)
		return ""
	}
	switch op := n.GetOpType(); {
	case op == "Squeeze" || op == "Unsqueeze" || op == "ReduceSum":
		r.intsToInput(n, "axes", 1)
	case op == "Split":
		r.intsToInput(n, "split", 1)
	case op == "Slice" && r.opset < 10:
		r.intsToInput(n, "starts", 1)
		r.intsToInput(n, "ends", 2)
		r.intsToInput(n, "axes", 3)
	case op == "TopK" && r.opset < 10:
		r.setInput(n, 1, int64Tensor(r.Fresh(n.Output[0]+"_k"), takeAttr(n, "k").GetI()))
	case op == "Pad" && r.opset < 11:
		r.intsToInput(n, "pads", 1)
		if n.Attr("value").GetF() == 0 {
			n.DeleteAttr("value")
		}
		why = r.floatsToInputs(indexed, 2, "value")
	case op == "Clip" && r.opset < 11:
		why = r.floatsToInputs(indexed, 1, "min", "max")
	case op == "Dropout" && r.opset < 12:
		if mask := indexed.Result(1); r.opset < 10 && mask != nil && (mask.IsOutput || len(mask.Users) > 0) {
			return "its mask changed type"
		}
		n.DeleteAttr("ratio") // unused outside training
		if r.opset < 10 {
			n.Output = n.Output[:1]
		}
	case op == "BatchNormalization":
		if a := takeAttr(n, "spatial"); a != nil && a.GetI() != 1 {
			return "spatial=0 was removed"
		}
	case op == "Scatter":
		n.OpType = new("ScatterElements")
	case op == "Upsample":
		r.upsampleToResize(n)
	case op == "Resize" && r.opset < 11:
		return "its rounding is unspecified there"
	case op == "Resize" && string(n.Attr("coordinate_transformation_mode").GetS()) == "tf_half_pixel_for_nn":
		return "tf_half_pixel_for_nn was removed"
	case op == "Scan" && r.opset < 9:
		return "its batch axis was removed"
	case op == "OneHot" && r.opset < 11:
		return "negative indices changed meaning"
	case op == "Softmax" || op == "LogSoftmax" || op == "Hardmax":
		r.raiseSoftmax(n)
		return ""
	}
	r.nodes = append(r.nodes, n)
	return why
}

func (r *raiser) setInput(n *onnx.NodeProto, i int, t *onnx.TensorProto) {
	r.nodes = append(r.nodes, r.constantNode(t))
	for len(n.Input) <= i {
		n.Input = append(n.Input, "")
	}
	n.Input[i] = t.GetName()
}

func (r *raiser) intsToInput(n *onnx.NodeProto, name string, i int) {
	if a := takeAttr(n, name); len(a.GetInts()) > 0 {
		r.setInput(n, i, int64Tensor(r.Fresh(n.Output[0]+"_"+name), a.GetInts()...))
	}
}

// floatsToInputs turns attributes into the inputs from first on.
func (r *raiser) floatsToInputs(n *onnx.Node, first int, names ...string) (why string) {
	for i, name := range names {
		a := takeAttr(n.NodeProto, name)
		if a == nil || n.GetOpType() == "Clip" && math.Abs(float64(a.GetF())) == math.MaxFloat32 {
			continue
		}
		if !isFloat(n.Operand(0)) {
			return "its data is not float32"
		}
		r.setInput(n.NodeProto, first+i, floatTensor(r.Fresh(n.Output[0]+"_"+name), nil, a.GetF()))
	}
	return ""
}

func (r *raiser) upsampleToResize(n *onnx.NodeProto) {
	n.OpType = new("Resize")
	if a := takeAttr(n, "scales"); a != nil {
		r.setInput(n, 1, floatTensor(r.Fresh(n.Output[0]+"_scales"), []int64{int64(len(a.GetFloats()))}, a.GetFloats()...))
	}
	n.Input = slices.Insert(n.Input, 1, "") // no region of interest
	n.SetAttr(onnx.StringAttr("coordinate_transformation_mode", "asymmetric"))
	n.SetAttr(onnx.StringAttr("nearest_mode", "floor"))
}

// raiseSoftmax keeps the old meaning: everything from the axis on is one row.
func (r *raiser) raiseSoftmax(n *onnx.NodeProto) {
	axis := n.AttrInt("axis", 1)
	n.SetAttr(onnx.IntAttr("axis", -1))
	in, out := n.Input[0], n.Output[0]
	if rank := max(r.declaredRank(in), r.declaredRank(out)); axis == -1 || rank > 0 && axis == rank-1 {
		r.nodes = append(r.nodes, n)
		return
	}
	shape := r.Fresh(in + "_shape")
	n.Input[0], n.Output[0] = r.Fresh(in+"_rows"), r.Fresh(out+"_rows")
	r.nodes = append(r.nodes,
		r.NewNode("Shape", []string{in}, shape),
		r.NewNode("Flatten", []string{in}, n.Input[0], onnx.IntAttr("axis", axis)),
		n,
		r.NewNode("Reshape", []string{n.Output[0], shape}, out))
}

// declaredRank returns 0 if the graph does not say.
func (r *raiser) declaredRank(name string) int64 {
	for _, v := range slices.Concat(r.graph.GetInput(), r.graph.GetOutput(), r.graph.GetValueInfo()) {
		if v.GetName() == name {
			return int64(len(v.GetType().GetTensorType().GetShape().GetDim()))
		}
	}
	return 0
}
