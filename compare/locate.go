package compare

import (
	"cmp"
	"context"
	"path/filepath"
	"slices"

	"github.com/puretrt/puretrt/internal/compile/precision"
	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/internal/ort"
	"github.com/puretrt/puretrt/session"
	"github.com/puretrt/puretrt/tensor"
)

// Location is what the search for the first wrong tensor found. It looks at the main graph's
// floating-point activations and outputs, and not at constants, shape arithmetic or attention masks.
// For an inner tensor, [Tolerance.Relative] is a share of the reference's peak.
//
// Exposing a tensor can change what TensorRT fuses, and so what it computes.
type Location struct {
	// First is the first wrong tensor in graph order. It can be nil if the fault vanished.
	First *Fault `json:"first,omitempty"`
	// FirstNonFinite is the first with NaNs or infinities that the reference lacks.
	// It is looked for only if an output has some.
	FirstNonFinite *Fault `json:"first_non_finite,omitempty"`
	// Vanished has the tensors whose exposure made the outputs right, or finite again, which
	// ended the search. The fault then lies in how TensorRT fuses or types the layers around them.
	Vanished []string `json:"vanished,omitempty"`
	// Checked of the model's Tensors were compared, in so many Passes of one build on each side.
	Checked int `json:"checked"`
	Tensors int `json:"tensors"`
	Passes  int `json:"passes"`
}

// Fault is a wrong tensor, and the node that computes it.
type Fault struct {
	Difference
	Node string `json:"node,omitempty"`
	Op   string `json:"op"`
}

// candidate is a tensor to look at.
type candidate struct {
	name   string
	node   *onnx.NodeProto
	output int   // its place among the model's outputs, or -1
	size   int64 // in bytes, or -1 if that is unknown
}

// locate exposes the candidates as outputs, as many in each build as the budget allows, until it finds
// the first wrong one. original compares the outputs of the unchanged model.
func (c *comparison) locate(ctx context.Context, original []Difference) (*Location, error) {
	// With no names this inlines local functions, so that their tensors have nodes too.
	m, _, err := precision.Expose(c.model, nil)
	if err != nil {
		return nil, err
	}
	rest, err := candidates(m)
	if err != nil {
		return nil, err
	}
	budget := cmp.Or(c.LocateBytes, 256<<20)
	estimate := max(c.inferSizes(ctx, m, rest), budget/64)
	overflow := slices.ContainsFunc(original, Difference.overflows)
	found := &Location{Tensors: len(rest)}
	for len(rest) > 0 && found.Vanished == nil && (found.First == nil || overflow && found.FirstNonFinite == nil) {
		n, names := take(rest, budget, estimate)
		var got, want result
		outputs := original
		if len(names) > 0 {
			got, want, err = c.runExposed(ctx, m, names)
			if err != nil {
				return nil, err
			}
			outputs, err = c.outputs(got, want)
			if err != nil {
				return nil, err
			}
			found.Passes++
		}
		if !slices.ContainsFunc(outputs, Difference.wrong) || overflow && !slices.ContainsFunc(outputs, Difference.overflows) {
			found.Vanished = names
		}
		for _, t := range rest[:n] {
			fault := &Fault{Node: t.node.GetName(), Op: t.node.Op()}
			if t.output >= 0 {
				fault.Difference = outputs[t.output]
			} else {
				fault.Difference, err = differ(t.name, got.tensors[t.name], want.tensors[t.name], c.tolerance, true)
				if err != nil {
					return nil, err
				}
			}
			estimate = max(estimate, int64(len(want.tensors[t.name].Bytes())))
			if found.First == nil && fault.wrong() {
				found.First = fault
			}
			if found.FirstNonFinite == nil && overflow && fault.overflows() {
				found.FirstNonFinite = fault
			}
		}
		found.Checked, rest = found.Checked+n, rest[n:]
	}
	return found, nil
}

// take returns how many candidates fit the budget, and those of them that are not outputs yet.
func take(all []candidate, budget, estimate int64) (n int, names []string) {
	for i, t := range all {
		if t.output >= 0 {
			continue
		}
		if t.size < 0 {
			t.size = estimate
		}
		if t.size > budget && names != nil {
			return i, names
		}
		budget, names = budget-t.size, append(names, t.name)
	}
	return len(all), names
}

// candidates lists the tensors to look at, in graph order.
func candidates(m *onnx.Model) (all []candidate, err error) {
	activations, err := precision.Activations(m)
	if err != nil {
		return nil, err
	}
	wanted, varies := map[string]bool{}, map[string]bool{}
	for _, name := range activations {
		wanted[name] = true
	}
	for _, in := range m.Inputs() {
		varies[in.Name] = true
	}
	g := m.IndexTypes()
	for _, node := range g.Nodes {
		fed := slices.ContainsFunc(node.Uses(), func(name string) bool { return varies[name] })
		for _, v := range node.Out {
			if v == nil {
				continue
			}
			varies[v.Name] = fed
			output, dt := slices.Index(g.Outputs, v), v.Type.DataType()
			// Activations knows only float32, and a model can be in 16 bits already.
			narrow := dt == tensor.TypeFloat16 || dt == tensor.TypeBFloat16
			if output >= 0 || fed && (narrow || wanted[v.Name] && onnx.IsFloat(dt)) {
				all = append(all, candidate{name: v.Name, node: node.NodeProto, output: output, size: -1})
			}
		}
	}
	return all, nil
}

// inferSizes fills in the sizes that ONNX Runtime, if it is there, can work out. It returns the largest of those and the inputs'.
func (c *comparison) inferSizes(ctx context.Context, m *onnx.Model, all []candidate) (largest int64) {
	m = m.Clone()
	for i, in := range m.Graph.Input {
		if t, ok := c.inputs[in.GetName()]; ok {
			m.Graph.Input[i] = onnx.NewValueInfo(tensor.Info{Name: in.GetName(), DataType: in.Info().DataType, Shape: append(tensor.Shape{}, t.Shape()...)})
			largest = max(largest, int64(len(t.Bytes())))
		}
	}
	names := make([]string, len(all))
	for i, t := range all {
		names[i] = t.name
	}
	infos, _ := ort.Infer(ctx, m, names) // What it does not give is estimated.
	for i := range all {
		info := infos[all[i].name]
		if size, err := tensor.ByteSize(info.DataType, info.Shape); err == nil && info.Shape != nil {
			all[i].size, largest = size, max(largest, size)
		}
	}
	return largest
}

// runExposed runs m on both sides, with the named tensors as further outputs.
func (c *comparison) runExposed(ctx context.Context, m *onnx.Model, names []string) (got, want result, err error) {
	exposed, _, err := precision.Expose(m, names) // A node's output keeps its name.
	if err != nil {
		return got, want, err
	}
	data, err := exposed.Marshal()
	if err != nil {
		return got, want, err
	}
	dir, err := filepath.Abs(filepath.Dir(c.model.Path))
	if err != nil {
		return got, want, err
	}
	return c.run(ctx, exposed, func(given *session.Options) (*session.Session, error) {
		// These engines are used once, so they are neither cached nor dumped.
		o := *given
		o.EngineCache = session.EngineCacheOptions{Mode: session.Off, Dir: o.EngineCache.Dir}
		o.ContextModel.Path, o.ContextModel.Embed, o.Partition.DumpDir = dir, false, ""
		for _, key := range []string{"trt_dump_ep_context_model", "trt_dump_subgraphs"} {
			if err := o.Set(key, "0"); err != nil {
				return nil, err
			}
		}
		// A model in memory has no folder for a table to lie in.
		if table := o.Build.CalibrationFile; table != "" && !filepath.IsAbs(table) && o.EngineCache.Dir == "" {
			o.Build.CalibrationFile = filepath.Join(dir, table)
		}
		return session.OpenBytes(ctx, data, &o)
	})
}
