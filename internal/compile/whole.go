package compile

import (
	"github.com/puretrt/puretrt/internal/compile/lower"
	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/internal/program"
)

// Whole is a model that has been lowered as a session lowers it, for a caller that builds one plan of it by itself.
type Whole struct {
	// Model is for the parser. It has an output for each check in the graph.
	Model *onnx.Model
	// Name is for builder.Config.Name, and carries the host's checks.
	Name string
	// Refused describes the nodes that TensorRT would not compute as ONNX defines them, and says why.
	Refused []string
}

// LowerWhole lowers a checked model, which it may change.
func LowerWhole(m *onnx.Model, target lower.Target) (*Whole, error) {
	if err := m.DropNonTensorOutputs(); err != nil {
		return nil, err
	}
	lower.Repair(m)
	lowered, err := lower.Model(m, target)
	if err != nil {
		return nil, err
	}
	guarded := lower.Guard(lowered.Model, target)
	m = guarded.Model
	w := &Whole{Model: lower.ForParser(withoutAnonymousNames(m), target)}
	for _, refused := range lower.Refusals(m, target) {
		w.Refused = append(w.Refused, m.GetGraph().GetNode()[refused.Index].Describe()+": "+refused.Reason)
	}
	if checks := append(distinct(guarded.Checks), lowered.Checks...); len(checks) > 0 {
		w.Name, err = program.NameWithChecks(m.Inputs(), checks)
	}
	return w, err
}
